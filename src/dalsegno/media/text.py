"""Turns text files, and the paths and numbers written in them, into values."""

import io
import math
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from dalsegno.errors import InputError
from dalsegno.media.opening import Readable, name_of

_STORED = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}  # for private use
_RESTORED = {stored: surrogate for surrogate, stored in _STORED.items()}
_AS_LATIN_1 = {point: point % 256 for point in (*_STORED, *_RESTORED)}


def read_text(source: Readable) -> str:
    """UTF-8, or UTF-16 with a byte-order mark. Every line ending becomes a newline."""
    try:
        # A path may be a pipe, as the shell's <(command) is.
        content = source.read_bytes() if isinstance(source, Path) else source.read()
    except OSError as error:
        raise InputError(
            f"it cannot be read: {error.strerror}", path=name_of(source), remedy="Check the path."
        ) from error
    return decode_text(content, name_of(source))


def decode_text(content: bytes, path: str | Path) -> str:
    """Like `read_text`, for bytes that came from `path`."""
    return "".join(decode_blocks([content], path))


def decode_blocks(blocks: Iterable[bytes], path: str | Path) -> Iterator[str]:
    """The same for a text that is too long to hold."""
    newlines, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    try:
        for text in map(newlines.decode, webencodings.iter_decode(blocks, "utf-8", "strict")[0]):
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        raise InputError(
            "it is not UTF-8 or UTF-16 text",
            path=path,
            line=line + error.object.count(b"\n", 0, error.start),
            remedy="Save it as UTF-8.",
        ) from error
    yield newlines.decode("", final=True)


def composed(text: str) -> str:
    """One spelling for accented letters, which macOS, Linux and Latin-1 names write differently."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_AS_LATIN_1))


def storable(path: str) -> str:
    """Python holds a name's bytes that are not UTF-8 as surrogates, which Arrow refuses."""
    return path if path.isascii() else path.translate(_STORED)


def from_storable(path: str) -> str:
    return path if path.isascii() else path.translate(_RESTORED)


def parse_number(text: str, *, what: str, path: Path, line: int) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(
            f"{what} is {text!r}, which is not a number",
            path=path,
            line=line,
            remedy="Write it like 12.5, with no unit and no thousands separator.",
        )
    return number


def path_spellings(text: str) -> list[str]:
    """What a path in a list may be called here, if Windows or macOS wrote the list."""
    if text.isascii() and "\\" not in text:
        return [text]
    slashed = (text, text.replace("\\", "/"))
    return [text, *(unicodedata.normalize(form, x) for x in slashed for form in ("NFC", "NFD"))]


def find_listed_file(text: str, *, path: Path, line: int | None) -> Path:
    """The file that a list at `path` names: relative to the list, or else to the current folder."""
    for folder in (path.parent, Path.cwd()):
        for spelling in path_spellings(text):
            try:
                if (folder / spelling).is_file():
                    return folder / spelling
            except OSError:  # a name too long to exist
                continue
    raise InputError(
        f"there is no file {text!r}",
        path=path,
        line=line,
        remedy="Give a path that is absolute or relative to the list's folder.",
    )
