"""Randomness by key: each draw depends on where in the run it is, and on nothing before it."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def _key(parts: tuple[int | str, ...]) -> int:
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=16).digest())


def keyed_rng(*parts: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_key(parts)))


def seed_torch(*parts: int | str) -> None:
    """Seed the generators behind dropout. `torch.manual_seed` is a hundred times slower."""
    _seed_torch(_key(parts))


def seed_globals(*parts: int | str) -> None:
    """Also seed NumPy and `random`, which libraries and users' recipes may draw from."""
    key = _key(parts)
    _seed_torch(key)
    np.random.seed(key % 2**32)
    random.seed(key)


@contextmanager
def seeded(*parts: int | str) -> Iterator[None]:
    """Seed the global generators for a block, and give the caller theirs back after it."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            seed_globals(*parts)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _seed_torch(key: int) -> None:
    seed = key % 2**63
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(seed)
    elif torch.backends.mps.is_available():
        torch.mps.manual_seed(seed)
