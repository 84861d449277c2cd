"""One item of a corpus: a recording, a picture or a clip, or a part of one."""

import hashlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from dalsegno import stores
from dalsegno.data.columns import column_name
from dalsegno.errors import InputError
from dalsegno.storage import digest_json
from dalsegno.stores.blob import Blob

LISTED_RATE = 1_000_000
"""The `rate` of a length that a list gives in seconds."""


@dataclass(frozen=True, slots=True)
class Item:
    blob: Blob
    name: str
    """The same wherever the data is moved: its path below its split's folder, and its part."""
    split: str | None = None
    """As the data states it. An item that the holdout took has none, or `train`."""
    speaker: str | None = None
    group: str | None = None
    """What is held out together, if that is not a speaker's items or a recording's."""
    part_of: str | None = None
    """The name of its file, if the item is a stretch or a channel of that."""
    start: float | None = None
    end: float | None = None
    """Seconds into the file. None stands for its start, and for its end."""
    counts_frames: bool | None = None
    """Whether `start` and `end` still count frames, because the file's rate is not known yet."""
    channel: int | None = None
    frames: int | None = None
    rate: float | None = None
    """The length of the part, where it is known."""
    digest: str | None = None
    """Of the whole file's bytes."""
    decoded: str | None = None
    """A digest of what the whole file decodes to, which its lossless copies have too."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The list's other columns."""
    listing: str | None = None
    line: int | None = None
    """The list that decided on the item. A file that was found in a folder has none."""
    problem: InputError | None = None
    """Why it cannot be used."""
    skip_reason: str | None = None
    """Why it belongs to no split."""
    lazy_since: int | None = None
    """In lazy data, when the corpus was opened, in nanoseconds."""

    @property
    def recording(self) -> str:
        """The same for all parts of one file."""
        return self.part_of or self.name

    @property
    def seconds(self) -> float | None:
        return None if self.frames is None or not self.rate else self.frames / self.rate

    def label(self, *columns: str) -> str:
        """What the first of these columns that is not empty holds, or else empty text."""
        return next(filter(None, (self.labels.get(column_name(each)) for each in columns)), "")

    def open(self) -> BinaryIO:
        """The file's bytes. Raises `DataUnavailable` if they have changed or vanished."""
        blob = self.blob
        if self.lazy_since and blob.etag is None and not stores.is_url(blob.file):
            _require_older(blob.file, self.lazy_since)
        try:
            return blob.open()
        except stores.DataUnavailable:
            if blob.member or stores.is_url(blob.file) or not (now := stores.status(blob.file)):
                raise
            blob = replace(blob, etag=now.etag)
            if _digest_of(blob) != self.digest:  # `chmod` and a hard link change the etag too
                raise
            return blob.open()

    def require_unchanged(self) -> None:
        """For a local file that was scanned. Anything else is checked when it is read."""
        blob = self.blob
        if blob.etag is not None and blob.member is None and not stores.is_url(blob.file):
            self.open().close()

    def content_key(self) -> str:
        """Names the item's content, wherever it lies. Lazy data may have to be read for it."""
        if (digest := self.digest) is None:
            with self.open() as file:
                digest = digest_stream(file)
        part = [self.start, self.end, self.channel]
        return digest if part == [None] * 3 else digest_json([digest, *part])

    def error(self, cause: str, remedy: str) -> InputError:
        return InputError(cause, path=self.listing or str(self.blob), line=self.line, remedy=remedy)

    def located(self, problem: InputError) -> InputError:
        """One that names no file is this item's."""
        return problem if problem.path else self.error(problem.cause, problem.remedy or "")

    def refused(self, cause: str, remedy: str) -> "Item":
        return replace(self, problem=self.error(cause, remedy))


def digest_stream(file: BinaryIO) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


@lru_cache(1 << 20)
def _digest_of(blob: Blob) -> str:
    with blob.open() as file:
        return digest_stream(file)


def _require_older(file: str, since: int) -> None:
    """No file of a lazy list was looked at when the run began, so its own times must tell.

    A missing file has vanished if its folder has changed since. Otherwise it never was there.
    A file that was moved into its place has an old modification time, but its folder has not.
    """

    def is_new(nanoseconds: int) -> bool:
        return since < nanoseconds <= time.time_ns()

    nearest = file
    while not os.path.exists(nearest):  # noqa: PTH110 (a Path would cost as much again)
        nearest = os.path.dirname(nearest)  # noqa: PTH120
    status = os.stat(nearest)  # noqa: PTH116
    is_moved = is_new(status.st_ctime_ns) and status.st_nlink == 1
    if is_new(status.st_mtime_ns) or (is_moved and is_new(Path(nearest).parent.stat().st_mtime_ns)):
        raise stores.DataUnavailable(
            f"it has {'changed' if nearest == file else 'vanished'} during the run",
            path=file,
            remedy="Put it back as it was, and run the same command again.",
        )
