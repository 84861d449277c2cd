"""What the embedding recipe validates on: a trial list, or every pair of some crops."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from dalsegno.data.item import Item
from dalsegno.data.manifest_file import as_read
from dalsegno.data.splits import Split
from dalsegno.engine import Source
from dalsegno.engine.contract.source import ExampleInfo
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.recipes import EmbeddingRun
from dalsegno.families.diarization.data.crops import CropReader
from dalsegno.families.diarization.data.names import did_you_mean
from dalsegno.families.diarization.data.utterances import (
    Utterance,
    by_speaker,
    describe_utterances,
    digest_utterances,
    long_enough,
    open_voices,
    read_own_trials,
    read_utterances,
)
from dalsegno.families.diarization.data.voices import Voices
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Trial, read_trials, recording_id
from dalsegno.storage import digest_json

# All pairs of this many are 4.5 million trials.
_MOST_PAIRED = 3000
_MOST_CROPS_OF_A_SPEAKER = 20


class HeldOutVoices(Source):
    """The centre of each listed recording. With no list, disjoint crops to pair in all ways."""

    def __init__(self, config: EmbeddingRun, split: Split) -> None:
        corpus = open_voices(config.data, split)
        problems = self.problems = corpus.problems
        utterances, trials = (
            read_utterances(config.data, corpus, split),
            read_own_trials(corpus, split),
        )
        self._all, self._kind = utterances, corpus.kind
        self.passed_over = dict(corpus.skipped)
        self._part_names = [part.name for part in corpus.parts]
        if utterances and config.evaluate.trials is not None:
            trials = read_trials(config.evaluate.trials, problems)
        self._length = round(config.task.chunk_seconds * RATE)
        self.trials = np.zeros((0, 3), np.int64)
        if trials:
            self.utterances, self.trials = _listed(utterances, trials, problems)
            self._crops = [self._tiles(each, most=1)[0] for each in self.utterances]
        else:
            if corpus.is_lazy:  # choose first, as each length costs a read
                groups, per_speaker = _spread_speakers(utterances, problems)
                utterances = [each for turns in groups for each in _spread(turns, per_speaker)]
            usable = long_enough(
                utterances, config.task.min_turn_seconds, problems, self.passed_over
            )
            groups, per_speaker = _spread_speakers(usable, problems)
            self.utterances = [each for turns in groups for each in _spread(turns, per_speaker)]
            crops = [[tile for each in turns for tile in self._tiles(each)] for turns in groups]
            per_speaker = min(per_speaker, _MOST_CROPS_OF_A_SPEAKER)
            self._crops = [crop for tiles in crops for crop in _spread(tiles, per_speaker)]
            self._crops.sort(key=lambda crop: crop[0].part)
        problems.settle()
        self._reader = CropReader(
            (each.recording for each, _ in self._crops), in_memory=config.data.in_memory
        )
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

    def identify(self, index: int) -> ExampleInfo:
        utterance, start = self._crops[index]
        path, end = str(utterance.recording.path), start + min(self._length, utterance.length)
        return ExampleInfo(path, path, utterance.speaker, start / RATE, end / RATE)

    def speaker_number(self, utterance: Utterance) -> int:
        return self._numbers[utterance.speaker or ""]

    def read(self, utterance: Utterance) -> np.ndarray:
        return self._reader.read(utterance.recording, utterance.start, utterance.length)

    def fingerprint(self) -> str:
        return digest_json([digest_utterances(self.utterances), self.trials.tolist()])

    def parts(self) -> Mapping[str, range]:
        if len(self._part_names) == 1 or len(self.trials):
            return {}
        owners = [utterance.part for utterance, _ in self._crops]
        edges = np.searchsorted(owners, range(len(self._part_names) + 1)).tolist()
        return {name: range(*edges[at : at + 2]) for at, name in enumerate(self._part_names)}

    def items(self) -> Iterable[Item]:
        return as_read((each.as_item() for each in self._all), self._kind)

    def describe(self) -> dict[str, Any]:
        listed = {"trials": len(self.trials)} if len(self.trials) else {}
        return {**describe_utterances(self.utterances), **listed}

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


def _spread_speakers(
    utterances: Sequence[Utterance], problems: Problems
) -> tuple[list[list[Utterance]], int]:
    """The utterances of as many speakers as can be paired, and how many each may give."""
    groups = _spread(list(by_speaker(utterances, problems).values()), _MOST_PAIRED // 2)
    return groups, _MOST_PAIRED // max(len(groups), 1)


def _spread(items: list[Any], most: int) -> list[Any]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]
