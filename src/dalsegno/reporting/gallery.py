"""Embeds a run's samples in the page, within a size budget."""

import base64
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import soundfile
from PIL import Image

from dalsegno.media.samples import heat_map
from dalsegno.runs.checkpoint import step_of

_MOST_MOMENTS = 6
_WINDOW = 512
_MOST_COLUMNS = 480
_SHOWN_DECIBELS = (-70.0, 30.0)


@dataclass(frozen=True)
class Figure:
    kind: Literal["picture", "sound", "table"]
    caption: str
    image: str = ""
    audio: str | None = None
    rows: Sequence[Sequence[str]] = ()
    """A table's header, then its rows."""

    @property
    def size(self) -> int:
        cells = sum(len(cell) for row in self.rows for cell in row)
        return len(self.image) + len(self.audio or "") + cells


@dataclass(frozen=True)
class Moment:
    step: int
    figures: list[Figure]
    left_out: int


def gather_moments(samples: Path, budget: int) -> list[Moment]:
    """Newest first. When not all fit, the newest and the oldest come before those between."""
    folders = {step: path for path in samples.glob("step-*") if (step := step_of(path)) is not None}
    steps = sorted(folders)
    places = np.linspace(0, len(steps) - 1, min(len(steps), _MOST_MOMENTS)).round().astype(int)
    spread = [steps[place] for place in places]
    moments = []
    for step in dict.fromkeys(spread[-1:] + spread):
        figures, found = [], _figures(folders[step])
        for figure in found:
            if figure.size <= budget:
                figures.append(figure)
                budget -= figure.size
        if figures:
            moments.append(Moment(step, figures, len(found) - len(figures)))
    return sorted(moments, key=lambda moment: -moment.step)


def _figures(folder: Path) -> list[Figure]:
    figures = []
    # A live run may be replacing the folder.
    with suppress(OSError, ValueError, soundfile.LibsndfileError):
        for entry in json.loads((folder / "samples.json").read_bytes())["samples"]:
            path = folder / Path(entry["file"]).name
            if path.suffix == ".wav":
                figures.append(_audio_figure(entry["caption"], path))
            elif path.suffix == ".json":
                rows = json.loads(path.read_bytes())["rows"]
                figures.append(Figure("table", entry["caption"], rows=rows))
            else:
                kind = "image/gif" if path.suffix == ".gif" else "image/png"
                image = _data_url(kind, path.read_bytes())
                figures.append(Figure("picture", entry["caption"], image))
    return figures


def _audio_figure(caption: str, path: Path) -> Figure:
    waveform, rate = soundfile.read(io.BytesIO(path.read_bytes()))
    sound, picture = io.BytesIO(), io.BytesIO()
    soundfile.write(sound, waveform, rate, format="FLAC")
    Image.fromarray(_spectrogram(waveform)).save(picture, "JPEG", quality=80)
    image = _data_url("image/jpeg", picture.getvalue())
    return Figure("sound", caption, image, _data_url("audio/flac", sound.getvalue()))


def _spectrogram(waveform: np.ndarray) -> np.ndarray:
    hop = max(len(waveform) // _MOST_COLUMNS, 1)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(waveform, _WINDOW // 2), _WINDOW)
    magnitudes = np.abs(np.fft.rfft(frames[::hop] * np.hanning(_WINDOW)))
    return heat_map(20 * np.log10(magnitudes.T + 1e-9), *_SHOWN_DECIBELS)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
