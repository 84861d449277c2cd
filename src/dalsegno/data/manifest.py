"""The one table in which every family's items are listed.

It is kept as Arrow batches, each without the columns that are empty in it, and is worked on a
batch at a time.
"""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any, TypeAlias, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import mapped
from dalsegno.data.columns import column_name
from dalsegno.data.item import Item
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json
from dalsegno.stores.blob import BLOB_SCHEMA, Blob, blob_table

__all__ = ["BATCH_ROWS", "Item", "Manifest"]

BATCH_ROWS = 1 << 15
_LONG_RUN = 4096

_FIELDS = {
    **dict.fromkeys(("name", "split", "speaker", "group", "part_of"), pa.string()),
    **dict.fromkeys(("digest", "decoded", "problem", "passed_over"), pa.string()),
    "listing": pa.dictionary(pa.int32(), pa.string()),
    **dict.fromkeys(("start", "end", "rate"), pa.float64()),
    **dict.fromkeys(("channel", "frames", "line"), pa.int64()),
    "counts_frames": pa.bool_(),
    "labels": pa.map_(pa.string(), pa.string()),
}
SCHEMA = pa.schema([*BLOB_SCHEMA, *_FIELDS.items()])
"""`Item` says what each column means. A problem is kept as JSON."""

Batch: TypeAlias = pa.RecordBatch


class Manifest(Sequence[Item]):
    def __init__(self, batches: Iterable[Batch] = ()) -> None:
        self.batches = [batch for batch in batches if len(batch)]
        self._firsts = [0, *accumulate(map(len, self.batches))]
        self._columns: dict[int, dict[str, pa.Array]] = {}
        self._last_read = 0

    @classmethod
    def collect(cls, batches: Iterable[Batch]) -> "Manifest":
        """From new batches, however many."""
        return cls(mapped.collect(batch for batch in batches if len(batch)))

    @classmethod
    def of(cls, items: Iterable[Item]) -> "Manifest":
        remaining = iter(items)
        return cls.collect(map(_batch_of, iter(lambda: list(islice(remaining, BATCH_ROWS)), [])))

    @classmethod
    def joined(cls, manifests: Iterable["Manifest"]) -> "Manifest":
        return cls(batch for manifest in manifests for batch in manifest.batches)

    def __len__(self) -> int:
        return self._firsts[-1]

    @overload
    def __getitem__(self, row: int) -> Item: ...
    @overload
    def __getitem__(self, row: slice) -> list[Item]: ...
    def __getitem__(self, row: int | slice) -> Item | list[Item]:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        return self._item(range(len(self))[row])

    def _item(self, row: int) -> Item:
        number = bisect_right(self._firsts, row) - 1
        if (columns := self._columns.get(number)) is None:  # finding them costs as much as a row
            batch = self.batches[number]
            columns = self._columns[number] = dict(
                zip(batch.schema.names, batch.columns, strict=True)
            )
        if number != self._last_read:  # one row can map megabytes of each column
            mapped.release_pages()
        at, self._last_read = row - self._firsts[number], number
        return _item_of({name: cells[at].as_py() for name, cells in columns.items()})

    def __iter__(self) -> Iterator[Item]:
        for batch in self.scan():
            for first in range(0, len(batch), 1024):
                yield from map(_item_of, batch.slice(first, 1024).to_pylist())

    def scan(self) -> Iterator[Batch]:
        for batch in self.batches:
            yield batch
            mapped.release_pages()

    def has(self, *names: str) -> bool:
        """Whether any item has a value in one of these columns."""
        columns = (
            each[name] for each in self.batches for name in names if name in each.schema.names
        )
        return any(each.null_count < len(each) for each in columns)

    def map(self, change: Callable[[Batch], Batch]) -> "Manifest":
        return Manifest.collect(map(change, self.scan()))

    def with_column(self, name: str, values: Callable[[Batch], Any]) -> "Manifest":
        """Unlike `map`, it stores only the new column."""
        new = mapped.collect(pa.record_batch({name: values(batch)}) for batch in self.scan())
        pairs = zip(self.scan(), new, strict=True)
        return Manifest(with_columns(batch, **{name: each[name]}) for batch, each in pairs)

    def compute(self, values: Callable[[Batch], Any], dtype: type = bool) -> np.ndarray:
        """One number for each item, from a function of a batch."""
        result: np.ndarray = np.empty(len(self), dtype)
        for first, batch in zip(self._firsts, self.scan(), strict=False):
            result[first : first + len(batch)] = np.asarray(values(batch))
        return result

    def among(self, name: str, values: Sequence[Any] | pa.Array) -> np.ndarray:
        """Which items have one of these values in a column."""
        choices = pa.array(values, SCHEMA.field(name).type)
        # Each call hashes the choices anew, so it must cover many more rows than there are of them.
        at_once = 4 * len(choices) // BATCH_ROWS + 1
        found = [np.zeros(0, bool)]
        for first in range(0, len(self.batches), at_once):
            columns = [column(batch, name) for batch in self.batches[first : first + at_once]]
            found.append(np.asarray(pc.is_in(pa.chunked_array(columns), choices)))
            mapped.release_pages()
        return np.concatenate(found)

    def where(self, mask: np.ndarray) -> "Manifest":
        if mask.all() or not mask.any():
            return self if mask.all() else Manifest()
        if np.count_nonzero(mask[1:] != mask[:-1]) * _LONG_RUN < len(self):  # nothing is copied
            return Manifest(
                chain.from_iterable(map(_runs, self.scan(), np.split(mask, self._firsts[1:])))
            )
        pieces = zip(self._firsts, self.scan(), strict=False)
        return Manifest.collect(batch.filter(mask[at : at + len(batch)]) for at, batch in pieces)

    def without_problems(self, problems: Problems) -> "Manifest":
        """They are added to `problems`."""
        if not self.has("problem"):
            return self
        for text in self.distinct("problem").to_pylist():
            problems.add(problem_of(text))
        return self.where(self.among("problem", [None]))

    def rows_of(self, others: "Manifest") -> np.ndarray:
        """For each of the others, the first row that has its file, or -1."""
        files, wanted = (each.table("file")["file"] for each in (self, others))
        return np.asarray(pc.index_in(wanted, files.combine_chunks()).fill_null(-1), np.int64)

    def firsts(self) -> "Manifest":
        """One row for each file."""
        return self.where(self.rows_of(self) == np.arange(len(self)))

    def take(self, rows: np.ndarray) -> Batch:
        """These rows, in this order, with every column. Row -1 is empty."""
        numbers = np.searchsorted(self._firsts, rows, side="right") - 1
        taken = [
            pa.Table.from_batches(
                [self.batches[each].take(rows[numbers == each] - self._firsts[each])]
            )
            for each in np.unique(numbers[rows >= 0]).tolist()
        ]
        table = pa.concat_tables([SCHEMA.empty_table(), *taken], promote_options="default")
        places = np.argsort(np.argsort(numbers, kind="stable")) - np.count_nonzero(rows < 0)
        ordered = table.take(pa.array(places, mask=rows < 0)).combine_chunks()
        mapped.release_pages()
        return ordered.to_batches()[0]

    def table(self, *names: str) -> pa.Table:
        """Whole columns, with nothing copied."""
        schema = pa.schema([SCHEMA.field(name) for name in names])
        batches = [
            pa.record_batch([column(each, name) for name in names], schema) for each in self.batches
        ]
        return pa.Table.from_batches(batches, schema)

    def distinct(self, values: str | Callable[[Batch], pa.Array], enough: int = 2**62) -> pa.Array:
        """The texts in a column, or that a function gives, each once and without null.

        The scan may stop once it has found more than `enough`.
        """
        found: list[pa.Array] = [pa.array([], pa.string())]
        for batch in self.scan():
            found.append(
                pc.unique(column(batch, values) if isinstance(values, str) else values(batch))
            )
            if sum(map(len, found[1:])) > min(len(found[0]) + BATCH_ROWS, enough):
                found = [pc.unique(pa.chunked_array(found)).drop_null()]
                if len(found[0]) > enough:
                    break
        return pc.unique(pa.chunked_array(found)).drop_null()

    def digest(self, *names: str) -> str:
        """Of these columns. How the rows are cut into batches does not matter."""
        streams = {name: (hashlib.sha256(), hashlib.sha256()) for name in names if self.has(name)}
        for batch in self.scan():
            for name, (numbers, texts) in streams.items():
                values = column(batch, name)
                if name == "labels":
                    values = values.items[values.offsets[0].as_py() : values.offsets[-1].as_py()]
                elif name == "member":  # the order depends on how the items are packed
                    values = pc.struct_field(values, "piece_size")
                if values.type == pa.string():
                    texts.update(_bytes_of(values := values.fill_null("")))
                    values = pc.binary_length(values)
                numbers.update(np.asarray(values.fill_null(-1)).tobytes())
        return digest_json({name: [each.hexdigest() for each in streams[name]] for name in streams})


def _runs(batch: Batch, mask: np.ndarray) -> Iterator[Batch]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return (batch[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def may_hold(texts: pa.Array, *parts: str) -> bool:
    """False if none of the texts has one of these. It is far quicker than a regular expression."""
    content = bytes(_bytes_of(texts))
    return any(part.encode() in content for part in parts)


def _bytes_of(texts: pa.Array) -> pa.Buffer | bytes:
    if not len(texts):
        return b""
    _, offsets, content = texts.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return content[first:last] if last > first else b""


def column(batch: Batch, name: str) -> pa.Array:
    if name in batch.schema.names:
        return batch[name]
    return pa.nulls(len(batch), SCHEMA.field(name).type)


def label_column(batch: Batch, names: Sequence[str]) -> pa.Array:
    """What `Item.label` gives for each row."""
    labels = column(batch, "labels")
    return pc.coalesce(*(pc.map_lookup(labels, column_name(each), "last") for each in names), "")


def labels_of(names: pa.Array, texts: pa.Array, owners: np.ndarray, count: int) -> pa.Array:
    """The `labels` of `count` items, from each label's name, its text and its item's number."""
    order = np.argsort(owners, kind="stable")
    offsets = np.concatenate([[0], np.bincount(owners, minlength=count).cumsum()])
    return pa.MapArray.from_arrays(offsets.astype(np.int32), names.take(order), texts.take(order))


def translated(cells: pa.Array, meaning: Callable[[str], Any]) -> pa.Array:
    """`meaning` of each text, which is called once for each that differs."""
    encoded = cells.dictionary_encode()
    return pa.array(list(map(meaning, encoded.dictionary.to_pylist()))).take(encoded.indices)


def with_columns(batch: Batch | None, **columns: Any) -> Batch:
    """The batch with these columns set. Each is an array, a list, or one value for all rows."""
    arrays = {name: batch[name] for name in batch.schema.names} if batch is not None else {}
    for name, values in columns.items():
        kind = SCHEMA.field(name).type
        if isinstance(values, list | np.ndarray):
            values = pa.array(values, kind, from_pandas=isinstance(values, np.ndarray))
        elif not isinstance(values, pa.Array):
            values = pa.repeat(pa.scalar(values, kind), len(arrays["file"]))
        arrays[name] = values.cast(kind)
    is_kept = {name: name == "file" or each.null_count < len(each) for name, each in arrays.items()}
    return pa.record_batch({name: each for name, each in arrays.items() if is_kept[name]})


def problem_text(problem: InputError | None) -> str | None:
    if problem is None:
        return None
    return json.dumps([problem.cause, problem.path, problem.line, problem.remedy])


def problem_of(text: str) -> InputError:
    cause, path, line, remedy = json.loads(text)
    return InputError(cause, path=path, line=line, remedy=remedy)


def _batch_of(items: list[Item]) -> Batch:
    columns = {name: [getattr(item, name) for item in items] for name in _FIELDS}
    columns["labels"] = [list(labels.items()) or None for labels in columns["labels"]]
    columns["problem"] = [problem_text(problem) for problem in columns["problem"]]
    return with_columns(blob_table([item.blob for item in items]).to_batches()[0], **columns)


def _item_of(row: dict[str, Any]) -> Item:
    fields = {name: value for name, value in row.items() if name in _FIELDS and value is not None}
    if "labels" in fields:
        fields["labels"] = {name: text for name, text in fields["labels"] if text is not None}
    if "problem" in fields:
        fields["problem"] = problem_of(fields["problem"])
    return Item(Blob.from_row(row), fields.pop("name", ""), **fields)
