"""The random generators that users keep on their own objects."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dalsegno.engine.randomness import keyed_rng


def is_generator(value: Any) -> bool:
    kinds = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def new_generator(kind: str, state: Any, device: str) -> Any:
    """For one that the user's code makes on first use, and that a fresh process lacks."""
    if kind == "numpy.random._generator":
        algorithms = [np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox]
        by_name = {each.__name__: each for each in [*algorithms, np.random.SFC64]}
        return np.random.Generator(by_name[state["bit_generator"]]())
    if kind.startswith("torch"):
        return torch.Generator(device)
    return np.random.RandomState() if kind.startswith("numpy") else random.Random()


def reseed(generators: Sequence[Any], *key: int | str) -> None:
    """Make what they draw next depend on the key alone, whichever process draws it."""
    for number, generator in enumerate(generators):
        seed = int(keyed_rng(*key, "kept", number).integers(2**32))
        if isinstance(generator, np.random.Generator):
            set_state(generator, type(generator.bit_generator)(seed).state)
        elif isinstance(generator, torch.Generator):
            generator.manual_seed(seed)
        else:
            generator.seed(seed)
