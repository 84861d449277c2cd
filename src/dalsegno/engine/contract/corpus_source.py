"""A source over a corpus, which brings the order, the mix and the handling of bad items."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np

from dalsegno.data.corpus import Corpus, Part
from dalsegno.data.item import Item
from dalsegno.data.order import ComputedPlan, Mixture, Order, Passes, Permutation, mixed
from dalsegno.data.order.shards import Pieces
from dalsegno.engine.contract.source import ExampleInfo, Plan, Source, shuffled_plan
from dalsegno.errors import InputError


class CorpusSource(Source):
    """Implement `example`, starting from `locate`."""

    batches_like_lengths = False
    """Whether a computed order should save padding. A mix does not, as it keeps its shares."""

    def __init__(self, corpus: Corpus, counts: np.ndarray | None = None) -> None:
        """`counts` says how many examples each item gives in an epoch; by default one."""
        self.corpus = corpus
        self.problems, self.passed_over = corpus.problems, corpus.passed_over
        self.is_lazy = corpus.is_lazy
        self.skips_bad = corpus.is_lazy and corpus.problems.skip_bad
        self._ends = (
            None if counts is None or (counts == 1).all() else np.cumsum(counts, dtype=np.int64)
        )
        if corpus.manifest.has("member"):
            self.order = "shards"
        elif corpus.is_lazy or len(corpus.parts) > 1:
            self.order = "computed"

    def __len__(self) -> int:
        return self._first_example(len(self.corpus))

    def locate(self, index: int) -> tuple[Item, int, int]:
        """An example's item, its number among that item's examples, and their count."""
        first = self._first_example(row := self._row(index))
        item = self.corpus[row]
        item.require_unchanged()  # its example may come from a cache, and never open it
        return item, index - first, self._first_example(row + 1) - first

    def identify(self, index: int) -> ExampleInfo:
        item = self.corpus[self._row(index)]
        file = str(item.blob)
        return ExampleInfo(file, file, item.speaker, item.start, item.end, item.channel)

    def parts(self) -> Mapping[str, range]:
        parts = self.corpus.parts
        return {part.name: self._examples(part) for part in parts} if len(parts) > 1 else {}

    def fingerprint(self) -> str:
        return self.corpus.fingerprint("digest")

    def listed_plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        """The plan for one local corpus that is not lazy."""
        return shuffled_plan(len(self), batch_size, rng)

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        if self.order == "listed":
            return self.listed_plan(epoch, batch_size, rng)
        parts = self.corpus.parts
        examples = [self._examples(part) for part in parts]
        for part, own in zip(parts, examples, strict=True):
            if not own:
                cause = f"the corpus {part.name} of data.mix gives no examples"
                raise InputError(cause, remedy="`dalsegno check` on it alone says why.")
        # A mix takes turns among its corpora, so a shard order cannot know its place in a batch.
        width = batch_size if len(parts) == 1 else 1
        orders = [
            Passes(len(own), self._shuffle(number, width), int(rng.integers(2**62)))
            for number, own in enumerate(examples)
        ]
        mixture = Mixture([part.weight for part in parts], rng.random())
        order = mixed(orders, [own.start for own in examples], mixture)
        is_sorted = (
            self.batches_like_lengths and len(parts) == 1 and parts[0].manifest.has("frames")
        )
        return ComputedPlan(order, len(self), batch_size, self._seconds if is_sorted else None)

    def _seconds(self, indices: np.ndarray) -> np.ndarray:
        return np.array([self.corpus[self._row(each)].seconds or 0 for each in indices.tolist()])

    def _row(self, index: int) -> int:
        return index if self._ends is None else int(self._ends.searchsorted(index, side="right"))

    def _shuffle(self, number: int, batch_size: int) -> Callable[[int], Order]:
        """What gives the order of a corpus from a seed."""
        if (pieces := self._pieces[number]) is not None:
            return partial(pieces.shuffled, batch_size=batch_size)
        return partial(Permutation, len(self._examples(self.corpus.parts[number])))

    @cached_property
    def _pieces(self) -> list[Pieces | None]:
        def pieces(part: Part) -> Pieces:
            own = None
            if self._ends is not None:
                ends = self._ends[part.rows.start : part.rows.stop]
                own = np.diff(ends, prepend=self._first_example(part.rows.start))
            return Pieces(part.manifest.table("file", "member"), own)

        return [pieces(each) if each.manifest.has("member") else None for each in self.corpus.parts]

    def _examples(self, part: Part) -> range:
        return range(self._first_example(part.rows.start), self._first_example(part.rows.stop))

    def _first_example(self, row: int) -> int:
        return row if self._ends is None or row == 0 else int(self._ends[row - 1])
