"""The state that users keep outside the recipe's `state_dict`: counters, tensors, other networks.

Whatever has changed since the objects were built goes into the checkpoint and comes back from it.
What has not changed stays as the user's code builds it, so that amended settings take effect, and
its digest tells whether a new process built the same.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dalsegno.engine.contract.modules import changing_state
from dalsegno.engine.contract.recipe import Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.engine.exactness import generators
from dalsegno.engine.exactness.probes import digest_weights
from dalsegno.engine.exactness.reach import (
    MOST_SAVED_VALUES,
    Place,
    Reach,
    by_id,
    kept_generators,
    offers_state,
)
from dalsegno.engine.exactness.references import References
from dalsegno.engine.exactness.values import Look, look_of, put_back, size_of, state_of
from dalsegno.engine.optim.given import BringsGroup
from dalsegno.engine.save.plain_values import pack, unpack
from dalsegno.runs.checkpoint import Checkpoint

_MOST_DATA_BYTES = 1 << 20
"""Anything larger that changes on a dataset is taken for a cache, and is not saved."""
_PREFIX = "attributes/"
_FLAGS = ("training", "requires_grad")


class Differences(NamedTuple):
    certain: list[str]
    """What changes the result, now or later."""
    possible: list[str]
    """What explains a different result, but is often harmless."""


class _Found(NamedTuple):
    places: dict[str, Place]
    links: dict[str, Place]
    holders: dict[str, Any]
    on_data: list[str]
    stored: set[int]

    def is_weight(self, place: Place) -> bool:
        """Whether it holds the values of a parameter or a buffer beside the recipe's own."""
        holder = self.holders[place.holder]
        if not isinstance(place.value, Tensor) or id(holder) in self.stored:
            return False
        if isinstance(holder, nn.Module):
            return place.key in holder._buffers
        return isinstance(holder, nn.Parameter) and place.key == "data"

    def is_weight_in(self, place: Place | None, reach: Reach) -> bool:
        if place is None or not self.is_weight(place):
            return False
        return id(self.holders[place.holder]) in reach.seen

    def outermost_module(self, place: Place) -> str:
        name = place.holder
        while isinstance(self.holders.get(outer := name.rpartition(".")[0]), nn.Module):
            if id(self.holders[outer]) in self.stored:
                break
            name = outer
        return name

    def optimized(self) -> set[int]:
        """The parameters that are going to change, and that a script need not seed."""
        optimizers = (each.value for each in self.places.values())
        groups = (
            g for each in optimizers if isinstance(each, Optimizer) for g in each.param_groups
        )
        return {id(each) for group in groups for each in group["params"]}


class _Twins:
    """Finds a tensor among the recipe's weights, so that a copy of the model takes no room."""

    def __init__(self, recipe: Recipe) -> None:
        self._by_kind: dict[tuple[Any, ...], dict[str, Tensor]] = {}
        for name, each in changing_state(recipe).items():
            if type(each.data) is Tensor:  # not a shard
                self._by_kind.setdefault((each.shape, each.dtype, each.device), {})[name] = each

    def name_of(self, tensor: Tensor) -> str | None:
        alike = self._by_kind.get((tensor.shape, tensor.dtype, tensor.device), {})
        for name, each in alike.items():
            if torch.equal(each, tensor) and digest_weights([each]) == digest_weights([tensor]):
                return name
        return None


class Attributes:
    def __init__(self, recipe: Recipe, sources: Mapping[str, Source]) -> None:
        self._recipe = recipe
        self._sources = sources
        train = recipe.config.train
        # Then the engine sets these flags, from keys that may be amended.
        self._skips_flags = bool(train.freeze or train.unfreeze_at or train.unfreeze_every)
        self._restored: set[str] = set()
        for source in sources.values():
            source.kept_generators = kept_generators(source, *recipe.modules())
        built = self._walk()
        self._as_built = built.places
        self._looks = {name: look_of(name, place) for name, place in built.places.items()}
        self._references = References(built.links, recipe)

    def functions(self) -> list[FunctionType]:
        """The user's own functions that training can call."""
        return [function for reach in self._reaches() for function in reach.functions]

    def changed_on_data(self) -> list[str]:
        found = self._walk()
        return [name for name in found.on_data if self._has_changed(name, found.places[name])]

    def weight_digests(self) -> dict[str, str]:
        """Of each network and optimizer beside the recipe's own, for a probe."""
        if not self._has_others:  # most scripts have none, and a walk takes milliseconds
            return {}
        found = self._walk()
        tensors: dict[str, list[Tensor]] = {}
        for name, place in found.places.items():
            if isinstance(place.value, Optimizer):
                moments = (each for own in place.value.state.values() for each in own.values())
                tensors[name] = [each for each in moments if isinstance(each, Tensor)]
            elif found.is_weight(place):
                tensors.setdefault(found.outermost_module(place), []).append(place.value)
        return {name: digest_weights(each) for name, each in tensors.items()}

    def capture(self) -> dict[str, Any]:
        """A plain value for the checkpoint."""
        found = self._walk()
        linked = self._references.capture(found.links, found.holders)
        copied, lost = (tuple(f"{name}." for name in each) for each in (linked.copies, linked.lost))
        twins, optimized = _Twins(self._recipe), found.optimized()
        changed, unsaved, iterators = {}, list(linked.unsaved), []
        for name, place in found.places.items():
            if name.startswith(lost):
                continue
            if not place.is_plain:
                if isinstance(place.value, Iterator):
                    iterators.append(name)
                elif self._has_changed(name, place) and name not in linked.entries:
                    unsaved += [] if name.startswith(copied) else [name]
                continue
            is_weight = found.is_weight(place)
            if is_weight and (twin := twins.name_of(place.value)):
                changed[name] = {**self._entry(name, place), "state": None, "twin": twin}
            elif (
                name.startswith(copied)
                or (is_weight and id(found.holders[place.holder]) in optimized)
                or self._has_changed(name, place)
            ):
                if name in found.on_data and not is_weight and size_of(place) > _MOST_DATA_BYTES:
                    unsaved.append(name)
                else:
                    changed[name] = self._entry(name, place)
        return {
            "changed": changed,
            "deleted": self._deleted(found),
            "references": linked.entries,
            "lost": linked.lost,
            "unsaved": unsaved,
            "iterators": iterators,
            "looks": {name: look for name, look in self.looks().items() if name not in changed},
        }

    def restore(self, captured: Mapping[str, Any], only: Reach | None = None) -> list[str]:
        """Put back what had changed. Return a cause for each thing that has no place to go.

        With `only`, just the weights of the networks that it has seen go back.
        """
        found, lost = self._walk(), []
        if only is None and captured.get("references"):
            lost = self._references.restore(captured["references"], found.holders)
            found = self._walk()
        for holder, key in captured.get("deleted", ()) if only is None else ():
            with suppress(LookupError, AttributeError):
                delattr(found.holders[holder], key)
        weights = changing_state(self._recipe)
        # Optimizers come last, as they put their moments on the device that the parameters are on.
        for name, entry in sorted(captured["changed"].items(), key=lambda e: e[1]["is_state_dict"]):
            place = found.places.get(name) or found.links.get(name)
            if only is not None and not found.is_weight_in(place, only):
                continue
            try:
                if "twin" in entry:
                    entry = {**entry, "state": weights[entry["twin"]].detach().clone()}
                put_back(entry, found.holders[entry["holder"]], place)
            except (LookupError, AttributeError, TypeError, ValueError):
                lost.append(name)
            # A copy of the model that never moves on stays out of later checkpoints.
            if "twin" not in entry:
                self._restored.add(name)
        return [f"{name} changed during training, and cannot be put back" for name in lost]

    def moved_since(self, captured: Mapping[str, Any], only: Reach) -> list[str]:
        """The networks that `only` has seen, and that are no longer as they were built."""
        found = self._walk()
        moved = (
            found.outermost_module(place)
            for name, place in found.places.items()
            if found.is_weight_in(place, only) and name not in captured["changed"]
            if tuple(look_of(name, place)) != tuple(captured["looks"].get(name, ()))
        )
        return list(dict.fromkeys(moved))

    def differences(self, captured: Mapping[str, Any]) -> Differences:
        """How the objects were built otherwise than those that the checkpoint was taken from."""
        found = Differences(self.reordered(captured["looks"]), [])
        for name, before, now in self._unlike(captured["looks"]):
            if now.has_tensors and before.has_tensors:
                found.certain.append(f"{name} was built with other values than before")
            elif now.digest.startswith("=") and before.digest.startswith("="):
                found.possible.append(f"{name} was {before.digest[1:]} and is {now.digest[1:]}")
            elif not now.is_reordered(before):
                found.possible.append(f"{name} is not what it was")
        found.certain.extend(unsavable(captured))
        for name in captured["unsaved"]:
            found.possible.append(f"{name} changed during training, and was not saved")
        return found

    def looks(self) -> dict[str, tuple[Any, ...]]:
        """Of everything as it was built."""
        return {name: tuple(look) for name, look in self._looks.items()}

    def reordered(self, looks: Mapping[str, Any]) -> list[str]:
        return [
            f"{name} has the same members in another order, as a set of strings has in each "
            "process (sort it)"
            for name, before, now in self._unlike(looks)
            if now.is_reordered(before)
        ]

    def _unlike(self, looks: Mapping[str, Any]) -> Iterator[tuple[str, Look, Look]]:
        for name, values in looks.items():
            before, now = Look(*values), self._looks.get(name)
            if now is not None and now.digest != before.digest:
                yield name, before, now

    def _reaches(self) -> list[Reach]:
        """The data first, so that a dataset counts as data even if the model can reach it."""
        keyed = [each for source in self._sources.values() for each in source.kept_generators]
        saved = self._recipe.saved_by_group() if isinstance(self._recipe, BringsGroup) else []
        own = by_id([*self._recipe.modules(), *self._recipe.parameters()])
        seen = {**by_id([*keyed, *saved]), **own}
        data = Reach(seen, most_values=MOST_SAVED_VALUES)
        for name, source in self._sources.items():
            data.walk(name, source)
        for key in own:
            del seen[key]
        return [data, Reach(seen, set(own), MOST_SAVED_VALUES).walk("", self._recipe)]

    def _walk(self) -> "_Found":
        data, model = self._reaches()
        places = {
            name: place
            for name, place in {**data.places, **model.places}.items()
            if not (self._skips_flags and place.key in _FLAGS)
        }
        found = _Found(
            places,
            {**data.links, **model.links},
            {**data.holders, **model.holders},
            [name for name in data.places if name in places],
            model.stored,
        )
        self._has_others = any(map(found.is_weight, places.values())) or bool(found.optimized())
        return found

    def _deleted(self, found: _Found) -> list[tuple[str, str]]:
        """Attributes that the objects were built with, by their holder's name and their own."""
        return [
            (place.holder, place.key)
            for name, place in self._as_built.items()
            if name not in found.places and name == f"{place.holder}.{place.key}"
            if place.holder in found.holders and not hasattr(found.holders[place.holder], place.key)
        ]

    def _has_changed(self, name: str, place: Place) -> bool:
        if name in self._restored or offers_state(place.value):
            return True
        return look_of(name, place) != self._looks.get(name)

    def _entry(self, name: str, place: Place) -> dict[str, Any]:
        built = self._as_built.get(name)
        entry = {"holder": place.holder, "key": place.key, "state": state_of(name, place)}
        is_same = built is not None and built.value is place.value
        entry["is_same_object"] = is_same or place.key == "data"  # which gives a new view each time
        if generators.is_generator(place.value):
            device = str(getattr(place.value, "device", "cpu"))
            entry["generator"] = (type(place.value).__module__, device)
        entry["is_state_dict"] = offers_state(place.value)
        return entry


def unsavable(captured: Mapping[str, Any]) -> list[str]:
    """Why a run that goes on from this state will not be exact."""
    return [
        *(f"{name} is an iterator, whose place cannot be saved" for name in captured["iterators"]),
        *(
            f"{name} is a module that was made during training, and is no copy of another (build "
            "it beforehand)"
            for name in captured.get("lost", ())
        ),
    ]


def to_save(captured: Mapping[str, Any], rank: int) -> dict[str, Tensor]:
    return {f"{_PREFIX}{rank}/{key}": tensor for key, tensor in pack(captured).items()}


def saved_attributes(
    checkpoint: Checkpoint, rank: int = 0, device: torch.device | str = "cpu"
) -> dict[str, Any] | None:
    """What this process captured, or the main one if there were fewer processes."""
    for number in (rank, 0):
        prefix = f"{_PREFIX}{number}/"
        if tensors := checkpoint.tensors("training", prefix):
            return unpack({name.removeprefix(prefix): tensors[name] for name in tensors}, device)
    return None
