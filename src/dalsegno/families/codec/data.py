"""Recordings cut into clips, and the examples that each recipe draws from a clip."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.audio import AUDIO, Recording, describe_audio
from dalsegno.data.corpus import open_corpus, seconds_of
from dalsegno.data.splits import Split
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.engine.contract.source import Plan
from dalsegno.families.codec.config.common import ClipDataConfig
from dalsegno.families.codec.config.tokenizer import TokenizerConfig
from dalsegno.families.codec.config.waveform import DacConfig, FaCodecConfig, WaveformRunConfig
from dalsegno.families.codec.models.factors import LogMel
from dalsegno.media.audio.pitch import track_pitch
from dalsegno.nn.quantizers import draw_stage_count
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

UNVOICED = -10.0
UNLABELLED = -1

# A shorter remainder of a long recording is not worth an example.
_SHORTEST_REMAINDER_SECONDS = 0.5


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


def count_clips(seconds: Any, clip_seconds: int) -> Any:
    """In each of these lengths. An unknown one, which is NaN, gives one clip."""
    starts_before = np.fmax(np.ceil(seconds - _SHORTEST_REMAINDER_SECONDS), 1)
    return np.ceil(starts_before / clip_seconds).astype(np.int32)


def stable_choice(clips: Sequence[Clip], count: int | None) -> list[Clip]:
    return [clips[index] for index in _chosen_indices(clips, count)]


def _chosen_indices(clips: Sequence[Clip], count: int | None) -> Sequence[int]:
    if count is None or len(clips) <= count:
        return range(len(clips))
    if clips[0].recording.item.lazy_since:  # a lot would need every file's content
        return [number * len(clips) // count for number in range(count)]
    return np.argsort([clip.lot for clip in clips], kind="stable")[:count].tolist()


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
    def __init__(self, data: ClipDataConfig, split: Split) -> None:
        corpus = open_corpus(data, AUDIO, split)
        self.is_training = split == "train"
        self.clips = Clips(self)
        self._clip_seconds = data.clip_seconds
        self._chosen: Sequence[int] | None = None
        counts = corpus.manifest.compute(self._clip_counts, np.int32)
        super().__init__(corpus, counts)
        if self.is_training and data.max_clips is not None and len(self) > data.max_clips:
            if self.order == "listed":
                self._chosen = _chosen_indices(self.clips, data.max_clips)
            else:  # spread evenly, so that each corpus and each shard keeps its share
                kept = np.cumsum(counts, dtype=np.int64) * data.max_clips // len(self)
                super().__init__(corpus, np.diff(kept, prepend=0))

    def __len__(self) -> int:
        return super().__len__() if self._chosen is None else len(self._chosen)

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        """An item of unknown length is one example, for which `rng` draws any of its clips."""
        item, number, _ = self.locate(index if self._chosen is None else self._chosen[index])
        recording = Recording(item)
        if item.seconds is None and rng is not None:
            number = int(rng.integers(count_clips(recording.info.seconds, self._clip_seconds)))
        return Clip(recording, number * self._clip_seconds, self._clip_seconds)

    def clip_seconds(self) -> np.ndarray:
        """Every clip's length, in data that is not lazy."""
        seconds = self.corpus.seconds()
        counts = count_clips(seconds, self._clip_seconds)
        numbers = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
        lengths = np.minimum(
            seconds.repeat(counts) - numbers * self._clip_seconds, self._clip_seconds
        )
        return lengths if self._chosen is None else lengths[self._chosen]

    def or_none(self) -> Self | None:
        return self if len(self) else None

    def fingerprint(self) -> str:
        return self.corpus.fingerprint("speaker", "digest")

    def describe(self) -> dict[str, Any]:
        summary = {**describe_audio(self.corpus), "clips": len(self)}
        if self.order == "listed":
            summary["hours_in_clips"] = round(float(self.clip_seconds().sum()) / 3600, 4)
        return summary

    def _clip_counts(self, batch: Any) -> np.ndarray:
        return count_clips(seconds_of(batch), self._clip_seconds)


class CropSource(ClipSource):
    def __init__(self, config: WaveformRunConfig, split: Split) -> None:
        super().__init__(config.data, split)
        self.config = config
        self.quantizer_dropout = config.task.quantizer_dropout if self.is_training else 0
        self._decoded: dict[str, np.ndarray] = {}

    def read(self, clip: Clip, start: int, length: int) -> np.ndarray:
        rate = self.config.model.sample_rate
        if not self.config.data.in_memory:
            return clip.read(rate, start, length)
        if (key := digest_json(clip.key)) not in self._decoded:
            self._decoded[key] = clip.read(rate)
        crop = self._decoded[key][start : start + length]
        return np.pad(crop, (0, length - len(crop)))


class DacBatch(NamedTuple):
    clips: list[Clip]
    waveform: Tensor
    stage_counts: Tensor


class DacSource(CropSource):
    config: DacConfig

    def example(self, index: int, rng: np.random.Generator) -> tuple[Clip, np.ndarray, int]:
        clip, model = self.clip(index, rng), self.config.model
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
        clip, model, task = self.clip(index, rng), self.config.model, self.config.task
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
        self._rate, self._hop = rate, hop
        self._most_frames = np.iinfo(np.int32).max
        if self.is_training and config.data.crop_seconds is not None:
            self._most_frames = max(round(config.data.crop_seconds * rate / hop), 1)
        if self.is_training and config.data.batch_frames is not None and self.order != "listed":
            logger.warning(
                "data.batch_frames does not apply to lazy or mixed data: "
                "every batch has train.batch_size clips."
            )

    def example(self, index: int, rng: np.random.Generator) -> FeatureCrop:
        clip = self.clip(index, rng)
        if self.is_lazy:  # once the step has begun, a bad item can no longer be replaced
            clip.read(self._rate)
        available = clip.frames(self._rate, self._hop)
        frames = min(available, self._most_frames)
        start = _draw_start(available, frames, rng)
        most = self.config.augment.mel_stretch if self.is_training else 0
        stretch = 1 + rng.uniform(-most, most) if most else None
        return FeatureCrop(clip, start, frames, stretch)

    def collate(self, examples: list[Any], rng: np.random.Generator) -> list[FeatureCrop]:
        return examples

    def listed_plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        budget = self.config.data.batch_frames
        if budget is None:
            return super().listed_plan(epoch, batch_size, rng)
        samples = np.maximum(np.rint(self.clip_seconds() * self._rate), 1).astype(np.int64)
        frames = np.minimum(-(-samples // self._hop), self._most_frames)
        batches: list[list[int]] = []
        for index in np.lexsort((rng.random(len(self)), frames)).tolist():
            room = min(batch_size, budget // frames[index])
            if not batches or len(batches[-1]) >= room:
                batches.append([])
            batches[-1].append(index)
        return [batches[index] for index in rng.permutation(len(batches))]


def _draw_start(length: int, wanted: int, rng: np.random.Generator) -> int:
    return int(rng.integers(max(length - wanted, 0) + 1))


def _stacked(values: Sequence[Any]) -> Tensor:
    return torch.from_numpy(np.array(values))
