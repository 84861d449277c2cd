"""Recordings cut into clips."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import Tensor

from dalsegno.augmentation import AugmentConfig, Augmenter
from dalsegno.data.audio import AUDIO, Recording, describe_audio
from dalsegno.data.corpus import Corpus, open_corpus, seconds_of
from dalsegno.data.splits import Split
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.families.codec.config.common import ClipDataConfig
from dalsegno.media.audio.bandwidth import bandwidth
from dalsegno.nn.feature_cache import FeatureCache
from dalsegno.storage import digest_json

# A shorter remainder of a long recording is not worth an example.
_SHORTEST_REMAINDER_SECONDS = 0.5
_BANDWIDTH_SECONDS = 4


class Clip:
    """A stretch of a recording. It is no dataclass, so that moving a batch leaves it alone."""

    def __init__(self, recording: Recording, start_seconds: int, most_seconds: int) -> None:
        self.recording = recording
        self.speaker = recording.speaker
        self.start_seconds = start_seconds
        self._most_seconds = most_seconds

    @property
    def name(self) -> str:
        return self.recording.path.stem

    @cached_property
    def seconds(self) -> float:
        return min(self.recording.info.seconds - self.start_seconds, self._most_seconds)

    @property
    def is_whole(self) -> bool:
        return self.seconds == self.recording.info.seconds

    @property
    def key(self) -> list[Any]:
        """Names the clip's samples, wherever the file lies."""
        return [self.recording.digest, self.start_seconds, self.seconds]

    @property
    def fraction(self) -> float:
        """A number in [0, 1) that stays with the clip, for choosing a stable share of them."""
        return int(digest_json(self.key)[:8], 16) / 16**8

    def length(self, rate: int) -> int:
        return max(round(self.seconds * rate), 1)

    def frames(self, rate: int, hop: int) -> int:
        return -(-self.length(rate) // hop)

    def read(self, rate: int, start: int = 0, length: int | None = None) -> np.ndarray:
        length = self.length(rate) - start if length is None else length
        return self.recording.read_crop(rate, self.start_seconds * rate + start, length)

    def bandwidth(self, rate: int) -> float:
        """In Hz, from its middle: a short crop may hold nothing but a pause or a vowel."""
        length = min(self.length(rate), _BANDWIDTH_SECONDS * rate)
        middle = self.read(rate, (self.length(rate) - length) // 2, length)
        return bandwidth(middle, rate, self.recording.info.rate)


def count_clips(seconds: Any, clip_seconds: int) -> Any:
    """In each of these lengths. An unknown one, which is NaN, gives one clip."""
    starts_before = np.fmax(np.ceil(seconds - _SHORTEST_REMAINDER_SECONDS), 1)
    return np.ceil(starts_before / clip_seconds).astype(np.int32)


def draw_start(length: int, wanted: int, rng: np.random.Generator) -> int:
    return int(rng.integers(max(length - wanted, 0) + 1))


def stable_choice(clips: Sequence[Clip], count: int | None) -> list[Clip]:
    if count is None or len(clips) <= count:
        return list(clips)
    if clips[0].recording.item.lazy_since:  # `fraction` would need every file's content
        return [clips[number * len(clips) // count] for number in range(count)]
    return sorted(clips, key=lambda clip: clip.fraction)[:count]


class Clips(Sequence[Clip]):
    """A source's clips, each made when it is asked for."""

    def __init__(self, source: "ClipSource") -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: Any) -> Any:
        indices = range(len(self))[index]
        return (
            [self[each] for each in indices]
            if isinstance(indices, range)
            else self._source.clip(indices)
        )


class ClipSource(CorpusSource):
    def __init__(
        self,
        data: ClipDataConfig,
        augment: AugmentConfig,
        rate: int,
        split: Split,
        corpus: Corpus | None = None,
    ) -> None:
        """Of `corpus`, which by default is that split of `data`."""
        corpus = open_corpus(data, AUDIO, split) if corpus is None else corpus
        self.is_training = split == "train"
        self.rate = rate
        self.augmenter = Augmenter(
            augment if self.is_training else AugmentConfig(), rate, corpus.problems
        )
        corpus.problems.settle()
        self.cache: FeatureCache | None = None
        """What a teacher has said of the clips, once the recipe hands it over."""
        self.clips = Clips(self)
        self._clip_seconds = data.clip_seconds
        counts = corpus.manifest.compute(self._clip_counts, np.int32)
        if self.is_training and data.max_clips is not None and counts.sum() > data.max_clips:
            # Spread evenly, so that each corpus and each shard keeps its share.
            kept = np.cumsum(counts, dtype=np.int64) * data.max_clips // counts.sum()
            counts = np.diff(kept, prepend=0)
        super().__init__(corpus, counts)

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        """An item of unknown length is one example, for which `rng` draws any of its clips."""
        item, number, count = self.locate(index)
        recording = Recording(item)
        if item.seconds is not None:
            number = number * int(count_clips(item.seconds, self._clip_seconds)) // count
        elif rng is not None:
            number = int(rng.integers(count_clips(recording.info.seconds, self._clip_seconds)))
        return Clip(recording, number * self._clip_seconds, self._clip_seconds)

    def augmented(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        def draw_other(rng: np.random.Generator) -> np.ndarray:
            other = self.clip(int(rng.integers(len(self))), rng)
            start = draw_start(other.length(self.rate), len(waveform), rng)
            return other.read(self.rate, start, len(waveform))

        return self.augmenter.waveform(waveform, rng, draw_other) if self.augmenter else waveform

    def cached(self, clip: Clip, name: str) -> Tensor | None:
        found = self.cache.find(clip.key) if self.cache else None
        return found[name] if found else None

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        seconds, (numbers, counts) = super().lengths(indices), self.places_in_items(indices)
        starts = numbers * count_clips(seconds, self._clip_seconds) // counts * self._clip_seconds
        return np.fmin(seconds - starts, self._clip_seconds)

    def or_none(self) -> Self | None:
        return self if len(self) else None

    def fingerprint(self) -> str:
        own, sounds = self.corpus.fingerprint("speaker"), self.augmenter.fingerprint()
        return digest_json([own, *sounds]) if sounds else own

    def describe(self) -> dict[str, Any]:
        summary = {**describe_audio(self.corpus), "clips": len(self)}
        if not self.is_lazy:
            seconds = ClipSource.lengths(self, np.arange(len(self))).sum()
            summary["hours_in_clips"] = round(float(seconds) / 3600, 4)
        return summary

    def _clip_counts(self, batch: Any) -> np.ndarray:
        return count_clips(seconds_of(batch), self._clip_seconds)
