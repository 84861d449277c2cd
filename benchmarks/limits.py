"""What bounds a step: the matrix products in it, and the rate at which the machine does them."""

import resource
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.work import Bench

_FUSED_ATTENTION = ("flash", "efficient", "cudnn")


def count_operations(step: Callable[[], object], *, is_recurrent: bool = True) -> int:
    """The multiplications and additions in a step's matrix products and convolutions."""
    formulas = {
        torch.ops.aten.addmm_: _in_place_product,
        torch.ops.aten.convolution_backward: _convolution_gradients,
    }
    for name in (*(f"{each}_attention" for each in _FUSED_ATTENTION), "flash_attention_for_cpu"):
        formulas[getattr(torch.ops.aten, f"_scaled_dot_product_{name}")] = _attention
        formulas[getattr(torch.ops.aten, f"_scaled_dot_product_{name}_backward")] = (
            _attention_gradients
        )
    with ExitStack() as settings:
        if is_recurrent:  # the counter cannot see into these libraries' recurrent kernels
            settings.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
            settings.enter_context(torch.backends.cudnn.flags(enabled=False))
        with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
            step()
    return counter.get_total_flops()


def _attention(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * query[:-1].numel() * key[-2] * (query[-1] + value[-1])


def _attention_gradients(_output: torch.Size, *shapes: Any, **_: Any) -> int:
    """Without the scores that the kernel computes again, which the model does not need."""
    return 2 * _attention(*shapes)


def _in_place_product(_sum: torch.Size, left: torch.Size, right: torch.Size, **_: Any) -> int:
    return 2 * left.numel() * right[1]


def _convolution_gradients(
    output: torch.Size, inputs: torch.Size, weight: torch.Size, *options: Any, **_: Any
) -> int:
    """Torch's own formula counts a grouped convolution's weight gradient as a dense one's."""
    is_transposed, is_wanted = options[4], options[7]
    forward = 2 * (inputs if is_transposed else output).numel() * weight[1:].numel()
    return forward * sum(is_wanted[:2])


def matrix_rate(bench: Bench, dtype: torch.dtype = torch.float32) -> float:
    """The best operations a second on large matrices, over the libraries that torch can use."""
    size = 8192 if bench.device.type == "cuda" else 1536
    left, right = torch.randn(2, size, size, device=bench.device, dtype=dtype)
    products = [lambda: left @ right]
    if bench.device.type == "cpu":  # a 1 x 1 convolution is the same product, done by oneDNN
        pixels = left[None, None].permute(0, 3, 1, 2)
        products.append(lambda: functional.conv2d(pixels, right[..., None, None]))
    seconds = min(bench.timed(product)() for product in products for _ in range(6))
    return 2 * size**3 / seconds


def peak_megabytes(device: torch.device) -> float:
    """Of this process, or of its tensors on a GPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
