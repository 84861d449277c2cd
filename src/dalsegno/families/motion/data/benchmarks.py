"""The HumanAct12 and UESTC pickles, as ACTOR's authors prepared them: SMPL, in camera axes."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dalsegno import stores
from dalsegno.data.kind import Notes
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.media.motion.poses import Motion, from_axis_angles
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.motion.smpl import checked_array, smpl_motion
from dalsegno.media.pickles import load_pickle
from dalsegno.media.text import read_text
from dalsegno.storage import digest_bytes
from dalsegno.stores.blob import Blob

_FILE_NAMES = ("humanact12poses.pkl", "vibe_cache_refined.pkl")
HUMANACT12_ACTIONS = (
    *("warm_up", "walk", "run", "jump", "drink", "lift_dumbbell"),
    *("sit", "eat", "turn steering wheel", "phone", "boxing", "throw"),
)
_UESTC_TRAINING_SUBJECTS = {
    *(1, 2, 6, 12, 13, 16, 21, 24, 28, 29, 30, 31, 33, 35, 39, 41, 42, 45, 47, 50, 52, 54, 55, 57),
    *(59, 61, 63, 64, 67, 69, 70, 71, 73, 77, 81, 84, 86, 87, 88, 90, 91, 93, 96, 99, 102, 103),
    *(104, 107, 108, 112, 113),
}
_UESTC_NAME = re.compile(r"a(\d{1,4})_d(\d{1,4})_p(\d{1,4})_c(\d{1,4})_color\.avi")
_UESTC_ROOT_JOINT = 8
_UESTC_MOVING_VIEW = 8
_UESTC_FOCAL_LENGTH = 500 / 270  # in half image heights
_REMEDY = "Use the data as ACTOR's authors prepared it; docs/motion.md describes the formats."


@dataclass(frozen=True, eq=False)
class PackedClip:
    name: str
    action: str
    group: str
    split: Split | None
    poses: np.ndarray
    root: np.ndarray
    camera_degrees: float = 0.0
    """The turn about Y that brings the clip to the front view."""

    @property
    def digest(self) -> str:
        content = (self.poses, self.root, np.float64(self.camera_degrees))
        return digest_bytes(b"".join(each.tobytes() for each in content))

    def motion(self, skeleton: Skeleton, frame_rate: float) -> Motion:
        """The pickles state no frame rate, so their frames are taken as they are."""
        turn = from_axis_angles(np.radians([0, self.camera_degrees, 0]))
        return smpl_motion(skeleton, self.poses, self.root, frame_rate).moved(turn)


def find_benchmark(place: str) -> str | None:
    """The pickle that `place` is, or that it holds under its usual name."""
    if not stores.is_folder(place):
        return place if place.lower().endswith(".pkl") else None
    files = (stores.join(place, name) for name in _FILE_NAMES)
    return next((file for file in files if stores.status(file)), None)


def read_benchmark(path: str, notes: Notes) -> list[PackedClip]:
    with Blob(path).open() as file:
        content = load_pickle(file, path)
    if isinstance(content, dict) and "orig_cam" in content:
        read_clip, columns = _uestc_clip, _uestc_columns(content, path)
    else:
        read_clip, columns = _humanact12_clip, _lists(content, ("poses", "joints3D", "y"), path)
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"its lists differ in length: {lengths}", path=path, remedy=_REMEDY)
    clips = []
    for number, values in enumerate(zip(*columns.values(), strict=True)):
        with notes.problems.noting():
            clips.append(read_clip(path, number, dict(zip(columns, values, strict=True))))
    notes.skip("side views of a moving camera", clips.count(None))
    return [clip for clip in clips if clip is not None]


def _lists(content: Any, keys: tuple[str, ...], path: str) -> dict[str, Any]:
    for key in keys:
        value = content.get(key) if isinstance(content, dict) else None
        if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)):
            cause = f"it is neither HumanAct12 nor UESTC: it has no list called {key}"
            raise InputError(cause, path=path, remedy=_REMEDY)
    return {key: content[key] for key in keys}


def _humanact12_clip(path: str, number: int, clip: dict[str, Any]) -> PackedClip | None:
    name = f"clip {number}"
    poses = checked_array(clip["poses"], (None, 72), f"poses of {name}", path)
    joints = checked_array(clip["joints3D"], (len(poses), None, 3), f"joints3D of {name}", path)
    label = clip["y"]
    if not isinstance(label, int | np.integer) or not 0 <= label < len(HUMANACT12_ACTIONS):
        raise InputError(f"y of {name} is not a number from 0 to 11", path=path, remedy=_REMEDY)
    return PackedClip(name, HUMANACT12_ACTIONS[label], name, None, poses, joints[:, 0])


def _uestc_columns(content: dict[str, Any], path: str) -> dict[str, Any]:
    names, caps, actions = (
        _lines(_info_file(path, name))
        for name in ("names.txt", "num_frames_min.txt", "action_classes.txt")
    )
    return {
        **_lists(content, ("pose", "joints3d", "orig_cam"), path),
        "names.txt": names,
        "num_frames_min.txt": caps,
        "actions": [actions] * len(names),
    }


def _info_file(path: str, name: str) -> str:
    return posixpath.join(posixpath.dirname(path), "info", name)


def _lines(path: str) -> list[str]:
    with Blob(path).open() as file:
        return [line.strip() for line in read_text(file).split("\n") if line.strip()]


def _uestc_clip(path: str, number: int, clip: dict[str, Any]) -> PackedClip | None:
    name, cap = clip["names.txt"], clip["num_frames_min.txt"]
    parts = _UESTC_NAME.fullmatch(name)
    if parts is None or int(parts[1]) >= len(clip["actions"]):
        cause = f"{name!r} is not a name like a0_d1_p001_c1_color.avi, of a listed action"
        raise InputError(cause, path=_info_file(path, "names.txt"), remedy=_REMEDY)
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", cap):
        cause = f"the length of {name} is {cap!r}"
        raise InputError(cause, path=_info_file(path, "num_frames_min.txt"), remedy=_REMEDY)
    action, view, subject, camera = map(int, parts.groups())
    if camera != 1 and view == _UESTC_MOVING_VIEW:
        return None
    poses = checked_array(clip["pose"], (None, 72), f"pose of {name}", path)
    joints = checked_array(clip["joints3d"], (len(poses), 49, 3), f"joints3d of {name}", path)
    cameras = checked_array(clip["orig_cam"], (len(poses), 4), f"orig_cam of {name}", path)
    if cameras[:, 0].min() <= 0:
        raise InputError(f"a camera scale of {name} is not positive", path=path, remedy=_REMEDY)
    shift = np.column_stack([cameras[:, 2:], _UESTC_FOCAL_LENGTH / cameras[:, 0]])
    return PackedClip(
        name,
        clip["actions"][action],
        group=f"subject {subject}",
        split="train" if subject in _UESTC_TRAINING_SUBJECTS else "test",
        poses=poses[: int(cap)],
        root=(joints[:, _UESTC_ROOT_JOINT] + shift)[: int(cap)],
        camera_degrees=0 if camera == 1 else -45 * view,
    )
