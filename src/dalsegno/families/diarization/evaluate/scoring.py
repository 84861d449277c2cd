"""Scores RTTM files, or folders of them, against reference ones."""

import logging
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dalsegno.data.folders import find_files
from dalsegno.errors import InputError
from dalsegno.families.diarization.data.names import did_you_mean
from dalsegno.media.problems import Problems
from dalsegno.media.samples import Picture
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import (
    Labels,
    Span,
    Turn,
    is_label_track,
    read_lab,
    read_rttm,
    read_uem,
    recording_id,
)
from dalsegno.media.turns.der import Errors, count_errors
from dalsegno.outputs import Outputs

logger = logging.getLogger(__name__)

_MOST_NAMED = 3
_NOISE_MARGIN_SECONDS = 0.5


def score_files(
    reference: Path,
    hypothesis: Path,
    uem: Path | None = None,
    *,
    collar: float = 0.0,
    skip_overlap: bool = False,
    map_on_scored: bool = False,
    pictures: Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """The pooled rates and seconds, and under `files` the same for each recording.

    `pictures` is a folder for each one's reference, drawn against the hypothesis.
    """
    problems = Problems()
    references = _read(reference, ".rttm", _read_turns, problems)
    hypotheses = _read(hypothesis, ".rttm", _read_turns, problems)
    regions = None if uem is None else _read(uem, ".uem", read_uem, problems)
    if problems:
        raise problems.as_error()
    names = _scored_names(references, hypotheses, regions)
    if not names:
        raise InputError("it names no recording", path=uem or reference, remedy="Check the path.")

    outputs = Outputs("diarization score", overwrite=overwrite)
    paths = {name: _picture_path(pictures, name) for name in names} if pictures else {}
    outputs.claim(*paths.values())
    errors, drawn = {}, {}
    for name in names:
        truth = references.get(name, Labels(reference, None))
        guess = hypotheses[name].turns if name in hypotheses else []
        scored = spans.covered(regions[name].turns if regions else [*truth.turns, *guess])
        errors[name] = count_errors(
            truth.turns,
            guess,
            spans.difference(scored, spans.union(truth.unscored)),
            ignored=_around_vocal_noises(truth),
            collar=collar,
            skip_overlap=skip_overlap,
            map_on_scored=map_on_scored,
        )
        if name in paths:
            with outputs.writing([paths[name]]) as (staged,):
                _draw(staged, name, truth.turns, guess, scored, errors[name].der)
            drawn[name] = {"picture": str(paths[name])}
    files = {name: {**each.report(), **drawn.get(name, {})} for name, each in errors.items()}
    return {**Errors.pooled(errors.values()).report(), "files": files}


def _picture_path(folder: Path, name: str) -> Path:
    """An id is the user's text, so it must not lead out of the folder."""
    parts = [part if part.strip(".") else "_" for part in name.split("/")]
    return folder.joinpath(*parts[:-1], f"{parts[-1]}.scored.png")


def _draw(
    path: Path, name: str, truth: list[Turn], guess: list[Turn], scored: list[Span], der: float
) -> None:
    from dalsegno.families.diarization.evaluate.timeline import draw_comparison  # slow to import

    Picture(name, draw_comparison(name, truth, guess, scored, der)).save(path)


def _around_vocal_noises(labels: Labels) -> list[Span]:
    """md-eval's rule: a laugh or cough is not scored, nor the half second on each side of it.

    That margin stops at a word or a turn's boundary.
    """
    words = spans.union(labels.words)
    timed = [*words, *((turn.start, turn.end) for turn in labels.turns)]
    stops = [-math.inf, *sorted(time for span in timed for time in span), math.inf]
    zones = []
    for start, end in labels.vocal_noises:
        before = max(start - _NOISE_MARGIN_SECONDS, stops[bisect_right(stops, start) - 1])
        after = min(end + _NOISE_MARGIN_SECONDS, stops[bisect_left(stops, end)])
        margins = [span for span in [(before, start), (end, after)] if span[1] > span[0]]
        zones += [(start, end), *spans.difference(margins, words)]
    return zones


def _is_track(path: Path) -> bool:
    is_text = path.suffix.lower() == ".txt" and path.is_file()
    return path.suffix.lower() == ".lab" or (is_text and is_label_track(path.read_bytes()))


def _read_turns(path: Path, problems: Problems) -> dict[str, Labels]:
    """A label track has no ids: it is of the recording that it is named after."""
    if _is_track(path):
        return {recording_id(path.stem): replace(read_lab(path, problems), line=1)}
    return read_rttm(path, problems)


def _read(
    place: Path,
    suffix: str,
    read: Callable[[Path, Problems], dict[str, Labels]],
    problems: Problems,
) -> dict[str, Labels]:
    paths = list(find_files(place, [suffix]).values()) if place.is_dir() else [place]
    if not paths and suffix == ".rttm":
        tracks = find_files(place, [".lab", ".txt"]).values()
        paths = list(filter(_is_track, tracks))
    if not paths:
        raise InputError(f"it holds no {suffix} files", path=place, remedy="Check the path.")
    found: dict[str, Labels] = {}
    for path in paths:
        said = read(path, problems)
        if not said and suffix == ".rttm":  # a recording with no speech has no line to name it
            found.setdefault(recording_id(path.stem), Labels(path, None))
        for name, labels in said.items():
            earlier = found.get(name)
            if earlier is None or earlier.line is None:
                found[name] = labels
            elif sorted(earlier.turns) != sorted(labels.turns):
                cause = f"{earlier.path} also labels {name!r}, and differently"
                remedy = "Name one of the files, or keep each recording in one file."
                problems.add(InputError(cause, path=path, line=labels.line, remedy=remedy))
    return found


def _scored_names(
    references: dict[str, Labels],
    hypotheses: Mapping[str, Labels],
    regions: Mapping[str, Labels] | None,
) -> list[str]:
    """The UEM's recordings, or else the reference's. Ids that look mistyped are refused."""
    named = {name for name, labels in hypotheses.items() if labels.line is not None}
    if len(references) == 1 and next(iter(references.values())).line is None:
        # One empty reference file says that whatever is scored against it is silent.
        (empty,) = references.values()
        silent = list(regions or named or references)
        references.clear()
        references.update(dict.fromkeys(silent, empty))
    names = sorted(references if regions is None else regions)
    if regions is not None:
        unscored = [name for name in references if name not in regions]
        unlabelled = [name for name in regions if name not in references]
        is_disjoint = len(unlabelled) == len(regions)
        if unlabelled and unscored and (is_disjoint or named.intersection(unscored)):
            raise _mismatch(unlabelled[0], regions[unlabelled[0]], unscored)
        _warn(unscored, "are not in the UEM, so they are not scored")
        _warn(unlabelled, "are in the UEM but not the reference, so they count as silent")
    unanswered = [name for name in names if name not in hypotheses]
    strays = sorted(named.difference(names, references))
    if strays and unanswered:
        raise _mismatch(strays[0], hypotheses[strays[0]], unanswered)
    _warn(strays, "are only in the hypothesis, so they are not scored")
    _warn(unanswered, "are not in the hypothesis, so all their speech is missed")
    return names


def _mismatch(name: str, labels: Labels, wanted: list[str]) -> InputError:
    return InputError(
        f"the reference has no recording {name!r}, and its {wanted[0]!r} is missing here",
        path=labels.path,
        line=labels.line,
        remedy=did_you_mean(name, wanted, "Give each recording the same id in every file."),
    )


def _warn(names: list[str], what: str) -> None:
    if names:
        shown = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
        logger.warning("These recordings %s: %s (%d in all).", what, shown, len(names))
