"""The sources of the embedding recipe."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.data.augmentation import Augmenter, Clip
from dalsegno.data.splits import Split
from dalsegno.engine import Source
from dalsegno.engine.contract.source import Plan
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config import EmbeddingRun
from dalsegno.families.diarization.data.crops import CropReader, draw_by_size
from dalsegno.families.diarization.data.names import did_you_mean
from dalsegno.families.diarization.data.utterances import Utterance, by_speaker, read_utterances
from dalsegno.media.audio.files import resample
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Trial, read_trials, recording_id
from dalsegno.storage import digest_json

# All pairs of this many are 4.5 million trials.
_MOST_PAIRED = 3000
_MOST_CROPS_OF_A_SPEAKER = 20


class Voices(NamedTuple):
    waveforms: Tensor  # (batch, samples)
    speakers: Tensor  # (batch,)
    trials: Tensor  # (any, 3): two examples' indices, and 1 if they are one speaker


def training_speakers(config: EmbeddingRun, problems: Problems) -> dict[str, list[Utterance]]:
    utterances, _ = read_utterances(config.data, "train", problems)
    speakers = by_speaker(_long_enough(utterances, config), problems)
    if len(speakers) < 2:
        if problems:
            raise problems.as_error()
        raise InputError(
            f"it has {len(speakers)} training speakers with a turn of over "
            f"{config.task.min_turn_seconds:g} s, and an embedding needs two",
            path=config.data.path,
            remedy="Give each speaker a subfolder of audio, or lower task.min_turn_seconds.",
        )
    return speakers


class TrainingVoices(Source):
    """An index stands for a speaker at one speed. The turn and the crop are drawn."""

    def __init__(self, config: EmbeddingRun, classes: Sequence[str]) -> None:
        task = self._task = config.task
        problems = self.problems = Problems(skip_bad=config.data.skip_bad)
        speakers = training_speakers(config, problems)
        self._augmenter = Augmenter(config.augment, RATE, problems)
        problems.settle()
        numbers = {name: number for number, name in enumerate(classes)}
        if new := [name for name in speakers if name not in numbers]:
            raise InputError(
                f"it has a speaker, {new[0]}, that the run did not start with",
                path=config.data.path,
                remedy="Start a new run with --from this one.",
            )
        self._utterances = [each for turns in speakers.values() for each in turns]
        self._speakers = [
            (numbers[name], turns, np.cumsum([each.length for each in turns]))
            for name, turns in speakers.items()
        ]
        self._reader = _reader(self._utterances, config)
        self._length = round(task.chunk_seconds * RATE)
        self._shortest = round((task.min_chunk_seconds or task.chunk_seconds) * RATE)
        self._voices = len(speakers) * len(task.speeds)
        samples = sum(each.length for each in self._utterances)
        self._count = max(math.ceil(2 * samples / (self._shortest + self._length)), self._voices)

    def __len__(self) -> int:
        return self._count

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        """Cycles through the shuffled speakers, so that each is seen equally often."""
        wanted = max(len(self) // batch_size, 1) * batch_size
        cycles = [rng.permutation(self._voices) for _ in range(-(-wanted // self._voices))]
        order = np.repeat(np.concatenate(cycles), self._task.chunks_per_speaker)
        return order[:wanted].reshape(-1, batch_size).tolist()

    def example(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        speeds = self._task.speeds
        speaker, speed_index = divmod(index % self._voices, len(speeds))
        number, turns, lengths = self._speakers[speaker]
        turn, speed = turns[draw_by_size(lengths, rng)], speeds[speed_index]
        length = min(math.ceil(self._length * speed), turn.length)
        start = int(rng.integers(turn.start, turn.end - length + 1))
        waveform = self._reader.read(turn.recording, start, length)
        waveform = resample(waveform, round(RATE * speed), RATE)
        return self._augmenter(Clip(waveform), rng).waveform, number * len(speeds) + speed_index

    def collate(self, examples: list[Any], rng: np.random.Generator) -> Voices:
        length = int(rng.integers(self._shortest, self._length + 1))
        waveforms = np.zeros((len(examples), length), np.float32)
        for row, (waveform, _) in zip(waveforms, examples, strict=True):
            offset = rng.integers(abs(len(waveform) - length) + 1)
            if len(waveform) >= length:
                row[:] = waveform[offset : offset + length]
            else:
                row[offset : offset + len(waveform)] = waveform
        speakers = torch.tensor([speaker for _, speaker in examples])
        return Voices(torch.from_numpy(waveforms), speakers, torch.zeros(0, 3, dtype=torch.long))

    def fingerprint(self) -> str:
        return digest_json([_fingerprint(self._utterances), self._augmenter.fingerprint()])

    def describe(self) -> dict[str, Any]:
        return _describe(self._utterances)


class HeldOutVoices(Source):
    """The centre of each listed recording. With no list, disjoint crops to pair in all ways."""

    def __init__(self, config: EmbeddingRun, split: Split) -> None:
        problems = self.problems = Problems(skip_bad=config.data.skip_bad)
        utterances, trials = read_utterances(config.data, split, problems)
        if utterances and config.evaluate.trials is not None:
            trials = read_trials(config.evaluate.trials, problems)
        self._length = round(config.task.chunk_seconds * RATE)
        self.trials = np.zeros((0, 3), np.int64)
        if trials:
            self.utterances, self.trials = _listed(utterances, trials, problems)
            self._crops = [self._tiles(each, most=1)[0] for each in self.utterances]
        else:
            speakers = by_speaker(_long_enough(utterances, config), problems)
            groups = _spread(list(speakers.values()), _MOST_PAIRED // 2)
            share = _MOST_PAIRED // max(len(groups), 1)
            self.utterances = [each for turns in groups for each in _spread(turns, share)]
            crops = [[tile for each in turns for tile in self._tiles(each)] for turns in groups]
            share = min(share, _MOST_CROPS_OF_A_SPEAKER)
            self._crops = [crop for tiles in crops for crop in _spread(tiles, share)]
        problems.settle()
        self._reader = _reader([each for each, _ in self._crops], config)
        names = sorted({each.speaker or "" for each in self.utterances})
        self._numbers = {name: number for number, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self._crops)

    def example(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        utterance, start = self._crops[index]
        waveform = self._reader.read(
            utterance.recording, start, min(self._length, utterance.length)
        )
        return np.resize(waveform, self._length), index

    def collate(self, examples: list[Any], rng: np.random.Generator) -> Voices:
        waveforms, indices = zip(*examples, strict=True)
        speakers = [self.speaker_number(self._crops[index][0]) for index in indices]
        trials = self.trials[np.isin(self.trials[:, 0], indices)]
        return Voices(*map(torch.from_numpy, (np.stack(waveforms), np.array(speakers), trials)))

    def speaker_number(self, utterance: Utterance) -> int:
        return self._numbers[utterance.speaker or ""]

    def read(self, utterance: Utterance) -> np.ndarray:
        return self._reader.read(utterance.recording, utterance.start, utterance.length)

    def fingerprint(self) -> str:
        return digest_json([_fingerprint(self.utterances), self.trials.tolist()])

    def describe(self) -> dict[str, Any]:
        listed = {"trials": len(self.trials)} if len(self.trials) else {}
        return {**_describe(self.utterances), **listed}

    def _tiles(self, utterance: Utterance, most: float = math.inf) -> list[tuple[Utterance, int]]:
        count = int(min(max(utterance.length // self._length, 1), most))
        first = utterance.start + max(utterance.length - count * self._length, 0) // 2
        return [(utterance, first + index * self._length) for index in range(count)]


def _listed(
    utterances: Sequence[Utterance], trials: Sequence[Trial], problems: Problems
) -> tuple[list[Utterance], np.ndarray]:
    """The utterances that the trials name, and the trials as rows of indices into them."""
    by_id: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        parts = recording_id(utterance.recording.name).split("/")
        for first in range(len(parts)):
            by_id.setdefault("/".join(parts[first:]), []).append(utterance)
    used: dict[Utterance, int] = {}

    def number(name: str, trial: Trial) -> int:
        found = by_id.get(recording_id(name), [])
        if len(found) != 1:
            raise InputError(
                f"the id {name!r} matches {len(found) or 'no'} utterances",
                path=trial.path,
                line=trial.line,
                remedy=did_you_mean(name, by_id, "Give a file's path below its split's folder."),
            )
        return used.setdefault(found[0], len(used))

    rows = []
    for trial in trials:
        with problems.noting():
            rows.append([number(trial.first, trial), number(trial.second, trial), trial[0]])
    return list(used), np.array(rows, np.int64).reshape(-1, 3)


def _spread(items: list[Any], most: int) -> list[Any]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def _long_enough(utterances: Sequence[Utterance], config: EmbeddingRun) -> list[Utterance]:
    return [each for each in utterances if each.length > config.task.min_turn_seconds * RATE]


def _reader(utterances: Sequence[Utterance], config: EmbeddingRun) -> CropReader:
    return CropReader((each.recording for each in utterances), preload=config.data.preload)


def _fingerprint(utterances: Sequence[Utterance]) -> str:
    return digest_json([[u.recording.digest, u.speaker, u.start, u.end] for u in utterances])


def _describe(utterances: Sequence[Utterance]) -> dict[str, Any]:
    return {
        "utterances": len(utterances),
        "hours": round(sum(each.length for each in utterances) / RATE / 3600, 4),
        "speakers": len({each.speaker for each in utterances} - {None}),
    }
