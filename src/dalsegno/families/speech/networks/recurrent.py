"""The GRU encoder of APC and VQ-APC."""

from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.families.speech.config.networks import RecurrentConfig
from dalsegno.families.speech.networks.encoder import Encoder
from dalsegno.nn.dropout import Dropout


class _Recurrence(torch.autograd.Function):
    """A GRU's steps, given the inputs' part of the gates: (time, batch, reset + update + new).

    On a CPU torch records each step's operations and forms a weight gradient at every step. Here
    only what is truly sequential is in the loops.
    """

    @staticmethod
    def forward(ctx: Any, from_inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        width = weight.shape[1]
        gates = from_inputs + bias
        gates[..., 2 * width :] = bias[2 * width :]  # the reset gate scales the state's part alone
        new = from_inputs[..., 2 * width :].clone(memory_format=torch.contiguous_format)
        states = gates.new_zeros(len(gates) + 1, gates.shape[1], width)
        transposed = weight.T.contiguous()
        steps = zip(
            gates,
            gates[..., : 2 * width],
            *gates.chunk(3, -1),
            new,
            states[:-1],
            states[1:],
            strict=True,
        )
        for all_gates, both, reset, update, from_state, candidate, state, next_state in steps:
            all_gates.addmm_(state, transposed)
            both.sigmoid_()
            candidate.addcmul_(reset, from_state).tanh_()
            torch.lerp(candidate, state, update, out=next_state)
        ctx.save_for_backward(gates, new, states, weight)
        return states[1:].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gates, new, states, weight = ctx.saved_tensors
        reset, update, from_state = gates.chunk(3, -1)
        # Each gate's slope of the next state, which the loop multiplies by that state's gradient.
        new_slope = (1 - update) * (1 - new.square())
        from_state_slope = new_slope * reset
        reset_slope = from_state_slope * from_state * (1 - reset)
        update_slope = (states[:-1] - new) * update * (1 - update)
        gradients = torch.stack([reset_slope, update_slope, from_state_slope], dim=2)
        flat = gradients.flatten(2)
        state_gradients = output_gradient.clone(memory_format=torch.contiguous_format)
        for step in reversed(range(len(gates))):
            later = state_gradients[step]
            gradients[step].mul_(later[:, None])
            if step:
                state_gradients[step - 1].addcmul_(later, update[step]).addmm_(flat[step], weight)
        weight_gradient = flat.flatten(0, 1).T @ states[:-1].flatten(0, 1)
        bias_gradient = flat.sum((0, 1))
        gradients[:, :, 2] = new_slope * state_gradients
        return flat, weight_gradient, bias_gradient


@torch.compiler.disable
def run_gru(gru: nn.GRU, x: Tensor) -> Tensor:
    """`gru(x)[0]` for one layer, and faster on a CPU."""
    if x.device.type != "cpu" or torch.compiler.is_exporting():
        return gru(x)[0]
    input_weight, state_weight, input_bias, state_bias = gru.parameters()
    from_inputs = nn.functional.linear(x, input_weight, input_bias)
    return _Recurrence.apply(from_inputs.to(state_weight.dtype), state_weight, state_bias)


class RecurrentLayer(nn.Module):
    def __init__(self, input_width: int, width: int, dropout: float, *, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.gru = nn.GRU(input_width, width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        """(time, batch, width)"""
        output = self.dropout(run_gru(self.gru, x))
        return output + x if self.residual else output


class Recurrent(Encoder):
    """Its states are each layer's output."""

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.state_count = config.layers
        self.layers = nn.ModuleList(
            RecurrentLayer(
                config.width if depth else config.features.width,
                config.width,
                config.dropout,
                residual=config.residual and depth > 0,
            )
            for depth in range(config.layers)
        )

    def forward(self, features: Tensor, valid: Tensor | None) -> list[Tensor]:
        # Padding comes after an utterance and so cannot reach it. Packing would only cost time.
        x = features.transpose(0, 1).contiguous()
        states = []
        for layer in self.layers:
            x = layer(x)
            states.append(x.transpose(0, 1))
        return states
