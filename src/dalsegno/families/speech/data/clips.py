"""Examples with a transcript or a label, in batches of similar lengths."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.augmentation import Augmenter, Clip
from dalsegno.data.audio import Recording, describe_audio
from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.data.splits import Split
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.errors import InputError
from dalsegno.families.speech.config.tuning import LabelledConfig
from dalsegno.families.speech.data.corpora import label_bytes
from dalsegno.families.speech.data.masking import SpanMasks
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.files import resample
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

IGNORED = -100
"""Pads the targets, and stands for a label that the model does not have."""
_CLIPS_NAMED = 5
_FAULT_REMEDY = (
    "Correct the row. To cut up a long recording, use `dalsegno speech prepare` with a model that "
    "knows its language."
)


@dataclass(frozen=True)
class Targets:
    """Turns an item's label into target ids, and says which items cannot be trained on."""

    columns: tuple[str, ...]
    longest_seconds: float
    turkish: bool | None = field(default=None, kw_only=True)
    """For `normalized`."""

    refused_transforms: ClassVar[tuple[str, ...]] = ("mix", "reverse", "shift", "splice_out")

    @property
    def longest(self) -> int:
        return round(self.longest_seconds * SAMPLE_RATE)

    def label(self, item: Item) -> str:
        return item.label(*self.columns)

    def learned(self, item: Item) -> str:
        """The label as the keys ask for it."""
        return self.label(item)

    def column_groups(self) -> list[tuple[str, ...]]:
        """All that `target_ids` reads of an item, for the fingerprint."""
        return [self.columns]

    def target_ids(self, item: Item) -> list[int]:
        raise NotImplementedError

    def fault(self, target_ids: Sequence[int], samples: int) -> str | None:
        return f"audio over {self.longest_seconds:g} s" if samples > self.longest else None

    def suspects(self, label_bytes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The items that are worth asking `fault` about before the run starts."""
        return seconds > self.longest_seconds


class LabelledClip(NamedTuple):
    waveform: np.ndarray
    label: str
    target_ids: list[int]


class ClipBatch(NamedTuple):
    waveforms: Tensor
    """(batch, samples), padded with zeros."""
    lengths: list[int]
    labels: list[str]
    targets: Tensor
    """(batch, targets), padded with `IGNORED`."""
    target_lengths: list[int]
    masked: Tensor | None
    """(batch, frames), in training."""

    def clip(self, row: int) -> Tensor:
        return self.waveforms[row, : self.lengths[row]]

    def rows(self, rows: Sequence[int]) -> "ClipBatch":
        """Some clips of a held-out batch."""
        lengths = [self.lengths[row] for row in rows]
        counts = [self.target_lengths[row] for row in rows]
        waveforms, targets = self.waveforms[rows, : max(lengths)], self.targets[rows, : max(counts)]
        labels = [self.labels[row] for row in rows]
        return ClipBatch(waveforms, lengths, labels, targets, counts, None)


class LabelledClips(CorpusSource):
    """Held-out clips are whole and unchanged, and none is left out for being hard."""

    batches_like_lengths = True

    def __init__(
        self,
        corpus: Corpus,
        targets: Targets,
        config: LabelledConfig,
        split: Split,
        masks: SpanMasks,
    ) -> None:
        self.is_training = split == "train"
        super().__init__(_without_faults(corpus, targets) if self.is_training else corpus)
        self.targets, self.speeds = targets, config.data.speeds
        self.budget = config.data.batch_seconds
        self.masks = masks if self.is_training and masks.share else None
        if refused := config.augment.names() & set(targets.refused_transforms):
            raise InputError(
                f"augment.transforms has {min(refused)}, after which the label would be wrong",
                remedy="Leave it out.",
            )
        self.augmenter = None
        if self.is_training and config.augment.transforms:
            self.augmenter = Augmenter(config.augment, SAMPLE_RATE, corpus.problems)
            corpus.problems.settle()

    def example(self, index: int, rng: np.random.Generator) -> LabelledClip:
        item, targets = self.locate(index)[0], self.targets
        label, target_ids = targets.label(item), targets.target_ids(item)
        recording = Recording(item)
        if not self.is_training:
            return LabelledClip(_read(recording), label, target_ids)
        samples = recording.info.length(SAMPLE_RATE)
        if (fault := targets.fault(target_ids, samples)) is not None:
            raise item.error(f"{item.name} has {fault}", _FAULT_REMEDY)
        if samples > targets.longest:
            start = int(rng.integers(samples - targets.longest + 1))
            waveform = recording.read_crop(SAMPLE_RATE, start, targets.longest)
        else:
            waveform = _read(recording)
        if self.augmenter is not None:
            waveform = self.augmenter(Clip(waveform), rng).waveform
        return LabelledClip(waveform, label, target_ids)

    def collate(self, examples: list[LabelledClip], rng: np.random.Generator) -> ClipBatch:
        return self.padded(self.played(examples, rng), rng)

    def played(self, clips: list[LabelledClip], rng: np.random.Generator) -> list[LabelledClip]:
        """All at one speed: at several, clips of like lengths would need padding again."""
        if not self.is_training:
            return clips
        rate = round(SAMPLE_RATE * self.speeds[rng.integers(len(self.speeds))])

        def play(clip: LabelledClip) -> LabelledClip:
            waveform = resample(clip.waveform, rate, SAMPLE_RATE)
            fits = len(waveform) and self.targets.fault(clip.target_ids, len(waveform)) is None
            return clip._replace(waveform=waveform) if fits else clip

        return list(map(play, clips))

    def padded(self, examples: list[LabelledClip], rng: np.random.Generator) -> ClipBatch:
        batch = batch_of_clips(examples)
        if self.masks is None:
            return batch
        masks = [self.masks(batch.clip(row), rng)[1] for row in range(len(examples))]
        return batch._replace(masked=pad_sequence(masks, batch_first=True))

    def lengths(self, indices: np.ndarray) -> np.ndarray:
        return np.fmin(super().lengths(indices), self.targets.longest_seconds)

    def items(self) -> Iterable[Item]:
        role = "label" if self.corpus.kind.class_columns else "transcript"
        for item, read in zip(self.corpus, super().items(), strict=True):
            yield replace(read, labels={**read.labels, role: self.targets.learned(item)})

    def fingerprint(self) -> str:
        audio = self.corpus.fingerprint()
        sounds = self.augmenter.fingerprint() if self.augmenter else []
        labels = [self._digest_labels(columns) for columns in self.targets.column_groups()]
        return digest_json([audio, *labels, *sounds])

    def describe(self) -> dict[str, Any]:
        return describe_audio(self.corpus)

    def _digest_labels(self, columns: Sequence[str]) -> str:
        digest = hashlib.sha256()
        for chunk in self.corpus.label_column(*columns).chunks:
            digest.update("".join(f"{label}\0" for label in chunk.to_pylist()).encode())
        return digest.hexdigest()


def batch_of_clips(clips: Sequence[LabelledClip]) -> ClipBatch:
    waveforms = [torch.from_numpy(each.waveform) for each in clips]
    target_ids = [torch.tensor(each.target_ids, dtype=torch.long) for each in clips]
    return ClipBatch(
        pad_sequence(waveforms, batch_first=True),
        [len(each) for each in waveforms],
        [each.label for each in clips],
        pad_sequence(target_ids, batch_first=True, padding_value=IGNORED),
        [len(each) for each in target_ids],
        masked=None,
    )


def _read(recording: Recording) -> np.ndarray:
    waveform = recording.read(SAMPLE_RATE)
    return waveform if len(waveform) else np.zeros(1, np.float32)


def _without_faults(corpus: Corpus, targets: Targets) -> Corpus:
    """Lazy items of unknown length are judged when they are read."""
    seconds = corpus.seconds()
    suspects = targets.suspects(label_bytes(corpus, targets.columns), seconds) & ~np.isnan(seconds)
    faulty: dict[str, list[int]] = defaultdict(list)
    for row in np.flatnonzero(suspects).tolist():
        target_ids = targets.target_ids(corpus[row])
        if fault := targets.fault(target_ids, round(seconds[row] * SAMPLE_RATE)):
            faulty[fault].append(row)
    kept, remaining = corpus, np.arange(len(corpus))
    for fault, rows in faulty.items():
        names = ", ".join(corpus[row].name for row in rows[:_CLIPS_NAMED])
        names += ", and more" if len(rows) > _CLIPS_NAMED else ""
        logger.warning("%d training clips have %s, and are not used: %s.", len(rows), fault, names)
        is_kept = ~np.isin(remaining, rows)
        kept, remaining = kept.where(is_kept, f"in train, with {fault}"), remaining[is_kept]
    if faulty and not len(kept):
        raise corpus[0].error(f"every training clip has {' or '.join(faulty)}", _FAULT_REMEDY)
    return kept
