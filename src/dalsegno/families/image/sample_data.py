"""Generated data for the image presets: coloured shapes, each with a caption file."""

from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_COLOURS = ("red", "green", "blue", "orange")
_SIDES = {"circle": 32, "square": 4, "triangle": 3}
_COPIES = {"train": 3, "val": 1, "test": 1}
_SIZE = 48


def write_sample_data(folder: Path, preset: str) -> None:
    rng, drawn = np.random.default_rng(0), set()
    for split, copies in _COPIES.items():
        (folder / split).mkdir()
        for colour, shape, copy in product(_COLOURS, _SIDES, range(copies)):
            while (image := _draw(colour, shape, rng)).tobytes() in drawn:
                pass  # two draws can round to the same pixels, and splits must share none
            drawn.add(image.tobytes())
            path = folder / split / f"{colour}-{shape}-{copy}.png"
            image.save(path)
            captions = f"{colour} {shape}\na {shape} in {colour}\n"
            path.with_suffix(".txt").write_text(captions, encoding="utf-8")


def _draw(colour: str, shape: str, rng: np.random.Generator) -> Image.Image:
    x, y = (rng.uniform(0.45, 0.55, 2) * _SIZE).tolist()
    radius = rng.uniform(0.36, 0.44) * _SIZE
    image = Image.new("RGB", (_SIZE, _SIZE), "white")
    ImageDraw.Draw(image).regular_polygon((x, y, radius), _SIDES[shape], fill=colour)
    return image
