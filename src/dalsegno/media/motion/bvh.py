"""Reads and writes Biovision (BVH) motion files, in the file's own unit and axes.

Channels listed as Z, Y, X mean R = Rz·Ry·Rx. A position channel replaces that part of the OFFSET.
"""

import logging
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from dalsegno.errors import InputError
from dalsegno.media.motion.poses import Motion
from dalsegno.media.motion.skeletons import Joint, Skeleton, Vector
from dalsegno.media.opening import Readable, name_of
from dalsegno.media.text import composed, parse_number, read_text
from dalsegno.storage import write_atomically

logger = logging.getLogger(__name__)

MAX_DEPTH = 256
MAX_JOINTS = 2048
MAX_JOINT_FRAMES = 50_000_000
FRAME_RATES = (1, 10_000)

_LARGEST_VALUE = 1e9
_MOST_NAME_WORDS = 32
_TOKEN = re.compile(r"[{}]|(?:frames|time)(?=\s*:)|:|[^\s{}]+", re.IGNORECASE)
_CHANNELS = {axis + kind for axis in "xyz" for kind in ("position", "rotation", "scale")}
_EXPORT_AGAIN = "Export the clip as BVH again."


def read_bvh(source: Readable) -> Motion:
    path = name_of(source)
    header = _Header(path, read_text(source).rstrip("\0\x1a \t\n"))
    skeleton, channels = header.read_hierarchy()
    frames, frame_rate = header.read_timing(len(channels))
    values = _read_values(header, frames, width=sum(map(len, channels)))

    rotations = np.tile(np.eye(3), (len(values), len(channels), 1, 1))
    translations = np.tile(skeleton.offsets, (len(values), 1, 1))
    columns = [(joint, name) for joint, names in enumerate(channels) for name in names]
    for (joint, name), column in zip(columns, values.T, strict=True):
        axis = "xyz".index(name[0])
        if name.endswith("position"):
            translations[:, joint, axis] = column
        elif name.endswith("rotation"):
            _turn_about_own_axis(rotations[:, joint], axis, np.radians(column))
        elif not np.allclose(column, 1, atol=1e-3):
            raise InputError(
                f"it scales the joint {skeleton.joints[joint].name}",
                path=path,
                remedy="Apply the scale, or export the clip without scale channels.",
            )
    return Motion(skeleton, rotations, translations, frame_rate)


def write_bvh(path: Path, motion: Motion) -> None:
    """Joints are written depth first, each with the order of angles that its skeleton gives."""
    joints = motion.skeleton.joints
    lines, columns = ["HIERARCHY"], []
    pending: list[tuple[int | None, str]] = [(0, "")]  # None closes a block
    while pending:
        index, indent = pending.pop()
        if index is None:
            lines.append(f"{indent}}}")
            continue
        joint = joints[index]
        slides = joint.slides or index == 0
        lines += [indent + line for line in _opening_lines(joint, slides)]
        if slides:
            columns.append(motion.translations[:, index])
        columns.append(_euler_degrees(motion.rotations[:, index], joint.order))
        children = [child for child, each in enumerate(joints) if each.parent == index]
        pending += [(None, indent), *((child, indent + "\t") for child in reversed(children))]
    lines += ["MOTION", f"Frames: {len(motion)}", f"Frame Time: {1 / motion.frame_rate:.9f}"]
    lines += [_numbers(row) for row in np.hstack(columns).tolist()]
    write_atomically(path, "\n".join([*lines, ""]).encode())


class _Header:
    """Reads word by word, because exporters differ in where they break lines."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self.position, self.line = 0, 1

    def error(self, cause: str, remedy: str = _EXPORT_AGAIN) -> InputError:
        return InputError(cause, path=self.path, line=self.line, remedy=remedy)

    def read_hierarchy(self) -> tuple[Skeleton, list[list[str]]]:
        """The skeleton, and each joint's channels in lower case."""
        self._expect("HIERARCHY")
        self._expect("ROOT")
        joints = [self._open_joint(parent=-1)]
        ancestors = [0]
        while ancestors:
            word = self._next("}")
            if word == "}":
                ancestors.pop()
            elif word.upper() == "JOINT":
                if len(ancestors) >= MAX_DEPTH or len(joints) >= MAX_JOINTS:
                    raise self.error(
                        f"it has more than {MAX_JOINTS:,} joints or {MAX_DEPTH} levels of them",
                        "Export only the bones that move the body.",
                    )
                joints.append(self._open_joint(parent=ancestors[-1]))
                ancestors.append(len(joints) - 1)
            elif word.upper() in ("END", "ENDSITE", "END_SITE"):
                self._name()
                joints[ancestors[-1]]["ends"].append(self._offset())
                self._expect("}")
            else:
                raise self.error(f"it has {word[:40]!r} where JOINT, End Site or }} belongs")
        if self._accept("ROOT"):
            raise self.error("it holds more than one figure", "Export each to a file of its own.")
        channels = [joint.pop("channels") for joint in joints]
        if not any(channels):
            raise self.error("no joint has any channels")
        return Skeleton(joints=tuple(Joint(**joint) for joint in joints)), channels

    def read_timing(self, joint_count: int) -> tuple[int, float]:
        """The number of frames that it claims, and its frame rate."""
        self._expect("MOTION")
        self._expect("Frames")
        self._accept(":")
        frames = self._count("the number of frames")
        if frames * joint_count > MAX_JOINT_FRAMES:
            raise self.error(
                f"its frames times its joints are more than {MAX_JOINT_FRAMES:,}",
                "Cut it into shorter clips.",
            )
        self._expect("Frame")
        self._expect("Time")
        self._accept(":")
        seconds = self._number("the frame time")
        if not 1 / FRAME_RATES[1] <= seconds <= 1 / FRAME_RATES[0]:
            raise self.error(
                f"the frame time is {seconds:g} seconds",
                "Give it in seconds, from 0.0001 to 1: 0.0333333 is 30 frames a second.",
            )
        rate = 1 / seconds
        # .008333 means 120 frames a second, but 29.97 is a rate of its own.
        return frames, float(round(rate)) if abs(rate / round(rate) - 1) < 5e-4 else rate

    def _open_joint(self, parent: int) -> dict[str, Any]:
        name, offset, channels = self._name(), self._offset(), []
        for _ in range(self._count("the number of channels") if self._accept("CHANNELS") else 0):
            channels.append(self._next("a channel").lower())
            if channels[-1] not in _CHANNELS:
                raise self.error(f"{channels[-1][:40]!r} is not a channel such as Xrotation")
        axes = [channel[0].upper() for channel in channels if channel.endswith("rotation")]
        return {
            "name": name,
            "parent": parent,
            "offset": offset,
            "ends": [],
            "order": "".join(dict.fromkeys([*axes, *"ZYX"])),
            "slides": any(channel.endswith("position") for channel in channels),
            "channels": channels,
        }

    def _name(self) -> str:
        """The words up to the opening brace."""
        start = self.position
        for _ in range(_MOST_NAME_WORDS):
            word = self._next("{")
            if word == "{":
                return composed(" ".join(self.text[start : self.position - 1].split()))
            if word == "}" or word == "OFFSET":
                break
        raise self.error("a { is missing")

    def _offset(self) -> Vector:
        self._expect("OFFSET")
        return self._number("the offset"), self._number("the offset"), self._number("the offset")

    def _number(self, what: str) -> float:
        return _bounded_number(self._next(what), what, self.path, self.line)

    def _count(self, what: str) -> int:
        number = self._number(what)
        if number < 0 or not number.is_integer():
            raise self.error(f"{what} is {number:g}")
        return int(number)

    def _expect(self, keyword: str) -> None:
        word = self._next(keyword)
        if word.lower() != keyword.lower():
            raise self.error(f"it has {word[:40]!r} where {keyword} belongs")

    def _accept(self, keyword: str) -> bool:
        found = _TOKEN.search(self.text, self.position)
        if found is None or found[0].upper() != keyword:
            return False
        self._next(keyword)
        return True

    def _next(self, wanted: str) -> str:
        found = _TOKEN.search(self.text, self.position)
        if found is None:
            raise self.error(f"it ends where {wanted} belongs")
        self.line += self.text.count("\n", self.position, found.start())
        self.position = found.end()
        return found[0]


def _read_values(header: _Header, frames: int, width: int) -> np.ndarray:
    """(frames, width): the rows after the header."""
    path = header.path
    lines = header.text[header.position :].replace(",", ".").split("\n")
    rows = {line: text for line, text in enumerate(lines, start=header.line) if text.strip()}
    if not rows:
        raise header.error("it has no frames")
    values = _parse_rows(rows, width, path)
    if len(values) != frames:
        cause = f"it says that it has {frames:,} frames, and has {len(values):,}"
        if abs(len(values) - frames) > 1:  # some exporters write the last frame's number
            remedy = "Copy it again if it was cut short, or else correct its Frames line."
            raise InputError(cause, path=path, line=max(rows), remedy=remedy)
        logger.warning("%s: %s.", path, cause)
    return values


def _parse_rows(rows: dict[int, str], width: int, path: str) -> np.ndarray:
    with suppress(ValueError):
        values = np.loadtxt(list(rows.values()), comments=None, ndmin=2)
        if values.shape[1] == width and np.abs(values).max() <= _LARGEST_VALUE:
            return values
    # The slow way finds the line that is at fault.
    parsed = []
    for line, text in rows.items():
        words = text.split()
        if len(words) != width:
            cause = f"the frame has {len(words)} values, and the joints have {width} channels"
            raise InputError(cause, path=path, line=line, remedy=_EXPORT_AGAIN)
        parsed.append([_bounded_number(word, "a value", path, line) for word in words])
    return np.array(parsed)


def _bounded_number(word: str, what: str, path: str, line: int) -> float:
    number = parse_number(word[:400], what=what, path=Path(path), line=line)
    if abs(number) > _LARGEST_VALUE:
        cause = f"{what} is {number:g}, which is too large to be meant"
        raise InputError(cause, path=path, line=line, remedy=_EXPORT_AGAIN)
    return number


def _turn_about_own_axis(rotations: np.ndarray, axis: int, angles: np.ndarray) -> None:
    """Multiply (frames, 3, 3) from the right, in place. That mixes the other two columns."""
    one, other = (axis + 1) % 3, (axis + 2) % 3
    cosines, sines = np.cos(angles)[:, None], np.sin(angles)[:, None]
    first, second = rotations[..., one].copy(), rotations[..., other]
    rotations[..., one] = cosines * first + sines * second
    rotations[..., other] = cosines * second - sines * first


def _opening_lines(joint: Joint, slides: bool) -> list[str]:
    channels = [f"{axis}position" for axis in "XYZ" if slides]
    channels += [f"{axis}rotation" for axis in joint.order]
    lines = [f"{'ROOT' if joint.parent < 0 else 'JOINT'} {joint.name}", "{"]
    lines.append(f"\tOFFSET {_numbers(joint.offset)}")
    lines.append(f"\tCHANNELS {len(channels)} {' '.join(channels)}")
    for end in joint.ends:
        lines += ["\tEnd Site", "\t{", f"\t\tOFFSET {_numbers(end)}", "\t}"]
    return lines


def _euler_degrees(rotations: np.ndarray, order: str) -> np.ndarray:
    """Without jumps from frame to frame, which an editor would interpolate as spins."""
    with warnings.catch_warnings():
        # In gimbal lock many triples give the rotation, and any of them will do.
        warnings.filterwarnings("ignore", "Gimbal lock")
        angles = Rotation.from_matrix(rotations).as_euler(order, degrees=True)
    # Each rotation has a second triple. Change over where the middle angle passes 90 degrees.
    twins = angles * [1, -1, 1] + 180
    staying, changing = (
        np.abs((each[1:] - angles[:-1] + 180) % 360 - 180).sum(axis=1) for each in (angles, twins)
    )
    takes_twin = np.cumsum([False, *(changing < staying)]) % 2 == 1
    return np.unwrap(np.where(takes_twin[:, None], twins, angles), period=360, axis=0)


def _numbers(values: Vector | list[float]) -> str:
    return " ".join(f"{value:z.6f}" for value in values)
