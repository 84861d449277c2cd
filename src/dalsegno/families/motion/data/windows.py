"""Draws windows of frames from clips, and pads them into batches."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno import stores
from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.data.splits import Split
from dalsegno.engine.contract.corpus_source import CorpusSource
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import ActorConfig, MotionDataConfig
from dalsegno.families.motion.data.clips import ClipReader
from dalsegno.families.motion.data.listing import ACTION_COLUMNS
from dalsegno.families.motion.data.poses import PoseCodec, Poses
from dalsegno.media.motion.poses import resampled_length, to_axis_angles
from dalsegno.nn.transformer import length_mask
from dalsegno.storage import digest_json


class Window(NamedTuple):
    poses: Poses
    action: int


class Batch(NamedTuple):
    features: Tensor
    """(batch, frames, width), zero on padding."""
    actions: Tensor
    valid: Tensor
    """(batch, frames), false on padding."""


def draw_frames(available: int, data: MotionDataConfig, rng: np.random.Generator) -> np.ndarray:
    """The numbers of one window's frames, in a clip that has `available`."""
    if data.length == "fixed":
        count = data.frames
    elif data.length == "whole":
        count = min(available, data.max_frames)
    else:
        longest = max(data.min_frames, min(available, data.max_frames))
        count = int(rng.integers(data.min_frames, longest, endpoint=True))
    if count >= available:
        length = count if data.short_clips == "repeat" else available
        return np.minimum(np.arange(length), available - 1)
    if data.sampling == "random_frames":
        return np.sort(rng.choice(available, count, replace=False))
    widest = (available - 1) // (count - 1)
    if data.sampling == "random_stride":
        stride = int(rng.integers(1, widest, endpoint=True))
    else:
        stride = min(data.stride or widest, widest)
    start = rng.integers(available - stride * (count - 1))
    return start + stride * np.arange(count)


def without_short_clips(corpus: Corpus, data: MotionDataConfig, frame_rate: float) -> Corpus:
    if data.drop_below_frames == 1:
        return corpus
    if np.isnan(corpus.seconds()).any():
        raise InputError(
            "data.drop_below_frames needs the clips' lengths, which this lazy data does not state",
            remedy="List the clips with a duration column, or leave the key out.",
        )
    is_long = np.array(_listed_frames(corpus, frame_rate)) >= data.drop_below_frames
    if not is_long.any():
        cause = f"no clip has {data.drop_below_frames} frames"
        raise InputError(cause, path=data.path, remedy="Lower data.drop_below_frames.")
    return corpus.where(is_long, "shorter than data.drop_below_frames")


def _listed_frames(corpus: Corpus, frame_rate: float) -> list[int]:
    """At the model's rate, for the clips whose length is known."""
    lengths = ((item.frames, item.rate) for item in corpus)
    return [resampled_length(count, rate, frame_rate) for count, rate in lengths if count and rate]


class Windows(CorpusSource):
    def __init__(self, data: MotionDataConfig, model: ActorConfig, split: Split) -> None:
        self.data, self.actions = data, model.actions
        self.codec = PoseCodec(model.pose, model.body)
        self.reader = ClipReader(data, model.pose.frame_rate, model.body)
        corpus = self.reader.open(split)
        if split == "train":
            corpus = without_short_clips(corpus, data, model.pose.frame_rate)
        numbers = {action: number for number, action in enumerate(self.actions)}
        named = corpus.label_column(*ACTION_COLUMNS).to_pylist()
        labels = np.array([numbers.get(action, -1) for action in named], int)
        for row in np.flatnonzero(labels < 0).tolist():
            cause = f"its action {named[row]!r} is not one that the model is trained on"
            corpus.problems.add(corpus[row].error(cause, f"Those are: {', '.join(self.actions)}."))
        corpus.problems.settle()
        super().__init__(corpus.where(labels >= 0, "of an action that the model lacks"))
        self.labels = labels[labels >= 0]
        self._speed_change = data.speed_change if split == "train" else 0
        self._kept: dict[int, tuple[Item, Poses]] = {}
        self._room_in_bytes = data.cache_gigabytes * 1e9

    def frame_count(self, index: int) -> int:
        return len(self._poses(index).root)

    def example(self, index: int, rng: np.random.Generator) -> Window:
        if index in self._kept and not stores.is_url((item := self._kept[index][0]).blob.file):
            item.open().close()  # stops the run if the file has changed since it was read
        poses, action = self._poses(index), int(self.labels[index])
        available = len(poses.root)
        if not self._speed_change:
            return Window(poses.at(draw_frames(available, self.data, rng)), action)
        speed = 1 + rng.uniform(-self._speed_change, self._speed_change)
        instants = speed * draw_frames(int((available - 1) / speed) + 1, self.data, rng)
        return Window(poses.between(instants), action)

    def window(self, index: int, frames: np.ndarray) -> Window:
        return Window(self._poses(index).at(frames), int(self.labels[index]))

    def consecutive(self, index: int, frames: int, rng: np.random.Generator) -> Window:
        """So many frames from anywhere in the clip, or all of a shorter one."""
        spare = max((available := self.frame_count(index)) - frames, 0)
        return self.window(index, rng.integers(spare + 1) + np.arange(available - spare))

    def collate(self, examples: Sequence[Window], rng: np.random.Generator | None = None) -> Batch:
        parts = zip(*(window.poses for window in examples), strict=True)
        padded = Poses(
            *(pad_sequence(list(part), batch_first=True) for part in parts if part[0] is not None)
        )
        lengths = torch.tensor([len(window.poses.root) for window in examples])
        valid = length_mask(lengths, padded.root.shape[1])
        features = self.codec.encode(padded).masked_fill(~valid[..., None], 0)
        return Batch(features, torch.tensor([window.action for window in examples]), valid)

    def fingerprint(self) -> str:
        return digest_json(
            [self.corpus.fingerprint(), [self.actions[each] for each in self.labels]]
        )

    def items(self) -> Iterable[Item]:
        for item, label in zip(super().items(), self.labels, strict=True):
            yield replace(item, speaker=None, labels={"label": self.actions[label]})

    def describe(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"clips": len(self)}
        if len(frames := _listed_frames(self.corpus, self.reader.frame_rate)) == len(self):
            summary["minutes"] = round(sum(frames) / self.reader.frame_rate / 60, 2)
            summary |= {"shortest_frames": min(frames), "longest_frames": max(frames)}
        counts = Counter(self.actions[label] for label in self.labels)
        joints = len(self.codec.skeleton.joints)
        return {**summary, "joints": joints, "actions": dict(sorted(counts.items()))}

    def _poses(self, index: int) -> Poses:
        """Epochs visit clips in random order, so keeping the first that fit is as good as any."""
        if index in self._kept:
            return self._kept[index][1]
        motion = self.reader.read(item := self.corpus[index])
        path = motion.root - motion.root[0]  # before float32, for takes far from the origin
        poses = Poses(torch.from_numpy(motion.rotations).float(), torch.from_numpy(path).float())
        if not self.codec.config.shortest_rotations:
            stated = motion.axis_angles
            stated = to_axis_angles(motion.rotations) if stated is None else stated
            poses = poses._replace(axis_angles=torch.from_numpy(stated).float())
        if poses.rotations.nbytes <= self._room_in_bytes:
            self._room_in_bytes -= poses.rotations.nbytes
            self._kept[index] = item, poses
        return poses
