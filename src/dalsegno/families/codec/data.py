"""Recordings cut into clips, and the examples that each recipe draws from a clip."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.recordings import (
    Recording,
    describe_recordings,
    fingerprint_recordings,
    recordings_of_split,
)
from dalsegno.data.splits import Split
from dalsegno.engine.contract.source import Plan, Source
from dalsegno.families.codec.config.common import ClipDataConfig
from dalsegno.families.codec.config.tokenizer import TokenizerConfig
from dalsegno.families.codec.config.waveform import DacConfig, FaCodecConfig, WaveformRunConfig
from dalsegno.families.codec.models.factors import LogMel
from dalsegno.media.audio.pitch import track_pitch
from dalsegno.media.problems import Problems
from dalsegno.nn.quantizers import draw_stage_count
from dalsegno.storage import digest_json

UNVOICED = -10.0
UNLABELLED = -1

# A shorter remainder of a long recording is not worth an example.
_SHORTEST_REMAINDER_SECONDS = 0.5


class Clip:
    """A stretch of a recording. It is no dataclass, so that moving a batch leaves it alone."""

    def __init__(self, recording: Recording, start_seconds: int, seconds: float) -> None:
        self.recording = recording
        self.speaker = recording.speaker
        self.start_seconds = start_seconds
        self.seconds = seconds

    @property
    def key(self) -> list[Any]:
        """Names the clip's samples, wherever the file lies."""
        return [self.recording.digest, self.start_seconds, self.seconds]

    @property
    def lot(self) -> float:
        """A number in [0, 1) that stays with the clip, for choosing a stable share of them."""
        return int(digest_json(self.key)[:8], 16) / 16**8

    def length(self, rate: int) -> int:
        return max(round(self.seconds * rate), 1)

    def frames(self, rate: int, hop: int) -> int:
        return -(-self.length(rate) // hop)

    def read(self, rate: int, start: int = 0, length: int | None = None) -> np.ndarray:
        length = self.length(rate) - start if length is None else length
        return self.recording.read_crop(rate, self.start_seconds * rate + start, length)


def cut_into_clips(recording: Recording, clip_seconds: int) -> Iterator[Clip]:
    seconds = recording.info.seconds
    last_start = max(math.ceil(seconds - _SHORTEST_REMAINDER_SECONDS), 1)
    for start in range(0, last_start, clip_seconds):
        yield Clip(recording, start, min(seconds - start, clip_seconds))


def stable_choice(clips: Sequence[Clip], count: int | None) -> list[Clip]:
    if count is None or len(clips) <= count:
        return list(clips)
    return sorted(clips, key=lambda clip: clip.lot)[:count]


class ClipSource(Source):
    def __init__(self, data: ClipDataConfig, split: Split) -> None:
        problems = Problems(skip_bad=data.skip_bad)
        self.recordings = recordings_of_split(data, split, problems)
        problems.settle()
        self.problems = problems
        self.is_training = split == "train"
        clips = [
            clip for each in self.recordings for clip in cut_into_clips(each, data.clip_seconds)
        ]
        self.clips = stable_choice(clips, data.max_clips if self.is_training else None)

    def __len__(self) -> int:
        return len(self.clips)

    def or_none(self) -> Self | None:
        return self if self.clips else None

    def fingerprint(self) -> str:
        return fingerprint_recordings(self.recordings)

    def describe(self) -> dict[str, Any]:
        hours = round(sum(clip.seconds for clip in self.clips) / 3600, 4)
        return {**describe_recordings(self.recordings), "clips": len(self), "hours_in_clips": hours}


class CropSource(ClipSource):
    def __init__(self, config: WaveformRunConfig, split: Split) -> None:
        super().__init__(config.data, split)
        self.config = config
        self.quantizer_dropout = config.task.quantizer_dropout if self.is_training else 0
        self._decoded: dict[Clip, np.ndarray] = {}

    def read(self, clip: Clip, start: int, length: int) -> np.ndarray:
        rate = self.config.model.sample_rate
        if not self.config.data.in_memory:
            return clip.read(rate, start, length)
        if clip not in self._decoded:
            self._decoded[clip] = clip.read(rate)
        crop = self._decoded[clip][start : start + length]
        return np.pad(crop, (0, length - len(crop)))


class DacBatch(NamedTuple):
    clips: list[Clip]
    waveform: Tensor
    stage_counts: Tensor


class DacSource(CropSource):
    config: DacConfig

    def example(self, index: int, rng: np.random.Generator) -> tuple[Clip, np.ndarray, int]:
        clip, model = self.clips[index], self.config.model
        length = self.config.crop_frames * model.hop
        start = _draw_start(clip.length(model.sample_rate), length, rng)
        stages = draw_stage_count(model.stages, self.quantizer_dropout, rng)
        return clip, self.read(clip, start, length), stages

    def collate(self, examples: list[Any], rng: np.random.Generator) -> DacBatch:
        clips, *columns = zip(*examples, strict=True)
        return DacBatch(list(clips), *map(_stacked, columns))


class FaCodecBatch(NamedTuple):
    clips: list[Clip]
    first_frames: list[int]
    """Where each crop starts in its clip."""
    voice_mel: Tensor
    """(batch, longest, 80), from which timbre is taken."""
    voice_lengths: Tensor
    waveform: Tensor
    stage_counts: Tensor
    has_residual: Tensor
    pitch: Tensor
    speakers: Tensor


class FaCodecSource(CropSource):
    config: FaCodecConfig

    def __init__(self, config: FaCodecConfig, split: Split, speakers: Sequence[str]) -> None:
        super().__init__(config, split)
        self.speaker_numbers = {name: number for number, name in enumerate(speakers)}
        self.log_mel = LogMel(config.model)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Any, ...]:
        clip, model, task = self.clips[index], self.config.model, self.config.task
        rate, hop, crop_frames = model.sample_rate, model.hop, self.config.crop_frames
        frames = clip.frames(rate, hop)
        wanted = frames if task.timbre_seconds is None else round(task.timbre_seconds * rate / hop)
        voice_frames = min(max(wanted, crop_frames), frames)
        # The crop lies within the piece that gives the voice, so one read serves both.
        voice_start = _draw_start(frames, voice_frames, rng)
        offset = _draw_start(voice_frames, crop_frames, rng)
        audio = self.read(clip, voice_start * hop, max(voice_frames, crop_frames) * hop)
        crop = audio[offset * hop : (offset + crop_frames) * hop]

        stages = (model.prosody_stages, model.content_stages, model.residual_stages)
        return (
            clip,
            voice_start + offset,
            self.log_mel(torch.from_numpy(audio[: voice_frames * hop])),
            voice_frames,
            crop,
            [draw_stage_count(count, self.quantizer_dropout, rng) for count in stages],
            not self.is_training or rng.random() < task.residual_share,
            pitch_target(track_pitch(crop, rate, hop)),
            self.speaker_numbers.get(clip.speaker or "", UNLABELLED),
        )

    def collate(self, examples: list[Any], rng: np.random.Generator) -> FaCodecBatch:
        clips, first_frames, mels, *columns = zip(*examples, strict=True)
        voice_mel = pad_sequence(list(mels), batch_first=True)
        return FaCodecBatch(list(clips), list(first_frames), voice_mel, *map(_stacked, columns))


def pitch_target(hertz: np.ndarray) -> np.ndarray:
    """Log pitch, standardised over the voiced frames, so that it says nothing of the speaker."""
    target = np.full(len(hertz), UNVOICED, np.float32)
    octaves = np.log2(hertz[hertz > 0])
    if len(octaves) > 1:
        target[hertz > 0] = (octaves - octaves.mean()) / max(octaves.std(ddof=1), 1e-3)
    return target


class FeatureCrop(NamedTuple):
    """The frames of a clip to train on. The recipe fetches them, as it owns the teacher."""

    clip: Clip
    start: int
    frames: int
    mel_stretch: float | None
    """The factor on the height of the teacher's mel axis."""


class TokenizerSource(ClipSource):
    def __init__(self, config: TokenizerConfig, split: Split, rate: int, hop: int) -> None:
        super().__init__(config.data, split)
        self.config = config
        self.frames = np.array([clip.frames(rate, hop) for clip in self.clips])
        self.crop_frames = self.frames
        if self.is_training and config.data.crop_seconds is not None:
            longest = max(round(config.data.crop_seconds * rate / hop), 1)
            self.crop_frames = np.minimum(self.frames, longest)

    def example(self, index: int, rng: np.random.Generator) -> FeatureCrop:
        frames = int(self.crop_frames[index])
        start = _draw_start(int(self.frames[index]), frames, rng)
        most = self.config.augment.mel_stretch if self.is_training else 0
        stretch = 1 + rng.uniform(-most, most) if most else None
        return FeatureCrop(self.clips[index], start, frames, stretch)

    def collate(self, examples: list[Any], rng: np.random.Generator) -> list[FeatureCrop]:
        return examples

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        budget = self.config.data.batch_frames
        if budget is None:
            return super().plan(epoch, batch_size, rng)
        batches: list[list[int]] = []
        for index in np.lexsort((rng.random(len(self)), self.crop_frames)).tolist():
            room = min(batch_size, budget // self.crop_frames[index])
            if not batches or len(batches[-1]) >= room:
                batches.append([])
            batches[-1].append(index)
        return [batches[index] for index in rng.permutation(len(batches))]


def _draw_start(length: int, wanted: int, rng: np.random.Generator) -> int:
    return int(rng.integers(max(length - wanted, 0) + 1))


def _stacked(values: Sequence[Any]) -> Tensor:
    return torch.from_numpy(np.array(values))
