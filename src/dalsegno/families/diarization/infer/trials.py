"""The errors that settings give on labelled conversations.

The networks run once for each window length, and a trial then costs milliseconds.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.data.conversations import Conversation
from dalsegno.families.diarization.models.analyser import Analyser
from dalsegno.families.diarization.models.analysis import Assignment, BaseAnalysis
from dalsegno.families.diarization.models.clustering.agglomerative import SpeakerCount
from dalsegno.families.diarization.models.clustering.plda import Plda
from dalsegno.media.turns.der import Errors, count_errors
from dalsegno.storage import digest_bytes

logger = logging.getLogger(__name__)

Analyses = dict[float, BaseAnalysis]
"""Of one conversation, by segmentation threshold."""

# A trial with this many speakers too many is slow to score, and counts as finding nobody.
_HOPELESS_EXTRA_CLUSTERS = 100


def analyse(analyser: Analyser, file: Conversation, levels: Sequence[float]) -> Analyses:
    logger.info("Analysing %s.", file.name)
    if len(levels) == 1:
        return {levels[0]: analyser.cached(file.recording)}
    return dict(zip(levels, analyser.analyse(file.recording, levels), strict=True))


class Trials:
    def __init__(
        self,
        conversations: Sequence[Conversation],
        analyses: Sequence[Analyses],
        pldas: Sequence[Plda | None],
        *,
        collar: float,
        skip_overlap: bool,
    ) -> None:
        """Each conversation has its own analyses and PLDA."""
        self._conversations, self._analyses, self._pldas = conversations, analyses, pldas
        self._collar, self._skip_overlap = collar, skip_overlap
        self._by_settings: dict[Thresholds, np.ndarray] = {}
        self._by_outcome: dict[tuple[Any, ...], Errors] = {}

    def seconds(self, thresholds: Thresholds) -> np.ndarray:
        """(conversations, 2): the seconds in error, and those of speech."""
        if thresholds not in self._by_settings:
            errors = (self._errors(file, thresholds) for file in range(len(self._conversations)))
            self._by_settings[thresholds] = np.array(
                [(each.missed + each.false_alarm + each.confusion, each.speech) for each in errors]
            )
        return self._by_settings[thresholds]

    def _errors(self, file: int, thresholds: Thresholds) -> Errors:
        analysis, each = self._analyses[file][thresholds.segmentation], self._conversations[file]
        assignment = analysis.assign(thresholds, SpeakerCount(), self._pldas[file])
        if (
            len(assignment.centroids)
            > len({turn.label for turn in each.turns}) + _HOPELESS_EXTRA_CLUSTERS
        ):
            assignment = Assignment(np.full_like(assignment.clusters, -1), assignment.centroids)
        # Most cuts give the same clusters as a neighbour.
        decided = (
            part.tobytes() for part in (assignment.clusters, assignment.certain) if part is not None
        )
        key = (
            file,
            thresholds.segmentation,
            thresholds.min_gap_seconds,
            *map(digest_bytes, decided),
        )
        if key not in self._by_outcome:
            turns = analysis.diarize(assignment, min_gap_seconds=thresholds.min_gap_seconds).turns
            self._by_outcome[key] = count_errors(
                each.turns,
                turns,
                each.regions,
                collar=self._collar,
                skip_overlap=self._skip_overlap,
            )
        return self._by_outcome[key]
