"""Generated clips of a simple figure, in centimetres, at two frame rates."""

from pathlib import Path

import numpy as np

from dalsegno.media.motion.bvh import write_bvh
from dalsegno.media.motion.poses import Motion, from_axis_angles
from dalsegno.media.motion.skeletons import Joint, Skeleton

ACTIONS = ("jump", "kick", "walk", "wave")
_CLIPS = {"train": 7, "test": 3, "val": 3}
_X, _Y, _Z = range(3)


def write_sample_data(folder: Path, preset: str) -> None:
    rng = np.random.default_rng(0)
    for split, count in _CLIPS.items():
        for action in ACTIONS:
            (folder / split / action).mkdir(parents=True)
            for number in range(count):
                motion = perform(action, rng, frame_rate=60 if number == 0 else 30)
                write_bvh(folder / split / action / f"{action}-{number}.bvh", motion)


def figure() -> Skeleton:
    """It rests with its arms down, Y up, facing +Z."""
    joints = [
        Joint(name="Hips", parent=-1, offset=(0, 0, 0)),
        Joint(name="Chest", parent=0, offset=(0, 25, 0)),
        Joint(name="Head", parent=1, offset=(0, 30, 0), ends=((0, 20, 0),)),
    ]
    for side, x in (("Left", 1), ("Right", -1)):
        first = len(joints)
        joints += [
            Joint(name=f"{side}Shoulder", parent=1, offset=(19 * x, 22, 0), order="ZXY"),
            Joint(name=f"{side}Elbow", parent=first, offset=(0, -30, 0)),
            Joint(name=f"{side}Wrist", parent=first + 1, offset=(0, -27, 0), ends=((0, -12, 0),)),
            Joint(name=f"{side}Hip", parent=0, offset=(10 * x, -5, 0), order="ZXY"),
            Joint(name=f"{side}Knee", parent=first + 3, offset=(0, -44, 0)),
            Joint(name=f"{side}Ankle", parent=first + 4, offset=(0, -43, 0), ends=((0, -4, 16),)),
        ]
    return Skeleton(joints=tuple(joints))


def perform(action: str, rng: np.random.Generator, frame_rate: float = 30) -> Motion:
    skeleton = figure().scaled(rng.uniform(0.9, 1.1))
    times = np.arange(round(rng.uniform(1.2, 3.6) * frame_rate)) / frame_rate
    pace, vigour = rng.uniform(0.8, 1.2, size=2)
    phase = 2 * np.pi * (pace * times + rng.uniform())
    angles = np.zeros((len(times), len(skeleton.joints), 3))
    for (name, axis), values in _joint_angles(action, phase).items():
        angles[:, skeleton.names.index(name), axis] = vigour * values

    rotations, root = from_axis_angles(angles), np.zeros((len(times), 3))
    points = Motion.rigid(skeleton, rotations, root, frame_rate).positions(with_ends=True)
    root[:, _Y] = -points[..., _Y].min(axis=1)
    if action == "jump":
        root[:, _Y] += 25 * vigour * np.maximum(-np.sin(phase), 0)
    if action == "walk":
        root[:, _Z] = 140 * pace * vigour * times
    heading = from_axis_angles(np.array([0, rng.uniform(-0.5, 0.5), 0]))
    return Motion.rigid(skeleton, rotations, root, frame_rate).moved(heading)


def _joint_angles(action: str, phase: np.ndarray) -> dict[tuple[str, int], np.ndarray]:
    """Radians, by joint and axis."""
    swing = np.sin(phase)
    pulse = np.maximum(swing, 0)
    if action == "wave":
        return {("RightShoulder", _Z): 0.1 * swing - 1.9, ("RightElbow", _Z): 0.6 * swing - 0.8}
    if action == "kick":
        return {
            ("RightHip", _X): -1.4 * pulse,
            ("RightKnee", _X): 1.2 * pulse * np.maximum(np.cos(phase), 0),
            ("LeftElbow", _X): -1.5 - 0.2 * swing,
            ("RightElbow", _X): -1.5 + 0.2 * swing,
        }
    angles = {}
    for side, sign in (("Left", 1), ("Right", -1)):
        if action == "walk":
            angles[f"{side}Hip", _X] = -0.4 * sign * swing
            angles[f"{side}Knee", _X] = 0.8 * np.maximum(sign * np.cos(phase), 0)
            angles[f"{side}Shoulder", _X] = 0.4 * sign * swing
        else:
            angles[f"{side}Hip", _X] = -0.9 * pulse
            angles[f"{side}Knee", _X] = 1.6 * pulse
            angles[f"{side}Shoulder", _Z] = sign * (0.9 - 0.7 * swing)
    return angles
