"""Who or what sounds when: RTTM, UEM, LST, LAB, MAP and trial files. Times are in seconds.

Every reader sends a line that it cannot use to `problems`, and reads on. Given `text`, it
takes that for the content of `path`.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dalsegno.errors import InputError
from dalsegno.escaping import drop_controls
from dalsegno.media.audio.files import AUDIO_SUFFIXES
from dalsegno.media.problems import Problems
from dalsegno.media.text import composed, decode_text, parse_number, read_text
from dalsegno.media.turns.speaker_names import BLANK, SpeakerNames

logger = logging.getLogger(__name__)

Span = tuple[float, float]

UNNAMED = "speech"
"""The label of a turn that was given none."""

_RECORD_TYPES = {
    *("SPEAKER", "SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX"),
    *("NON-SPEECH", "FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}
_LABEL_TRACK_LINE = re.compile(r"^\d+([.,]\d+)?\t\d+([.,]\d+)?(\t|$)", re.MULTILINE)
# Python keeps the bytes of a file's name that are not UTF-8 as these surrogates.
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}
LATEST_SECONDS = 1e9
_RTTM_FORM = "Write it as: SPEAKER recording 1 start duration <NA> <NA> speaker <NA> <NA>"
_VERDICTS = {"1": True, "target": True, "0": False, "nontarget": False}


@dataclass(frozen=True, order=True, slots=True)
class Turn:
    start: float
    end: float
    label: str
    line: int | None = field(default=None, compare=False, repr=False)


@dataclass
class Labels:
    """What one file says of one recording."""

    path: Path
    line: int | None
    """Where the file first names the recording."""
    turns: list[Turn] = field(default_factory=list)
    unscored: list[Span] = field(default_factory=list)
    """RTTM's NOSCORE records."""
    vocal_noises: list[Span] = field(default_factory=list)
    """RTTM's NON-LEX records."""
    words: list[Span] = field(default_factory=list)
    """RTTM's LEXEME records."""
    unnamed_line: int | None = None
    """The first turn that has no label."""
    is_damaged: bool = False
    """One of its lines could not be read, so what is missing must not be taken for silence."""

    @contextmanager
    def reading(self, problems: Problems) -> Iterator[None]:
        try:
            yield
        except InputError as problem:
            problems.add(problem)
            self.is_damaged = True


class Trial(NamedTuple):
    is_same_speaker: bool
    first: str
    second: str
    path: Path
    line: int


def without_audio_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and f"{dot}{suffix}".lower() in AUDIO_SUFFIXES else name


def recording_id(name: str) -> str:
    """How recordings are compared: `My talk.WAV` and `My_talk` are the same one."""
    joined = _one_word(composed(name.translate(_AS_LATIN_1)).replace("\\", "/"))
    return without_audio_suffix(joined.removeprefix("./"))


def read_rttm(path: Path, problems: Problems, text: str | None = None) -> dict[str, Labels]:
    """Speaker turns by recording. One that only other record types name has no turns."""
    records = list(_records(path, text, uncommented=2))
    spoken = (fields for _, fields in records if fields[0].upper() == "SPEAKER")
    names = SpeakerNames(fields[_start_column(fields) + 4 :] for fields in spoken)
    found: dict[str, Labels] = {}
    for line, fields in records:
        kind = fields[0].upper()
        if kind not in _RECORD_TYPES or len(fields) < 2:
            cause = f"{' '.join(fields[:2])[:40]!r} is not an RTTM record type and a recording"
            problems.add(InputError(cause, path=path, line=line, remedy=_RTTM_FORM))
            continue
        at = _start_column(fields) if kind == "SPEAKER" else 3
        labels = found.setdefault(recording_id(" ".join(fields[1 : at - 1])), Labels(path, line))
        others = {
            "NOSCORE": labels.unscored,
            "NON-LEX": labels.vocal_noises,
            "LEXEME": labels.words,
        }
        with labels.reading(problems):
            _require_fields(fields, 8 if kind == "SPEAKER" else 5, _RTTM_FORM, path, line)
            if kind == "SPEAKER":
                start, end = _span(fields[at:], path, line)
                name = _speaker(fields[at + 2 :], names, path, line)
                labels.turns += _checked_turn(start, end, name, path, line)
            elif kind in others and BLANK not in fields[3:5]:
                others[kind].append(_span(fields[at:], path, line))
    return found


def read_uem(path: Path, problems: Problems, text: str | None = None) -> dict[str, Labels]:
    """The labelled regions of each recording, as turns with an empty label."""
    found: dict[str, Labels] = {}
    for line, fields in _records(path, text, uncommented=1):
        name = recording_id(" ".join(fields[:-3] or fields[:1]))
        regions = found.setdefault(name, Labels(path, line))
        with regions.reading(problems):
            _require_fields(fields, 4, "Write it as: recording 1 start end", path, line)
            start = _seconds(fields[-2], "the start", path, line)
            end = _seconds(fields[-1], "the end", path, line)
            regions.turns += _checked_turn(start, end, "", path, line)
    if not found:
        remedy = "Add lines like `recording 1 start end`, or delete it so that all time counts."
        problems.add(InputError("it names no region", path=path, remedy=remedy))
    return found


def read_lab(path: Path, problems: Problems, text: str | None = None) -> Labels:
    """One recording's `start end label` lines, as Audacity exports them. The label may be empty."""
    labels = Labels(path, None)
    for line, fields in _records(path, text, uncommented=3):
        if fields[0] == "\\":  # the frequencies of the label above
            continue
        with labels.reading(problems):
            _require_fields(fields, 2, "Write it as: start end label", path, line)
            start = _seconds(fields[0], "the start", path, line)
            end = _seconds(fields[1], "the end", path, line)
            turns = _checked_turn(start, end, " ".join(fields[2:]) or UNNAMED, path, line)
            labels.turns += turns
            if turns and not fields[2:]:
                labels.unnamed_line = labels.unnamed_line or line
    return labels


def is_label_track(content: bytes) -> bool:
    """Whether a `.txt` file is Audacity's export, and not a transcript or a list."""
    try:
        return _LABEL_TRACK_LINE.search(decode_text(content, Path())) is not None
    except InputError:
        return False


def read_lst(path: Path) -> dict[str, int]:
    """Each recording's name as it is written, and its line."""
    names: dict[str, int] = {}
    for line, fields in _records(path, None):
        names.setdefault(" ".join(fields), line)
    return names


def read_map(path: Path, problems: Problems, text: str | None = None) -> dict[str, str]:
    """One value for each recording."""
    values = {}
    for line, fields in _records(path, text):
        with problems.noting():
            _require_fields(fields, 2, "Write it as: recording value", path, line)
            values[recording_id(fields[0])] = " ".join(fields[1:])
    return values


def read_trials(path: Path, problems: Problems, text: str | None = None) -> list[Trial]:
    """Pairs of recordings, with 1 or 0 before them (VoxCeleb) or a word after them (Kaldi)."""
    trials = []
    for line, fields in _records(path, text):
        if len(fields) == 3 and fields[2] in ("target", "nontarget"):
            fields = [fields[2], *fields[:2]]
        if len(fields) == 3 and fields[0] in _VERDICTS:
            trials.append(Trial(_VERDICTS[fields[0]], fields[1], fields[2], path, line))
        else:
            remedy = "Write 1 (same speaker) or 0, then two recordings, with _ for spaces."
            problems.add(InputError("it is not a trial", path=path, line=line, remedy=remedy))
    return trials


def format_rttm(turns_by_recording: Mapping[str, Iterable[Turn]]) -> str:
    """Ten fields a line. Spaces in names become underscores, so that any tool can read it."""
    lines = []
    for name, turns in turns_by_recording.items():
        for turn in sorted(turns):
            start, end = round(turn.start, 3), round(turn.end, 3)
            if end > start:
                lines.append(
                    f"SPEAKER {recording_id(name)} 1 {start:.3f} {end - start:.3f} "
                    f"<NA> <NA> {_one_word(turn.label)} <NA> <NA>\n"
                )
    return "".join(lines)


def _one_word(text: str) -> str:
    return drop_controls(text).replace(" ", "_") or "_" * bool(text)


def _records(path: Path, text: str | None, uncommented: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each line's fields. In the first `uncommented` of them, `;;` is part of a name."""
    for line, row in enumerate((read_text(path) if text is None else text).split("\n"), start=1):
        # Files that were joined with `cat` have byte-order marks inside.
        fields = composed(row).replace("\ufeff", "").split()
        fields[uncommented:] = " ".join(fields[uncommented:]).partition(";;")[0].split()
        if fields and not fields[0].startswith(("#", ";")):
            yield line, fields


def _require_fields(fields: list[str], fewest: int, form: str, path: Path, line: int) -> None:
    if len(fields) < fewest:
        cause = f"it has {len(fields)} of the {fewest} fields that it needs"
        raise InputError(cause, path=path, line=line, remedy=form)


def _start_column(fields: list[str]) -> int:
    """3, unless the recording's name has spaces: the two blanks after the times show that."""
    if BLANK not in fields[5:6]:
        for at in range(4, len(fields) - 4):
            if fields[at + 2] == fields[at + 3] == BLANK:
                return at
    return 3


def _speaker(fields: list[str], names: SpeakerNames, path: Path, line: int) -> str:
    """From the fields after the times. A name among the first two shows that one is missing."""
    name = names.read(fields[2:]) if len(fields) > 2 else None
    if name is None or (name == BLANK and fields[:2] != [BLANK, BLANK]):
        raise InputError(
            f"it is not clear which part of {' '.join(fields)[:60]!r} is the speaker's name",
            path=path,
            line=line,
            remedy=f"{_RTTM_FORM}, with _ for spaces and nothing after it.",
        )
    return name


def _span(fields: list[str], path: Path, line: int) -> Span:
    """From a start and a duration. NIST marks estimated ones with an asterisk."""
    start = _seconds(fields[0].rstrip("*"), "the start", path, line)
    return start, round(start + _seconds(fields[1].rstrip("*"), "the duration", path, line), 9)


def _seconds(text: str, what: str, path: Path, line: int) -> float:
    seconds = parse_number(text, what=what, path=path, line=line)
    if not 0 <= seconds < LATEST_SECONDS:
        raise InputError(
            f"{what} is {text}, which is {'negative' if seconds < 0 else 'too large'}",
            path=path,
            line=line,
            remedy="Correct the line or delete it. Times are seconds from the recording's start.",
        )
    return seconds


def _checked_turn(start: float, end: float, label: str, path: Path, line: int) -> list[Turn]:
    if end < start:
        raise InputError(
            f"it ends at {end:g} s, before its start at {start:g} s",
            path=path,
            line=line,
            remedy="Give the start and the end, not a duration.",
        )
    if end == start:
        logger.warning("%s, line %d: it lasts no time, so it is ignored.", path, line)
        return []
    return [Turn(start, end, label, line)]
