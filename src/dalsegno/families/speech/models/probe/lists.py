"""A probe's labelled lists, and the parts of the training list that choose its settings."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dalsegno.data.audio import Recording
from dalsegno.data.columns import column_name
from dalsegno.data.corpus import read_corpus
from dalsegno.errors import InputError, suggest
from dalsegno.families.speech.data.utterances import Utterance, utterance_kind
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
    corpus = read_corpus(path, utterance_kind(None))
    if corpus.problems:
        raise corpus.problems.as_error()
    items = list(corpus)
    columns = {name for item in items for name in item.labels}
    if not columns:
        raise InputError(
            "it is not a list with labels",
            path=path,
            remedy=f"Name a CSV file with the columns path and {column}.",
        )
    labelled = [item for item in items if item.label(column)]
    if not labelled:
        cause = f"it has no column {column!r} with anything in it"
        raise InputError(cause, path=path, remedy=suggest(column_name(column), columns))
    if unlabelled := len(items) - len(labelled):
        logger.warning("Left out %d rows of %s that have no %s.", unlabelled, path, column)
    labels = [item.label(column) for item in labelled]
    return Labelled(path, [Recording(item) for item in labelled], labels)


def without_copies(training: Labelled, testing: Labelled) -> Labelled:
    """The head is never fitted to what it is scored on."""
    scored = {utterance.digest for utterance in testing.utterances}
    kept = [row for row, each in enumerate(training.utterances) if each.digest not in scored]
    if not kept:
        cause = "all of its recordings are in the test list"
        raise InputError(cause, path=training.path, remedy="Give two lists of different ones.")
    if copies := len(training.labels) - len(kept):
        logger.warning("Left out %d training rows whose recordings are in the test list.", copies)
    utterances = [training.utterances[row] for row in kept]
    return Labelled(training.path, utterances, [training.labels[row] for row in kept])


def validation_folds(training: Labelled, *, by_speaker: bool) -> np.ndarray:
    """Each example's fold. With `by_speaker`, and more than one, a speaker is in a single fold."""
    speakers = [utterance.speaker for utterance in training.utterances]
    if by_speaker and None not in speakers and len(set(speakers)) > 1:
        ranks = {name: rank for rank, name in enumerate(sorted(set(speakers), key=digest_json))}
        return np.array([ranks[speaker] for speaker in speakers]) % _MOST_FOLDS
    # Dealing the examples out label by label gives each fold its share of every class.
    return np.argsort(np.argsort(training.labels, kind="stable")) % _MOST_FOLDS
