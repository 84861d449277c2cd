"""PyanNet's LSTM, a layer at a time."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.nn.dropout import Dropout

# torch keeps the gates as input, forget, cell, output. Here the three sigmoids come together.
_GATE_ORDER = [3, 0, 1, 2]


class RecurrentLayer(nn.Module):
    """The dropout is ours because cuDNN's has a state that a resumed run cannot restore."""

    def __init__(self, in_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.lstm = nn.LSTM(in_width, width, bidirectional=True, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, frames, in_width) -> (batch, frames, 2 * width)"""
        # Many CPUs have no half-precision LSTM.
        with torch.autocast("cpu", enabled=False) if x.is_cpu else nullcontext():
            x = self.dropout(x).float()
            is_eager = x.is_cpu and not torch.compiler.is_compiling()
            if self.training and is_eager and _lacks_fast_kernel():
                return plain_lstm(self.lstm, x)
            return self.lstm(x)[0]


def plain_lstm(lstm: nn.LSTM, x: Tensor) -> Tensor:
    """Both directions as one batch, with the weights' gradients formed once for all frames."""
    both = partial(_both_directions, lstm)
    x = x.transpose(0, 1)
    inputs = torch.stack([x, x.flip(0)]).flatten(1, 2)
    bias = both("bias_ih") + both("bias_hh")
    gates = torch.baddbmm(bias[:, None], inputs, both("weight_ih").mT)
    states = _Recurrence.apply(gates.unflatten(1, x.shape[:2]), both("weight_hh"))
    onward, backward = states.transpose(1, 2).unbind()
    return torch.cat([onward, backward.flip(1)], -1)


def _both_directions(lstm: nn.LSTM, kind: str) -> Tensor:
    pair = torch.stack([getattr(lstm, f"{kind}_l0{end}") for end in ("", "_reverse")])
    gates = pair.chunk(4, 1)
    return torch.cat([gates[number] for number in _GATE_ORDER], 1)


class _Recurrence(torch.autograd.Function):
    """The inputs' part of the gates (2, frames, batch, 4 * width), overwritten -> the states."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, weight: Tensor) -> Tensor:
        gates = gates.detach()
        _, frames, batch, _ = gates.shape
        width, recurrent = weight.shape[-1], weight.mT.contiguous()
        cells, states = gates.new_zeros(2, 2, frames + 1, batch, width)
        whole, sigmoids = gates.unbind(1), gates[..., : 3 * width].unbind(1)
        output, enter, forget, candidate = (part.unbind(1) for part in gates.chunk(4, -1))
        cell, state = cells.unbind(1), states.unbind(1)
        for at in range(frames):
            whole[at].baddbmm_(state[at], recurrent)
            sigmoids[at].sigmoid_()
            torch.mul(forget[at], cell[at], out=cell[at + 1])
            cell[at + 1].addcmul_(enter[at], candidate[at].tanh_())
            torch.tanh(cell[at + 1], out=state[at + 1]).mul_(output[at])
        ctx.save_for_backward(gates, cells, states, weight)
        return states[:, 1:]

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, Tensor]:
        gates, cells, states, weight = ctx.saved_tensors
        output, enter, forget, candidate = gates.chunk(4, -1)
        squashed = cells[:, 1:].tanh()
        # Each gate's slope, for all frames at once. The loop adds what depends on later ones.
        slopes = torch.empty_like(gates)
        parts = slopes.chunk(4, -1)
        through_sigmoid = torch.ops.aten.sigmoid_backward.grad_input
        through_sigmoid(squashed, output, grad_input=parts[0])
        through_sigmoid(candidate, enter, grad_input=parts[1])
        through_sigmoid(cells[:, :-1], forget, grad_input=parts[2])
        torch.ops.aten.tanh_backward.grad_input(enter, candidate, grad_input=parts[3])
        state_to_cell = torch.ops.aten.tanh_backward(output, squashed).unbind(1)

        whole, of_output = slopes.unbind(1), parts[0].unbind(1)
        of_others = slopes.unflatten(-1, (4, -1))[..., 1:, :].unbind(1)
        of_states, forgets = incoming.unbind(1), forget.unbind(1)
        of_cell = torch.zeros_like(cells[:, 0])
        spread = of_cell[:, :, None]
        later = torch.zeros_like(whole[0])
        for at in reversed(range(len(whole))):
            of_state = torch.baddbmm(of_states[at], later, weight)
            of_cell.addcmul_(of_state, state_to_cell[at])
            of_output[at].mul_(of_state)
            of_others[at].mul_(spread)
            of_cell.mul_(forgets[at])
            later = whole[at]
        return slopes, slopes.flatten(1, 2).mT @ states[:, :-1].flatten(1, 2)


def _lacks_fast_kernel() -> bool:
    """oneDNN's LSTM trains well only with AVX-512."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"
