"""Compiles and checkpoints a recipe's blocks in place, so that weights keep their names."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from dalsegno.engine.contract.modules import BufferSnapshot, changing_buffers
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.errors import InputError


def prepare_blocks(recipe: Recipe) -> None:
    train = recipe.config.train
    blocks = list(dict.fromkeys(recipe.blocks()))
    if train.activation_checkpointing and not blocks:
        raise InputError(
            f"train.activation_checkpointing needs blocks, and {recipe.config.recipe} names none",
            remedy="Turn it off, or implement Recipe.blocks.",
        )
    if train.compile:
        for module in blocks or [recipe.model]:
            # Otherwise the first shape seen gets its own kernels, and a resume sees another first.
            module.forward = torch.compile(module.forward, dynamic=True)
    if train.activation_checkpointing:
        for block in blocks:
            _recompute_in_backward(block)


def _recompute_in_backward(block: nn.Module) -> None:
    plain_forward = block.forward
    buffers = changing_buffers(block)

    @contextmanager
    def keeping_statistics() -> Iterator[None]:
        snapshot = BufferSnapshot(buffers)
        try:
            yield
        finally:
            snapshot.restore()

    def forward(*inputs: Any, **named_inputs: Any) -> Any:
        return checkpoint(
            plain_forward,
            *inputs,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), keeping_statistics()),
            **named_inputs,
        )

    block.forward = forward
