"""Chunks of conversations with a target for every frame."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from dalsegno.augmentation import Augmenter, Clip
from dalsegno.data.item import Item
from dalsegno.data.order import Mixture
from dalsegno.data.splits import Split
from dalsegno.engine import Source
from dalsegno.engine.contract.source import ExampleInfo
from dalsegno.errors import InputError, suggest
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.recipes import SegmenterRun
from dalsegno.families.diarization.data.conversations import (
    Conversation,
    describe_conversations,
    read_conversations,
)
from dalsegno.families.diarization.data.crops import CropReader, draw_by_size
from dalsegno.families.diarization.data.entries import Field
from dalsegno.families.diarization.networks.frames import Frames
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Turn
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)


class Chunks(NamedTuple):
    waveforms: Tensor  # (batch, samples)
    targets: Tensor  # (batch, frames, labels), 0 or 1
    weights: Tensor  # (batch, frames, labels)
    speaking: Tensor  # (batch, frames): how many speak, with those that got no column


class _Region(NamedTuple):
    file: int
    start: int
    end: int


class _TurnIndex:
    """Finds a chunk's turns without a Python loop over a long recording's."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.turns = turns
        self._starts, self._ends = np.array([(t.start, t.end) for t in turns]).reshape(-1, 2).T

    def within(self, start: float, seconds: float) -> list[Turn]:
        found = np.flatnonzero((self._starts < start + seconds) & (self._ends > start))
        return [
            Turn(max(turn.start - start, 0), min(turn.end - start, seconds), turn.label)
            for turn in (self.turns[index] for index in found.tolist())
        ]


class ChunkSource(Source):
    """Training draws chunks in proportion to time. Every other split is tiled with them."""

    def __init__(
        self, config: SegmenterRun, split: Split, frames: Frames, target: str, labels: Sequence[str]
    ) -> None:
        task = self._task = config.task
        self._frames, self._target, self._labels = frames, target, labels
        self._length = round(task.chunk_seconds * RATE)
        self._is_training = split == "train"
        corpus, self._files = read_conversations(
            config.data, split, needs_speakers=target == "speakers"
        )
        problems = self.problems = corpus.problems
        self.passed_over, self.is_lazy = corpus.skipped, corpus.is_lazy
        self.skips_bad = corpus.is_lazy and config.data.skip_bad
        self._corpus = corpus
        self._turns = [_TurnIndex(self._named_turns(each)) for each in self._files]
        self._weights = [_TurnIndex(_weights(each, task.weight)) for each in self._files]
        self._regions = self._usable_regions(config, split)
        self._check_labels(config, split)
        self._augmenter = Augmenter(config.augment, RATE, problems) if self._is_training else None
        problems.settle()
        self._reader = CropReader(
            (each.recording for each in self._files), in_memory=config.data.in_memory
        )
        parts = range(len(corpus.parts) if self._is_training else 0)
        self._groups = [self._balanced_groups(part, task.balance) for part in parts]
        self._mixture = Mixture([part.weight for part in corpus.parts])
        self._tiles = [
            (region.file, start)
            for region in ([] if self._is_training else self._regions)
            for start in range(region.start, region.end - self._length + 1, self._length)
        ]
        self._samples = sum(region.end - region.start for region in self._regions)

    def __len__(self) -> int:
        return math.ceil(self._samples / self._length) if self._is_training else len(self._tiles)

    def example(self, index: int, rng: np.random.Generator) -> Chunks:
        if self._is_training:
            file, start = self._draw(self._mixture(np.array([index]))[0][0], rng)
        else:
            file, start = self._tiles[index]
        clip = self._clip(file, start)
        if self._augmenter is not None:
            clip = self._augmenter(clip, rng, partial(self._partner, file, clip))
        count = self._frames.count(self._length)
        times = spans.by_label(clip.turns)
        by_talk = sorted(times, key=lambda label: -spans.total(times[label]))
        everyone = self._frames.activity(clip.turns, by_talk, count)
        speaking = everyone.sum(1)
        if self._target == "speakers":
            kept = everyone[:, : len(self._labels)]
            targets = np.pad(kept, ((0, 0), (0, len(self._labels) - kept.shape[1])))
        elif self._target == "classes":
            targets = self._frames.activity(clip.turns, self._labels, count)
        elif self._target == "overlap":
            # From the times, because two turns that only touch share a frame.
            shared = spans.as_turns({"overlap": spans.overlapped(clip.turns)})
            targets = self._frames.activity(shared, ["overlap"], count)
        else:
            targets = (speaking[:, None] > 0).astype(np.float32)
        parts: Any = (clip.waveform, targets, self._frame_weights(file, clip, count), speaking)
        return Chunks(*parts)

    def fingerprint(self) -> str:
        def timed(index: _TurnIndex) -> list[tuple[float, float, str]]:
            return [(turn.start, turn.end, turn.label) for turn in index.turns]

        def audio(file: Conversation) -> str:
            return file.name if self.is_lazy else file.recording.digest

        files = [
            digest_json([audio(each), each.classes, timed(turns), timed(weights)])
            for each, turns, weights in zip(self._files, self._turns, self._weights, strict=True)
        ]
        groups = [regions for part in self._groups for regions, _ in part]
        sounds = self._augmenter.fingerprint() if self._augmenter else []
        is_plain = len(self._corpus.parts) == 1 and not self.is_lazy
        listing = [] if is_plain else [self._corpus.fingerprint()]
        return digest_json([files, self._regions, groups, sounds, *listing])

    def identify(self, index: int) -> ExampleInfo:
        if self._is_training:
            return super().identify(index)
        file, start = self._tiles[index]
        path = str(self._files[file].recording.path)
        return ExampleInfo(path, path, None, start / RATE, (start + self._length) / RATE)

    def parts(self) -> Mapping[str, range]:
        parts = self._corpus.parts
        if len(parts) == 1 or self._is_training:
            return {}
        owners = [self._files[file].part for file, _ in self._tiles]
        edges = np.searchsorted(owners, range(len(parts) + 1)).tolist()
        return {part.name: range(*edges[at : at + 2]) for at, part in enumerate(parts)}

    def items(self) -> Iterable[Item]:
        for file in self._files:
            parts = {"rttm_filepath": file.entry.labels, "uem_filepath": file.entry.regions}
            paths = {name: str(part.path.absolute()) for name, part in parts.items() if part}
            yield replace(file.recording.item, labels=paths)

    def describe(self) -> dict[str, Any]:
        return describe_conversations(self._files)

    def _named_turns(self, file: Conversation) -> list[Turn]:
        """Speakers get their scoped names, so that mixing never fuses two people."""
        if self._target == "classes":
            return file.turns
        return [Turn(turn.start, turn.end, file.speaker(turn.label)) for turn in file.turns]

    def _usable_regions(self, config: SegmenterRun, split: Split) -> list[_Region]:
        regions = [
            _Region(number, round(start * RATE), round(end * RATE))
            for number, each in enumerate(self._files)
            for start, end in each.regions
        ]
        usable = [region for region in regions if region.end - region.start >= self._length]
        if regions and not usable:
            longest = max(regions, key=lambda region: region.end - region.start)
            file = self._files[longest.file]
            entry = file.entry
            raise InputError(
                f"every labelled region of the {split} split is shorter than a chunk of "
                f"{config.task.chunk_seconds:g} s; the longest lasts "
                f"{(longest.end - longest.start) / RATE:.2f} s",
                path=entry.regions.path if entry.regions else file.recording.path,
                line=entry.regions.line if entry.regions else None,
                remedy="Lower task.chunk_seconds, or label longer regions.",
            )
        if len(usable) < len(regions):
            short = len(regions) - len(usable)
            logger.info("Left out %d %s regions that are shorter than a chunk.", short, split)
        return usable

    def _check_labels(self, config: SegmenterRun, split: Split) -> None:
        if self._files and not any(each.turns for each in self._files):
            cause = f"the {split} split holds no speech"
            if self._is_training:
                raise InputError(cause, path=config.data.path, remedy="Check its RTTM files.")
            logger.warning("%s, so only false alarms can be scored.", cause.capitalize())
        weight = config.task.weight
        known = {name for each in self._files for name in each.entry.fields}
        if self._is_training and self._files and weight is not None and weight not in known:
            raise _unknown_field("task.weight", weight, known)

    def _balanced_groups(
        self, part: int, keys: Sequence[str]
    ) -> list[tuple[list[_Region], np.ndarray]]:
        """The regions of each combination of values, and their cumulative lengths."""
        groups: dict[tuple[str, ...], list[_Region]] = {}
        for region in self._regions:
            file = self._files[region.file]
            if file.part != part:
                continue
            fields = {"database": file.entry.database, "uri": file.name, **file.entry.fields}
            texts = {name: value for name, value in fields.items() if isinstance(value, str)}
            for key in keys:
                if key not in texts:
                    raise _unknown_field("task.balance", key, set(texts), file.name)
            groups.setdefault(tuple(texts[key] for key in keys), []).append(region)
        if not groups:
            cause = f"{self._corpus.parts[part].name} has no labelled region as long as a chunk"
            raise InputError(cause, remedy="Lower task.chunk_seconds, or label longer regions.")
        return [
            (regions, np.cumsum([region.end - region.start for region in regions]))
            for regions in groups.values()
        ]

    def _draw(self, part: int, rng: np.random.Generator) -> tuple[int, int]:
        regions, lengths = self._groups[part][rng.integers(len(self._groups[part]))]
        region = regions[draw_by_size(lengths, rng)]
        return region.file, int(rng.integers(region.start, region.end - self._length + 1))

    def _clip(self, file: int, start: int) -> Clip:
        place = (start / RATE, self._length / RATE)
        waveform = self._reader.read(self._files[file].recording, start, self._length)
        return Clip(waveform, self._turns[file].within(*place), self._weights[file].within(*place))

    def _partner(self, file: int, clip: Clip, rng: np.random.Generator) -> Clip | None:
        other_file, start = self._draw(self._files[file].part, rng)
        turns = self._turns[other_file].within(start / RATE, self._length / RATE)
        speakers = {turn.label for turn in [*clip.turns, *turns]}
        if self._target == "speakers" and len(speakers) > len(self._labels):
            return None
        if (
            self._target == "classes"
            and self._files[other_file].classes != self._files[file].classes
        ):
            return None
        return self._clip(other_file, start)

    def _frame_weights(self, file: int, clip: Clip, count: int) -> np.ndarray:
        weights = np.ones((count, len(self._labels)), np.float32)
        for mark in clip.marks:
            weights[self._frames.covering(mark.start, mark.end)] = float(mark.label)
        edge = round(self._task.warm_up_seconds * RATE / self._frames.step)
        weights[:edge] = weights[count - edge :] = 0
        annotated = self._files[file].classes
        if self._target == "classes" and annotated is not None:
            weights *= np.isin(self._labels, annotated)
        return weights


def _weights(file: Conversation, name: str | None) -> list[Turn]:
    """The field as turns whose labels are numbers. Time without one weighs 1."""
    field: Field | None = file.entry.fields.get(name) if name else None
    if field is None:
        return []
    if isinstance(field, str):
        path, turns = file.recording.path, [Turn(0, file.recording.info.seconds, field)]
    else:
        path, turns = field.path, field.turns
    checked = []
    for turn in turns:
        try:
            weight = float(turn.label.replace(",", "."))
        except ValueError:
            weight = math.nan
        if not 0 <= weight < math.inf:
            cause = f"its {name} is {turn.label!r}, which is not a number from 0 upwards"
            raise InputError(cause, path=path, line=turn.line, remedy="Use 0 to leave time out.")
        checked.append(Turn(turn.start, turn.end, repr(weight)))
    return checked


def _unknown_field(key: str, name: str, known: set[str], owner: str = "the data") -> InputError:
    how = f"A field is a key in a protocol's subset, or a file {name}.map in a folder."
    return InputError(
        f"{key} names {name!r}, but {owner} has no such field",
        remedy=f"{suggest(name, known)} {how}" if known else how,
    )
