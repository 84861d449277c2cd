"""The one table in which every family's items are listed.

It is kept as Arrow batches, each without the columns that are empty in it, and is worked on a
batch at a time. `Item` says what each column means. A problem is kept as JSON, and each label has a
column of its own.
"""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, TypeAlias, TypeVar, overload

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

T = TypeVar("T")

BATCH_ROWS = 1 << 15
LABEL = "label:"
"""What the name of a label's column starts with."""
_LONG_RUN = 4096

_FIELDS = {
    **dict.fromkeys(("name", "split", "speaker", "group", "part_of"), pa.string()),
    **dict.fromkeys(("digest", "decoded", "problem", "skip_reason"), pa.string()),
    "listing": pa.dictionary(pa.int32(), pa.string()),
    **dict.fromkeys(("start", "end", "rate"), pa.float64()),
    **dict.fromkeys(("channel", "frames", "line"), pa.int64()),
    "counts_frames": pa.bool_(),
}
_TYPES = {field.name: field.type for field in BLOB_SCHEMA} | _FIELDS

RecordBatch: TypeAlias = pa.RecordBatch


class ComputedSequence(Sequence[T]):
    """Each element is made when it is asked for."""

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        at = range(len(self))[index]
        return list(map(self._at, at)) if isinstance(at, range) else self._at(at)

    def _at(self, index: int) -> T:
        raise NotImplementedError


class Manifest(ComputedSequence[Item]):
    def __init__(self, batches: Iterable[RecordBatch] = ()) -> None:
        self.batches = [batch for batch in batches if len(batch)]
        self._firsts = [0, *accumulate(map(len, self.batches))]
        self._columns: dict[int, dict[str, pa.Array]] = {}
        self._last_read = 0

    @classmethod
    def collect(cls, batches: Iterable[RecordBatch]) -> "Manifest":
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

    def _at(self, index: int) -> Item:
        return self.item(index)

    def item(self, row: int, lazy_since: int | None = None) -> Item:
        number = bisect_right(self._firsts, row) - 1
        if (columns := self._columns.get(number)) is None:  # finding them costs as much as a row
            columns = self._columns[number] = _columns_of(self.batches[number])
        if number != self._last_read:  # one row can map megabytes of each column
            mapped.release_pages()
        at, self._last_read = row - self._firsts[number], number
        return _item_of({name: cells[at].as_py() for name, cells in columns.items()}, lazy_since)

    def __iter__(self) -> Iterator[Item]:
        return self.items()

    def items(self, lazy_since: int | None = None) -> Iterator[Item]:
        for batch in self.iter_batches():
            for first in range(0, len(batch), 1024):
                rows = batch.slice(first, 1024).to_pylist()
                yield from (_item_of(row, lazy_since) for row in rows)

    def iter_batches(self) -> Iterator[RecordBatch]:
        for batch in self.batches:
            yield batch
            mapped.release_pages()
        if len(self) > BATCH_ROWS:
            mapped.release_pool()

    def has(self, *names: str) -> bool:
        """Whether any item has a value in one of these columns."""
        found = ((x, x.schema.get_field_index(name)) for x in self.batches for name in names)
        return any(at >= 0 and batch[at].null_count < len(batch) for batch, at in found)

    def label_names(self) -> list[str]:
        """Of the labels that any item has, sorted."""
        names = {name for batch in self.batches for name in batch.schema.names}
        return sorted(x.removeprefix(LABEL) for x in names if x.startswith(LABEL) and self.has(x))

    def map(self, change: Callable[[RecordBatch], RecordBatch]) -> "Manifest":
        return Manifest.collect(map(change, self.iter_batches()))

    def with_column(self, name: str, values: Callable[[RecordBatch], Any]) -> "Manifest":
        """Unlike `map`, it stores only the new column."""
        new = (pa.record_batch({name: values(batch)}) for batch in self.iter_batches())
        pairs = zip(self.iter_batches(), mapped.collect(new), strict=True)
        return Manifest(with_columns(batch, **{name: each[name]}) for batch, each in pairs)

    def compute(self, values: Callable[[RecordBatch], Any], dtype: type = bool) -> np.ndarray:
        """One number for each item, from a function of a batch."""
        result: np.ndarray = np.empty(len(self), dtype)
        for first, batch in zip(self._firsts, self.iter_batches(), strict=False):
            result[first : first + len(batch)] = np.asarray(values(batch))
        return result

    def among(self, name: str, values: Sequence[Any] | pa.Array) -> np.ndarray:
        """Which items have one of these values in a column."""
        choices = pa.array(values, _TYPES[name])
        # Each call hashes the choices anew, so it must cover many more rows than there are of them.
        at_once = 4 * len(choices) // BATCH_ROWS + 1
        found = [np.zeros(0, bool)]
        for first in range(0, len(self.batches), at_once):
            columns = [column(batch, name) for batch in self.batches[first : first + at_once]]
            found.append(np.asarray(pc.is_in(pa.chunked_array(columns), choices)))
            mapped.release_pages()
        return np.concatenate(found)

    def where(self, mask: np.ndarray) -> "Manifest":
        if mask.all():
            return self
        pieces = zip(self.iter_batches(), np.split(mask, self._firsts[1:]), strict=False)
        if np.count_nonzero(mask[1:] != mask[:-1]) * _LONG_RUN < len(self):  # nothing is copied
            return Manifest(run for batch, own in pieces for run in _runs(batch, own))
        return Manifest.collect(batch.filter(own) for batch, own in pieces)

    def without_problems(self, problems: Problems) -> "Manifest":
        """They are added to `problems`."""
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

    def take(self, rows: np.ndarray) -> RecordBatch:
        """These rows, in this order. Row -1 is empty."""
        numbers = np.searchsorted(self._firsts, rows, side="right") - 1
        taken = [
            pa.table(self.batches[each].take(rows[numbers == each] - self._firsts[each]))
            for each in np.unique(numbers[rows >= 0]).tolist()
        ]
        table = pa.concat_tables([BLOB_SCHEMA.empty_table(), *taken], promote_options="default")
        order = np.argsort(np.argsort(numbers, kind="stable")) - np.count_nonzero(rows < 0)
        ordered = table.take(pa.array(order, mask=rows < 0)).combine_chunks()
        mapped.release_pages()
        return ordered.to_batches()[0]

    def table(self, *names: str) -> pa.Table:
        """Whole columns, with nothing copied."""
        columns = {name: [column(batch, name) for batch in self.batches] for name in names}
        return pa.table({name: pa.chunked_array(columns[name], _TYPES[name]) for name in names})

    def distinct(
        self, values: str | Callable[[RecordBatch], pa.Array], enough: int = 2**62
    ) -> pa.Array:
        """The texts in a column, or that a function gives, each once and without null.

        The scan may stop once it has found more than `enough`.
        """
        found: list[pa.Array] = [pa.array([], pa.string())]
        for batch in self.iter_batches():
            texts = column(batch, values) if isinstance(values, str) else values(batch)
            found.append(pc.unique(texts))
            if sum(map(len, found[1:])) > min(len(found[0]) + BATCH_ROWS, enough):
                found = [pc.unique(pa.chunked_array(found)).drop_null()]
                if len(found[0]) > enough:
                    mapped.release_pool()
                    return found[0]
        return pc.unique(pa.chunked_array(found)).drop_null()

    def digest(self, *names: str) -> str:
        """Of these columns. How the rows are cut into batches does not matter."""
        streams = {name: (hashlib.sha256(), hashlib.sha256()) for name in names if self.has(name)}
        for batch in self.iter_batches():
            for name, (numbers, texts) in streams.items():
                values = column(batch, name)
                if name == "member":  # the order depends on how the items are packed
                    values = pc.struct_field(values, "piece_size")
                if values.type == pa.string():
                    texts.update(_bytes_of(values := values.fill_null("")))
                    values = pc.binary_length(values)
                numbers.update(np.asarray(values.fill_null(-1)).tobytes())
        return digest_json({name: [each.hexdigest() for each in streams[name]] for name in streams})


def _runs(batch: RecordBatch, mask: np.ndarray) -> Iterator[RecordBatch]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return (batch[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def may_hold(texts: pa.Array, *parts: str) -> bool:
    """False if none of the texts has one of these. It is far quicker than a regular expression."""
    content = bytes(_bytes_of(texts))
    return any(part.encode() in content for part in parts)


def matching(texts: pa.Array, pattern: str, *hints: str) -> np.ndarray:
    """Which texts have a match of a regular expression. Each match holds one of the `hints`."""
    if not may_hold(texts, *hints):
        return np.zeros(len(texts), bool)
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


def _bytes_of(texts: pa.Array) -> pa.Buffer | bytes:
    if not len(texts):
        return b""
    _, offsets, content = texts.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return content[first:last] if last > first else b""


def column(batch: RecordBatch, name: str) -> pa.Array:
    at = batch.schema.get_field_index(name)
    return batch[at] if at >= 0 else pa.nulls(len(batch), _TYPES.get(name, pa.string()))


def label_column(batch: RecordBatch, names: Sequence[str]) -> pa.Array:
    """What `Item.label` gives for each row."""
    return pc.coalesce(*(column(batch, LABEL + column_name(each)) for each in names), "")


def translated(cells: pa.Array, meaning: Callable[[str], Any]) -> pa.Array:
    """`meaning` of each text, which is called once for each that differs."""
    encoded = cells.dictionary_encode()
    return pa.array(list(map(meaning, encoded.dictionary.to_pylist()))).take(encoded.indices)


def with_columns(batch: RecordBatch | None, **columns: Any) -> RecordBatch:
    """The batch with these columns set. Each is an array, a list, or one value for all rows."""
    arrays = {} if batch is None else _columns_of(batch)
    for name, values in columns.items():
        kind = _TYPES.get(name, pa.string())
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


def _columns_of(batch: RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def _batch_of(items: list[Item]) -> RecordBatch:
    columns = {name: [getattr(item, name) for item in items] for name in _FIELDS}
    for name in dict.fromkeys(name for item in items for name in item.labels):
        columns[LABEL + name] = [item.labels.get(name) for item in items]
    columns["problem"] = [problem_text(problem) for problem in columns["problem"]]
    return with_columns(blob_table([item.blob for item in items]).to_batches()[0], **columns)


def _item_of(row: Mapping[str, Any], lazy_since: int | None = None) -> Item:
    fields: dict[str, Any] = {"name": ""}
    labels = {}
    for name, value in row.items():
        if value is None:
            continue
        if name in _FIELDS:
            fields[name] = value
        elif name not in _TYPES:
            labels[name.removeprefix(LABEL)] = value
    if "problem" in fields:
        fields["problem"] = problem_of(fields["problem"])
    return Item(Blob.from_row(row), labels=labels, lazy_since=lazy_since, **fields)
