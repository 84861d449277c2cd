"""NumPy's seeding, for many keys at once.

Seeding a generator for each example is the largest cost of a step in the engine. The states here
are bit for bit those of `numpy.random.SeedSequence`, whose output NumPy promises to keep.
"""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

_WORDS = 4


class ReadySeed(ISpawnableSeedSequence):
    """A key's seed sequence, with the state that PCG64 asks for already computed."""

    def __init__(self, key: int, state: np.ndarray) -> None:
        self._key = key
        self._state = state
        self._sequence: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        if n_words == _WORDS and dtype is np.uint64:
            return self._state
        return np.random.SeedSequence(self._key).generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> list[Any]:
        self._sequence = self._sequence or np.random.SeedSequence(self._key)
        return self._sequence.spawn(n_children)


def seed_states(keys: Sequence[int]) -> np.ndarray:
    """(keys, 4) uint64 from 128-bit keys, by O'Neill's hash-and-mix scheme."""
    content = b"".join(key.to_bytes(4 * _WORDS, "little") for key in keys)
    absorb = _hasher(0x43B0D7E5, 0x931E8875)
    pool = [absorb(words) for words in np.frombuffer(content, "<u4").reshape(-1, _WORDS).T]
    for source, target in permutations(range(_WORDS), 2):
        mixed = 0xCA01F9DD * pool[target] - 0x4973F715 * absorb(pool[source])
        pool[target] = mixed ^ (mixed >> 16)
    emit = _hasher(0x8B51F9DD, 0x58F38DED)
    return np.stack([emit(words) for words in 2 * pool], axis=1).view("<u8")


def _hasher(constant: int, multiplier: int) -> Callable[[np.ndarray], np.ndarray]:
    """Each call hashes uint32 words with the next constant in a series."""

    def hashed(words: np.ndarray) -> np.ndarray:
        nonlocal constant
        words = words ^ constant
        constant = constant * multiplier % 2**32
        words = words * constant
        return words ^ (words >> 16)

    return hashed
