"""A recipe's data: examples by index, and the order in which an epoch visits them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import default_collate

from dalsegno.data.item import Item
from dalsegno.errors import InputError

Plan = Sequence[Sequence[int]]


class ExampleInfo(NamedTuple):
    """Where an example comes from, as far as that is known."""

    name: str
    recording: str | None = None
    speaker: str | None = None
    start: float | None = None
    end: float | None = None
    channel: int | None = None


class Source(ABC):
    """One split of the data. It keeps no state, and draws only from the `rng` it is given.

    >>> class Squares(Source):
    ...     def __len__(self):
    ...         return 100
    ...     def example(self, index, rng):
    ...         return torch.tensor([index, index**2 + rng.normal()], dtype=torch.float32)
    ...     def fingerprint(self):
    ...         return "100 noisy squares"
    >>> Squares().example(3, np.random.default_rng(0))
    tensor([3.0000, 9.1257])
    """

    problems: Iterable[InputError] = ()
    """The files that were left out."""
    passed_over: Mapping[str, int] = {}
    """How many of the data's other files are not used, by the reason."""
    is_lazy: bool = False
    """Whether examples are first decoded when they are needed, and so may prove unusable."""
    skips_bad: bool = False
    """Whether an example that raises `InputError` gives way to another one."""
    kept_generators: Sequence[Any] = ()
    """The generators that a user's source holds. The engine finds them, and seeds them by key."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def example(self, index: int, rng: np.random.Generator) -> Any:
        """Load one example, with its crop, mask and augmentation drawn from `rng`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that changes when the data does, and not when the data is moved."""

    def collate(self, examples: list[Any], rng: np.random.Generator) -> Any:
        """Join examples into a micro-batch: a tensor, or a NamedTuple or dict of them."""
        return default_collate(examples)

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        """The indices in each of an epoch's global batches.

        Every epoch must have the same number of batches. They may differ in size.
        """
        return shuffled_plan(len(self), batch_size, rng)

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """How long these examples are, in any unit, or NaN. `auto` tries the longest for size."""
        return np.full(len(indices), np.nan)

    def identify(self, index: int) -> ExampleInfo:
        """Intervals are taken over speakers or recordings, and `evaluate` names its rows so."""
        return ExampleInfo(str(index))

    def items(self) -> Iterable[Item]:
        """For `check --manifest`: what the examples are made of, with the labels that they get."""
        return ()

    def parts(self) -> Mapping[str, range]:
        """In a mix, the examples of each corpus, which gets validation scores of its own."""
        return {}

    def describe(self) -> dict[str, Any]:
        """A summary for people, such as hours and speakers."""
        return {}


def shuffled_plan(count: int, batch_size: int, rng: np.random.Generator) -> list[list[int]]:
    """Full batches in random order. Data smaller than one batch is repeated to fill it."""
    repeats = -(-batch_size // count)
    order = np.concatenate([rng.permutation(count) for _ in range(repeats)])
    return order[: len(order) // batch_size * batch_size].reshape(-1, batch_size).tolist()
