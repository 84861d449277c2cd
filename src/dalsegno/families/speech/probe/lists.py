"""A probe's labelled lists, and the parts of the training list that choose its settings."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dalsegno.data.audio_lists import list_audio
from dalsegno.data.recordings import nothing_found
from dalsegno.errors import InputError
from dalsegno.families.speech.utterances import Utterance, index_utterances
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

_MOST_FOLDS = 4


@dataclass(frozen=True)
class Labelled:
    path: Path
    utterances: list[Utterance]
    labels: list[str]


def read_labelled(path: Path, column: str) -> Labelled:
    """The rows that have something in `column`."""
    problems = Problems()
    entries = list_audio(path, problems)
    if not entries or not path.exists():
        raise nothing_found(path, problems)
    if any(entry.row is None for entry in entries):
        raise InputError(
            "it is not a list with labels",
            path=path,
            remedy=f"Name a CSV file with the columns path and {column}.",
        )
    labelled = [entry for entry in entries if entry.row and entry.row.text(column)]
    if not labelled:
        raise InputError(f"its column {column!r} is empty", path=path, remedy="Fill it in.")
    if unlabelled := len(entries) - len(labelled):
        logger.warning("Left out %d rows of %s that have no %s.", unlabelled, path, column)
    utterances = index_utterances(labelled, problems, feature_width=None)
    if problems:
        raise problems.as_error()
    return Labelled(path, utterances, [each.row.text(column) for each in utterances if each.row])


def validation_folds(training: Labelled, *, by_speaker: bool) -> np.ndarray:
    """Each example's fold. With `by_speaker`, and more than one, a speaker is in a single fold."""
    speakers = [utterance.speaker for utterance in training.utterances]
    if by_speaker and None not in speakers and len(set(speakers)) > 1:
        ranks = {name: rank for rank, name in enumerate(sorted(set(speakers), key=digest_json))}
        return np.array([ranks[speaker] for speaker in speakers]) % _MOST_FOLDS
    # Dealing the examples out label by label gives each fold its share of every class.
    return np.argsort(np.argsort(training.labels, kind="stable")) % _MOST_FOLDS
