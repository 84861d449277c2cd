"""Where an item's bytes lie: a file, an object in a store, a tar member or a parquet cell."""

import errno
import io
import os
import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from dalsegno import stores
from dalsegno.cache import Entry, cache_limit
from dalsegno.errors import InputError
from dalsegno.media.text import from_storable, storable
from dalsegno.stores import DataUnavailable
from dalsegno.stores.shard_files import open_parquet, open_tar, read_cells
from dalsegno.urls import redact

_FETCH_BYTES = 32 << 20
_BLOCK_BYTES = 4 << 20
_MEMBERS_IN_A_LARGE_PIECE = 32
_WRONG_PATH = {errno.EACCES, errno.EISDIR, errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR}

_needed_lately: deque[str] = deque(maxlen=512)


class Member(NamedTuple):
    """Bytes inside a shard. They are fetched with their neighbours, as a piece."""

    name: str
    column: str | None
    """The parquet column. None in a tar."""
    piece: int
    """In a tar, the piece's first byte. In parquet, the row group. A gzipped tar is one piece."""
    piece_size: int
    offset: int
    """From the start of the piece. A row group's cells count as laid end to end."""
    size: int
    checksum: int
    """CRC-32, which every read must match."""
    split_size: int = 0
    """The bytes of all items of its split, if they lie close together in tars."""


BLOB_SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "etag": pa.int64(),
        "member": pa.struct(
            {
                "name": pa.string(),
                "column": pa.string(),
                "piece": pa.int64(),
                "piece_size": pa.int64(),
                "offset": pa.int64(),
                "size": pa.int64(),
                "checksum": pa.uint32(),
                "split_size": pa.int64(),
            }
        ),
    }
)
"""A blob's columns in a manifest. Those after `file` may be null, or absent."""


@dataclass(frozen=True, slots=True)
class Blob:
    file: str
    """An absolute path or a URL."""
    etag: int | None = None
    """What `stores.status` gave when the file was listed. With it, a change is noticed."""
    member: Member | None = None

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Blob":
        member = row.get("member")
        return cls(
            from_storable(row["file"]), row.get("etag"), Member(**member) if member else None
        )

    def __str__(self) -> str:
        """For messages and results, so without the secrets of a URL that a list gave."""
        return redact(self.file) + ("" if self.member is None else f"#{self.member.name}")

    def open(self) -> BinaryIO:
        """A seekable file of these bytes alone, whose `name` is for messages.

        Raises `DataUnavailable` if they are not what they were when listed, or cannot be
        fetched, and `InputError` for a file without an etag that cannot be opened.
        """
        if self.member is not None:
            return _NamedBytes(self._read_member(self.member), str(self))
        return self._open_object() if stores.is_url(self.file) else self._open_local()

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def _open_local(self) -> BinaryIO:
        with self._reading():
            file = open(self.file, "rb", opener=_without_waiting)  # noqa: SIM115
        try:
            self._require(stores.local_status(os.fstat(file.fileno())))
        except BaseException:
            file.close()
            raise
        return file

    def _open_object(self) -> BinaryIO:
        blob = self if self.etag is not None else Blob(self.file, self.check().etag)
        file: Any
        with stores.writing_to_cache():
            file = Entry("pieces", f"{self.file} {blob.etag}").open_or_write(blob._download)
        file.name = self.file
        return io.BufferedReader(file)

    def _download(self, cached: BinaryIO) -> None:
        cached.writelines(self._chunks(0, self.check().size))
        self.check()

    def _read_member(self, member: Member) -> bytes:
        if not self._is_plain_tar:
            if self._is_local:
                self.check()
        elif self._is_local:
            return self._read_in_place(member)
        elif (content := self._read_without_piece(member)) is not None:
            return content
        entry = self._cached_piece(member)
        for _ in range(2):  # the first mismatch may be the fault of the cache or the network
            content = _read_cached(entry, member.offset, member.size, self._piece(member))
            if zlib.crc32(content) == member.checksum:
                return content
            entry.forget()
        raise self._changed()

    def _read_in_place(self, member: Member) -> bytes:
        try:
            descriptor = _without_waiting(self.file, os.O_RDONLY)
            try:
                self._require(stores.local_status(os.fstat(descriptor)))
                content = os.pread(descriptor, member.size, member.piece + member.offset)
            finally:
                os.close(descriptor)
        except OSError:
            with self._reading():
                raise
        if zlib.crc32(content) != member.checksum:
            raise self._changed()
        return content

    def _read_without_piece(self, member: Member) -> bytes | None:
        """From a tar in a store: alone, or from blocks that are larger than its piece.

        A small split has small pieces, for the shuffle's sake, and a request costs as much as ten
        clips take to decode. If all of it fits in the cache, nothing in a block is fetched in vain.
        """
        start = member.piece + member.offset
        firsts = range(start - start % _BLOCK_BYTES, start + member.size, _BLOCK_BYTES)
        content = b""
        is_large = member.piece_size >= _MEMBERS_IN_A_LARGE_PIECE * member.size
        if 0 < member.split_size < cache_limit() // 4 and 2 * member.piece_size < _BLOCK_BYTES:
            for first in firsts:
                offset, size = max(start - first, 0), member.size - len(content)
                content += _read_cached(self._cached_block(first), offset, size, self._block(first))
        elif is_large and _is_first_need(self._cached_piece(member)):
            content = b"".join(self._chunks(start, member.size))
        else:
            return None
        if zlib.crc32(content) == member.checksum:
            return content
        for first in firsts:
            self._cached_block(first).forget()
        return None

    def _cached_block(self, first: int) -> Entry:
        return Entry("pieces", f"{self.file} {self.etag} block {first}")

    def _cached_piece(self, member: Member) -> Entry:
        key = f"{self.file} {self.etag} {member.column} {member.piece} {member.piece_size}"
        return Entry("pieces", key)

    def _block(self, first: int) -> Iterator[bytes]:
        with self._reading():
            yield stores.fetch(self.file, first, _BLOCK_BYTES, may_end=True)

    def _piece(self, member: Member) -> Iterator[bytes]:
        if self._is_plain_tar:  # the checksum will show a change, which spares a request
            yield from self._chunks(member.piece, member.piece_size)
            return
        with self._reading():
            try:
                if member.column is not None:
                    with open_parquet(self.file, self.etag) as shard:
                        yield from filter(None, read_cells(shard, member.piece, member.column))
                else:
                    with open_tar(self.file) as tar:
                        yield from iter(lambda: tar.read(_FETCH_BYTES), b"")
            except (pa.ArrowException, EOFError, OSError, zlib.error) as error:
                self.check()
                raise OSError(str(error)) from error

    @property
    def _is_local(self) -> bool:
        return not stores.is_url(self.file)

    @property
    def _is_plain_tar(self) -> bool:
        return stores.has_suffix(self.file, ".tar")

    def _chunks(self, start: int, size: int) -> Iterator[bytes]:
        with self._reading():
            for done in range(0, size, _FETCH_BYTES):
                yield stores.fetch(self.file, start + done, min(_FETCH_BYTES, size - done))

    def check(self) -> stores.Status:
        """The status of the file, which must be as it was when listed."""
        with self._reading():
            found = stores.status(self.file)
        return self._require(found)

    def _require(self, found: stores.Status | None) -> stores.Status:
        if self.etag is None and found is None:
            cause = "it is not a regular file" if self._is_local else "there is no such file"
            raise InputError(cause, path=self.file, remedy="Check the path.")
        if found is None:
            raise self._changed("has vanished")
        # A member has a checksum, so only the size and the modification time need be the same.
        ignored = 32 if self.member and self._is_local else 0
        if self.etag is not None and self.etag >> ignored != found.etag >> ignored:
            raise self._changed()
        return found

    def _changed(self, how: str = "has changed") -> DataUnavailable:
        return DataUnavailable(
            f"it {how} since the data was listed",
            path=self.file,
            remedy="Put it back as it was, and run the same command again.",
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Only what would fail at every try is a bad item, which may be skipped."""
        try:
            yield
        except (OSError, InputError) as error:
            problem = stores.unreadable(self.file, error) if isinstance(error, OSError) else error
            if (
                self.etag is None
                and getattr(error, "errno", None) in _WRONG_PATH
                and self._is_local
            ):
                raise problem from error
            if isinstance(error, FileNotFoundError):
                raise self._changed("has vanished") from error
            raise DataUnavailable(problem.cause, path=self.file, remedy=problem.remedy) from error


def blob_table(blobs: Sequence[Blob]) -> pa.Table:
    columns = [[getattr(blob, name) for blob in blobs] for name in BLOB_SCHEMA.names]
    columns[0] = list(map(storable, columns[0]))
    return pa.table(columns, schema=BLOB_SCHEMA)


def _read_cached(entry: Entry, offset: int, size: int, chunks: Iterator[bytes]) -> bytes:
    """`chunks` is consumed only if the entry is absent."""
    try:
        return entry.read_part(offset, size, lambda new: new.writelines(chunks))
    except OSError:
        with stores.writing_to_cache():  # entering it for every item would cost as much as the read
            raise


def _is_first_need(entry: Entry) -> bool:
    """A large piece is fetched only when it is needed twice within a short while.

    Otherwise each item that is drawn at random, as to mix in a second voice, would cost a piece.
    """
    if entry.key in _needed_lately:
        return False
    _needed_lately.append(entry.key)
    return not entry.path.exists()


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # opening a FIFO would wait for a writer


class _NamedBytes(io.BytesIO):
    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(content)
        self.name = name
