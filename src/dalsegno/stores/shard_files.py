"""Reads the bytes of shards, here or in a store, without fetching more than is asked for."""

import gzip
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa

from dalsegno import stores

GZIPPED_SUFFIXES = (".tar.gz", ".tgz")

_READ_AHEAD_BYTES = 16 << 20
_ROWS_AT_ONCE = 64


@contextmanager
def open_tar(place: str) -> Iterator[BinaryIO]:
    """The tar's bytes, uncompressed, to be read from front to back."""
    file: Any
    with io.BufferedReader(open_shard(place), _READ_AHEAD_BYTES) as file:
        is_gzipped = stores.has_suffix(place, *GZIPPED_SUFFIXES)
        yield cast(BinaryIO, gzip.GzipFile(fileobj=file) if is_gzipped else file)


@contextmanager
def open_parquet(place: str, etag: int | None) -> Iterator[Any]:
    import pyarrow.parquet as parquet  # most runs do without

    footer, size = (None, None) if etag is None else _footer(place, etag)
    with open_shard(place, size) as file:
        yield parquet.ParquetFile(file, metadata=footer, pre_buffer=False)


@lru_cache(maxsize=256)
def _footer(place: str, etag: int) -> tuple[Any, int]:
    """With the file's size. Once both are known, a row group takes one request."""
    import pyarrow.parquet as parquet

    with open_shard(place) as file:
        return parquet.read_metadata(file), file.seek(0, os.SEEK_END)


def read_cells(shard: Any, row_group: int, column: str) -> Iterator[bytes | None]:
    """Each row's file, from a binary column or from one of Hugging Face's structs."""
    for batch in shard.iter_batches(_ROWS_AT_ONCE, [row_group], [column], use_threads=False):
        cells = batch.column(0)
        if not pa.types.is_struct(cells.type):
            yield from cells.to_pylist()
        elif cells.type.get_field_index("bytes") >= 0:
            yield from cells.flatten()[cells.type.get_field_index("bytes")].to_pylist()
        else:
            yield from map(_as_wav, cells)


def _as_wav(cell: Any) -> bytes | None:
    """Audio that was stored decoded, as `array` and `sampling_rate`."""
    from scipy.io import wavfile  # libsndfile would put the time of day in the header

    if not (cell.is_valid and cell["array"].is_valid and cell["sampling_rate"].is_valid):
        return None
    samples = cell["array"].values.to_numpy(zero_copy_only=False)
    content = io.BytesIO()
    wavfile.write(content, cell["sampling_rate"].as_py(), samples.astype(np.float32))
    return content.getvalue()


def open_shard(place: str, size: int | None = None) -> io.RawIOBase:
    if not stores.is_url(place):
        return io.FileIO(place)
    if size is None:
        if (found := stores.status(place)) is None:
            raise FileNotFoundError(place)
        size = found.size
    return _Object(place, size)


class _Object(io.RawIOBase):
    """Each read is one request, with its retries."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        buffer[:count] = stores.fetch(self._url, self._position, count)
        self._position += count
        return count
