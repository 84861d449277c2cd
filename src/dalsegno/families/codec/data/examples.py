"""The examples that each recipe draws from a clip."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.augmentation import AugmentConfig
from dalsegno.config.data import DataConfig
from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.splits import Split
from dalsegno.families.codec.config.tokenizer import TokenizerConfig
from dalsegno.families.codec.config.waveform import AudioRunConfig, FaCodecConfig
from dalsegno.families.codec.data.clips import Clip, ClipSource, draw_start
from dalsegno.families.codec.networks.factors import LogMel
from dalsegno.media.audio.pitch import track_pitch
from dalsegno.nn.quantizers import draw_stage_count
from dalsegno.storage import digest_json

UNVOICED = -10.0
UNLABELLED = -1
_OWN_FOR_A_REPLAYED = 3
_SCORED_RATIO = 0.2


def open_retained(config: AudioRunConfig, split: Split) -> Corpus:
    """Of `retain.data`, `train` is replayed and `val` is scored."""
    data = DataConfig(path=config.retain.data, holdout=_SCORED_RATIO, skip_bad=config.data.skip_bad)
    return open_corpus(data, AUDIO, split, apart_from=(config.data, AUDIO))


class _Replayed(ClipSource):
    def example(self, index: int, rng: np.random.Generator) -> Clip:
        return self.clip(index, rng)


class CropSource(ClipSource):
    def __init__(
        self, config: AudioRunConfig, split: Split, rate: int, hop: int, corpus: Corpus | None
    ) -> None:
        super().__init__(config.data, config.augment, rate, split, corpus)
        self.config = config
        self.crop_frames = config.data.crop_frames(rate, hop)
        self.hop = hop
        self.quantizer_dropout = config.task.quantizer_dropout if self.is_training else 0
        self._decoded: dict[str, np.ndarray] = {}
        self._bandwidths: dict[str, float] = {}
        self._replayed: ClipSource | None = None
        if self.is_training and config.retain.data is not None and config.retain.strength:
            retained = open_retained(config, "train")
            self._replayed = _Replayed(config.data, AugmentConfig(), rate, split, retained)
            self.problems = [*self.problems, *retained.problems]

    def clip_or_replay(self, index: int, rng: np.random.Generator) -> Clip:
        """Audio is its own label, so a clip of `retain.data` is an example like any other."""
        strength = self.config.retain.strength
        if self._replayed and rng.random() < strength / (strength + _OWN_FOR_A_REPLAYED):
            return self._replayed.example(int(rng.integers(len(self._replayed))), rng)
        return self.clip(index, rng)

    def fingerprint(self) -> str:
        own = super().fingerprint()
        return digest_json([own, self._replayed.fingerprint()]) if self._replayed else own

    def bandwidth(self, clip: Clip) -> float:
        if not self.config.data.in_memory:
            return clip.bandwidth(self.rate)
        if (key := digest_json(clip.key)) not in self._bandwidths:
            self._bandwidths[key] = clip.bandwidth(self.rate)
        return self._bandwidths[key]

    def read(self, clip: Clip, start: int, length: int) -> np.ndarray:
        if not self.config.data.in_memory:
            return clip.read(self.rate, start, length)
        if (key := digest_json(clip.key)) not in self._decoded:
            self._decoded[key] = clip.read(self.rate)
        crop = self._decoded[key][start : start + length]
        return np.pad(crop, (0, length - len(crop)))


class DacBatch(NamedTuple):
    clips: list[Clip]
    waveform: Tensor
    bandwidths: Tensor
    """Where each clip's band ends, in Hz."""
    stage_counts: Tensor


class DacSource(CropSource):
    def __init__(
        self,
        config: AudioRunConfig,
        split: Split,
        rate: int,
        hop: int,
        stages: tuple[int, int],
        corpus: Corpus | None = None,
    ) -> None:
        """`stages`: how many an example keeps, and the most that quantizer dropout draws."""
        super().__init__(config, split, rate, hop, corpus)
        self.stages, self.most_stages = stages

    def example(self, index: int, rng: np.random.Generator) -> tuple[Any, ...]:
        clip, length = self.clip_or_replay(index, rng), self.crop_frames * self.hop
        start = draw_start(clip.length(self.rate), length, rng)
        is_drawn = rng.random() < self.quantizer_dropout
        stages = int(rng.integers(1, self.most_stages + 1)) if is_drawn else self.stages
        crop = self.augmented(self.read(clip, start, length), rng)
        return clip, crop, np.float32(self.bandwidth(clip)), stages  # MPS has no float64

    def collate(self, examples: list[Any], rng: np.random.Generator) -> DacBatch:
        clips, *columns = zip(*examples, strict=True)
        return DacBatch(list(clips), *map(_stacked, columns))


class FaCodecBatch(NamedTuple):
    clips: list[Clip]
    first_frames: list[int]
    """Where each crop starts in its clip."""
    cached_phones: list[np.ndarray | None]
    """The teacher's labels for each whole clip, where the loader found them."""
    voice_mel: Tensor
    """(batch, longest, 80), from which timbre is taken."""
    voice_lengths: Tensor
    waveform: Tensor
    bandwidths: Tensor
    stage_counts: Tensor
    has_residual: Tensor
    pitch: Tensor
    speakers: Tensor


class FaCodecSource(CropSource):
    config: FaCodecConfig

    def __init__(
        self,
        config: FaCodecConfig,
        split: Split,
        speakers: Sequence[str],
        corpus: Corpus | None = None,
    ) -> None:
        super().__init__(config, split, config.model.sample_rate, config.model.hop, corpus)
        self.speaker_numbers = {name: number for number, name in enumerate(speakers)}
        self.log_mel = LogMel(config.model)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Any, ...]:
        clip, model, task = self.clip_or_replay(index, rng), self.config.model, self.config.task
        rate, hop, crop_frames = self.rate, self.hop, self.crop_frames
        frames = clip.frames(rate, hop)
        wanted = frames if task.timbre_seconds is None else round(task.timbre_seconds * rate / hop)
        voice_frames = min(max(wanted, crop_frames), frames)
        # The crop lies within the piece that gives the voice, so one read serves both.
        voice_start = draw_start(frames, voice_frames, rng)
        offset = draw_start(voice_frames, crop_frames, rng)
        audio = self.read(clip, voice_start * hop, max(voice_frames, crop_frames) * hop)
        audio = self.augmented(audio, rng)
        phones = self.cached(clip, "phones")
        crop = audio[offset * hop : (offset + crop_frames) * hop]

        stages = (model.prosody_stages, model.content_stages, model.residual_stages)
        return (
            clip,
            voice_start + offset,
            None if phones is None else phones.numpy(),
            self.log_mel(torch.from_numpy(audio[: voice_frames * hop])),
            voice_frames,
            crop,
            np.float32(self.bandwidth(clip)),
            [draw_stage_count(count, self.quantizer_dropout, rng) for count in stages],
            not self.is_training or rng.random() < task.residual_share,
            pitch_target(track_pitch(crop, rate, hop)),
            self.speaker_numbers.get(clip.speaker or "", UNLABELLED),
        )

    def collate(self, examples: list[Any], rng: np.random.Generator) -> FaCodecBatch:
        clips, first_frames, phones, mels, *columns = zip(*examples, strict=True)
        voice_mel = pad_sequence(list(mels), batch_first=True)
        return FaCodecBatch(
            list(clips), list(first_frames), list(phones), voice_mel, *map(_stacked, columns)
        )


def pitch_target(hertz: np.ndarray) -> np.ndarray:
    """Log pitch, standardised over the voiced frames, so that it says nothing of the speaker."""
    target = np.full(len(hertz), UNVOICED, np.float32)
    octaves = np.log2(hertz[hertz > 0])
    if len(octaves) > 1:
        target[hertz > 0] = (octaves - octaves.mean()) / max(octaves.std(ddof=1), 1e-3)
    return target


class FeatureCrop(NamedTuple):
    """The frames of a clip to train on. The recipe computes those that were not cached."""

    clip: Clip
    start: int
    frames: int
    mel_stretch: float | None
    """The factor on the height of the teacher's mel axis."""
    features: Tensor | None = None
    """The crop, if the loader found the clip in the cache."""
    augmented: np.ndarray | None = None
    """The whole clip as the teacher's input, if there are transforms."""


class TokenizerSource(ClipSource):
    def __init__(self, config: TokenizerConfig, split: Split, rate: int, hop: int) -> None:
        super().__init__(config.data, config.augment, rate, split)
        self.config = config
        self._hop = hop
        self._most_frames = np.iinfo(np.int32).max
        if self.is_training and config.data.crop_seconds is not None:
            self._most_frames = max(round(config.data.crop_seconds * rate / hop), 1)
        self.budget = config.data.batch_frames if self.is_training else None
        self.batches_like_lengths = self.budget is not None

    def example(self, index: int, rng: np.random.Generator) -> FeatureCrop:
        clip = self.clip(index, rng)
        available = clip.frames(self.rate, self._hop)
        frames = min(available, self._most_frames)
        start = draw_start(available, frames, rng)
        most = self.config.augment.mel_stretch if self.is_training else 0
        stretch = 1 + rng.uniform(-most, most) if most else None
        crop = FeatureCrop(clip, start, frames, stretch)
        if self.augmenter:
            return crop._replace(augmented=self.augmented(clip.read(self.rate), rng))
        if (features := None if stretch else self.cached(clip, "features")) is not None:
            return crop._replace(features=features[start : start + frames].clone())
        if self.is_lazy:  # once the step has begun, a bad item can no longer be replaced
            clip.read(self.rate)
        return crop

    def collate(self, examples: list[Any], rng: np.random.Generator) -> list[FeatureCrop]:
        return examples

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        """In frames."""
        samples = np.maximum(np.rint(super().lengths(indices) * self.rate), 1)
        return np.minimum(np.ceil(samples / self._hop), self._most_frames)


def _stacked(values: Sequence[Any]) -> Tensor:
    return torch.from_numpy(np.array(values))
