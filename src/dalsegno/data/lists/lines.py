"""A list's text, a block at a time, so that no list is ever held whole."""

import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain

import webencodings

from dalsegno.errors import InputError
from dalsegno.stores import has_suffix
from dalsegno.stores.blob import Blob

LONGEST_LINE = 1 << 20
_BLOCK_BYTES = 1 << 18
_MOST_BLANKS = 100_000


def read_blocks(blob: Blob) -> Iterator[str]:
    """UTF-8, or UTF-16 with a byte-order mark, perhaps gzipped. Lines end in a newline."""
    newlines, lines = io.IncrementalNewlineDecoder(None, translate=True), 1
    with blob.open() as stored:
        file = gzip.GzipFile(fileobj=stored) if has_suffix(blob.file, ".gz") else stored
        try:
            content = iter(partial(file.read, _BLOCK_BYTES), b"")
            for block in webencodings.iter_decode(content, "utf-8", errors="strict")[0]:
                text = newlines.decode(block)
                if file is not stored and len(text) > _MOST_BLANKS and _is_nearly_blank(text):
                    raise InputError(
                        f"it has a stretch of over {_MOST_BLANKS:,} characters of blank lines",
                        path=str(blob),
                        line=lines,
                        remedy="Delete the blank lines, or unpack the list.",
                    )
                lines += text.count("\n")
                yield text
        except UnicodeDecodeError as error:
            raise InputError(
                "it is not UTF-8 or UTF-16 text",
                path=str(blob),
                line=lines + error.object.count(b"\n", 0, error.start),
                remedy="Save it as UTF-8.",
            ) from error
        except (OSError, EOFError, zlib.error) as error:
            how = "" if file is stored else " as gzipped text"
            cause = f"it cannot be read{how} ({error})"
            raise InputError(cause, path=str(blob), remedy="Write the list again.") from error


def read_lines(blob: Blob, longest: int = LONGEST_LINE) -> Iterator[str]:
    """Each with its newline, if it has one."""
    return chain.from_iterable(_lines_by_block(blob, longest))


def _is_nearly_blank(text: str) -> bool:
    """Each blank line costs a reader as much as a row, and gzip packs a thousand into a byte."""
    return ("\n" in text and not text.strip(" \t\n,;|")) or text.count("\n") > 0.9 * len(text)


def _lines_by_block(blob: Blob, longest: int) -> Iterator[list[str]]:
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
        yield lines
    if rest:
        yield [rest]
