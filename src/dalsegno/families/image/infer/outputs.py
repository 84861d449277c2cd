"""Writes what the commands make: the pictures, and a contact sheet of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dalsegno.errors import InputError
from dalsegno.families.image.data.caption_lists import tidy_caption
from dalsegno.families.image.evaluate import psnr, squared_errors
from dalsegno.families.image.infer.dalle import Generated
from dalsegno.families.image.infer.vqgan import Vqgan
from dalsegno.media.folders import find_files
from dalsegno.media.images import PICTURE_SUFFIXES, contact_sheet, read_picture, write_picture
from dalsegno.media.samples import safe_file_name
from dalsegno.storage import building_folder

_SHEET_FILE = "contact-sheet.png"
_MOST_ON_A_SHEET = 32


def save_generated(
    out: Path, prompts: Sequence[str], rows: Sequence[Sequence[Generated]]
) -> dict[str, Any]:
    listed: list[dict[str, Any]] = []
    sheet = []
    with building_folder(out.resolve()) as folder:
        for number, (prompt, row) in enumerate(zip(map(tidy_caption, prompts), rows, strict=True)):
            sheet.append((prompt, [picture.pixels for picture in row[:_MOST_ON_A_SHEET]]))
            for rank, picture in enumerate(row):
                name = f"{number:02d}-{safe_file_name(prompt)}-{rank:02d}.png"
                write_picture(folder / name, picture.pixels)
                listed.append({"file": str(out / name), "prompt": tidy_caption(picture.caption)})
                if picture.clip_cosine is not None:
                    listed[-1]["clip_cosine"] = picture.clip_cosine
        write_picture(folder / _SHEET_FILE, contact_sheet(sheet[:_MOST_ON_A_SHEET]))
    return {"pictures": listed, "contact_sheet": str(out / _SHEET_FILE)}


def save_reconstructions(out: Path, vqgan: Vqgan, inputs: Sequence[Path]) -> dict[str, Any]:
    """`inputs` are pictures, or folders of them."""
    paths = [path for each in inputs for path in _pictures_in(each)]
    listed = []
    sheet: list[tuple[str, list[np.ndarray]]] = []
    with building_folder(out.resolve()) as folder:
        for number, path in enumerate(paths):
            original = read_picture(path, vqgan.config.picture_size)
            pixels = vqgan.reconstruct(original)
            name = f"{number:02d}-{safe_file_name(path.stem)}.png"
            write_picture(folder / name, pixels)
            error = squared_errors(torch.from_numpy(pixels)[None], torch.from_numpy(original)[None])
            listed.append({"file": str(out / name), "input": str(path), "psnr": float(psnr(error))})
            if len(sheet) < _MOST_ON_A_SHEET:
                sheet.append((tidy_caption(path.name), [original, pixels]))
        write_picture(folder / _SHEET_FILE, contact_sheet(sheet))
    return {"pictures": listed, "contact_sheet": str(out / _SHEET_FILE)}


def _pictures_in(place: Path) -> list[Path]:
    paths = list(find_files(place, PICTURE_SUFFIXES).values()) if place.is_dir() else [place]
    if not paths:
        raise InputError(
            "it holds no pictures", path=place, remedy="Give JPEG, PNG, WebP or BMP files."
        )
    return paths
