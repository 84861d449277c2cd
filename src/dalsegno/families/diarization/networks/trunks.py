"""The bodies of speaker embeddings: (batch, features, time) -> (batch, `width`, less time)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from dalsegno.families.diarization.networks.encoders import TimeDelayBlock

Stride = int | tuple[int, int]

_EPSILON = 1e-8
_EXPANSION = 4


class XVector(nn.Module):
    def __init__(
        self, features: int, width: int, pooled_width: int, contexts: Sequence[tuple[int, int]]
    ) -> None:
        super().__init__()
        self.width = pooled_width
        widths = [features, *[width] * (len(contexts) - 1), pooled_width]
        self.blocks = nn.Sequential(
            *(
                TimeDelayBlock(widths[index], widths[index + 1], kernel, dilation)
                for index, (kernel, dilation) in enumerate(contexts)
            )
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(x)


class NormedConvolution(nn.Sequential):
    def __init__(self, in_width: int, width: int, kernel: int, stride: Stride) -> None:
        convolution = nn.Conv2d(in_width, width, kernel, stride, padding=kernel // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        if self.training or torch.is_grad_enabled():
            return super().forward(x)
        # In use, the norm folds into the convolution, and channels-last spares two reorderings.
        # Training cannot have that: the backward pass of a narrow shortcut crashes torch on a CPU.
        convolution, norm = cast(tuple[nn.Conv2d, nn.BatchNorm2d], tuple(self))
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = convolution.weight * gain[:, None, None, None]
        return nn.functional.conv2d(
            x,
            weight.to(memory_format=torch.channels_last),
            norm.bias - gain * norm.running_mean,
            convolution.stride,
            convolution.padding,
        )


class ResidualBlock(nn.Module):
    def __init__(self, in_width: int, width: int, stride: Stride) -> None:
        super().__init__()
        self.width = width
        self.first = NormedConvolution(in_width, width, 3, stride)
        self.second = NormedConvolution(width, width, 3, 1)
        self.shortcut = _shortcut(in_width, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class BottleneckBlock(nn.Module):
    def __init__(self, in_width: int, width: int, stride: int) -> None:
        super().__init__()
        self.width = _EXPANSION * width
        self.first = NormedConvolution(in_width, width, 1, 1)
        self.second = NormedConvolution(width, width, 3, stride)
        self.third = NormedConvolution(width, self.width, 1, 1)
        self.shortcut = _shortcut(in_width, self.width, stride)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.second(self.first(x).relu_()).relu_()
        return self.third(inner).add_(self.shortcut(x)).relu_()


def _shortcut(in_width: int, width: int, stride: Stride) -> nn.Module:
    is_same_shape = stride == 1 and in_width == width
    return nn.Identity() if is_same_shape else NormedConvolution(in_width, width, 1, stride)


class ResNet(nn.Module):
    """WeSpeaker's ResNet, which reads the features as a picture."""

    def __init__(
        self, features: int, width: int, stage_blocks: Sequence[int], *, bottleneck: bool = False
    ) -> None:
        super().__init__()
        self.stem = NormedConvolution(1, width, 3, 1)
        self.blocks = nn.Sequential()
        kind, in_width = BottleneckBlock if bottleneck else ResidualBlock, width
        for stage, count in enumerate(stage_blocks):
            for index in range(count):
                stride = 2 if stage and not index else 1
                block = kind(in_width, width * 2**stage, stride)
                self.blocks.append(block)
                in_width, features = block.width, -(-features // stride)
        self.width = in_width * features

    def forward(self, x: Tensor) -> Tensor:
        picture = x.contiguous()[:, None]
        return self.blocks(self.stem(picture).relu_()).flatten(1, 2)


def pool_statistics(x: Tensor, weights: Tensor | None = None) -> Tensor:
    """The mean and the unbiased deviation over time, side by side.

    (batch, width, time) gives (batch, 2 * width). With weights (batch, speakers, any time) it
    gives (batch, speakers, 2 * width), so that one pass of the trunk serves every speaker.
    """
    with torch.autocast(x.device.type, enabled=False):
        x, time = x.float(), x.shape[-1]
        overall_mean = x.mean(-1, keepdim=True)
        centred = x - overall_mean  # keeps the difference of squares below accurate
        if weights is None:
            variance = centred.square().sum(-1) / torch.sym_max(time - 1, 1)
            return torch.cat([overall_mean[..., 0], (variance + _EPSILON).sqrt()], -1)
        nearest = torch.arange(time, device=x.device) * weights.shape[-1] // time
        weights = weights[..., nearest].float()
        total = weights.sum(-1, keepdim=True) + _EPSILON
        offset = weights @ centred.mT / total
        squares = (weights @ centred.square().mT - total * offset.square()).clamp(min=0)
        freedom = total - weights.square().sum(-1, keepdim=True) / total
        variance = torch.where(freedom > 1e-4, squares / freedom, 0)
        return torch.cat([weights @ x.mT / total, (variance + _EPSILON).sqrt()], -1)
