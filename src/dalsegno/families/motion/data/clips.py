"""Puts each clip on the reference skeleton, upright, in metres and at the model's frame rate."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.item import Item
from dalsegno.data.kind import Kind, Metadata, Notes
from dalsegno.data.scanning import Segment, cut
from dalsegno.data.sharing import shared
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import Body, MotionDataConfig
from dalsegno.families.motion.data.benchmarks import PackedClip, find_benchmark, read_benchmark
from dalsegno.families.motion.data.listing import with_actions
from dalsegno.media.motion.bvh import read_bvh
from dalsegno.media.motion.poses import UPRIGHT, Motion
from dalsegno.media.motion.smpl import is_smpl, read_amass, smpl_skeleton
from dalsegno.media.motion.uprightness import body_axis, rests_on_floor, standing_axis
from dalsegno.storage import digest_json
from dalsegno.stores.blob import Blob


class ClipList:
    """Lists a split's clips without opening them, which needs no skeleton yet."""

    def __init__(self, data: MotionDataConfig, frame_rate: float) -> None:
        self.data, self.frame_rate = data, frame_rate
        self._packed: dict[tuple[str, str], PackedClip] = {}

    def open(self, split: Split) -> Corpus:
        self._packed = shared("packed clips", lambda: self._packed)  # as the listings are shared
        kind = Kind(
            name=f"motion-3 {digest_json([str(self.data.skeleton), *self._settings()])}",
            noun="motion clips",
            suffixes=(".bvh", ".npz"),
            inspect=self._inspect,
            revise=lambda items, notes: with_actions(items, self.data),
            own_layout=self._read_benchmark,
            settings=(self.frame_rate,),
            class_columns=("action",),
        )
        return open_corpus(self.data, kind, split)

    def packed(self, item: Item) -> PackedClip | None:
        """The clip itself, if it is one of many in its file."""
        return self._packed.get((item.blob.file, item.name))

    def _settings(self) -> list[Any]:
        return []

    def _inspect(self, file: BinaryIO) -> Metadata:
        return {}

    def _read_benchmark(self, place: str, notes: Notes) -> Iterator[Item] | None:
        if (file := find_benchmark(place)) is None:
            return None
        return (self._packed_item(file, clip) for clip in read_benchmark(file, notes))

    def _packed_item(self, file: str, clip: PackedClip) -> Item:
        self._packed[file, clip.name] = clip
        return Item(
            Blob(file),
            clip.name,
            clip.split,
            group=clip.group,
            frames=len(clip.poses),
            rate=self.frame_rate,
            digest=clip.digest,
            labels={"action": clip.action},
        )


class ClipReader(ClipList):
    """Its corpora hold the clips that fit the body."""

    def __init__(self, data: MotionDataConfig, frame_rate: float, body: Body) -> None:
        super().__init__(data, frame_rate)
        self.body = body
        self._smpl = body.skeleton if is_smpl(body.skeleton) else smpl_skeleton()

    def read(self, item: Item) -> Motion:
        if (packed := self.packed(item)) is not None:
            return self._fit(packed.motion(self._smpl, self.frame_rate), item.blob.file)
        with item.open() as file:
            motion, dropped, _ = self._read_file(file)
        if item.start is not None:
            # Times count from the file's first frame, even where that is dropped.
            facts = {"frames": len(motion) + dropped, "rate": motion.frame_rate}
            try:
                part = Segment(item.start, item.end, item.counts_frames, None)
                _, first, last = cut(part, facts, item.blob.file)
            except InputError as error:
                raise item.located(error) from error
            motion = motion[max(first - dropped, 0) : max(last - dropped, 1)]
        return motion.resampled(self.frame_rate)

    def _settings(self) -> list[Any]:
        return [self.body.model_dump(), self.data.drop_rest_frame, self.data.other_up_axis]

    def _inspect(self, file: BinaryIO) -> Metadata:
        motion, _, warning = self._read_file(file)
        return {"frames": len(motion), "rate": motion.frame_rate, "warning": warning}

    def _packed_item(self, file: str, clip: PackedClip) -> Item:
        item = super()._packed_item(file, clip)
        try:
            if not is_smpl(self.body.skeleton):
                self.read(item)
        except InputError as problem:
            return replace(item, problem=problem)
        return item

    def _read_file(self, file: BinaryIO) -> tuple[Motion, int, str | None]:
        """The whole clip, the frames dropped at its start, and any warning."""
        dropped = 0
        if is_amass(file.name):
            motion = read_amass(file, self._smpl)
        else:
            motion = read_bvh(file)
            dropped = int(self.data.drop_rest_frame and motion.starts_with_rest_pose())
        motion, warning = self._upright(self._fit(motion[dropped:], file.name), file.name)
        return motion, dropped, warning

    def _fit(self, motion: Motion, path: str) -> Motion:
        if motion.skeleton is self.body.skeleton:
            return motion
        try:
            return motion.on_skeleton(self.body.skeleton)
        except ValueError as difference:
            raise InputError(
                f"it does not fit the reference skeleton: {difference}",
                path=path,
                remedy="Retarget it to the rig of the other clips, or see data.skeleton.",
            ) from difference

    def _upright(self, motion: Motion, path: str) -> tuple[Motion, str | None]:
        up = self.body.up_axis
        if self.data.other_up_axis == "keep" or (own := body_axis(motion)) in (None, up):
            return motion, None
        assert own is not None
        if standing_axis(motion, up) == up:
            if rests_on_floor(motion, up) and not rests_on_floor(motion, own):
                return motion, None
            return motion, (
                f"its body points along {own.upper()} throughout, and it is taken to be lying. "
                f"If it stands, turn it; if all clips do, set data.up_axis={own}."
            )
        found = f"it stands along {own.upper()}, and the data's up axis is {up.upper()}"
        if self.data.other_up_axis == "refuse":
            remedy = "data.other_up_axis=turn stands it up; data.other_up_axis=keep leaves it."
            raise InputError(found, path=path, remedy=remedy)
        return motion.moved(UPRIGHT[up].T @ UPRIGHT[own]), f"{found}, so it is turned."


def is_amass(name: str) -> bool:
    return name.lower().endswith(".npz")
