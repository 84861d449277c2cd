"""Training examples: crops of utterances, turned into features and corrupted."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.audio_lists import SPLIT_LIST_SUFFIXES
from dalsegno.data.splits import Split, hold_out, read_split, split_location
from dalsegno.engine.contract.source import Plan, Source, bucketed_plan
from dalsegno.errors import InputError, suggest
from dalsegno.families.speech.config import SpeechDataConfig
from dalsegno.families.speech.models.encoder import pad_inputs
from dalsegno.families.speech.models.features import SAMPLE_RATE
from dalsegno.families.speech.utterances import (
    FeatureFile,
    Utterance,
    find_utterances,
    read_samples,
    sample_count,
)
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

Corruption = Callable[[Tensor, np.random.Generator], tuple[Tensor, Tensor]]
FrontEnd = Callable[[Tensor], Tensor]


class Example(NamedTuple):
    inputs: Tensor
    targets: Tensor
    selected: Tensor | None


class Batch(NamedTuple):
    inputs: Tensor
    """(batch, steps, features), or (batch, steps) of samples."""
    targets: Tensor
    """The clean inputs, or other features of the same frames."""
    selected: Tensor | None
    """What a masked task scores. Padding is never selected."""
    lengths: list[int]
    valid: Tensor | None
    """(batch, steps), or None if nothing is padded."""


class Crops(Source):
    """Each utterance gives as many examples as crops fit in it, and at least one."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        crop_seconds: float,
        front_end: FrontEnd,
        *,
        target_front_end: FrontEnd | None = None,
        corruption: Corruption | None = None,
    ) -> None:
        self.utterances = utterances
        self.front_end = front_end
        self.target_front_end = target_front_end
        self.corruption = corruption
        self.crop = round(crop_seconds * SAMPLE_RATE)
        self.lengths = np.array([sample_count(each) for each in utterances], dtype=np.int64)
        self.crop_counts = np.maximum(np.rint(self.lengths / self.crop), 1).astype(np.int64)
        self.first_examples = np.cumsum(self.crop_counts) - self.crop_counts

    def __len__(self) -> int:
        return int(self.crop_counts.sum())

    def locate(self, index: int, rng: np.random.Generator) -> tuple[Utterance, int, int]:
        """An example's utterance, start and length. An utterance's crops spread evenly over it."""
        number = int(np.searchsorted(self.first_examples, index, side="right")) - 1
        available = int(self.lengths[number])
        length = min(available, self.crop)
        place = (index - self.first_examples[number] + rng.random()) / self.crop_counts[number]
        start = min(int(place * (available - length + 1)), available - length)
        return self.utterances[number], start, length

    def example(self, index: int, rng: np.random.Generator) -> Example:
        utterance, start, length = self.locate(index, rng)
        samples = read_samples(utterance, start, length)
        inputs = samples if isinstance(utterance, FeatureFile) else self.front_end(samples)
        targets = self.target_front_end(samples) if self.target_front_end else inputs
        if self.corruption is None:
            return Example(inputs, targets, None)
        corrupted, selected = self.corruption(inputs, rng)
        return Example(corrupted, targets, selected)

    def collate(self, examples: list[Example], rng: np.random.Generator) -> Batch:
        inputs, valid = pad_inputs([example.inputs for example in examples])
        lengths = [len(example.inputs) for example in examples]
        if self.corruption is None and self.target_front_end is None:
            return Batch(inputs, inputs, None, lengths, valid)
        targets = pad_sequence([example.targets for example in examples], batch_first=True)
        selections = [example.selected for example in examples if example.selected is not None]
        selected = pad_sequence(selections, batch_first=True) if selections else None
        return Batch(inputs, targets, selected, lengths, valid)

    def plan(self, epoch: int, batch_size: int, rng: np.random.Generator) -> Plan:
        lengths = np.minimum(self.lengths, self.crop).repeat(self.crop_counts)
        return bucketed_plan(lengths, batch_size, rng)

    def fingerprint(self) -> str:
        return digest_json([utterance.digest for utterance in self.utterances])

    def describe(self) -> dict[str, Any]:
        return {
            "files": len(self.utterances),
            "hours": round(int(self.lengths.sum()) / SAMPLE_RATE / 3600, 4),
            "speakers": len({utterance.speaker for utterance in self.utterances} - {None}),
        }


def utterances_of_split(
    data: SpeechDataConfig, split: Split, problems: Problems, *, feature_width: int | None
) -> list[Utterance]:
    def read(place: Path) -> list[Utterance]:
        return find_utterances(
            place, problems, feature_width=feature_width, audio_root=data.audio_root
        )

    if data.sets and split in ("train", "val"):
        found = _from_sets(data, split, read)
    else:
        found = read_split(
            data.root, split, read, holdout=data.holdout, list_suffixes=SPLIT_LIST_SUFFIXES
        )
    problems.settle()
    shortest = data.shortest_seconds * SAMPLE_RATE
    kept = [each for each in found if sample_count(each) >= shortest] if shortest else found
    if found and not kept and split != "val":
        raise InputError(
            f"all of its recordings are shorter than {data.shortest_seconds:g} s",
            path=data.root,
            remedy="Lower data.shortest_seconds.",
        )
    if len(kept) < len(found):
        short = len(found) - len(kept)
        logger.info("%d %s files are shorter than data.shortest_seconds.", short, split)
    if split == "train" and any(isinstance(utterance, FeatureFile) for utterance in kept):
        logger.warning(
            "Training on precomputed features. The model will suit audio only if model.features "
            "describes how they were made."
        )
    return kept


def _from_sets(
    data: SpeechDataConfig, split: Split, read: Callable[[Path], list[Utterance]]
) -> list[Utterance]:
    validation = split_location(data.root, "val", SPLIT_LIST_SUFFIXES)
    if split == "val" and validation is not None:
        return read(validation)
    places = sorted(data.root.iterdir()) if data.root.is_dir() else []
    by_name = {name: place for place in places for name in (place.stem, place.name)}
    utterances = []
    for name in data.sets:
        if name not in by_name:
            cause = f"it has no list or subfolder {name!r}, which data.sets names"
            raise InputError(cause, path=data.root, remedy=suggest(name, by_name))
        utterances += read(by_name[name])
    held_out = hold_out(utterances, data.holdout) if validation is None else set()
    return [each for each in utterances if (each.name in held_out) == (split == "val")]
