"""Motion as evaluation sees it: the same wherever the figure stands and whichever way it faces."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.families.motion.data.poses import PoseCodec, forward_kinematics
from dalsegno.families.motion.data.windows import Batch, Windows


class Movement(NamedTuple):
    postures: Tensor
    """(batch, frames, 3 x joints): metres from the root, with the figure facing forward."""
    travel: Tensor
    """(batch, frames, 6): the root's step and its turn since the frame before."""
    actions: Tensor
    valid: Tensor


def movement_of(batch: Batch, codec: PoseCodec) -> Movement:
    features = torch.where(batch.valid[..., None], batch.features, batch.features[:, :1])
    rotations, root, _ = codec.decode(features)
    heading = codec.heading(rotations[:, :, 0])
    postures = forward_kinematics(rotations, codec.offsets, codec.parents) @ heading
    step = (frame_differences(root)[:, :, None] @ heading)[:, :, 0]
    turn = (heading.mT @ frame_differences(heading))[:, :, [2, 0, 1], [1, 2, 0]]
    return Movement(postures.flatten(2), torch.cat([step, turn], dim=-1), *batch[1:])


def real_movement(
    source: Windows, indices: Sequence[int], frames: Sequence[int], rng: np.random.Generator
) -> Movement:
    """A window of consecutive frames from each of these clips, or all of a shorter clip."""
    pairs = zip(indices, frames, strict=True)
    windows = [source.consecutive(index, wanted, rng) for index, wanted in pairs]
    return movement_of(source.collate(windows), source.codec)


def frame_differences(values: Tensor) -> Tensor:
    """Along the second axis. Zero at the first frame."""
    return values.diff(dim=1, prepend=values[:, :1])
