"""Linear layers in 8-bit integers, on x86 processors, through oneDNN."""

import torch
from torch import Tensor, nn

_ZERO = 128
"""oneDNN has fast kernels only for unsigned inputs, so they are shifted by this."""
_NARROWEST = 64
"""Smaller layers take no time, and would only add error."""


def has_int8_kernels() -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and torch.backends.mkldnn.is_available()


class Int8Linear(nn.Module):
    """Each row of the weights and of the input has its own scale, so batches change no result."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        # Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights can overflow.
        most = 127 if torch.cpu._is_vnni_supported() else 63
        weight = weight.detach().float()
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / most
        rounded = (weight / self._scales[:, None]).round_()
        self._shift = -_ZERO * rounded.sum(1) * self._scales
        self._packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._bias = torch.zeros(len(weight)) if bias is None else bias.detach().float()

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
        scales = largest.clamp_(min=1e-12).div_(127)
        # With the half, the cast rounds to the nearest. By way of int16 it is four times as fast.
        rounded = (rows / scales).add_(_ZERO + 0.5).to(torch.int16).to(torch.uint8)
        weights = (self._packed, self._scales, self._zero_points, self._shift)
        y = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, y, scales, out=y).view(*x.shape[:-1], -1)


class Int8Pointwise(Int8Linear):
    """A convolution of width 1 over (batch, channels, time)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.mT.contiguous()).mT


def linear_layers(root: nn.Module) -> dict[str, nn.Linear | nn.Conv1d]:
    """With the convolutions of width 1, and without those that are too small to matter."""
    return {
        name: each
        for name, each in root.named_modules()
        if isinstance(each, nn.Linear | nn.Conv1d)
        and "weight" in each._parameters  # a weight norm computes it
        and (isinstance(each, nn.Linear) or _is_pointwise(each))
        and min(each.weight.shape[:2]) >= _NARROWEST
    }


def to_int8(root: nn.Module, *, keep: tuple[str, ...] = ()) -> None:
    """Replace the linear layers under `root` in place, but for those with a name in `keep`."""
    for name, layer in linear_layers(root).items():
        if name.rpartition(".")[2] not in keep:
            kind = Int8Linear if isinstance(layer, nn.Linear) else Int8Pointwise
            root.set_submodule(name, kind(layer.weight.flatten(1), layer.bias))


def _is_pointwise(layer: nn.Conv1d) -> bool:
    return (layer.kernel_size, layer.stride, layer.padding, layer.groups) == ((1,), (1,), (0,), 1)
