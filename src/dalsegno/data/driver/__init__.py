"""Takes a command through many items: which are its to do, in what batches, and what failed."""

import logging
import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from dalsegno.data.corpus import read_corpus
from dalsegno.data.driver.batching import batches_by_length
from dalsegno.data.driver.progress import ItemProgress
from dalsegno.data.driver.stems import unique_stems
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind
from dalsegno.data.manifest import column
from dalsegno.data.outputs import protect_inputs
from dalsegno.data.stores import DataUnavailable, is_url
from dalsegno.errors import DalsegnoError, InputError

logger = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")
Place = str | os.PathLike[str]

# Batches are drawn from this many neighbours, so that reads stay within a few shards.
_SORTED_AT_ONCE = 512
_MOST_UNAVAILABLE_IN_A_ROW = 20
_STATED = ("split", "speaker")


class Task(NamedTuple):
    number: int
    """The item's place in the whole data."""
    item: Item
    stem: str
    """A relative path without an extension, which no other item has."""
    outputs: Sequence[Path]

    @property
    def name(self) -> str:
        """The item's name, numbered like the stem where another item has the same."""
        copy = re.search("~[0-9]+$", self.stem)
        return self.item.name + (copy[0] if copy and copy[0] not in self.item.name else "")

    def columns(self) -> dict[str, str]:
        """The list's other columns, and what the layout says of the item."""
        stated = {name: value for name in _STATED if (value := getattr(self.item, name))}
        return {**stated, **self.item.labels}


class Driver:
    """The items under `places`, or one shard of them. Nothing is decoded to list them.

    >>> driver = Driver(["corpus.csv"], AUDIO, lambda stem: [out / f"{stem}.npy"], shard="0/4")
    >>> driver.run(lambda task: write_features(task.item, task.outputs[0]))
    >>> driver.finish()
    """

    def __init__(
        self,
        places: Sequence[Place],
        kind: Kind,
        outputs: Callable[[str], Sequence[Path]],
        *,
        skip_existing: bool = False,
        shard: str | None = None,
        protected: Iterable[Path] = (),
        numbered: bool = False,
    ) -> None:
        """`outputs` names the files of a stem. None may replace an item or a `protected` file.

        With `numbered`, each stem starts with a folder that is its item's number.
        """
        index, count = parse_shard(shard)
        if not places:
            raise InputError(f"no {kind.noun} were given", remedy="Name files, folders or lists.")
        self._outputs = outputs
        self._noun = kind.noun
        self._problems: dict[str, DalsegnoError] = {}
        self._corpora = []
        for place in places:
            try:
                self._corpora.append(corpus := read_corpus(place, kind, lazy=True))
            except InputError as problem:
                self._note(problem)
                continue
            for found in corpus.problems:
                self._note(found)
            for reason, passed in corpus.passed_over.items():
                logger.info("Passed over in %s: %s %s.", place, f"{passed:,}", reason)
        self._succeeded: list[int] = []
        self._unavailable_in_a_row = 0
        self.skipped = 0
        """How many items were done before."""
        if not self._corpora:
            self.finish()
        if index:  # a row that names no usable item is in no shard, and is reported once
            self._problems.clear()

        self._firsts = [0, *accumulate(map(len, self._corpora))]
        self._stems = unique_stems(self._corpora)
        if numbered:
            self._stems = [stem and f"{number}/{stem}" for number, stem in enumerate(self._stems)]
        distinct = [number for number, stem in enumerate(self._stems) if stem is not None]
        if repeats := len(self._stems) - len(distinct):
            logger.info("Passed over: %s named more than once.", f"{repeats:,}")
        self.total = len(distinct)
        """The items in all shards."""
        self._pending = distinct[self.total * index // count : self.total * (index + 1) // count]
        self._protect([*protected, *map(Path, places)])
        if skip_existing:
            self.skip(lambda task: bool(task.outputs) and all(map(Path.is_file, task.outputs)))

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def written(self) -> list[str]:
        """The outputs of the items that succeeded, in the order of the data."""
        return [str(path) for each in sorted(self._succeeded) for path in self._outputs_of(each)]

    def tasks(self) -> Iterator[Task]:
        """What there is to do."""
        for number in self._pending:
            place = bisect_right(self._firsts, number) - 1
            item = self._corpora[place][number - self._firsts[place]]
            yield Task(number, item, self._stems[number] or "", self._outputs_of(number))

    def column_names(self) -> list[str]:
        """The keys of `Task.columns` over all shards."""
        names: set[str] = set()
        for manifest in (corpus.manifest for corpus in self._corpora):
            names.update(name for name in _STATED if manifest.has(name))
            names.update(manifest.distinct(lambda batch: column(batch, "labels").keys).to_pylist())
        return sorted(names)

    def skip(self, is_done: Callable[[Task], bool]) -> None:
        before, self._pending = (
            len(self),
            [each.number for each in self.tasks() if not is_done(each)],
        )
        self.skipped += before - len(self)

    def run(self, work: Callable[[Task], ResultT]) -> list[ResultT]:
        """The results of the items for which `work` raised no `InputError`."""
        return self.run_in_batches(lambda tasks: [work(*tasks)], length=lambda task: 1, budget=1)

    def run_in_batches(
        self,
        work: Callable[[Sequence[Task]], Iterable[ResultT]],
        *,
        length: Callable[[Task], float],
        budget: float,
    ) -> list[ResultT]:
        """Like `run`, with items of similar `length` together, within `budget` once padded."""
        results: dict[int, ResultT] = {}
        tasks = self.tasks()
        with ItemProgress(len(self), self._noun) as progress:
            while window := {task.number: task for task in islice(tasks, _SORTED_AT_ONCE)}:
                lengths: dict[int, float] = {}
                for task in window.values():
                    lengths |= self._attempt(lambda alone: map(length, alone), [task])
                progress.advance(len(window) - len(lengths))
                for numbers in batches_by_length(lengths, budget):
                    for path in (path for each in numbers for path in window[each].outputs):
                        path.parent.mkdir(parents=True, exist_ok=True)
                    done = self._attempt(work, [window[each] for each in numbers])
                    results |= done
                    self._succeeded += done
                    progress.advance(len(numbers))
        return [results[number] for number in sorted(results)]

    def finish(self) -> None:
        """Raise an error that lists every bad item, if there was one."""
        if not self._problems:
            return
        first, *others = problems = list(self._problems.values())
        done = len(self._succeeded)
        remedy = Counter(each.remedy or "" for each in problems).most_common(1)[0][0]
        remedy = f"{remedy} The other {done:,} were written.".strip() if done else remedy
        if not others:
            raise InputError(first.cause, path=first.path, line=first.line, remedy=remedy or None)
        lines = [f"{len(problems):,} {self._noun} could not be used:", *self._problems]
        raise InputError("\n  ".join(lines), remedy=remedy or None)

    def _attempt(
        self, work: Callable[[Sequence[Task]], Iterable[ResultT]], tasks: Sequence[Task]
    ) -> dict[int, ResultT]:
        try:
            results = dict(zip((task.number for task in tasks), work(tasks), strict=True))
        except (InputError, DataUnavailable) as problem:
            if len(tasks) > 1:
                alone = (self._attempt(work, [task]) for task in tasks)
                return {number: each for found in alone for number, each in found.items()}
            if isinstance(problem, DataUnavailable) and is_url(tasks[0].item.blob.file):
                self._unavailable_in_a_row += 1
            if self._unavailable_in_a_row >= _MOST_UNAVAILABLE_IN_A_ROW:
                raise  # the store is down, and every item would wait out its retries
            self._note(problem, tasks[0].item)
            return {}
        self._unavailable_in_a_row = 0
        return results

    def _note(self, problem: DalsegnoError, item: Item | None = None) -> None:
        if problem.path is None and item is not None:
            problem = InputError(problem.cause, path=str(item.blob), remedy=problem.remedy)
        self._problems.setdefault(problem.summary, problem)

    def _outputs_of(self, number: int) -> Sequence[Path]:
        return self._outputs(self._stems[number] or "")

    def _protect(self, others: Sequence[Path]) -> None:
        """Only a file that exists can be an input, which spares a fresh job this check."""
        outputs = (path for number in self._pending for path in self._outputs_of(number))
        if existing := [path for path in outputs if os.path.lexists(path)]:
            files = (each.manifest.distinct("file").to_pylist() for each in self._corpora)
            protect_inputs(existing, [*others, *(Path(file) for each in files for file in each)])


def parse_shard(shard: str | None) -> tuple[int, int]:
    found = re.fullmatch(
        r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", "0/1" if shard is None else shard
    )
    if found is None or int(found[1]) >= int(found[2]):
        raise InputError(
            f"--shard is {shard!r}",
            remedy="Write I/N with I from 0 to N - 1. Four jobs take 0/4, 1/4, 2/4 and 3/4.",
        )
    return int(found[1]), int(found[2])
