"""The encoder of NPC. Inside it, sequences are (batch, width, time)."""

import torch
from torch import Tensor, nn

from dalsegno.families.speech.config.networks import BlindSpotConfig
from dalsegno.families.speech.networks.encoder import Encoder
from dalsegno.nn.dropout import Dropout


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch norm whose statistics leave padding out."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def forward(self, x: Tensor, keep: Tensor | None = None) -> Tensor:
        if keep is None or not self.training:
            return super().forward(x)
        x = x.float()
        count = keep.sum()
        mean = (x * keep).sum((0, 2)) / count
        centred = x - mean[:, None]
        variance = (centred.square() * keep).sum((0, 2)) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
            self.num_batches_tracked += 1
        gain = self.weight * (variance + self.eps).rsqrt()
        return centred * gain[:, None] + self.bias[:, None]


class HollowConvolution(nn.Conv1d):
    """A length-preserving convolution without its central taps.

    The weight keeps them, so that it has the published shape, but they are never multiplied.
    """

    def __init__(self, width: int, kernel: int, hidden_taps: int) -> None:
        super().__init__(width, width, kernel)
        self.side_taps = (kernel - hidden_taps) // 2

    def forward(self, x: Tensor) -> Tensor:
        reach, taps = self.kernel_size[0] // 2, self.side_taps
        padded = nn.functional.pad(x, (reach, reach))
        span = x.shape[-1] + taps - 1
        before = nn.functional.conv1d(padded[..., :span], self.weight[..., :taps], self.bias)
        return before + nn.functional.conv1d(padded[..., -span:], self.weight[..., -taps:])


class BlindSpotBlock(nn.Module):
    def __init__(self, config: BlindSpotConfig, number: int) -> None:
        super().__init__()
        is_first, width = number == 1, config.width
        self.residual = config.residual and not is_first
        self.local = nn.Conv1d(config.features.width if is_first else width, width, 3, padding=1)
        self.local_norm = MaskedBatchNorm(width)
        self.pointwise = nn.Conv1d(width, width, 1)
        self.pointwise_norm = MaskedBatchNorm(width)
        self.dropout = Dropout(config.dropout)
        self.branch = None
        if config.all_branches or number == config.layers:
            # Each block lets a frame leak one step further, so the hole grows with it.
            self.branch = HollowConvolution(width, config.kernel, config.blind_frames + 2 * number)

    def forward(self, x: Tensor, keep: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The block's output and its side branch's."""
        hidden = self.local_norm(self.local(x), keep).relu()
        hidden = self.dropout(self.pointwise_norm(self.pointwise(hidden), keep))
        output = (hidden + x if self.residual else hidden).relu()
        if keep is not None:
            output = output * keep
        return output, None if self.branch is None else self.branch(output).tanh()


class BlindSpot(Encoder):
    """Its states are each block's output, each side branch's, and the sum of the branches."""

    def __init__(self, config: BlindSpotConfig) -> None:
        super().__init__()
        self.state_count = config.layers + (config.layers if config.all_branches else 1) + 1
        self.layers = nn.ModuleList(
            BlindSpotBlock(config, number) for number in range(1, config.layers + 1)
        )

    def forward(self, features: Tensor, valid: Tensor | None) -> list[Tensor]:
        x = features.transpose(1, 2)
        keep = None if valid is None else valid[:, None].float()
        outputs, branches = [], []
        for block in self.layers:
            x, branch = block(x, keep)
            outputs.append(x)
            if branch is not None:
                branches.append(branch)
        total = sum(branches[1:], start=branches[0])
        return [state.transpose(1, 2) for state in (*outputs, *branches, total)]
