"""Puts each clip on the reference skeleton, in metres and at the model's frame rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dalsegno.data.index import index_files
from dalsegno.errors import InputError
from dalsegno.families.motion.data.listing import Entry
from dalsegno.media.motion.bvh import read_bvh
from dalsegno.media.motion.poses import Motion, resampled_length
from dalsegno.media.motion.skeletons import Skeleton
from dalsegno.media.motion.smpl import is_smpl, read_amass, smpl_skeleton
from dalsegno.media.problems import Problems
from dalsegno.storage import digest_bytes, digest_json


@dataclass(frozen=True)
class Clip:
    """An entry that is known to fit the skeleton."""

    entry: Entry
    frames: int
    digest: str


@dataclass(frozen=True)
class ClipReader:
    skeleton: Skeleton
    frame_rate: float
    drop_rest_frame: bool

    def read(self, entry: Entry) -> Motion:
        if entry.packed is None:
            return self._read_file(entry.path).resampled(self.frame_rate)
        return self._fit(entry.packed.motion(self._smpl, self.frame_rate), entry.path)

    def index(self, entries: Sequence[Entry], problems: Problems) -> list[Clip]:
        """The usable entries, in their order. The others go to `problems`."""
        settings = digest_json([self.skeleton.model_dump(), self.frame_rate, self.drop_rest_frame])
        paths = [entry.path for entry in entries if entry.packed is None]
        indexed = index_files(paths, self._inspect, kind=f"motion {settings}", problems=problems)
        clips = []
        for entry in entries:
            if (packed := entry.packed) is not None:
                with problems.noting():
                    if not is_smpl(self.skeleton):
                        self.read(entry)  # says why it does not fit
                    content = (packed.poses, packed.root, np.float64(packed.camera_degrees))
                    digest = digest_bytes(b"".join(each.tobytes() for each in content))
                    clips.append(Clip(entry, len(packed.poses), digest))
            elif facts := indexed.get(entry.path):
                clips.append(Clip(entry, facts["frames"], facts["digest"]))
        return clips

    @property
    def _smpl(self) -> Skeleton:
        return self.skeleton if is_smpl(self.skeleton) else smpl_skeleton()

    def _inspect(self, path: Path) -> dict[str, Any]:
        motion = self._read_file(path)
        return {"frames": resampled_length(len(motion), motion.frame_rate, self.frame_rate)}

    def _read_file(self, path: Path) -> Motion:
        if is_amass(path):
            return self._fit(read_amass(path, self._smpl), path)
        motion = read_bvh(path)
        if self.drop_rest_frame and motion.starts_with_rest_pose():
            motion = motion[1:]
        return self._fit(motion, path)

    def _fit(self, motion: Motion, path: Path) -> Motion:
        if motion.skeleton is self.skeleton:
            return motion
        try:
            return motion.on_skeleton(self.skeleton)
        except ValueError as difference:
            raise InputError(
                f"it does not fit the reference skeleton: {difference}",
                path=path,
                remedy="Retarget it to the rig of the other clips, or see data.skeleton.",
            ) from difference


def is_amass(path: Path) -> bool:
    return path.suffix.lower() == ".npz"
