"""Audio on which a recogniser is held to its start: babble, and the user's `retain.data`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dalsegno.config.data import DataConfig
from dalsegno.data.audio import Recording, measured_seconds
from dalsegno.data.columns import TRANSCRIPT_COLUMNS
from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.kind import Kind
from dalsegno.data.splits import Split
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.families.speech.config.tuning import TranscriptConfig
from dalsegno.families.speech.data.clips import (
    ClipBatch,
    LabelledClip,
    LabelledClips,
    Targets,
    batch_of_clips,
)
from dalsegno.families.speech.data.corpora import label_bytes
from dalsegno.families.speech.data.masking import SpanMasks
from dalsegno.families.speech.data.sidecars import TRANSCRIBED
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.files import resample
from dalsegno.storage import digest_json

_SCORED_RATIO = 0.2
_SCORED_PIECE_SECONDS = 20
_FRAGMENT_SAMPLES = (1200, 4800)
"""From a phone to a syllable."""
_FADE_SAMPLES = 240
_BABBLE_SPEEDS = (0.85, 1.0, 1.15, 1.3, 1.45, 1.6)
_CLIPS_IN_BABBLE = 8


def babble(clips: Sequence[np.ndarray], samples: int, rng: np.random.Generator) -> np.ndarray:
    """Fragments of the clips in random order, half of them backwards, in a higher or lower voice.

    A recogniser hears in it words that the clips do not hold. So it stands in for other speech.
    """
    rate = round(SAMPLE_RATE * rng.choice(_BABBLE_SPEEDS))
    chosen = [clips[number] for number in rng.permutation(len(clips))[:_CLIPS_IN_BABBLE]]
    level = np.mean([clip.std() for clip in chosen])
    voices = [resample(clip * (level / (clip.std() + 1e-6)), rate, SAMPLE_RATE) for clip in chosen]
    shortest, longest = _FRAGMENT_SAMPLES
    voices = [np.pad(voice, (0, max(shortest - len(voice), 0))) for voice in voices]
    fade = np.linspace(0, 1, _FADE_SAMPLES, dtype=np.float32)
    mixed, at = np.zeros(samples + longest, np.float32), 0
    while at < samples:
        voice = voices[rng.integers(len(voices))]
        length = min(int(rng.integers(shortest, longest)), len(voice))
        start = rng.integers(len(voice) - length + 1)
        fragment = voice[start : start + length][:: rng.choice((1, -1))].copy()
        fragment[:_FADE_SAMPLES] *= fade
        fragment[-_FADE_SAMPLES:] *= fade[::-1]
        mixed[at : at + length] += fragment
        at += length - _FADE_SAMPLES
    return mixed[:samples]


class Replay:
    """Draws what a training batch replays. `corpus` is the replayed part of `retain.data`."""

    def __init__(self, corpus: Corpus | None) -> None:
        self.corpus = corpus
        self._ends = None if corpus is None else np.cumsum(measured_seconds(corpus))

    def __call__(
        self, clips: Sequence[np.ndarray], count: float, samples: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """On average `count` waveforms of babble, and as many of `retain.data`."""
        rows = int(count + rng.random())
        replayed = [babble(clips, samples, rng) for _ in range(rows)]
        return replayed + [self._speech(samples, rng) for _ in range(rows if self.corpus else 0)]

    def _speech(self, samples: int, rng: np.random.Generator) -> np.ndarray:
        """Crops of recordings, each drawn as often as it is long."""
        assert self.corpus is not None and self._ends is not None
        crops, lacking = [], samples
        while lacking:
            row = int(self._ends.searchsorted(rng.random() * self._ends[-1]))
            recording = Recording(self.corpus[row])
            length = max(recording.info.length(SAMPLE_RATE), 1)
            taken = min(length, lacking)
            start = int(rng.integers(length - taken + 1))
            crops.append(recording.read_crop(SAMPLE_RATE, start, taken))
            lacking -= taken
        return np.concatenate(crops)


class ReplayingClips(LabelledClips):
    """Training clips, to whose batches a subclass adds what is replayed."""

    def __init__(
        self,
        corpus: Corpus,
        targets: Targets,
        config: TranscriptConfig,
        masks: SpanMasks,
        replay: Replay | None,
    ) -> None:
        super().__init__(corpus, targets, config, "train", masks)
        self.config, self.replay = config, replay

    def fingerprint(self) -> str:
        own, replayed = super().fingerprint(), self.replay and self.replay.corpus
        return digest_json([own, replayed.fingerprint()]) if replayed else own


class RetainedClips(CorpusSource):
    """The scored part of `retain.data`. A long recording with no transcript comes in pieces."""

    def __init__(self, corpus: Corpus, targets: Targets) -> None:
        self.targets = replace(targets, columns=TRANSCRIPT_COLUMNS)
        self._is_bare = label_bytes(corpus, TRANSCRIPT_COLUMNS) == 0
        pieces = np.ceil(measured_seconds(corpus) / _SCORED_PIECE_SECONDS).clip(min=1)
        super().__init__(corpus, np.where(self._is_bare, pieces, 1).astype(np.int64))

    def example(self, index: int, rng: np.random.Generator) -> LabelledClip:
        item, number, count = self.locate(index)
        recording = Recording(item)
        length = max(recording.info.length(SAMPLE_RATE) // count, 1)
        waveform = recording.read_crop(SAMPLE_RATE, number * length, length)
        return LabelledClip(waveform, self.targets.label(item), self.targets.target_ids(item))

    def collate(self, examples: list[LabelledClip], rng: np.random.Generator) -> ClipBatch:
        return batch_of_clips(examples)

    def fingerprint(self) -> str:
        labels = self.corpus.label_column(*TRANSCRIPT_COLUMNS).to_pylist()
        return digest_json([self.corpus.fingerprint(), labels])

    def describe(self) -> dict[str, Any]:
        return {"clips": len(self), "labelled_by_start": int(self._is_bare.sum())}


def open_retained(config: TranscriptConfig, split: Split, main_kind: Kind) -> Corpus:
    """`train` is replayed and `val` is scored. Its test split is left for `evaluate`."""
    data = DataConfig(path=config.retain.data, holdout=_SCORED_RATIO, skip_bad=config.data.skip_bad)
    return open_corpus(data, TRANSCRIBED, split, apart_from=(config.data, main_kind))
