"""From audio to speaker turns: a segmenter, an embedder and their thresholds as one model."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from dalsegno.config import Section
from dalsegno.config.layers import Layer, Overrides, build_config, override_layer
from dalsegno.data.splits import Split
from dalsegno.engine import Model
from dalsegno.engine.environment import choose_device
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config import ChunkSeconds, EmbedderNetwork
from dalsegno.families.diarization.data.config import CorpusConfig
from dalsegno.families.diarization.data.corpus import held_out_conversations
from dalsegno.families.diarization.evaluate.der import Errors, count_errors
from dalsegno.families.diarization.infer.analysis import Analysis
from dalsegno.families.diarization.infer.clustering import Linkage, SpeakerCount
from dalsegno.families.diarization.infer.embedder import Embedder
from dalsegno.families.diarization.infer.segmenter import Segmenter, SegmenterConfig
from dalsegno.families.diarization.infer.windows import AudioInput
from dalsegno.media.turns.annotations import Turn
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)

_SHORTEST_LONE_SECONDS = 0.2
_REPORT_EVERY_SECONDS = 30


class Thresholds(Section):
    window_seconds: ChunkSeconds | None = None
    """The sliding window's length. By default the chunk that the segmenter was trained on."""
    segmentation: float = Field(default=0.5, gt=0, lt=1)
    """The score above which a speaker is active. A powerset needs none."""
    linkage: Linkage = "centroid"
    """Whether clusters are as far apart as their centroids, or as their members on average."""
    clustering: float = Field(default=0.7046, ge=0, le=2)
    """The distance between unit vectors up to which clusters merge."""
    min_cluster_size: PositiveInt = 12
    """Clusters of fewer embeddings join the nearest larger one."""
    one_to_one: bool = False
    """Keep speakers that a window tells apart in different clusters."""
    min_gap_seconds: NonNegativeFloat = 0.0
    """A speaker's shorter pauses are filled."""


class PipelineConfig(Section):
    segmenter: SegmenterConfig
    embedder: EmbedderNetwork
    thresholds: Thresholds = Thresholds()


class _Scoring(Section):
    collar_seconds: NonNegativeFloat = 0.0
    """The time on each side of a reference boundary that is not scored."""
    skip_overlap: bool = False
    """Do not score overlapped speech."""
    known_speakers: bool = False
    """Tell the pipeline how many speakers each recording has."""


class _Evaluation(Section):
    data: CorpusConfig
    evaluate: _Scoring = _Scoring()
    thresholds: Thresholds


class Pipeline(Model):
    config: PipelineConfig

    def __init__(self, config: PipelineConfig) -> None:
        super().__init__(config)
        self.segmenter = Segmenter(config.segmenter)
        self.embedder = Embedder(config.embedder)

    @classmethod
    def of(cls, segmenter: Segmenter, embedder: Embedder) -> Self:
        """An untuned pipeline that shares the two models' weights."""
        if segmenter.config.outputs.target != "speakers":
            raise InputError(
                f"the model detects {segmenter.config.outputs.target}, not speakers",
                remedy="Use one trained with diarization/segmentation, or leave out --embedding.",
            )
        with torch.random.fork_rng([]):
            pipeline = cls(PipelineConfig(segmenter=segmenter.config, embedder=embedder.config))
        pipeline.segmenter, pipeline.embedder = segmenter, embedder
        return pipeline.eval()

    def run(
        self,
        audio: AudioInput,
        *,
        speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        exclusive: bool = False,
    ) -> list[Turn]:
        """Who speaks when, labelled `SPEAKER_00` onwards in order of first appearance.

        With `exclusive`, each moment has at most one speaker, as transcripts need.
        """
        count = SpeakerCount.of(speakers, min_speakers, max_speakers)
        return self._diarize(audio, self.config.thresholds, count, exclusive)

    @torch.no_grad()
    def analyse(
        self, audio: AudioInput, levels: Sequence[float], window_seconds: float | None = None
    ) -> list[Analysis]:
        """One analysis for each segmentation threshold, from one pass of each network."""
        windows = self.segmenter.windows
        if window_seconds is not None:
            windows = windows._replace(length=round(window_seconds * RATE))
        thresholds = torch.tensor(levels, device=self.device)[:, None, None]
        speaking, embeddings = [], []
        samples, reported = 0, time.monotonic()
        for batch, samples in windows.batches(audio):
            waveforms = torch.from_numpy(batch).to(self.device)
            # (windows, thresholds, frames, speakers)
            is_speaking = self.segmenter.activity(self.segmenter(waveforms))[:, None] > thresholds
            if samples < windows.length:  # the rest of the window is padding
                is_speaking[:, :, windows.frames.covering(0, samples / RATE).stop :] = False
            embeddings.append(self._embed(waveforms, is_speaking).cpu().numpy().copy())
            speaking.append(is_speaking.cpu().numpy().copy())
            if time.monotonic() - reported > _REPORT_EVERY_SECONDS:
                logger.info("Heard %.0f minutes so far.", samples / RATE / 60)
                reported = time.monotonic()
        parts = (np.concatenate(each).swapaxes(0, 1) for each in (speaking, embeddings))
        return [Analysis(windows, samples / RATE, *pair) for pair in zip(*parts, strict=True)]

    def evaluate(self, data: Path, split: Split | None, overrides: Overrides) -> Metrics:
        own: dict[str, Any] = {
            "data": {"path": data},
            "thresholds": self.config.thresholds.model_dump(),
        }
        config = build_config(_Evaluation, [Layer(own), override_layer(overrides, _Evaluation)])
        split, conversations = held_out_conversations(config.data, split, usual="test")
        self.to(choose_device())
        scoring, errors, counted_right = config.evaluate, [], 0
        for each in conversations:
            speakers = len({turn.label for turn in each.turns})
            known = speakers if scoring.known_speakers and speakers else None
            count = SpeakerCount.of(known, None, None)
            turns = self._diarize(each.recording.path, config.thresholds, count, exclusive=False)
            counted_right += len({turn.label for turn in turns}) == speakers
            errors.append(
                count_errors(
                    each.turns,
                    turns,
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
        self, audio: AudioInput, thresholds: Thresholds, count: SpeakerCount, exclusive: bool
    ) -> list[Turn]:
        (analysis,) = self.analyse(audio, [thresholds.segmentation], thresholds.window_seconds)
        clusters = analysis.cluster(
            thresholds.clustering,
            thresholds.min_cluster_size,
            count,
            linkage=thresholds.linkage,
            one_to_one=thresholds.one_to_one,
        )
        return analysis.turns(
            clusters, min_gap_seconds=thresholds.min_gap_seconds, exclusive=exclusive
        )

    def _embed(self, waveforms: Tensor, is_speaking: Tensor) -> Tensor:
        """(windows, thresholds, speakers, width), from the frames where each speaks alone."""
        is_alone = is_speaking & (is_speaking.sum(-1, keepdim=True) == 1)
        fewest = _SHORTEST_LONE_SECONDS * RATE / self.segmenter.windows.frames.step
        masks = torch.where(is_alone.sum(-2, keepdim=True) >= fewest, is_alone, is_speaking).mT
        embeddings = waveforms.new_zeros(*masks.shape[:3], self.config.embedder.embedding_width)
        heard = masks.flatten(1).any(1)
        if heard.any():
            found = self.embedder(waveforms[heard], masks[heard].flatten(1, 2))
            embeddings[heard] = found.unflatten(1, masks.shape[1:3])
        return embeddings
