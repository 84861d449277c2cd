"""Kaldi's data folders. A command in place of a path is understood or refused, and never run."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from dalsegno.data.lists.lines import content_lines
from dalsegno.data.lists.rows import CONVERT, Blocks, DataPath, Row, in_blocks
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


def matches(source: DataPath) -> bool:
    return source.name.endswith(".scp")


def read(source: DataPath) -> Blocks:
    return in_blocks(_rows(source), source.path)


def _rows(source: DataPath) -> Iterator[Row | InputError]:
    """A list of ids and paths. One called `wav.scp` also takes the folder's other files."""
    folder, own_name = posixpath.split(source.path)
    problems: list[InputError] = []
    others = {}
    for name in ("segments", *COLUMNS) if own_name == "wav.scp" else ():
        if blob := source.beside(name):
            others[name] = _keyed_lines(blob, problems)
    segments = others.pop("segments", None)
    recordings = _keyed_lines(source.blob, problems)
    yield from problems
    for key, (line, text) in (recordings if segments is None else segments).items():
        cells: dict[str, str | None] = {"id": key}
        try:
            if segments is not None:
                recording, cells = _segment(key, text, recordings, f"{folder}/segments", line)
                line, text = recordings[recording]
            cells = {**_source(text, line), **cells}
        except InputError as problem:
            yield problem
            continue
        for name, lines in others.items():
            cells[COLUMNS[name]] = " ".join(lines.get(key, (0, ""))[1].split())
        yield Row(line, cells)


def _keyed_lines(blob: Blob, problems: list[InputError]) -> Keyed:
    lines: Keyed = {}
    for line, text in content_lines(blob):
        key, *rest = composed(text).strip().split(maxsplit=1)
        if lines.setdefault(key, (line, "".join(rest)))[0] != line:
            cause = f"the id {key!r} is already on line {lines[key][0]}"
            problems.append(InputError(cause, path=blob.file, line=line, remedy="Delete one."))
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


def _source(text: str, line: int) -> dict[str, str]:
    if _ARCHIVE_OFFSET.search(text):
        raise InputError("it points into a Kaldi archive", line=line, remedy=CONVERT)
    if not text:
        raise InputError("it has an id and no path", line=line, remedy="Write it as: id path.")
    return (_stock_pipe(text[:-1]) if text.endswith("|") else None) or {"path": text}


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
