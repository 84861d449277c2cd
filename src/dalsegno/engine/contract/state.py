"""A module's state as tensors alone, which is what safetensors can hold."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from dalsegno.engine.exactness.own_code import is_own
from dalsegno.engine.save.plain_values import NotPlain, pack, unpack
from dalsegno.errors import InputError

_EXTRA_STATE = "_extra_state"


@runtime_checkable
class HoldsAnyWeights(Protocol):
    def hold(self, weights: Mapping[str, Tensor]) -> None: ...


def tensor_state(root: nn.Module) -> dict[str, Tensor]:
    """The live `state_dict`. What `get_extra_state` gives is packed, unless it is a tensor."""
    state = {}
    for name, value in root.state_dict(keep_vars=True).items():
        if isinstance(value, Tensor):
            state[name] = value
            continue
        try:
            state.update({f"{name}/{key}": tensor for key, tensor in pack(value).items()})
        except NotPlain as error:
            raise InputError(
                f"{name} holds {error}, which cannot be saved without pickle",
                remedy="Keep it to numbers, text, tensors, arrays, and lists and dicts of them.",
            ) from error
    return state


def is_extra_state(name: str) -> bool:
    return name.partition("/")[0].rpartition(".")[2] == _EXTRA_STATE


def as_state_dict(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """What `load_state_dict` takes, from a `tensor_state`."""
    state: dict[str, Any] = {}
    packed: dict[str, dict[str, Tensor]] = {}
    for name, tensor in weights.items():
        owner, slash, key = name.partition("/")
        if slash and is_extra_state(name):
            packed.setdefault(owner, {})[key] = tensor
        else:
            state[name] = tensor
    return {**state, **{name: unpack(tensors) for name, tensors in packed.items()}}


def load_extra_state(root: nn.Module, weights: Mapping[str, Tensor]) -> None:
    modules = dict(root.named_modules(remove_duplicate=False))
    extra = {name: tensor for name, tensor in weights.items() if is_extra_state(name)}
    for name, value in as_state_dict(extra).items():
        owner = modules.get(name.rpartition(".")[0])
        if owner is not None and type(owner).set_extra_state is not nn.Module.set_extra_state:
            owner.set_extra_state(value)


def make_room(root: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give their stored shape to the buffers that a module only fills, or grows, as it trains."""
    modules = dict(root.named_modules(remove_duplicate=False))
    for prefix, module in modules.items():
        if isinstance(module, HoldsAnyWeights):
            start = f"{prefix}.".lstrip(".")
            module.hold(
                {k.removeprefix(start): v for k, v in weights.items() if k.startswith(start)}
            )
    for name, tensor in weights.items():
        prefix, _, key = name.rpartition(".")
        owner = modules.get(prefix)
        if owner is None or isinstance(owner, HoldsAnyWeights) or is_extra_state(name):
            continue
        present = owner._buffers.get(key)
        is_unfilled = key in owner._buffers and present is None
        is_late = not hasattr(owner, key)
        is_resized = present is not None and (present.shape, present.dtype) != (
            tensor.shape,
            tensor.dtype,
        )
        if is_unfilled or ((is_late or is_resized) and is_own(type(owner).__module__)):
            owner.register_buffer(key, torch.empty_like(tensor))
