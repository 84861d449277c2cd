"""Writes what the commands make: the pictures, and a contact sheet of them."""

import re
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dalsegno.driver import Driver, Task
from dalsegno.families.image.data.pictures import PICTURES, read_view
from dalsegno.families.image.data.text import tidy_caption
from dalsegno.families.image.evaluate.quality import psnr, squared_errors
from dalsegno.families.image.models.dalle import Generated
from dalsegno.families.image.models.vqgan import Vqgan
from dalsegno.media.images.files import contact_sheet, write_picture
from dalsegno.media.samples import safe_file_name
from dalsegno.outputs import NEW_JOB, JobOptions, require_folder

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


def save_reconstructions(
    out: Path, vqgan: Vqgan, inputs: Sequence[str | Path], *, job: JobOptions
) -> dict[str, Any]:
    """Each of `inputs` is a picture, or anything that `--data` takes."""
    require_folder(out)
    # The parts of one job must agree on each picture's number.
    first = _first_free_number(out) if job == NEW_JOB else 0
    sheet: list[tuple[str, list[np.ndarray]]] = []

    def destination(stem: str) -> list[Path]:
        number, *_, name = stem.split("/")
        return [out / f"{first + int(number):02d}-{safe_file_name(name)}.png"]

    def reconstruct(task: Task) -> dict[str, Any]:
        original = read_view(task.item, vqgan.config.picture_size)
        pixels = vqgan.reconstruct(original.numpy())
        write_picture(task.outputs[0], pixels)
        if len(sheet) < _MOST_ON_A_SHEET:
            sheet.append((tidy_caption(task.item.name), [original.numpy(), pixels]))
        error = squared_errors(torch.from_numpy(pixels)[None], original[None])
        source = str(task.item.blob)
        return {"file": str(task.destinations[0]), "input": source, "psnr": float(psnr(error))}

    outputs = job.outputs("image reconstruct", {"model": vqgan.identity()})
    driver = Driver(inputs, PICTURES, destination, outputs, shard=job.shard, numbered=True)
    listed = driver.run(reconstruct)
    sheet_file = _save_sheet(out, sheet) if sheet else None
    driver.finish()
    return {"pictures": listed, "skipped": driver.skipped, "contact_sheet": sheet_file}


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
