"""Other toolkits' lists of audio: Kaldi's data folders, and Lhotse's and NeMo's JSON lines.

They may hold shell commands and URLs where a path would be. Those are refused, never run.
"""

import gzip
import json
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.data.tables import Row, column_name
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.media.text import composed, parse_number, read_text

JSON_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz")

_LONGEST_JSON_LINE = 1 << 24
_KALDI_COLUMNS = {"utt2spk": "speaker", "text": "text", "utt2lang": "language"}
_ARCHIVE_OFFSET = re.compile(r"\.ark:\d+$")
_CONVERT = "Convert the audio to WAV or FLAC files, and list their paths."


@dataclass(frozen=True)
class Span:
    """A part of a file, in seconds."""

    start: float
    end: float | None
    """None for the end of the file."""

    def __str__(self) -> str:
        ends = ["" if each is None else f"{each:.3f}" for each in (self.start, self.end)]
        return f"@{ends[0]}-{ends[1]}"


class Listed(NamedTuple):
    """One utterance of a manifest."""

    file: str
    """Its path as written."""
    row: Row
    """The line that names the file, and the utterance's other fields as text."""
    span: Span | None = None


def read_kaldi(wav_scp: Path, problems: Problems) -> list[Listed]:
    """A list of ids and paths. One called `wav.scp` also takes the folder's other files."""
    companions = {
        name: _keyed_lines(wav_scp.with_name(name), problems)
        for name in ("segments", *_KALDI_COLUMNS)
        if wav_scp.name == "wav.scp" and wav_scp.with_name(name).is_file()
    }
    segments = companions.pop("segments", None)
    recordings = _keyed_lines(wav_scp, problems)
    listed = []
    for key, (line, text) in (recordings if segments is None else segments).items():
        with problems.noting():
            span = None
            if segments is not None:
                recording, span = _segment(text, wav_scp.with_name("segments"), line)
                if recording not in recordings:
                    cause = f"the recording {recording!r} is not in wav.scp"
                    raise InputError(
                        cause, path=wav_scp.with_name("segments"), line=line, remedy="Add it there."
                    )
                line, text = recordings[recording]
            cells = {
                _KALDI_COLUMNS[name]: " ".join(lines.get(key, (0, ""))[1].split())
                for name, lines in companions.items()
            }
            row = Row(wav_scp, line, {"id": key, **cells})
            listed.append(Listed(_plain_path(text, row), row, span))
    return listed


def read_json_lines(manifest: Path, problems: Problems) -> list[Listed]:
    """NeMo's entries, or Lhotse's recordings or cuts."""
    listed = []
    for line, text in enumerate(_lines(manifest), start=1):
        if text.strip():
            with problems.noting():
                listed.append(_json_entry(text, Row(manifest, line, {})))
    return listed


def _keyed_lines(path: Path, problems: Problems) -> dict[str, tuple[int, str]]:
    """For each line's first word, the line's number and its rest."""
    lines: dict[str, tuple[int, str]] = {}
    for line, text in enumerate(read_text(path).split("\n"), start=1):
        if text.strip() and not text.lstrip().startswith("#"):
            key, *rest = composed(text).strip().split(maxsplit=1)
            if key in lines:
                cause = f"the id {key!r} is already on line {lines[key][0]}"
                problems.add(InputError(cause, path=path, line=line, remedy="Delete one of them."))
            else:
                lines[key] = (line, "".join(rest))
    return lines


def _segment(text: str, path: Path, line: int) -> tuple[str, Span]:
    fields = text.split()
    if len(fields) not in (3, 4):  # the fourth is a channel
        raise InputError(
            "it is not a segment", path=path, line=line, remedy="Write: id recording start end."
        )
    start, end = (parse_number(each, what="a time", path=path, line=line) for each in fields[1:3])
    return fields[0], _span(start, None if end == -1 else end, Row(path, line, {}))


def _span(start: float, end: float | None, place: Row) -> Span:
    if start < 0 or (end is not None and not start < end < math.inf):
        cause = f"it runs from {start} s to {end} s"
        raise _error(place, cause, "Give a start of 0 or more, and a positive duration.")
    return Span(start, end)


def _plain_path(text: str, place: Row) -> str:
    if text.endswith("|") or text.startswith("|"):
        raise _error(place, "it is a piped command, and commands in lists are never run", _CONVERT)
    if _ARCHIVE_OFFSET.search(text):
        raise _error(place, "it points into a Kaldi archive", _CONVERT)
    if not text:
        raise _error(place, "it has an id and no path", "Write each line as: id path.")
    return text


def _lines(manifest: Path) -> Iterator[str]:
    if manifest.suffix.lower() != ".gz":
        yield from read_text(manifest).split("\n")
        return
    try:
        with gzip.open(manifest, "rt", encoding="utf-8-sig") as file:
            while line := file.readline(_LONGEST_JSON_LINE):
                if len(line) == _LONGEST_JSON_LINE:
                    raise ValueError("a line is longer than 16 MB")
                yield line
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"it cannot be read as gzipped UTF-8 text ({error})",
            path=manifest,
            remedy="Write the manifest again.",
        ) from error


def _json_entry(text: str, place: Row) -> Listed:
    try:
        entry = json.loads(text)
    except (ValueError, RecursionError):
        entry = None
    if not isinstance(entry, dict):
        raise _error(place, "it is not a JSON object", "Write one {...} on each line.")
    try:
        if "audio_filepath" in entry:
            file, span, fields = _nemo_entry(entry, place)
        elif "sources" in entry:
            file, span, fields = _lhotse_file(entry, None, place), None, entry
        elif "recording" in entry:
            file, span, fields = _lhotse_cut(entry, place)
        else:
            remedy = "Give NeMo's audio_filepath, or a Lhotse recording, or a cut of one recording."
            raise _error(place, "it names no audio", remedy)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"a field is missing or of the wrong type ({error})"
        raise _error(place, cause, "Compare it with a line that the toolkit wrote.") from error
    if not isinstance(file, str):
        raise _error(place, f"the path is {file!r}", "Give one path, in quotes.")
    cells = {
        column_name(name): "" if value is None else composed(str(value).strip())
        for name, value in fields.items()
        if not isinstance(value, dict | list)
    }
    row = Row(place.table, place.line, cells)
    return Listed(_plain_path(file, row), row, span)


def _nemo_entry(entry: dict[str, Any], place: Row) -> tuple[Any, Span | None, dict[str, Any]]:
    # Without an offset, the duration only describes the file, and is often rounded.
    if entry.get("offset") is None:
        return entry["audio_filepath"], None, entry
    start = _seconds(entry["offset"])
    duration = _seconds(entry.get("duration") or 0)
    return (
        entry["audio_filepath"],
        _span(start, start + duration if duration else None, place),
        entry,
    )


def _lhotse_cut(cut: dict[str, Any], place: Row) -> tuple[Any, Span, dict[str, Any]]:
    supervisions = cut.get("supervisions") or []
    fields = {}
    for name in ("speaker", "language", "gender"):
        values = {supervision.get(name) for supervision in supervisions}
        fields[name] = values.pop() if len(values) == 1 else None
    fields["text"] = " ".join(supervision.get("text") or "" for supervision in supervisions)
    for holder in (*supervisions, cut):
        fields.update(holder.get("custom") or {})
    start = _seconds(cut["start"])
    span = _span(start, start + _seconds(cut["duration"]), place)
    file = _lhotse_file(cut["recording"], cut.get("channel"), place)
    return file, span, {**fields, "id": cut.get("id")}


def _lhotse_file(recording: dict[str, Any], channel: Any, place: Row) -> Any:
    """The source that holds the channel, or else the first."""
    if recording.get("transforms"):
        remedy = "Use the manifest from before the resampling or perturbation."
        raise _error(place, "its recording has transforms, which would not be applied", remedy)
    sources = list(recording["sources"])
    source, *_ = [each for each in sources if channel in each.get("channels", ())] or sources
    if source["type"] != "file":
        cause = f"its source is a {source['type']}, and only files are read; nothing is run"
        raise _error(place, cause, _CONVERT)
    return source["source"]


def _seconds(value: Any) -> float:
    if not math.isfinite(seconds := float(value)):
        raise ValueError(f"{value} is not a time")
    return seconds


def _error(place: Row, cause: str, remedy: str) -> InputError:
    return InputError(cause, path=place.table, line=place.line, remedy=remedy)
