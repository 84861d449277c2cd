"""From audio to speaker turns: a segmenter, an embedder and their thresholds as one model."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat
from scipy.optimize import linear_sum_assignment

from dalsegno.config import Section
from dalsegno.config.layers import Layer, Overrides, build_config, override_layer
from dalsegno.data.splits import Split
from dalsegno.engine import Model
from dalsegno.engine.environment import choose_device
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.config.recipes import EmbedderNetwork
from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.data.conversations import held_out_conversations
from dalsegno.families.diarization.models.analyser import Analyser
from dalsegno.families.diarization.models.analysis import BaseAnalysis, Diarization
from dalsegno.families.diarization.models.clustering.agglomerative import SpeakerCount
from dalsegno.families.diarization.models.clustering.plda import Plda, PldaShape
from dalsegno.families.diarization.models.embedder import BaseEmbedder, Embedder
from dalsegno.families.diarization.models.foreign import (
    OnnxConfig,
    OnnxEmbedder,
    PretrainedEmbedder,
)
from dalsegno.families.diarization.models.segmenter import Segmenter, SegmenterConfig
from dalsegno.families.diarization.models.windows import AudioInput, at_our_rate
from dalsegno.media.turns.annotations import Turn
from dalsegno.media.turns.der import Errors, count_errors
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.runs.record import Metrics
from dalsegno.storage import digest_bytes

logger = logging.getLogger(__name__)

_EMBEDDERS: dict[type, type[BaseEmbedder]] = {
    EmbedderNetwork: Embedder,
    OnnxConfig: OnnxEmbedder,
    HuggingFaceConfig: PretrainedEmbedder,
}


# Of the last layer of 3D-Speaker's CAM++ for Chinese and English.
_MEASURED_EMBEDDING = "314ca7496d83ce49"


class PipelineConfig(Section):
    segmenter: SegmenterConfig
    embedder: OnnxConfig | HuggingFaceConfig | EmbedderNetwork
    thresholds: Thresholds = Thresholds()
    plda: PldaShape | None = None


class _Scoring(Section):
    collar_seconds: NonNegativeFloat = 0.0
    """The time on each side of a reference boundary that is not scored."""
    skip_overlap: bool = False
    """Do not score overlapped speech."""
    known_speakers: bool = False
    """Tell the pipeline how many speakers each recording has."""


class _Settings(Section):
    thresholds: Thresholds


class _Evaluation(_Settings):
    data: CorpusConfig
    evaluate: _Scoring = _Scoring()


class Pipeline(Model):
    config: PipelineConfig

    def __init__(
        self,
        config: PipelineConfig,
        segmenter: Segmenter | None = None,
        embedder: BaseEmbedder | None = None,
    ) -> None:
        super().__init__(config)
        self.segmenter = segmenter or Segmenter(config.segmenter)
        self.embedder = embedder or _EMBEDDERS[type(config.embedder)].rebuild(config.embedder, {})
        self.plda = None if config.plda is None else Plda(config.plda)

    @classmethod
    def of(
        cls, segmenter: Segmenter, embedder: BaseEmbedder, thresholds: Thresholds | None = None
    ) -> Self:
        """A pipeline that shares the two models' weights."""
        if segmenter.config.outputs.target != "speakers":
            raise InputError(
                f"the model detects {segmenter.config.outputs.target}, not speakers",
                remedy="Use one trained with diarization/segmentation, or leave out --embedding.",
            )
        parts: dict[str, Any] = {"segmenter": segmenter.config, "embedder": embedder.config}
        config = PipelineConfig(**parts, thresholds=thresholds or Thresholds())
        return cls(config, segmenter, embedder).eval()

    @classmethod
    def rebuild(cls, config: Any, files: Mapping[str, bytes]) -> Self:
        return cls(
            config, embedder=_EMBEDDERS[type(config.embedder)].rebuild(config.embedder, files)
        )

    def extra_files(self) -> Mapping[str, bytes]:
        return self.embedder.extra_files()

    def set_thresholds(self, overrides: Overrides) -> None:
        """From settings such as `["thresholds.fb=2"]`."""
        own = Layer({"thresholds": self.config.thresholds.model_dump()})
        settings = build_config(_Settings, [own, override_layer(overrides, _Settings)])
        self.config = self.config.model_copy(update={"thresholds": settings.thresholds})

    @property
    def has_untried_thresholds(self) -> bool:
        """Whether it clusters by the defaults, with another embedding than they were chosen for."""
        keys = {"method", "clustering", "same_speaker", "fa", "fb"}
        if self.config.thresholds.model_dump(include=keys) != Thresholds().model_dump(include=keys):
            return False
        last = self.embedder.state_dict().get("embedding.1.weight", torch.zeros(0))
        return not digest_bytes(last.cpu().numpy().tobytes()).startswith(_MEASURED_EMBEDDING)

    def set_plda(self, plda: Plda | None) -> None:
        self.plda = plda
        self.config = self.config.model_copy(update={"plda": plda and plda.shape})

    def run(
        self,
        audio: AudioInput,
        *,
        speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        exclusive: bool = False,
        rate: int = RATE,
    ) -> list[Turn]:
        """Who speaks when, labelled `SPEAKER_00` onwards in order of first appearance.

        With `exclusive`, each moment has at most one speaker, as transcripts need.
        """
        return self.diarize(
            audio,
            speakers=speakers,
            min_speakers=min_speakers,
            max_speakers=max_speakers,
            exclusive=exclusive,
            rate=rate,
        ).turns

    def diarize(
        self,
        audio: AudioInput | BaseAnalysis,
        *,
        speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        exclusive: bool = False,
        known: Mapping[str, np.ndarray] | None = None,
        rate: int = RATE,
    ) -> Diarization:
        """Like `run`, with each speaker's vector. Those that match one in `known` get its name.

        Given what `listen` returned in place of the audio, it runs no network.
        """
        count = SpeakerCount.of(speakers, min_speakers, max_speakers)
        analysis = audio if isinstance(audio, BaseAnalysis) else self.listen(audio, rate=rate)
        found = _diarize(analysis, self.config.thresholds, count, self.plda, exclusive)
        return (
            with_known_names(found, known, self.config.thresholds.known_speaker) if known else found
        )

    def listen(self, audio: AudioInput, *, rate: int = RATE) -> BaseAnalysis:
        """What the two networks say of a recording."""
        thresholds = self.config.thresholds
        analyser = Analyser(self.segmenter, self.embedder, thresholds)
        return analyser.analyse(at_our_rate(audio, rate), [thresholds.segmentation])[0]

    def evaluate(self, data: Path, split: Split | None, overrides: Overrides) -> Metrics:
        own: dict[str, Any] = {
            "data": {"path": data},
            "thresholds": self.config.thresholds.model_dump(),
        }
        config = build_config(_Evaluation, [Layer(own), override_layer(overrides, _Evaluation)])
        split, conversations = held_out_conversations(config.data, split, usual="test")
        self.to(choose_device())
        analyser = Analyser(self.segmenter, self.embedder, config.thresholds)
        scoring, errors, counted_right = config.evaluate, [], 0
        for each in conversations:
            speakers = len({turn.label for turn in each.turns})
            known = speakers if scoring.known_speakers and speakers else None
            count = SpeakerCount.of(known, None, None)
            found = _diarize(analyser.cached(each.recording), config.thresholds, count, self.plda)
            counted_right += len(found.vectors) == speakers
            errors.append(
                count_errors(
                    each.turns,
                    found.turns,
                    each.regions,
                    collar=scoring.collar_seconds,
                    skip_overlap=scoring.skip_overlap,
                )
            )
        return {
            "split": split,
            "examples": len(conversations),
            **Errors.pooled(errors).report(),
            "speaker_count_accuracy": counted_right / len(conversations),
        }

    def usage(self) -> Sequence[str]:
        return ["diarization", "run", "MODEL", "AUDIO", "--out", "turns"]


def _diarize(
    analysis: BaseAnalysis,
    thresholds: Thresholds,
    count: SpeakerCount,
    plda: Plda | None,
    exclusive: bool = False,
) -> Diarization:
    assignment = analysis.assign(thresholds, count, plda)
    found = analysis.diarize(
        assignment, min_gap_seconds=thresholds.min_gap_seconds, exclusive=exclusive
    )
    if count != SpeakerCount() and len(found.vectors) < count.fewest:
        stretches = len(analysis.voices.vectors)
        reason = "the other clusters lose every moment to a likelier speaker"
        if stretches < count.fewest:
            reason = f"it has {f'only {stretches}' if stretches else 'no'} stretches of one voice"
        numbers = f"{len(found.vectors)} of the {count.fewest} speakers"
        logger.warning("Found %s in %s: %s.", numbers, analysis.name, reason)
    return found


def with_known_names(
    found: Diarization, known: Mapping[str, np.ndarray], threshold: float
) -> Diarization:
    """No name goes to two speakers."""
    labels, names = list(found.vectors), list(known)
    if not labels:
        return found
    cosines = np.stack(list(found.vectors.values())) @ np.stack(list(known.values())).T
    pairs = zip(*linear_sum_assignment(np.maximum(cosines, threshold), maximize=True), strict=True)
    renamed = {
        labels[row]: names[column] for row, column in pairs if cosines[row, column] >= threshold
    }
    for label in sorted(set(labels).difference(renamed).intersection(renamed.values())):
        renamed[label] = f"{label}_unknown"  # a known voice is itself called SPEAKER_00
    return Diarization(
        sorted(
            Turn(turn.start, turn.end, renamed.get(turn.label, turn.label)) for turn in found.turns
        ),
        {renamed.get(label, label): vector for label, vector in found.vectors.items()},
    )
