"""Two kinds of module that the engine treats in their own way, wherever they are in a recipe."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from dalsegno.engine.contract.state import tensor_state

NetworkT = TypeVar("NetworkT", bound=nn.Module)


class Frozen(nn.Module, Generic[NetworkT]):
    """A teacher or tokenizer: never trained, always in evaluation mode, in no checkpoint.

    `Recipe.frozen_weights` supplies its weights at every start, and the run pins them by hash.
    Inside `Recipe.model` it is exported with the model. Gradients still pass through it.

    >>> teacher = Frozen(nn.Linear(4, 2)).train()
    >>> teacher.training, teacher.network.weight.requires_grad
    (False, False)
    """

    def __init__(self, network: NetworkT) -> None:
        super().__init__()
        self.network: NetworkT = network.requires_grad_(False)
        self._fingerprint: str | None = None
        self.register_load_state_dict_post_hook(Frozen._forget_fingerprint)
        self.eval()

    def forward(self, *inputs: Any, **named_inputs: Any) -> Any:
        return self.network(*inputs, **named_inputs)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @property
    def fingerprint(self) -> str:
        if self._fingerprint is None:
            self._fingerprint = fingerprint_weights(self.network.state_dict())
        return self._fingerprint

    def _forget_fingerprint(self, _incompatible_keys: Any) -> None:
        self._fingerprint = None


class RunningStatistics(nn.Module):
    """A module that learns from its inputs without gradients, such as an EMA codebook.

    It calls `observe` in `forward` and changes itself only in `advance`. So it sees each example
    once, stays the same in every process, and is not touched by a step that was not finite.

    >>> class Centre(RunningStatistics):
    ...     def __init__(self, width):
    ...         super().__init__()
    ...         self.register_buffer("mean", torch.zeros(width))
    ...     def forward(self, x):
    ...         self.observe(x=x)
    ...         return x - self.mean
    ...     def advance(self, observations):
    ...         self.mean.lerp_(torch.cat([each["x"] for each in observations]).mean(0), 0.01)
    >>> Centre(2)(torch.ones(1, 2))
    tensor([[1., 1.]])
    """

    def __init__(self) -> None:
        super().__init__()
        self._observations: list[dict[str, Tensor]] = []
        self.is_observed = False
        """True during the engine's training passes. Skip the work of observing otherwise."""

    @torch.compiler.disable
    def observe(self, **tensors: Tensor) -> None:
        if self.training and self.is_observed:
            self._observations.append({name: each.detach() for name, each in tensors.items()})

    def advance(self, observations: Sequence[Mapping[str, Tensor]]) -> None:
        """Take in one step's observations from all micro-batches and processes, in batch order.

        It runs after the optimizers, without gradients. Torch's generator is seeded for it.
        """
        raise NotImplementedError

    def take_observations(self) -> list[dict[str, Tensor]]:
        observations, self._observations = self._observations, []
        return observations


def frozen_networks(root: nn.Module) -> dict[str, Frozen[nn.Module]]:
    """The outermost `Frozen` modules, by name."""
    found: dict[str, Frozen[nn.Module]] = {}
    for name, module in root.named_modules():
        if isinstance(module, Frozen) and not any(name.startswith(f"{each}.") for each in found):
            found[name] = module
    return found


def changing_state(root: nn.Module) -> dict[str, Tensor]:
    """The live parameters and buffers that training can change, by name."""
    frozen = tuple(f"{name}." for name in frozen_networks(root))
    state = tensor_state(root)
    return {name: tensor for name, tensor in state.items() if not name.startswith(frozen)}


def changing_buffers(root: nn.Module) -> list[tuple[nn.Module, str]]:
    """The owner and name of each buffer that a forward pass might change, or fill if it is None."""
    frozen = {inner for each in frozen_networks(root).values() for inner in each.modules()}
    return [
        (module, name)
        for module in root.modules()
        if not isinstance(module, RunningStatistics) and module not in frozen
        for name in module._buffers
        if name not in module._non_persistent_buffers_set
    ]


class BufferSnapshot:
    """The values of some buffers, to go back to after a pass that must leave no trace."""

    def __init__(self, buffers: Sequence[tuple[nn.Module, str]]) -> None:
        self._saved = [
            (owner, name, None if (buffer := getattr(owner, name)) is None else buffer.clone())
            for owner, name in buffers
        ]

    def restore(self) -> None:
        for owner, name, values in self._saved:
            buffer = getattr(owner, name)
            if values is None or buffer is None or buffer.shape != values.shape:
                setattr(owner, name, values)
            else:
                # `.data` spares the version counter, which a graph that is still alive would check.
                buffer.data.copy_(values)


def fingerprint_weights(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        tensor = weights[name].detach().cpu().contiguous()
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
