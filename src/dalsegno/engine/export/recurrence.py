"""Traces LSTMs and GRUs as ONNX's own operators. Torch's tracing fixes their input's length."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# Where torch keeps each of ONNX's gates.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}
_ATTRIBUTES: dict[str, dict[str, Any]] = {"LSTM": {}, "GRU": {"linear_before_reset": 1}}


@contextmanager
def onnx_recurrences(model: nn.Module) -> Iterator[None]:
    """In this block the model can be traced, and not run."""
    layers = [each for each in model.modules() if isinstance(each, nn.LSTM | nn.GRU)]
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _forward(rnn: nn.LSTM | nn.GRU, x: Tensor, start: Any = None) -> tuple[Tensor, Any]:
    starts = [] if start is None else [start] if isinstance(start, Tensor) else start
    directions, state_count = 1 + rnn.bidirectional, 2 if rnn.mode == "LSTM" else 1
    x = x.transpose(0, 1) if rnn.batch_first else x  # (time, batch, width)
    state_shape = [directions, x.shape[1], rnn.hidden_size]
    ends = []
    for depth in range(rnn.num_layers):
        own_starts = [each.chunk(rnn.num_layers)[depth] for each in starts]
        output, *end = torch.onnx.ops.symbolic_multi_out(
            rnn.mode,
            [x, *_weights(rnn, depth), None, *own_starts],
            {
                "hidden_size": rnn.hidden_size,
                "direction": "bidirectional" if rnn.bidirectional else "forward",
                **_ATTRIBUTES[rnn.mode],
            },
            dtypes=[x.dtype] * (1 + state_count),
            shapes=[[x.shape[0], *state_shape], *[state_shape] * state_count],
        )
        x = torch.cat(output.unbind(1), dim=-1)
        ends.append(end)
    states = tuple(torch.cat(each) for each in zip(*ends, strict=True))
    return x.transpose(0, 1) if rnn.batch_first else x, states if state_count > 1 else states[0]


def _weights(rnn: nn.LSTM | nn.GRU, depth: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """ONNX's W, R and B, each with a row for each direction."""
    order, suffixes = _GATES[rnn.mode], ("", "_reverse")[: 1 + rnn.bidirectional]

    def stacked(name: str) -> Tensor:
        gates = (getattr(rnn, f"{name}_l{depth}{each}").chunk(len(order)) for each in suffixes)
        return torch.stack([torch.cat([each[gate] for gate in order]) for each in gates])

    biases = torch.cat([stacked("bias_ih"), stacked("bias_hh")], dim=1) if rnn.bias else None
    return stacked("weight_ih"), stacked("weight_hh"), biases
