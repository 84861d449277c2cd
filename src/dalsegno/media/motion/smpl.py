"""Motion on SMPL's 24 joints: AMASS files, and the skeleton and the mesh in a user's SMPL file."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from dalsegno.errors import DalsegnoError, InputError
from dalsegno.media.motion.bvh import FRAME_RATES
from dalsegno.media.motion.poses import Motion, from_axis_angles
from dalsegno.media.motion.skeletons import Joint, Skeleton, Vector, as_vector
from dalsegno.media.opening import Readable, name_of, opened
from dalsegno.media.pickles import Opaque, read_pickle

# SMPL's joints and parents with round, everyday proportions of our own, in metres. The real
# offsets are part of the licensed model. The figure rests in a T, Y up, facing +Z.
_JOINTS: list[tuple[str, int, Vector]] = [
    ("pelvis", -1, (0, 0, 0)),
    ("left_hip", 0, (0.08, -0.09, 0)),
    ("right_hip", 0, (-0.08, -0.09, 0)),
    ("spine1", 0, (0, 0.11, -0.02)),
    ("left_knee", 1, (0.02, -0.39, 0)),
    ("right_knee", 2, (-0.02, -0.39, 0)),
    ("spine2", 3, (0, 0.13, 0)),
    ("left_ankle", 4, (0, -0.40, -0.03)),
    ("right_ankle", 5, (0, -0.40, -0.03)),
    ("spine3", 6, (0, 0.06, 0.02)),
    ("left_foot", 7, (0.02, -0.06, 0.12)),
    ("right_foot", 8, (-0.02, -0.06, 0.12)),
    ("neck", 9, (0, 0.21, -0.03)),
    ("left_collar", 9, (0.08, 0.12, -0.02)),
    ("right_collar", 9, (-0.08, 0.12, -0.02)),
    ("head", 12, (0, 0.08, 0.04)),
    ("left_shoulder", 13, (0.10, 0.03, 0)),
    ("right_shoulder", 14, (-0.10, 0.03, 0)),
    ("left_elbow", 16, (0.26, 0, -0.02)),
    ("right_elbow", 17, (-0.26, 0, -0.02)),
    ("left_wrist", 18, (0.25, 0, 0)),
    ("right_wrist", 19, (-0.25, 0, 0)),
    ("left_hand", 20, (0.08, 0, 0)),
    ("right_hand", 21, (-0.08, 0, 0)),
]
_ENDS: dict[str, Vector] = {
    "left_foot": (0, 0, 0.06),
    "right_foot": (0, 0, 0.06),
    "head": (0, 0.15, 0),
    "left_hand": (0.08, 0, 0),
    "right_hand": (-0.08, 0, 0),
}
_BODY_JOINTS = 22  # what SMPL-H and SMPL-X share with SMPL
_RATE_KEYS = ("mocap_framerate", "mocap_frame_rate")
_LARGEST_VALUE = 1e6


def smpl_skeleton(offsets: np.ndarray | None = None) -> Skeleton:
    """The stand-in skeleton, with `offsets` in place of its first ones."""
    own = [] if offsets is None else [as_vector(offset) for offset in offsets]
    joints = [
        Joint(
            name=name,
            parent=parent,
            offset=own[index] if index < len(own) else offset,
            ends=(_ENDS[name],) if name in _ENDS else (),
        )
        for index, (name, parent, offset) in enumerate(_JOINTS)
    ]
    return Skeleton(joints=tuple(joints))


def is_smpl(skeleton: Skeleton) -> bool:
    return skeleton.names == [name for name, _, _ in _JOINTS]


def read_smpl_skeleton(path: Path) -> Skeleton:
    """The rest skeleton of the mean body in an SMPL, SMPL-H or SMPL-X file (.pkl or .npz)."""
    content = _read_model(path, ("J", "J_regressor", "v_template"))
    try:
        if "J" in content:
            joints = _dense(content["J"])
        else:
            joints = _dense(content["J_regressor"]) @ _dense(content["v_template"])
        count = len(_JOINTS) if len(joints) == len(_JOINTS) else _BODY_JOINTS
        parents = [max(parent, 0) for _, parent, _ in _JOINTS[:count]]
        return smpl_skeleton(joints[:count] - joints[parents])
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            "it is not an SMPL model: it has no joints in J, or in J_regressor and v_template",
            path=path,
            remedy="Name a file such as SMPL_NEUTRAL.pkl, or leave it out to use a stand-in.",
        ) from error


def read_smpl_mesh(path: Path) -> dict[str, np.ndarray]:
    """The mean body's rest vertices and joints, its skinning weights and its pose blend shapes."""
    keys = ("v_template", "J_regressor", "weights", "posedirs")
    content, joints = _read_model(path, keys), len(_JOINTS)
    try:
        template, regressor, weights, shapes = (_dense(content[key]) for key in keys)
        count = len(checked_array(template, (None, 3), keys[0], str(path)))
        checked_array(regressor, (joints, count), keys[1], str(path))
        checked_array(weights, (count, joints), keys[2], str(path))
        checked_array(shapes, (count, 3, 9 * (joints - 1)), keys[3], str(path))
    except (InputError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"it has no mesh on SMPL's {joints} joints, in {', '.join(keys)}",
            path=path,
            remedy="Name a file such as SMPL_NEUTRAL.pkl. SMPL-H and SMPL-X have other joints.",
        ) from error
    rest = regressor @ template
    mesh = {"template": template, "joints": rest, "weights": weights, "pose_shapes": shapes}
    return {name: each.astype(np.float32) for name, each in mesh.items()}


def read_amass(source: Readable, skeleton: Skeleton) -> Motion:
    """In metres and Z up. The fingers, the face and the performer's shape are left out."""
    path = name_of(source)
    content = _read_npz(source, ("poses", "trans", *_RATE_KEYS))
    poses = checked_array(content.get("poses"), (None, None), "poses", path)
    root = checked_array(content.get("trans"), (len(poses), 3), "trans", path)
    stated = next((content[key].squeeze() for key in _RATE_KEYS if key in content), None)
    frame_rate = float(checked_array(stated, (), _RATE_KEYS[0], path))
    if poses.shape[1] < 3 * _BODY_JOINTS or not FRAME_RATES[0] <= frame_rate <= FRAME_RATES[1]:
        raise InputError(
            f"it has {poses.shape[1]} values a frame, at {frame_rate:g} frames a second",
            path=path,
            remedy="AMASS files have at least 66 values, at a rate such as 120.",
        )
    return smpl_motion(skeleton, poses, root, frame_rate)


def smpl_motion(
    skeleton: Skeleton, poses: np.ndarray, root: np.ndarray, frame_rate: float
) -> Motion:
    """`poses` is (frames, 3 x joints) axis-angles. Only SMPL's own 72 include its two hands."""
    count = len(_JOINTS) if poses.shape[1] == 3 * len(_JOINTS) else _BODY_JOINTS
    vectors = np.zeros((len(poses), len(_JOINTS), 3))
    vectors[:, :count] = poses[:, : 3 * count].reshape(len(poses), count, 3)
    motion = Motion.rigid(skeleton, from_axis_angles(vectors), root, frame_rate)
    return replace(motion, axis_angles=vectors)


def checked_array(value: Any, shape: tuple[int | None, ...], what: str, path: str) -> np.ndarray:
    """`value`, if it is finite numbers of this shape, where None is any length but zero."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf":
        cause = f"{what} is missing" if value is None else f"{what} is not an array of numbers"
    elif value.ndim != len(shape) or any(
        length == 0 or wanted not in (None, length)
        for length, wanted in zip(value.shape, shape, strict=True)
    ):
        cause = f"{what} has the shape {value.shape}, not {str(shape).replace('None', 'N')}"
    elif not float(np.abs(value).max()) <= _LARGEST_VALUE:
        cause = f"{what} holds values that are not finite, or are too large to be meant"
    else:
        return value
    raise InputError(cause, path=path, remedy="docs/motion.md describes the formats.")


def _read_model(path: Path, keys: Collection[str]) -> Any:
    is_npz = path.suffix.lower() == ".npz"
    return _read_npz(path, keys) if is_npz else read_pickle(path, keep_unknown=True)


def _read_npz(source: Readable, keys: Collection[str]) -> Mapping[str, np.ndarray]:
    try:
        with opened(source) as file, np.load(file, allow_pickle=False) as archive:
            return {key: np.asarray(archive[key]) for key in keys if key in archive}
    except DalsegnoError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have their own kinds
        raise InputError(
            f"it cannot be read as a NumPy archive of plain arrays: {str(error)[:100]}",
            path=name_of(source),
            remedy="Check the path, or copy the file again.",
        ) from error


def _dense(value: Any) -> np.ndarray:
    """SMPL's pickles wrap arrays in chumpy objects and sparse matrices."""
    if not isinstance(value, Opaque):
        return np.asarray(value, dtype=np.float64)
    if not value.kind.endswith("csc_matrix"):
        return _dense(value.state["x"])
    parts = tuple(value.state[name] for name in ("data", "indices", "indptr"))
    matrix = scipy.sparse.csc_matrix(parts, shape=value.state["_shape"])
    matrix.check_format(full_check=True)
    return matrix.toarray()
