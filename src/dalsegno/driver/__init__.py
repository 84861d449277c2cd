"""Takes a command through many items: which are its to do, in what batches, and what failed."""

import logging
import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import accumulate, chain, filterfalse, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from dalsegno.data.corpus import Corpus, MixPart, read_corpus
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind
from dalsegno.data.manifest import Manifest, column
from dalsegno.driver.batching import batches_by_length
from dalsegno.driver.progress import ItemProgress
from dalsegno.driver.stems import unique_stems
from dalsegno.errors import DalsegnoError, InputError
from dalsegno.media.problems import Problems
from dalsegno.media.text import from_storable
from dalsegno.outputs import Outputs
from dalsegno.storage import digest_bytes, digest_json
from dalsegno.stores import DataUnavailable, is_url

logger = logging.getLogger(__name__)

ResultT = TypeVar("ResultT")
Place = str | os.PathLike[str]

# Batches are drawn from this many neighbours, so that reads stay within a few shards.
_SORTED_AT_ONCE = 512
_MOST_UNAVAILABLE_IN_A_ROW = 20
_SAMPLED_BYTES = 1 << 16
_STATED = ("split", "speaker")


class Task(NamedTuple):
    number: int
    """The item's place in the whole data."""
    item: Item
    stem: str
    """A relative path without an extension, which no other item has."""
    destinations: Sequence[Path]
    outputs: Sequence[Path] = ()
    """Hidden files for the work to write. They become `destinations` once it has succeeded."""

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

    >>> outputs = Outputs("speech extract", {"model": model.identity()}, skip_existing=True)
    >>> driver = Driver(["corpus.csv"], AUDIO, lambda stem: [out / f"{stem}.npy"], outputs)
    >>> driver.run(lambda task: write_features(task.item, task.outputs[0]))
    >>> driver.finish()
    """

    def __init__(
        self,
        places: Sequence[Place],
        kind: Kind,
        files_of: Callable[[str], Sequence[Path]],
        outputs: Outputs,
        *,
        shard: str | None = None,
        numbered: bool = False,
        items: Sequence[Item] = (),
    ) -> None:
        """`files_of` names the files of a stem. What `outputs` does not allow is refused now.

        With `numbered`, each stem starts with a folder that is its item's number. `items` are
        what the places hold, where the caller has read them.
        """
        index, count = parse_shard(shard)
        if not places:
            raise InputError(f"no {kind.noun} were given", remedy="Name files, folders or lists.")
        self._places, self._files_of, self._outputs = places, files_of, outputs
        self._noun, self._reads_labels = kind.noun, kind.sidecars is not None
        self._problems: dict[str, DalsegnoError] = {}
        self._corpora = [_corpus_of(items, kind)] if items else []
        for place in () if items else places:
            try:
                self._corpora.append(corpus := read_corpus(place, kind, lazy=True))
            except InputError as problem:
                self._note(problem)
                continue
            for found in corpus.problems:
                self._note(found)
            for reason, passed in corpus.skipped.items():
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
        self._is_sharded = count > 1
        self._apply_output_rule()

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def written(self) -> list[str]:
        """The outputs of the items that succeeded, in the order of the data."""
        return [str(path) for each in sorted(self._succeeded) for path in self._files(each)]

    def task(self, number: int) -> Task:
        place = bisect_right(self._firsts, number) - 1
        item = self._corpora[place][number - self._firsts[place]]
        return Task(number, item, self._stems[number] or "", self._files(number))

    def tasks(self) -> Iterator[Task]:
        """What there is to do."""
        return map(self.task, self._pending)

    def tasks_of_all_shards(self) -> Iterator[Task]:
        return (self.task(number) for number, stem in enumerate(self._stems) if stem)

    def input_files(self) -> Iterator[Place]:
        """Not the folders, as an item's outputs may lie beside it."""
        yield from filterfalse(os.path.isdir, self._places)
        for corpus in self._corpora:
            lists = corpus.manifest.distinct(lambda batch: column(batch, "listing").cast("string"))
            for files in (lists, corpus.manifest.distinct("file")):
                yield from map(from_storable, files.to_pylist())

    def claim(self, path: Path) -> None:
        """For one file that holds the results of all items."""
        if self._outputs.skip_existing or self._is_sharded:
            raise InputError(
                "it is one file for all items, so --skip-existing and --shard do not apply",
                path=path,
                remedy="Name a folder as --out.",
            )
        self._outputs.claim(path, inputs=chain(self._places, self.input_files()))

    def column_names(self) -> list[str]:
        """The keys of `Task.columns` over all shards."""
        names: set[str] = set()
        for manifest in (corpus.manifest for corpus in self._corpora):
            names.update(filter(manifest.has, _STATED), manifest.label_names())
        return sorted(names)

    def skip(self, is_done: Callable[[Task], bool]) -> None:
        pending = [each.number for each in self.tasks() if not is_done(each)]
        self.skipped += len(self) - len(pending)
        self._pending = pending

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
                for numbers in batches_by_length(lengths, lengths.__getitem__, budget):
                    batch = [window[each] for each in numbers]
                    done = self._attempt(partial(self._staged, work), batch)
                    results |= done
                    self._succeeded += done
                    progress.advance(len(numbers))
        self._require_one_writer()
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

    def _staged(
        self, work: Callable[[Sequence[Task]], Iterable[ResultT]], tasks: Sequence[Task]
    ) -> list[ResultT]:
        with ExitStack() as stack:
            staged = []
            for task in tasks:
                source = self._source(task.item) if task.destinations else None
                files = stack.enter_context(self._outputs.writing(task.destinations, source))
                staged.append(task._replace(outputs=files))
            return list(work(staged))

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

    def _files(self, number: int) -> Sequence[Path]:
        return self._files_of(self._stems[number] or "")

    def _apply_output_rule(self) -> None:
        outputs = self._outputs
        files = (path for number in self._pending for path in self._files(number))
        outputs.protect(files, self.input_files())
        pending, unrecorded = [], 0
        for number in self._pending:
            source = partial(lambda each: self._source(self.task(each).item), number)
            if outputs.is_done(paths := self._files(number), source):
                self.skipped += 1
                unrecorded += not any(map(outputs.is_recorded, paths))
            else:
                pending.append(number)
        self._pending = pending
        if unrecorded:
            kept = f"{unrecorded:,} {self._noun}"
            logger.warning("Left out %s whose outputs exist, with no record of their maker.", kept)
        self._require_one_writer()

    def _source(self, item: Item) -> str | None:
        """A corrected text makes another input of the same recording."""
        content = _fingerprint(item)
        return digest_json([content, dict(item.labels)])[:16] if self._reads_labels else content

    def _require_one_writer(self) -> None:
        if self._is_sharded:
            stems = filter(None, self._stems)
            self._outputs.require_one_writer(chain.from_iterable(map(self._files_of, stems)))


def _corpus_of(items: Sequence[Item], kind: Kind) -> Corpus:
    part = MixPart("all", 1, range(len(items)), Manifest.of(items), None)
    return Corpus(kind, [part], Problems(), {})


def _fingerprint(item: Item) -> str | None:
    """Tells two inputs of one name apart, by a sample. Nothing is fetched or unpacked for it."""
    if (member := item.blob.member) is not None:
        return f"{member.checksum:08x}"
    if item.digest is not None:
        return item.digest
    if not is_url(item.blob.file):
        with suppress(DalsegnoError, OSError), item.blob.open() as file:  # the work reports it
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _SAMPLED_BYTES, 0) // 2)
            return digest_bytes(b"%d" % size + file.read(_SAMPLED_BYTES))[:16]
    return None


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
