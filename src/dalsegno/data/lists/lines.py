"""A list's text, a block at a time, so that no list is ever held whole."""

import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial

from dalsegno.errors import InputError
from dalsegno.media.text import decode_blocks
from dalsegno.stores import has_suffix
from dalsegno.stores.blob import Blob

LONGEST_LINE = 1 << 20
_BLOCK_BYTES = 1 << 18
_MOST_BLANKS = 100_000


def read_blocks(blob: Blob) -> Iterator[str]:
    """UTF-8, or UTF-16 with a byte-order mark, perhaps gzipped. Lines end in a newline."""
    with blob.open() as stored:
        file = gzip.GzipFile(fileobj=stored) if has_suffix(blob.file, ".gz") else stored
        try:
            for text in decode_blocks(iter(partial(file.read, _BLOCK_BYTES), b""), str(blob)):
                if file is not stored and len(text) > _MOST_BLANKS and _is_nearly_blank(text):
                    cause = f"it has a stretch of over {_MOST_BLANKS:,} characters of blank lines"
                    raise InputError(cause, path=str(blob), remedy="Delete them, or unpack it.")
                yield text
        except (OSError, EOFError, zlib.error) as error:
            how = "" if file is stored else " as gzipped text"
            cause = f"it cannot be read{how} ({error})"
            raise InputError(cause, path=str(blob), remedy="Write the list again.") from error


def _is_nearly_blank(text: str) -> bool:
    """Each blank line costs a reader as much as a row, and gzip packs a thousand into a byte."""
    return ("\n" in text and not text.strip(" \t\n,;|")) or text.count("\n") > 0.9 * len(text)


def read_lines(blob: Blob, longest: int = LONGEST_LINE) -> Iterator[str]:
    """Each with its newline, if it has one."""
    rest, count = "", 0
    for block in read_blocks(blob):
        lines = io.StringIO(block).readlines() or [""]
        lines[0] = rest + lines[0]
        if len(lines[0]) > longest:  # the others fit in a block
            raise InputError(
                f"it is longer than the limit of {longest:,} characters",
                path=str(blob),
                line=count + 1,
                remedy="Check that this file is a list, with one item on each line.",
            )
        rest = "" if lines[-1].endswith("\n") else lines.pop()
        count += len(lines)
        yield from lines
    if rest:
        yield rest


def content_lines(blob: Blob) -> Iterator[tuple[int, str]]:
    """Those that are neither blank nor comments, each with its number."""
    for line, text in enumerate(read_lines(blob), start=1):
        if text.strip() and not text.lstrip().startswith("#"):
            yield line, text.rstrip("\n")
