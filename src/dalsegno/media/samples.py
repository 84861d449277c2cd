"""Audio, pictures and tables that a run saves for people to look at."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dalsegno.media.audio.files import write_audio
from dalsegno.storage import building_folder, versioned_json

_FORMAT_VERSION = 1
_LONGEST_NAME = 48


@dataclass(frozen=True)
class Audio:
    """A sound for `Recipe.samples`. The report plays it and shows its spectrogram.

    >>> tone = Audio("440 Hz", np.sin(2 * np.pi * 440 * np.arange(8000) / 8000), rate=8000)
    >>> tone.save(Path("tone.wav"))
    """

    caption: str
    waveform: np.ndarray  # (samples,) in [-1, 1]
    rate: int

    suffix = ".wav"

    def save(self, path: Path) -> None:
        write_audio(path, self.waveform, self.rate)


@dataclass(frozen=True)
class Picture:
    """A picture for `Recipe.samples`, which the report shows.

    >>> Picture("grey", np.full((32, 48, 3), 128, np.uint8)).save(Path("grey.png"))
    """

    caption: str
    pixels: np.ndarray  # (height, width, 3) uint8

    suffix = ".png"

    def save(self, path: Path) -> None:
        Image.fromarray(self.pixels).save(path)


@dataclass(frozen=True)
class Animation:
    """Moving pictures for `Recipe.samples`, which the report plays.

    >>> fade = Animation("fade", [np.full((8, 8, 3), v, np.uint8) for v in (0, 128, 255)], 10)
    """

    caption: str
    frames: Sequence[np.ndarray]  # each (height, width, 3) uint8
    frames_per_second: float

    suffix = ".gif"

    def save(self, path: Path) -> None:
        # GIF counts in hundredths of a second: round the instants, so that errors do not add up.
        instants = np.round(np.arange(len(self.frames) + 1) * 100 / self.frames_per_second)
        durations = [10 * int(hundredths) for hundredths in np.diff(instants)]
        first, *rest = (Image.fromarray(frame) for frame in self.frames)
        duration = durations if rest else durations[0]
        first.save(path, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


@dataclass(frozen=True)
class Table:
    """Text for `Recipe.samples`, which the report lays out in columns.

    >>> heard = Table("transcripts", ["reference", "hypothesis"], [["one two", "one too"]])
    """

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    suffix = ".json"

    def save(self, path: Path) -> None:
        path.write_bytes(versioned_json({"rows": [self.header, *self.rows]}, _FORMAT_VERSION))


Sample = Audio | Picture | Animation | Table
"""What `Recipe.samples` gives, for the report.

>>> def samples(self, batch) -> list[Sample]:
...     return [Audio("decoded", self.model(batch)[0].cpu().numpy(), rate=16_000)]
"""


def safe_file_name(text: str) -> str:
    """A short file name made of the letters and digits of a user's text."""
    return "-".join(re.findall(r"\w+", text.lower()))[:_LONGEST_NAME].strip("-") or "untitled"


def heat_map(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """(rows, columns) values as pixels, with the first row at the bottom."""
    from matplotlib import colormaps  # slow to import, and most steps draw nothing

    scaled = np.clip((values[::-1] - low) / (high - low), 0, 1)
    return np.asarray(colormaps["magma"](scaled, bytes=True))[..., :3]


def save_samples(folder: Path, samples: Iterable[Sample]) -> None:
    """Write the samples, and `samples.json` with their captions. No samples make no folder."""
    samples = list(samples)
    if not samples:
        return
    with building_folder(folder) as partial:
        listed = []
        for number, sample in enumerate(samples):
            name = f"{number:02d}-{safe_file_name(sample.caption)}{sample.suffix}"
            sample.save(partial / name)
            listed.append({"file": name, "caption": sample.caption})
        (partial / "samples.json").write_bytes(versioned_json({"samples": listed}, _FORMAT_VERSION))
