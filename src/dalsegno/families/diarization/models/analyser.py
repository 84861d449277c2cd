"""Runs a pipeline's two networks over a recording, and keeps what they say."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.audio import Recording
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.thresholds import Thresholds
from dalsegno.families.diarization.models.analysis import Analysis, BaseAnalysis, PieceAnalysis
from dalsegno.families.diarization.models.embedder import BaseEmbedder, Embedder
from dalsegno.families.diarization.models.pieces import (
    embed_each,
    find_pieces,
    read_pieces,
    samples_of,
)
from dalsegno.families.diarization.models.segmenter import Segmenter
from dalsegno.families.diarization.models.windows import BATCH_SECONDS, AudioInput
from dalsegno.messages import ProgressTimer
from dalsegno.nn.feature_cache import FeatureCache

logger = logging.getLogger(__name__)

_SHORTEST_LONE_SECONDS = 0.2
# An LSTM is faster on a large batch, which fits in memory if no large network sees it too.
_LSTM_BATCH_SECONDS = 320
# Change it with anything that changes what an analysis holds.
_CACHE_VERSION = 1
# An hour takes 4 MB. The limit is on all cached features together, so it is training's usual one.
_CACHE_GIGABYTES = 20


class Analyser:
    def __init__(
        self, segmenter: Segmenter, embedder: BaseEmbedder, thresholds: Thresholds
    ) -> None:
        self._segmenter, self._embedder, self._thresholds = segmenter, embedder, thresholds
        self._windows = segmenter.windows._replace(hops=thresholds.window_hops)
        if thresholds.window_seconds is not None:
            self._windows = self._windows._replace(length=round(thresholds.window_seconds * RATE))
        self._kind = PieceAnalysis if thresholds.embed == "pieces" else Analysis

    @torch.no_grad()
    def analyse(self, audio: AudioInput, levels: Sequence[float]) -> list[BaseAnalysis]:
        """One analysis for each segmentation threshold, from one pass of the segmenter."""
        speaking, embeddings, seconds = [], [], 0.0
        for waveforms, is_speaking, seconds in self._segment(audio, levels):  # noqa: B007
            speaking.append(is_speaking.cpu().numpy().copy())
            if self._kind is Analysis:
                embeddings.append(self._embed_windows(waveforms, is_speaking).cpu().numpy().copy())
        by_level = np.concatenate(speaking).swapaxes(0, 1)
        if self._kind is PieceAnalysis:
            return [self._embed_pieces(audio, seconds, each) for each in by_level]
        pairs = zip(by_level, np.concatenate(embeddings).swapaxes(0, 1), strict=True)
        return [Analysis(self._windows, seconds, *pair) for pair in pairs]

    def cached(self, recording: Recording) -> BaseAnalysis:
        """The analysis from the disk cache, which knows audio and weights by their content."""
        arrays = [
            "is_speaking",
            *(["embeddings"] if self._kind is Analysis else ["pieces", "vectors"]),
        ]

        def compute() -> dict[str, Tensor]:
            (analysis,) = self.analyse(recording, [self._thresholds.segmentation])
            return {
                name: torch.from_numpy(np.array(getattr(analysis, name)))
                for name in ("seconds", *arrays)
            }

        stored = self._cache.get(recording.digest, compute)
        parts = (stored[name].numpy() for name in arrays)
        return self._kind(self._windows, stored["seconds"].item(), *parts, name=str(recording.path))

    @cached_property
    def _cache(self) -> FeatureCache:
        models = [self._segmenter.identity(), self._embedder.identity()]
        options = [self._windows, self._thresholds.embed, self._thresholds.segmentation]
        settings = ["diarization", _CACHE_VERSION, models, options]
        return FeatureCache(settings, self._segmenter.device, gigabytes=_CACHE_GIGABYTES)

    def _segment(
        self, audio: AudioInput, levels: Sequence[float]
    ) -> Iterator[tuple[Tensor, Tensor, float]]:
        """Waveforms, who speaks (windows, levels, frames, speakers), and the seconds so far."""
        segmenter, windows = self._segmenter, self._windows
        thresholds = torch.tensor(levels, device=segmenter.device)[:, None, None]
        timer = ProgressTimer()
        is_light = self._kind is PieceAnalysis and segmenter.config.network.encoder != "ssl"
        seconds = _LSTM_BATCH_SECONDS if is_light else BATCH_SECONDS
        for batch, samples in windows.batches(audio, seconds):
            waveforms = torch.from_numpy(batch).to(segmenter.device)
            is_speaking = segmenter.activity(segmenter(waveforms))[:, None] > thresholds
            if samples < windows.length:  # the rest of the window is padding
                is_speaking[:, :, windows.frames.covering(0, samples / RATE).stop :] = False
            yield waveforms, is_speaking, samples / RATE
            if timer.is_due():
                logger.info("Segmented %.0f minutes so far.", samples / RATE / 60)

    def _embed_pieces(
        self, audio: AudioInput, seconds: float, is_speaking: np.ndarray
    ) -> PieceAnalysis:
        pieces = find_pieces(is_speaking, self._windows)
        vectors = embed_each(self._embedder, read_pieces(audio, pieces, self._windows))
        if not np.isfinite(vectors).all():
            raise InputError(
                "the embedding gives values that are not finite", remedy="Check the model."
            )
        return PieceAnalysis(self._windows, seconds, is_speaking, pieces, vectors)

    def _embed_windows(self, waveforms: Tensor, is_speaking: Tensor) -> Tensor:
        """(windows, levels, speakers, width), from the frames where each speaks alone."""
        embedder, frames = self._embedder, self._windows.frames
        is_alone = is_speaking & (is_speaking.sum(-1, keepdim=True) == 1)
        fewest = _SHORTEST_LONE_SECONDS * RATE / frames.step
        masks = torch.where(is_alone.sum(-2, keepdim=True) >= fewest, is_alone, is_speaking).mT
        embeddings = waveforms.new_zeros(*masks.shape[:3], embedder.width)
        if isinstance(embedder, Embedder) and embedder.config.trunk != "campplus":
            is_active = masks.flatten(1).any(1)
            if is_active.any():  # one pass of the trunk, pooled for each speaker
                found = embedder(waveforms[is_active], masks[is_active].flatten(1, 2))
                embeddings[is_active] = found.unflatten(1, masks.shape[1:3])
            return embeddings
        is_active, audio = masks.any(-1), waveforms.cpu().numpy()
        own = (
            audio[window].take(samples_of(np.flatnonzero(mask), frames), mode="clip")
            for window, mask in zip(
                is_active.nonzero()[:, 0].tolist(), masks[is_active].cpu().numpy(), strict=True
            )
        )
        embeddings[is_active] = torch.from_numpy(embed_each(embedder, own)).to(embeddings)
        return embeddings
