"""Draws windows of frames from clips, and pads them into batches."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dalsegno.data.splits import Split
from dalsegno.engine import Source
from dalsegno.errors import InputError
from dalsegno.families.motion.config import ActorConfig, MotionDataConfig
from dalsegno.families.motion.data.clips import Clip, ClipReader
from dalsegno.families.motion.data.listing import list_entries
from dalsegno.families.motion.poses import PoseCodec, Poses, between
from dalsegno.media.motion.poses import to_axis_angles
from dalsegno.media.problems import Problems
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


class Windows(Source):
    def __init__(self, data: MotionDataConfig, model: ActorConfig, split: Split) -> None:
        self.data, self.actions = data, model.actions
        self.codec = PoseCodec(model.pose, model.body)
        self.reader = ClipReader(model.body.skeleton, model.pose.frame_rate, data.drop_rest_frame)
        self.problems = problems = Problems(skip_bad=data.skip_bad)
        self.clips: list[Clip] = []
        for clip in self.reader.index(list_entries(data, split, problems), problems):
            if split == "train" and clip.frames < data.drop_below_frames:
                continue
            if clip.entry.action in self.actions:
                self.clips.append(clip)
            else:
                cause = f"its action {clip.entry.action!r} is not one that the model is trained on"
                remedy = f"Those are: {', '.join(self.actions)}."
                problems.add(InputError(cause, path=clip.entry.path, remedy=remedy))
        problems.settle()
        self.labels = np.array([self.actions.index(clip.entry.action) for clip in self.clips])
        self._speed_change = data.speed_change if split == "train" else 0
        self._kept: dict[int, Poses] = {}
        self._room_in_bytes = data.cache_gigabytes * 1e9

    def __len__(self) -> int:
        return len(self.clips)

    def example(self, index: int, rng: np.random.Generator) -> Window:
        available = self.clips[index].frames
        if not self._speed_change:
            return self.window(index, draw_frames(available, self.data, rng))
        speed = 1 + rng.uniform(-self._speed_change, self._speed_change)
        instants = speed * draw_frames(int((available - 1) / speed) + 1, self.data, rng)
        before = instants.astype(int)
        start, end = (self.window(index, np.minimum(before + n, available - 1)) for n in (0, 1))
        share = torch.from_numpy(instants - before).float()
        return start._replace(poses=between(start.poses, end.poses, share))

    def window(self, index: int, frames: np.ndarray) -> Window:
        parts = [part for part in self._poses(index) if part is not None]
        poses = Poses(*(part.index_select(0, torch.from_numpy(frames)) for part in parts))
        return Window(poses, int(self.labels[index]))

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
        return digest_json([[clip.entry.action, clip.digest] for clip in self.clips])

    def describe(self) -> dict[str, Any]:
        frames = [clip.frames for clip in self.clips]
        return {
            "clips": len(frames),
            "minutes": round(sum(frames) / self.reader.frame_rate / 60, 2),
            "shortest_frames": min(frames),
            "longest_frames": max(frames),
            "joints": len(self.reader.skeleton.joints),
            "actions": dict(sorted(Counter(clip.entry.action for clip in self.clips).items())),
        }

    def _poses(self, index: int) -> Poses:
        """Epochs visit clips in random order, so keeping the first that fit is as good as any."""
        if index in self._kept:
            return self._kept[index]
        motion = self.reader.read(self.clips[index].entry)
        path = motion.root - motion.root[0]  # before float32, for takes far from the origin
        poses = Poses(torch.from_numpy(motion.rotations).float(), torch.from_numpy(path).float())
        if not self.codec.config.shortest_rotations:
            stated = motion.axis_angles
            stated = to_axis_angles(motion.rotations) if stated is None else stated
            poses = poses._replace(axis_angles=torch.from_numpy(stated).float())
        if poses.rotations.nbytes <= self._room_in_bytes:
            self._room_in_bytes -= poses.rotations.nbytes
            self._kept[index] = poses
        return poses
