"""Kaldi's data folders. A command in place of a path is understood or refused, and never run."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from dalsegno.data.lists.lines import read_lines
from dalsegno.data.lists.rows import CONVERT, Blocks, Place, Row, in_blocks
from dalsegno.errors import InputError
from dalsegno.media.text import composed
from dalsegno.stores.blob import Blob

FILE_NAMES = (r"wav\.scp",)
COLUMNS = {"utt2spk": "speaker", "text": "text", "utt2lang": "language", "utt2dur": "duration"}

_ARCHIVE_OFFSET = re.compile(r"\.ark:\d+$")
_FLAC_OPTION = re.compile(r"-[cds]+|--(stdout|decode|silent|totally-silent)")
_SPH2PIPE_OPTIONS = re.compile(r"(?:-f (?:wav|rif) |-p |-c ([12]) )*")

Keyed = dict[str, tuple[int, str]]
"""For each line's first word, the line's number and its rest."""


def matches(place: Place) -> bool:
    return place.name.endswith(".scp")


def read(place: Place) -> Blocks:
    return in_blocks(_rows(place), place.path)


def _rows(place: Place) -> Iterator[Row | InputError]:
    """A list of ids and paths. One called `wav.scp` also takes the folder's other files."""
    folder, own_name = posixpath.split(place.path)
    problems: list[InputError] = []
    others = {}
    for name in ("segments", *COLUMNS) if own_name == "wav.scp" else ():
        if blob := place.beside(name):
            others[name] = _keyed_lines(blob, problems)
    segments = others.pop("segments", None)
    recordings = _keyed_lines(place.blob, problems)
    yield from problems
    for key, (line, text) in (recordings if segments is None else segments).items():
        cells: dict[str, str | None] = {"id": key}
        try:
            if segments is not None:
                recording, cells = _segment(key, text, recordings, f"{folder}/segments", line)
                line, text = recordings[recording]
            cells = {**_source(text, place.path, line), **cells}
        except InputError as problem:
            yield problem
            continue
        for name, lines in others.items():
            cells[COLUMNS[name]] = " ".join(lines.get(key, (0, ""))[1].split())
        yield Row(line, cells)


def _keyed_lines(blob: Blob, problems: list[InputError]) -> Keyed:
    lines: Keyed = {}
    for line, text in enumerate(read_lines(blob), start=1):
        if text.strip() and not text.lstrip().startswith("#"):
            key, *rest = composed(text).strip().split(maxsplit=1)
            if key in lines:
                cause = f"the id {key!r} is already on line {lines[key][0]}"
                remedy = "Delete one of them."
                problems.append(InputError(cause, path=blob.file, line=line, remedy=remedy))
            else:
                lines[key] = (line, "".join(rest))
    return lines


def _segment(
    key: str, text: str, recordings: Keyed, path: str, line: int
) -> tuple[str, dict[str, str | None]]:
    fields = text.split()
    try:
        start, end = (float(each.replace(",", ".")) for each in fields[1:3])
    except ValueError:
        start = end = -1
    if len(fields) not in (3, 4) or start < 0 or not (start < end or end == -1):
        remedy = "Write: id recording start end, in seconds."
        raise InputError("it is not a segment", path=path, line=line, remedy=remedy)
    if fields[0] not in recordings:
        cause = f"the recording {fields[0]!r} is not in wav.scp"
        raise InputError(cause, path=path, line=line, remedy="Add it there.")
    names = ("start", "end", "channel")
    return fields[0], {"id": key, **dict(zip(names, fields[1:], strict=False))}


def _source(text: str, path: str, line: int) -> dict[str, str]:
    if text.endswith("|") and (cells := _stock_pipe(text[:-1])):
        return cells
    if text.endswith("|") or text.startswith("|"):
        cause, remedy = "it is a piped command, and commands in lists are never run", CONVERT
    elif _ARCHIVE_OFFSET.search(text):
        cause, remedy = "it points into a Kaldi archive", CONVERT
    elif not text:
        cause, remedy = "it has an id and no path", "Write each line as: id path."
    else:
        return {"path": text}
    raise InputError(cause, path=path, line=line, remedy=remedy)


def _stock_pipe(command: str) -> dict[str, str] | None:
    """The file and channel of `flac -c -d` and `sph2pipe`, which do nothing but decode."""
    try:
        program, *options, file = shlex.split(command)
    except ValueError:
        return None
    program = posixpath.basename(program)
    if program == "flac" and options and all(map(_FLAC_OPTION.fullmatch, options)):
        return {"path": file}
    found = _SPH2PIPE_OPTIONS.fullmatch("".join(f"{option} " for option in options))
    if program == "sph2pipe" and found:
        return {"path": file, "channel": str(int(found[1]) - 1)} if found[1] else {"path": file}
    return None
