"""Parts of a file that a decoder takes for a file of their own."""

import io
import os
from collections.abc import Sequence
from typing import Any, BinaryIO, cast

# libsndfile refuses an MP3 unless it can read its last bytes, where a tag may be.
_TAG_BYTES = 128


def view(file: BinaryIO, parts: Sequence[range], size: int | None = None) -> BinaryIO:
    """These ranges of bytes, end to end. It claims to have `size` bytes, if that is given."""
    return cast(BinaryIO, _View(file, parts, sum(map(len, parts)) if size is None else size))


class _View(io.RawIOBase):
    def __init__(self, file: BinaryIO, parts: Sequence[range], size: int) -> None:
        self._file, self._parts, self._size, self._position = file, parts, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        content, skipped = b"", self._position
        for part in self._parts:
            if wanted := part[skipped:][: len(buffer) - len(content)]:
                self._file.seek(wanted.start)
                content += self._file.read(len(wanted))
            skipped = max(skipped - len(part), 0)
        if not content and self._position == self._size - _TAG_BYTES:
            content = bytes(min(len(buffer), _TAG_BYTES))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
