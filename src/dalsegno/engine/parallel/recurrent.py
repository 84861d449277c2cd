"""Keeps cuDNN's recurrent layers out of fp16 in a bf16 run.

Under any autocast cuDNN runs them in fp16. A bf16 run has no loss scale, so their small gradients
would round to zero.
"""

from functools import partial
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn


def run_recurrent_layers_in_fp32(root: nn.Module) -> None:
    for module in root.modules():
        if isinstance(module, nn.RNNBase):
            # Unlike a closure, a partial follows the module into its copies.
            module.forward = partial(_forward_in_fp32, module)


def _forward_in_fp32(module: nn.RNNBase, *inputs: Any, **named_inputs: Any) -> Any:
    if torch.is_autocast_enabled("cuda"):
        inputs, named_inputs = apply_to_collection((inputs, named_inputs), Tensor, _widened)
    with torch.autocast("cuda", enabled=False):
        return type(module).forward(module, *inputs, **named_inputs)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
