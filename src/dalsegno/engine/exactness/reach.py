"""Walks over everything that a user's model, data and functions can reach."""

import argparse
import functools
import io
import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Dataset

from dalsegno.config.section import Section
from dalsegno.engine.contract.source import Source
from dalsegno.engine.exactness import generators
from dalsegno.engine.exactness.own_code import is_own, names_in
from dalsegno.engine.save.plain_values import SCALARS, Encoder, NotPlain

MOST_SAVED_VALUES = 50_000
MOST_MEMBERS = 1000
"""Of a container whose members are looked into, one by one."""
_MOST_OBJECTS = 100_000
_DEEPEST_IN_LIBRARIES = 6
"""Libraries' objects are searched for generators, networks, optimizers and users' objects."""
_FOUND_IN_LIBRARIES = (nn.Module, nn.Parameter, Optimizer, LRScheduler)
_VARIABLE = "&"
"""Marks the name of a global or a closure's variable, as opposed to that of its value."""
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
_MODULE_INTERNALS = set(vars(nn.Module())) - {"training"}
_CONTAINERS = (list, tuple, deque, set, frozenset, dict)

_Part = tuple[Any, str, Any]
"""The key, the full name and the value of one part of an object."""


@dataclass(frozen=True)
class Place:
    """An attribute, an item, a global or a closure's variable."""

    holder: str
    """The name of what it is part of."""
    key: Any
    value: Any
    is_plain: bool
    """Whether its value, or the state that it offers, can be stored."""


@dataclass
class Reach:
    """What was found, by names such as `model.encoder.steps`."""

    seen: dict[int, Any] = field(default_factory=dict)
    """By id: objects that are not looked into, or not again."""
    stored: set[int] = field(default_factory=set)
    """By id: the modules and parameters whose values a checkpoint has anyway."""
    most_values: int = MOST_MEMBERS
    """In one plain value. A larger one is looked into, or else known by its length alone."""
    places: dict[str, Place] = field(default_factory=dict)
    links: dict[str, Place] = field(default_factory=dict)
    """Every reference to an object, as opposed to a plain value."""
    holders: dict[str, Any] = field(default_factory=dict)
    functions: list[FunctionType] = field(default_factory=list)

    def walk(self, name: str, root: Any) -> "Reach":
        """Breadth first, so that each thing gets its shortest name."""
        waiting = deque([(name, root, 0)])
        self.seen[id(root)] = root
        searched: dict[int, Any] = {}
        while waiting and len(self.holders) < _MOST_OBJECTS:
            name, holder, library_depth = waiting.popleft()
            self.holders[name] = holder
            for key, inner_name, value in self._parts(name, holder):
                if (library_depth and type(value) in SCALARS) or _is_sharding_state(value):
                    continue
                place = Place(name, key, value, is_plain=True)
                counts = not library_depth or _counts_in_library(value)
                if counts and id(value) not in self.seen and is_plain(value, self.most_values):
                    self.places[inner_name] = place
                    continue
                if not library_depth and key is not None:
                    self.links[inner_name] = place
                if id(value) in self.seen:
                    continue
                if counts and (generators.is_generator(value) or offers_state(value)):
                    self.places[inner_name], self.seen[id(value)] = place, value
                    if offers_state(value):  # what it offers may leave out a network that it holds
                        waiting.append((inner_name, value, 1))
                    continue
                if counts and _is_opaque_state(value):
                    self.places[inner_name] = Place(name, key, value, is_plain=False)
                if counts and _is_transparent(value):
                    self.seen[id(value)] = value
                    waiting.append((inner_name, value, 0))
                elif id(value) not in searched:
                    searched[id(value)] = value
                    if library_depth < _DEEPEST_IN_LIBRARIES:
                        waiting.append((inner_name, value, library_depth + 1))
        return self

    def _parts(self, name: str, holder: Any) -> Iterable[_Part]:
        if isinstance(holder, _CONTAINERS):
            if len(holder) > MOST_MEMBERS or isinstance(holder, set | frozenset):
                return []
            items = holder.items() if isinstance(holder, dict) else enumerate(holder)
            return [(key, f"{name}[{key!r}]", each) for key, each in items if type(key) in SCALARS]
        if isinstance(holder, FunctionType):
            return self._parts_of_function(name, holder)
        if isinstance(holder, CellType):
            return [("cell_contents", name[1:], each) for each in _contents(holder)]
        if isinstance(holder, GlobalVariable):
            return [(holder.name, name[1:], holder.namespace[holder.name])]
        parts = _attributes(holder)
        if isinstance(holder, nn.Module | nn.Parameter) and id(holder) not in self.stored:
            parts = {**parts, **_values_of(holder)}
        found: list[_Part] = [(key, f"{name}.{key}".lstrip("."), parts[key]) for key in parts]
        classes = holder.__bases__ if isinstance(holder, type) else type(holder).__mro__
        found += [(None, each.__qualname__, each) for each in classes if is_own(each.__module__)]
        return found

    def _parts_of_function(self, name: str, function: FunctionType) -> list[_Part]:
        parts: dict[str, Any] = dict(vars(function))
        if not is_own(function.__module__):
            return [(key, f"{name}.{key}", value) for key, value in parts.items()]
        self.functions.append(function)
        parts.update(__defaults__=function.__defaults__, __kwdefaults__=function.__kwdefaults__)
        found: list[_Part] = [(key, f"{name}.{key}", value) for key, value in parts.items()]
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        found += [(None, f"{_VARIABLE}{name}.{key}", cell) for key, cell in cells]
        names = names_in(function.__code__)
        namespaces = [function.__globals__]
        for namespace in namespaces:  # it grows by the user's own modules that the function names
            for each in dict.fromkeys(names):
                value = namespace.get(each)
                if isinstance(value, ModuleType):
                    if is_own(value.__name__) and all(vars(value) is not n for n in namespaces):
                        namespaces.append(vars(value))
                elif each in namespace:
                    module = str(namespace.get("__name__")).replace("__mp_main__", "__main__")
                    variable = _VARIABLE + f"{module}.{each}".removeprefix("__main__.")
                    if variable not in self.holders:
                        found.append((None, variable, GlobalVariable(namespace, each)))
        return found


@dataclass
class GlobalVariable:
    """Stands for one global variable, as a cell does for a closure's."""

    namespace: dict[str, Any]
    name: str


def kept_generators(data: Any, *not_into: Any) -> list[Any]:
    values = (place.value for place in Reach(by_id(not_into)).walk("", data).places.values())
    return [value for value in values if generators.is_generator(value)]


def by_id(objects: Iterable[Any]) -> dict[int, Any]:
    return {id(each): each for each in objects}


def offers_state(value: Any) -> bool:
    kind = type(value)
    has_methods = hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")
    return has_methods and not isinstance(value, nn.Module)


def assign(holder: Any, key: Any, value: Any) -> None:
    """Put a value in its place."""
    if isinstance(holder, GlobalVariable):
        holder.namespace[key] = value
    elif isinstance(holder, dict | list | deque):
        holder[key] = value
    elif isinstance(holder, nn.Module | Tensor | type):
        setattr(holder, key, value)
    else:
        object.__setattr__(holder, key, value)  # also into a frozen dataclass


def is_plain(value: Any, most_values: int = MOST_SAVED_VALUES) -> bool:
    try:
        Encoder(most_values).encode(value)
    except NotPlain:
        return False
    return True


def slots_of(holder: Any) -> list[str]:
    slots = [key for kind in type(holder).__mro__ for key in vars(kind).get("__slots__", ())]
    return [key for key in slots if not key.startswith("__")] if _is_own(holder) else []


def _counts_in_library(value: Any) -> bool:
    is_state = isinstance(value, _FOUND_IN_LIBRARIES) or generators.is_generator(value)
    return is_state or _is_own(value)


def _is_sharding_state(value: Any) -> bool:
    """FSDP's hooks lead to its gathered copies of the weights, whose memory it frees."""
    is_from_fsdp = str(type(value).__module__).startswith("torch.distributed.fsdp")
    return is_from_fsdp and not isinstance(value, nn.Module)


def _is_opaque_state(value: Any) -> bool:
    return isinstance(value, (*_CONTAINERS, Iterator)) and not isinstance(value, io.IOBase)


def _is_transparent(value: Any) -> bool:
    """Whether all its attributes count as state, which a library's open files and clocks do not."""
    kinds = (
        nn.Module,
        nn.Parameter,
        Dataset,
        Source,
        SimpleNamespace,
        argparse.Namespace,
        GlobalVariable,
    )
    callables = (FunctionType, MethodType, CellType, functools.partial, staticmethod, classmethod)
    return isinstance(value, (*_CONTAINERS, *kinds, *callables, property)) or _is_own(value)


def _is_own(value: Any) -> bool:
    if isinstance(value, FunctionType):
        return is_own(value.__module__)
    kind = value if isinstance(value, type) else type(value)
    return is_own(kind.__module__) and not issubclass(kind, Section)


def _contents(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # the variable has no value yet
        return []


def _attributes(holder: Any) -> Mapping[str, Any]:
    if isinstance(holder, nn.Module):
        return _attributes_of_module(holder)
    if isinstance(holder, Tensor):
        gradient = holder.grad if holder.is_leaf else None
        kept = {} if gradient is None else {"grad": gradient}  # by a backward pass of the user's
        return {"requires_grad": holder.requires_grad, **kept}
    if isinstance(holder, MethodType):
        return {"__self__": holder.__self__, "__func__": holder.__func__}
    if isinstance(holder, staticmethod | classmethod):
        return {"__func__": holder.__func__}
    if isinstance(holder, property):
        return {"fget": holder.fget}
    if isinstance(holder, functools.partial):
        return {"func": holder.func, "args": holder.args, "keywords": holder.keywords}
    if isinstance(holder, ModuleType | logging.Logger):
        return {}
    if isinstance(holder, type):
        members = vars(holder) if is_own(holder.__module__) else {}
        return {
            key: value
            for key, value in members.items()
            if not key.startswith(("__", "_abc_")) or isinstance(value, FunctionType)
        }
    slotted = {key: getattr(holder, key) for key in slots_of(holder) if hasattr(holder, key)}
    return {**slotted, **(vars(holder) if type(holder).__dictoffset__ else {})}


def _values_of(holder: nn.Module | nn.Parameter) -> Mapping[str, Any]:
    if isinstance(holder, nn.Module):
        return holder._buffers
    return {} if nn.parameter.is_lazy(holder) else {"data": holder.data, "grad": holder.grad}


def _attributes_of_module(module: nn.Module) -> dict[str, Any]:
    """Apart from the values of its parameters and lasting buffers."""
    parts: dict[str, Any] = {**module._modules, **module._parameters}
    parts.update({key: module._buffers.get(key) for key in module._non_persistent_buffers_set})
    parts.update({key: each for key, each in vars(module).items() if key not in _MODULE_INTERNALS})
    hooks = [hook for key in _MODULE_HOOKS for hook in getattr(module, key).values()]
    parts.update({f"hook {number}": hook for number, hook in enumerate(hooks)})
    return parts
