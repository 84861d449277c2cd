"""What the embedding recipe trains on."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.augmentation import Augmenter, Clip
from dalsegno.data.audio import Recording, describe_audio
from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.data.manifest_file import as_read
from dalsegno.data.order import Mixture
from dalsegno.engine import Source
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.engine.contract.source import Plan
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.recipes import EmbeddingRun
from dalsegno.families.diarization.data.crops import CropReader, draw_by_size
from dalsegno.families.diarization.data.utterances import (
    TOO_SHORT,
    Utterance,
    by_speaker,
    describe_utterances,
    digest_utterances,
    has_conversations,
    long_enough,
    no_speaker,
    open_voices,
    read_utterances,
    speaker_prefix,
)
from dalsegno.media.audio.files import resample
from dalsegno.storage import digest_json


class Voices(NamedTuple):
    waveforms: Tensor  # (batch, samples)
    speakers: Tensor  # (batch,)
    trials: Tensor  # (any, 3): two examples' indices, and 1 if they are one speaker


def training_voices(
    config: EmbeddingRun, classes: Sequence[str] | None
) -> "BalancedVoices | LazyVoices":
    """`classes` are the run's speakers, or None before it has any."""
    corpus = open_voices(config.data, "train")
    is_lazy = corpus.is_lazy and not has_conversations(corpus)
    return (LazyVoices if is_lazy else BalancedVoices)(config, corpus, classes)


class _Crops(Source):
    """Turns an utterance into an example, and examples into a batch of one drawn length."""

    speakers: list[str]

    def _prepare(self, config: EmbeddingRun, corpus: Corpus, classes: Sequence[str] | None) -> None:
        task = self._task = config.task
        self._length = round(task.chunk_seconds * RATE)
        self._shortest = round((task.min_chunk_seconds or task.chunk_seconds) * RATE)
        if len(self.speakers) < 2:
            if corpus.problems:
                raise corpus.problems.as_error()
            raise InputError(
                f"it has {len(self.speakers)} training speakers with a turn of over "
                f"{task.min_turn_seconds:g} s, and an embedding needs two",
                path=config.data.path,
                remedy="Give each speaker a subfolder of audio, or lower task.min_turn_seconds.",
            )
        self._augmenter = Augmenter(config.augment, RATE, corpus.problems)
        corpus.problems.settle()
        self._numbers = {name: number for number, name in enumerate(classes or self.speakers)}
        if new := [name for name in self.speakers if name not in self._numbers]:
            raise InputError(
                f"it has a speaker, {new[0]}, that the run did not start with",
                path=config.data.path,
                remedy="Start a new run with --from this one.",
            )

    def _crop(
        self, turn: Utterance, speed_index: int, reader: CropReader, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        speeds = self._task.speeds
        length = min(math.ceil(self._length * speeds[speed_index]), turn.length)
        start = int(rng.integers(turn.start, turn.end - length + 1))
        waveform = reader.read(turn.recording, start, length)
        waveform = resample(waveform, round(RATE * speeds[speed_index]), RATE)
        number = self._numbers[turn.speaker or ""] * len(speeds) + speed_index
        return self._augmenter(Clip(waveform), rng).waveform, number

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


class BalancedVoices(_Crops):
    """An index stands for a speaker at one speed. The turn and the crop are drawn."""

    def __init__(self, config: EmbeddingRun, corpus: Corpus, classes: Sequence[str] | None) -> None:
        self.problems, self.passed_over = corpus.problems, dict(corpus.skipped)
        utterances = read_utterances(config.data, corpus, "train")
        usable = long_enough(
            utterances, config.task.min_turn_seconds, corpus.problems, self.passed_over
        )
        speakers = by_speaker(usable, corpus.problems)
        self.speakers = list(speakers)
        self._prepare(config, corpus, classes)
        self._corpus = corpus
        self._utterances = [each for turns in speakers.values() for each in turns]
        self._turns: list[tuple[list[Utterance], np.ndarray]] = []
        self._voices_of_parts = []
        for number, part in enumerate(corpus.parts):
            first = len(self._turns)
            for turns in speakers.values():
                if own := [each for each in turns if each.part == number]:
                    self._turns.append((own, np.cumsum([each.length for each in own])))
            if first == len(self._turns):
                cause = f"the corpus {part.name} of data.mix has no turn that is long enough"
                raise InputError(cause, remedy="Lower task.min_turn_seconds.")
            speeds = len(config.task.speeds)
            self._voices_of_parts.append(np.arange(first * speeds, len(self._turns) * speeds))
        self._voices = sum(map(len, self._voices_of_parts))
        self._reader = CropReader(
            (each.recording for each in usable), in_memory=config.data.in_memory
        )
        samples = sum(each.length for each in self._utterances)
        self._count = max(math.ceil(2 * samples / (self._shortest + self._length)), self._voices)

    def __len__(self) -> int:
        return self._count

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        """Cycles through each corpus's shuffled speakers, so that each is seen equally often."""
        wanted = max(len(self) // batch_size, 1) * batch_size
        parts, _ = Mixture([part.weight for part in self._corpus.parts])(np.arange(wanted))
        order = np.zeros(wanted, int)
        for part, voices in enumerate(self._voices_of_parts):
            if count := np.count_nonzero(parts == part):
                cycles = [rng.permutation(voices) for _ in range(-(-count // len(voices)))]
                order[parts == part] = np.concatenate(cycles)[:count]
        order = np.repeat(order, self._task.chunks_per_speaker)
        return order[:wanted].reshape(-1, batch_size).tolist()

    def example(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        speaker, speed_index = divmod(index % self._voices, len(self._task.speeds))
        turns, lengths = self._turns[speaker]
        return self._crop(turns[draw_by_size(lengths, rng)], speed_index, self._reader, rng)

    def fingerprint(self) -> str:
        mixture = [self._corpus.fingerprint()] if len(self._corpus.parts) > 1 else []
        return digest_json(
            [digest_utterances(self._utterances), self._augmenter.fingerprint(), *mixture]
        )

    def items(self) -> Iterable[Item]:
        return as_read((each.as_item() for each in self._utterances), self._corpus.kind)

    def describe(self) -> dict[str, Any]:
        return describe_utterances(self._utterances)


class LazyVoices(_Crops, CorpusSource):
    """A crop of each item, in the corpus's own order: picking by speaker would read all over it."""

    def __init__(self, config: EmbeddingRun, corpus: Corpus, classes: Sequence[str] | None) -> None:
        if config.task.chunks_per_speaker > 1 or config.data.in_memory:
            raise InputError(
                "task.chunks_per_speaker and data.in_memory do not apply to lazy data",
                remedy="Set them to 1 and false, or use local files without data.lazy.",
            )
        is_nameless = corpus.manifest.among("speaker", [None])
        for row in np.flatnonzero(is_nameless).tolist():
            corpus.problems.add(no_speaker(corpus[row]))
        corpus = corpus.where(~is_nameless, "with no speaker")
        super().__init__(
            corpus.where(~(corpus.seconds() <= config.task.min_turn_seconds), TOO_SHORT)
        )
        parts = self.corpus.parts
        self._prefixes = [speaker_prefix(corpus, part, config.data) for part in range(len(parts))]
        self.speakers = sorted(
            {
                prefix + name
                for prefix, part in zip(self._prefixes, parts, strict=True)
                for name in part.manifest.distinct("speaker").to_pylist()
            }
        )
        self._prepare(config, corpus, classes)

    def example(self, index: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
        item = self.corpus[index]
        part = next(at for at, part in enumerate(self.corpus.parts) if index in part.rows)
        turn = Utterance(Recording(item), f"{self._prefixes[part]}{item.speaker}", part)
        speed_index = int(rng.integers(len(self._task.speeds)))
        return self._crop(turn, speed_index, CropReader((), in_memory=False), rng)

    def fingerprint(self) -> str:
        return digest_json([self.corpus.fingerprint("speaker"), self._augmenter.fingerprint()])

    def describe(self) -> dict[str, Any]:
        return {"utterances": len(self.corpus), **describe_audio(self.corpus)}
