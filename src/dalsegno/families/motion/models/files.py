"""Writes generated motions as BVH, NumPy, glTF and GIF files."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dalsegno.families.motion.models.render import animate
from dalsegno.families.motion.models.retargeting import Retargeter
from dalsegno.media.motion.bvh import write_bvh
from dalsegno.media.motion.poses import Motion, to_axis_angles
from dalsegno.media.samples import safe_file_name
from dalsegno.outputs import require_folder
from dalsegno.storage import write_atomically

_FORMAT_VERSION = 1


def save_motions(
    motions: Sequence[Motion],
    folder: Path,
    name: str,
    unit_metres: float,
    *,
    gif: bool,
    character: Retargeter | None,
) -> list[dict[str, Path]]:
    """Each motion's files by kind. They take the first numbers that are free in the folder."""
    require_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    taken = {path.stem.lower() for path in folder.iterdir()}
    stems = (f"{safe_file_name(name)}-{number:03d}" for number in itertools.count())
    written = []
    for motion, stem in zip(motions, (stem for stem in stems if stem not in taken), strict=False):
        files = {kind: folder / f"{stem}.{kind}" for kind in ("bvh", "npz")}
        write_bvh(files["bvh"], motion.scaled(1 / unit_metres))
        _write_npz(files["npz"], motion, name)
        if character is not None:
            files["glb"] = folder / f"{stem}.glb"
            write_atomically(files["glb"], character.glb(motion, name))
        if gif:
            files["gif"] = folder / f"{stem}.gif"
            animate(motion, caption=name).save(files["gif"])
        written.append(files)
    return written


def _write_npz(path: Path, motion: Motion, action: str) -> None:
    content = io.BytesIO()
    np.savez(
        content,
        format_version=_FORMAT_VERSION,
        action=action,
        frame_rate=motion.frame_rate,
        positions=motion.positions().astype(np.float32),
        rotations=to_axis_angles(motion.rotations).astype(np.float32),
        joint_names=motion.skeleton.names,
        parents=motion.skeleton.parents,
        offsets=motion.skeleton.offsets.astype(np.float32),
    )
    write_atomically(path, content.getvalue())
