"""Arrow batches on disk, mapped into memory, so that a manifest of any size takes little of it."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable
from itertools import chain
from typing import IO

import pyarrow as pa

from dalsegno.storage import cache_folder

_MOST_BYTES_IN_MEMORY = 8 << 20

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def collect(batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """The batches, which go to a nameless file once they are too many to hold."""
    held, size, batches = [], 0, iter(batches)
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) > _MOST_BYTES_IN_MEMORY:
            with scratch_file() as file:
                write_batches(file, chain(held, batches))
                return map_batches(file)
    return held


def write_batches(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    """Each is an Arrow stream of its own, as their columns may differ."""
    for batch in batches:
        with pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
        release_pool()
    file.flush()


def map_batches(file: IO[bytes]) -> list[pa.RecordBatch]:
    """What `write_batches` wrote. The file may then be closed or deleted."""
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if len(mapping) > _MOST_BYTES_IN_MEMORY:
        _mappings.add(mapping)
    reader, batches = pa.BufferReader(mapping), []
    while reader.tell() < len(mapping):
        batches += pa.ipc.open_stream(reader)
        release_pages()
    return batches


def release_pages() -> None:
    """Leave what has been read to the system's file cache, so that a scan does not pile up."""
    for mapping in _mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


def release_pool() -> None:
    """Arrow keeps the memory that it has freed, which nothing else could then use."""
    pa.default_memory_pool().release_unused()


def scratch_file() -> IO[bytes]:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())  # /tmp is often memory
    except OSError:
        return tempfile.TemporaryFile()
