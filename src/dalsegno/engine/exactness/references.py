"""Which object a user's variable refers to, where training has changed that.

`self.best = copy.deepcopy(model)` makes an object that a new process lacks, and no checkpoint holds
code to build it with. So a new module is stored as a copy of one that the script does build, and
its values are then saved like any others.
"""

import copy
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from dalsegno.engine.exactness.reach import MOST_MEMBERS, Place, assign, is_plain

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, deque, dict)}

Outline = tuple[str, Any]
"""A kind of value, and what is needed to make it again."""


class Unknown(Exception):
    """An object that the script does not build, and that is no copy of one."""


class Changed(NamedTuple):
    entries: dict[str, dict[str, Any]]
    copies: list[str]
    """The names of the new modules."""
    lost: list[str]
    """The references to new modules that cannot be made again."""
    unsaved: list[str]
    """The references to new functions."""


class References:
    def __init__(self, links: Mapping[str, Place], recipe: nn.Module) -> None:
        self._recipe = recipe
        self._built = {name: place.value for name, place in links.items()}
        self._identities = {name: _identity(value) for name, value in self._built.items()}
        self._names: dict[int, str] = {}
        for name, value in self._built.items():
            self._names.setdefault(id(value), name)
        inside = set(recipe.modules())
        modules = {name: each for name, each in self._built.items() if isinstance(each, nn.Module)}
        self._structures = {name: _structure(module) for name, module in modules.items()}
        self._templates: dict[int, str] = {}
        for name in sorted(modules, key=lambda name: modules[name] not in inside):
            self._templates.setdefault(self._structures[name], name)
        self._restored: set[str] = set()

    def capture(self, links: Mapping[str, Place], holders: Mapping[str, Any]) -> Changed:
        changed = Changed({}, [], [], [])
        names = {id(holder): name for name, holder in holders.items()}
        inside = {id(each) for each in (*self._recipe.modules(), *self._recipe.parameters())}
        covered: tuple[str, ...] = ()
        for name, place in links.items():
            value = place.value
            is_as_built = _identity(value) == self._identities.get(name)
            if name.startswith(covered) or (is_as_built and name not in self._restored):
                continue
            if id(value) in inside and id(value) not in self._names:  # its weights are saved
                if isinstance(value, nn.Module) and _structure(value) != self._structures.get(name):
                    changed.lost.append(name)
                    covered += (f"{name}.",)
                continue
            copies: list[str] = []
            try:
                is_same = value is self._built.get(name)
                outline = self._outline(value, names, copies, is_refilled=is_same)
            except Unknown:
                if isinstance(value, nn.Module):
                    changed.lost.append(name)
                    covered += (f"{name}.",)
                elif callable(value):
                    changed.unsaved.append(name)
                continue
            changed.entries[name] = {
                "holder": place.holder,
                "key": place.key,
                "outline": outline,
                "is_same_object": is_same,
            }
            changed.copies.extend(copies)
            covered += (f"{name}[", *(f"{each}." for each in copies))
        return changed

    def restore(self, entries: Mapping[str, Any], holders: Mapping[str, Any]) -> list[str]:
        """Return the names of those that have no place to go."""
        lost: list[str] = []
        made: dict[str, Any] = {}
        for name, entry in entries.items():
            try:
                value, built = self._make(entry["outline"], made), self._built.get(name)
                if entry["is_same_object"] and isinstance(built, list | deque | dict):
                    built.clear()  # others may hold it too
                    built.update(value) if isinstance(built, dict) else built.extend(value)
                else:
                    assign(holders[entry["holder"]], entry["key"], value)
            except (LookupError, AttributeError, TypeError, RuntimeError):
                lost.append(name)
            self._restored.add(name)
        return lost

    def _outline(
        self, value: Any, names: Mapping[int, str], copies: list[str], *, is_refilled: bool = False
    ) -> Outline:
        if is_plain(value):
            return "plain", value
        is_container = type(value) in _CONTAINERS.values()
        if id(value) in self._names and not (is_container and is_refilled):
            return "built", self._names[id(value)]
        if is_container and id(value) in names and len(value) <= MOST_MEMBERS:
            others = {key: name for key, name in names.items() if key != id(value)}  # for a cycle
            items = value.items() if isinstance(value, dict) else enumerate(value)
            members = [(key, self._outline(each, others, copies)) for key, each in items]
            if is_plain([key for key, _ in members]):
                return type(value).__name__, (members, getattr(value, "maxlen", None))
        elif isinstance(value, nn.Parameter) and id(value) in names:
            return "parameter", names[id(value)]
        elif isinstance(value, nn.Module) and (template := self._templates.get(_structure(value))):
            name = names.get(id(value), "")
            parts = (*value.modules(), *value.parameters())
            if name and all(f"{names.get(id(each))}.".startswith(f"{name}.") for each in parts):
                copies.append(name)  # it shares no part with another module
                return "copy", (name, template)
        raise Unknown

    def _make(self, outline: Outline, made: dict[str, Any]) -> Any:
        kind, content = outline
        if kind == "plain":
            return content
        if kind == "built":
            return self._built[content]
        if kind == "parameter":
            return made.setdefault(content, nn.Parameter(torch.empty(0)))
        if kind == "copy":
            name, template = content
            if name not in made:
                made[name] = copy.deepcopy(self._built[template])
            return made[name]
        members = {key: self._make(each, made) for key, each in content[0]}
        if kind == "deque":
            return deque(members.values(), content[1])
        return members if kind == "dict" else _CONTAINERS[kind](members.values())


def _identity(value: Any) -> Any:
    """Of an object, and of a container's members that are not saved by their own names."""
    if type(value) not in _CONTAINERS.values():
        return id(value)
    if len(value) > MOST_MEMBERS:
        return id(value), len(value)
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return id(value), [(key, None if is_plain(each) else id(each)) for key, each in items]


def _structure(module: nn.Module) -> int:
    """The same for two modules that only their saved values tell apart."""
    return hash(
        tuple(
            (
                name,
                type(part).__qualname__,
                tuple(part._parameters),
                tuple(
                    getattr(each, "__qualname__", type(each).__qualname__)
                    for key, each in vars(part).items()
                    if callable(each) and key != "forward"  # `train.compile` sets that
                ),
            )
            for name, part in module.named_modules()
        )
    )
