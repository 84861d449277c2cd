"""Carries Adam's moments from another tool's optimizer over to our parameters.

An optimizer's state numbers its parameters, in the order of the model's state dict. The numbers
are matched to names only if every shape agrees. Then the moments take the way of the weights.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import StoredTensor, reporting_damage
from dalsegno.importing.weights import Weights

logger = logging.getLogger(__name__)

# Ours, and the same in BERT's variant of Adam.
_MOMENTS = {"exp_avg": "next_m", "exp_avg_sq": "next_v"}

State = Mapping[str, Any]


class AdamState(NamedTuple):
    moments: dict[str, Tensor]
    """By `parameter/moment`."""
    rate: float | None


def read_adam_state(
    weights: Weights,
    optimizers: Mapping[str, Stated],
    *,
    order: Callable[[str], Any] | None = None,
    is_undecayed: Callable[[str], bool] = lambda name: False,
) -> AdamState:
    """For the model that `weights` filled. `optimizers` are by the start of their tensors' names.

    `order` sorts the names where the file has lost their order. With two parameter groups, the
    second holds those that are `is_undecayed`.
    """
    sources = {source for made, _ in weights.trained.values() for source in made.sources}
    names = [name for name in weights.names() if name in sources]
    states: dict[str, State] = {}
    rate = None
    for start, optimizer in optimizers.items():
        own = [
            name
            for name in (sorted(names, key=order) if order else names)
            if name.startswith(start)
        ]
        groups = optimizer.get("param_groups", list[dict[str, Any]], [])
        states |= _states_by_name(weights, optimizer, own, is_undecayed)
        rate = Stated(groups[0], optimizer.path).get("lr", float, 0.0) if groups else None

    moments = {}
    for moment in _MOMENTS:
        stored = Weights({name: each[moment] for name, each in states.items()}, weights.path)
        for name, (made, shape) in weights.trained.items():
            if made.sources and all(source in states for source in made.sources):
                tensor = made.function(*map(stored.read, made.sources)).reshape(shape)
                moments[f"{name}/{moment}"] = tensor.clone(memory_format=torch.contiguous_format)
                moments[f"{name}/step"] = torch.tensor(float(states[made.sources[0]]["step"]))
    return AdamState(moments, rate)


def count_updates(optimizer: Stated) -> int:
    """How many updates the optimizer has made, or 0 if it does not say."""
    return max((state["step"] for state in _states(optimizer).values()), default=0)


def _states(optimizer: Stated) -> dict[int, State]:
    """Of the parameters that have had a gradient."""
    found: dict[int, State] = {}
    for number, content in optimizer["state"].values.items():
        stated = Stated(content, optimizer.path)
        state = {
            ours: stated.values.get(ours, stated.values.get(other))
            for ours, other in _MOMENTS.items()
        }
        if all(isinstance(each, StoredTensor) for each in state.values()):
            if isinstance(step := stated.values.get("step"), StoredTensor):
                with reporting_damage(optimizer.path):
                    found[number] = {**state, "step": int(step.read())}
            else:
                found[number] = {**state, "step": stated.get("step", int, 0)}
    return found


def _states_by_name(
    weights: Weights, optimizer: Stated, names: Sequence[str], is_undecayed: Callable[[str], bool]
) -> dict[str, State]:
    states = _states(optimizer)
    groups = [
        Stated(group, optimizer.path).get("params", list[int])
        for group in optimizer.get("param_groups", list[dict[str, Any]], [])
    ]
    numbers = [number for group in groups for number in group]
    if len(groups) == 2:
        names = sorted(names, key=is_undecayed)
    if len(numbers) != len(names):  # it also lists frozen or unused parameters
        numbers = [number for number in numbers if number in states]
    found = {name: states[at] for name, at in zip(names, numbers, strict=False) if at in states}
    if len(numbers) == len(names) and all(
        state[moment].shape == weights.shape(name)
        for name, state in found.items()
        for moment in _MOMENTS
    ):
        return found
    if states:
        logger.warning("The optimizer in %s does not fit the weights.", optimizer.path)
    return {}
