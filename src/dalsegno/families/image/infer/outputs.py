"""Writes what the commands make: the pictures, and a contact sheet of them. Nothing is replaced."""

import re
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dalsegno.data.folders import find_files
from dalsegno.data.outputs import require_folder
from dalsegno.errors import InputError
from dalsegno.families.image.data.caption_lists import tidy_caption
from dalsegno.families.image.evaluate import psnr, squared_errors
from dalsegno.families.image.infer.dalle import Generated
from dalsegno.families.image.infer.vqgan import Vqgan
from dalsegno.media.images.files import PICTURE_SUFFIXES, contact_sheet, read_picture, write_picture
from dalsegno.media.samples import safe_file_name

_MOST_ON_A_SHEET = 32


def save_generated(
    out: Path, prompts: Sequence[str], rows: Sequence[Sequence[Generated]]
) -> dict[str, Any]:
    listed: list[dict[str, Any]] = []
    sheet = []
    first = _first_free_number(out)
    out.mkdir(parents=True, exist_ok=True)
    for number, (prompt, row) in enumerate(zip(map(tidy_caption, prompts), rows, strict=True)):
        sheet.append((prompt, [picture.pixels for picture in row[:_MOST_ON_A_SHEET]]))
        for rank, picture in enumerate(row):
            path = out / f"{first + number:02d}-{safe_file_name(prompt)}-{rank:02d}.png"
            write_picture(path, picture.pixels)
            listed.append({"file": str(path), "prompt": tidy_caption(picture.caption)})
            if picture.clip_cosine is not None:
                listed[-1]["clip_cosine"] = picture.clip_cosine
    return {"pictures": listed, "contact_sheet": _save_sheet(out, sheet[:_MOST_ON_A_SHEET])}


def save_reconstructions(out: Path, vqgan: Vqgan, inputs: Sequence[Path]) -> dict[str, Any]:
    """`inputs` are pictures, or folders of them. If one cannot be read, nothing is written."""
    first = _first_free_number(out)
    paths = [path for each in inputs for path in _pictures_in(each)]
    for path in paths:
        read_picture(path, vqgan.config.picture_size)
    listed = []
    sheet: list[tuple[str, list[np.ndarray]]] = []
    out.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths, start=first):
        original = read_picture(path, vqgan.config.picture_size)
        pixels = vqgan.reconstruct(original)
        destination = out / f"{number:02d}-{safe_file_name(path.stem)}.png"
        write_picture(destination, pixels)
        error = squared_errors(torch.from_numpy(pixels)[None], torch.from_numpy(original)[None])
        listed.append({"file": str(destination), "input": str(path), "psnr": float(psnr(error))})
        if len(sheet) < _MOST_ON_A_SHEET:
            sheet.append((tidy_caption(path.name), [original, pixels]))
    return {"pictures": listed, "contact_sheet": _save_sheet(out, sheet)}


def _first_free_number(out: Path) -> int:
    require_folder(out)
    found = (re.match(r"[0-9]+(?=-)", path.name) for path in out.glob("*"))
    return max((int(match[0]) + 1 for match in found if match), default=0)


def _save_sheet(out: Path, rows: Sequence[tuple[str, list[np.ndarray]]]) -> str:
    endings = chain([""], (f"-{number}" for number in count(2)))
    paths = (out / f"contact-sheet{ending}.png" for ending in endings)
    path = next(each for each in paths if not each.exists())
    write_picture(path, contact_sheet(rows))
    return str(path)


def _pictures_in(place: Path) -> list[Path]:
    paths = list(find_files(place, PICTURE_SUFFIXES).values()) if place.is_dir() else [place]
    if not paths:
        raise InputError(
            "it holds no pictures", path=place, remedy="Give JPEG, PNG, WebP or BMP files."
        )
    return paths
