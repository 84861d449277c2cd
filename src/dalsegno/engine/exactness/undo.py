"""Runs a user's code on trial, and takes back whatever it does to the objects that it can reach."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import CellType
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import Dataset

from dalsegno.engine.contract.source import Source
from dalsegno.engine.exactness import generators
from dalsegno.engine.exactness.probes import digest_value
from dalsegno.engine.exactness.reach import (
    MOST_MEMBERS,
    MOST_SAVED_VALUES,
    GlobalVariable,
    Reach,
    offers_state,
    slots_of,
)
from dalsegno.engine.randomness import seeded

_MOST_ARRAY_BYTES = 1 << 24


class CannotUndo(Exception):
    """The objects hold an iterator, and nothing can put back what is taken from it."""


@contextmanager
def undoing(*roots: Any) -> Iterator[None]:
    """Tensors are copied only when they are written to, so a frozen model costs nothing."""
    reach = Reach().walk("", roots)
    if any(isinstance(place.value, Iterator) for place in reach.places.values()):
        raise CannotUndo
    snapshot = _Snapshot()
    for holder in sorted(
        reach.holders.values(), key=lambda each: not isinstance(each, Dataset | Source)
    ):
        if id(holder) in reach.seen:  # a library's locks and open files must not go back in time
            snapshot.keep_object(holder)
    for place in reach.places.values():
        snapshot.keep(place.value)
    with snapshot.undo, seeded("trial"), torch.compiler.set_stance("force_eager"), snapshot:
        yield


class _Snapshot(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.undo = ExitStack()
        self._kept: dict[int, Any] = {}
        self._unwritten: set[int] = set()

    def __torch_dispatch__(
        self, operator: Any, _types: Any, inputs: Any = (), named: dict[str, Any] | None = None
    ) -> Any:
        named = named or {}
        for number, argument in enumerate(operator._schema.arguments):
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            if is_written or argument.name.startswith("running_"):  # batch norm does not declare it
                given = inputs[number] if number < len(inputs) else named.get(argument.name)
                for tensor in given if isinstance(given, list | tuple) else [given]:
                    if _is_dense(tensor) and _address(tensor) in self._unwritten:
                        self._copy_storage(tensor)
        return operator(*inputs, **named)

    def keep_object(self, holder: Any) -> None:
        if isinstance(holder, CellType):
            self._keep_variables(holder, ["cell_contents"])
        elif isinstance(holder, GlobalVariable):
            namespace, name = holder.namespace, holder.name
            self.undo.callback(namespace.__setitem__, name, namespace[name])
        elif isinstance(holder, type):
            self.undo.callback(_restore_class, holder, dict(vars(holder)))
        else:
            self.keep(holder)
            self._keep_variables(holder, slots_of(holder))
            if type(holder).__dictoffset__:
                if isinstance(holder, Dataset | Source):  # its items are too many to visit
                    for value in vars(holder).values():
                        self.keep(value, MOST_MEMBERS)
                self.keep(vars(holder))
        # These go back first, as they may reach what no attribute shows.
        if offers_state(holder) and not isinstance(holder, Optimizer):
            self._keep_offered(holder.state_dict, holder.load_state_dict)
        elif isinstance(holder, nn.Module) and (
            type(holder).set_extra_state is not nn.Module.set_extra_state
        ):
            self._keep_offered(holder.get_extra_state, holder.set_extra_state)

    def keep(self, value: Any, most_members: int = MOST_SAVED_VALUES) -> None:
        """A tensor, an array, a generator, or a container with all such things in it."""
        if isinstance(value, str | int | float | None) or id(value) in self._kept:
            return
        self._kept[id(value)] = value
        if isinstance(value, Tensor):
            self._keep_tensor(value)
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.nbytes <= _MOST_ARRAY_BYTES:
                self.undo.callback(np.copyto, value, value.copy())
        elif generators.is_generator(value):
            self.undo.callback(generators.set_state, value, generators.state_of(value))
        elif isinstance(value, dict | list | deque | set | tuple):
            members = list(value.items() if isinstance(value, dict) else value)
            if not isinstance(value, tuple):
                self.undo.callback(_refill, value, members)
            if len(members) <= most_members:
                for member in value.values() if isinstance(value, dict) else members:
                    self.keep(member)

    def _keep_variables(self, holder: Any, names: list[str]) -> None:
        for name in names:
            try:
                self.undo.callback(object.__setattr__, holder, name, getattr(holder, name))
            except (AttributeError, ValueError):  # it has no value yet
                continue

    def _keep_offered(self, get: Callable[[], Any], load: Callable[[Any], Any]) -> None:
        state = copy.deepcopy(get())
        self.undo.callback(lambda: digest_value(get()) == digest_value(state) or load(state))

    def _keep_tensor(self, tensor: Tensor) -> None:
        if not _is_dense(tensor):
            return
        if tensor.is_leaf and not tensor.is_inference():
            flags = (tensor.data, tensor.requires_grad, tensor.grad)
            self.undo.callback(_restore_leaf, tensor, *flags)
            self.keep(tensor.grad)
        if tensor.numel():
            self._unwritten.add(_address(tensor))

    def _copy_storage(self, tensor: Tensor) -> None:
        self._unwritten.discard(_address(tensor))
        # Through a view of its own, which spares the tensor's version counter.
        content = torch.empty(0, dtype=torch.uint8, device=tensor.device)
        content.set_(tensor.untyped_storage())
        self.undo.callback(content.copy_, content.to("cpu", copy=True))


def _is_dense(value: Any) -> TypeGuard[Tensor]:
    is_ordinary = type(value) in (Tensor, nn.Parameter)
    return is_ordinary and value.layout == torch.strided and not value.is_meta


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _restore_leaf(tensor: Tensor, data: Tensor, requires_grad: bool, grad: Tensor | None) -> None:
    if (_address(tensor), tensor.shape) != (_address(data), data.shape):
        tensor.data = data
    if tensor.is_leaf:
        tensor.requires_grad, tensor.grad = requires_grad, grad


def _restore_class(kind: type, members: dict[str, Any]) -> None:
    for name in set(vars(kind)) - set(members):
        delattr(kind, name)
    for name, value in members.items():
        if name not in vars(kind) or vars(kind)[name] is not value:
            setattr(kind, name, value)


def _refill(container: Any, members: list[Any]) -> None:
    if isinstance(container, dict):
        now, before = [*container, *container.values()], [m[i] for i in (0, 1) for m in members]
    else:
        now, before = list(container), members
    if len(now) == len(before) and all(a is b for a, b in zip(now, before, strict=True)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in members:
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(members)
