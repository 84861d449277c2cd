"""Reads the files that list pictures with captions: tables, JSON Lines and COCO's JSON."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from dalsegno.data.tables import TABLE_SUFFIXES, column_name, read_table
from dalsegno.errors import InputError
from dalsegno.media.problems import Problems
from dalsegno.media.text import composed, find_listed_file, read_text

LIST_SUFFIXES = (*TABLE_SUFFIXES, ".jsonl", ".json")
PATH_COLUMNS = ("file_name", "path", "file", "file_path", "filepath", "filename", "image")
CAPTION_COLUMNS = ("caption", "captions", "text", "prompt", "description", "title")

Captions = dict[Path, list[str]]


def read_caption_list(
    path: Path, problems: Problems, *, column: str | None, needs_captions: bool
) -> Captions:
    """The captions of each picture that the list names. A picture may be named several times."""
    found: Captions = {}
    if path.suffix.lower() == ".json":
        rows = _coco_rows(path)
    elif path.suffix.lower() == ".jsonl":
        rows = _json_lines(path, problems)
    else:
        rows = ((row.line, row.cells) for row in read_table(path, PATH_COLUMNS))
    caption_columns = (column_name(column),) if column else CAPTION_COLUMNS
    for line, cells in rows:
        with problems.noting():
            name = _first_of(cells, PATH_COLUMNS)
            if not isinstance(name, str):
                raise InputError(
                    "it names no picture", path=path, line=line, remedy='Give it a "file_name".'
                )
            picture = find_listed_file(name, path=path, line=line)
            captions = _as_captions(_first_of(cells, caption_columns))
            if needs_captions and not captions:
                raise InputError(
                    f"{name} has no caption under {' or '.join(caption_columns)}",
                    path=path,
                    line=line,
                    remedy="Write one, or name the captions' column with data.caption_column.",
                )
            found.setdefault(picture, []).extend(captions)
    return found


def tidy_caption(text: str) -> str:
    """One line with single spaces. Half a surrogate pair, which JSON can hold, becomes `?`."""
    return " ".join(composed(text.encode(errors="replace").decode()).split())


def _first_of(cells: dict[str, Any], columns: tuple[str, ...]) -> Any:
    return next((cells[name] for name in columns if name in cells), None)


def _as_captions(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    texts = [tidy_caption(str(each)) for each in values if isinstance(each, str | int | float)]
    return [text for text in texts if text]


def _parse_json(text: str, path: Path, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"it is not valid JSON: {getattr(error, 'msg', error)}",
            path=path,
            line=line or getattr(error, "lineno", None),
            remedy="A .json file holds one JSON object, and a .jsonl file one on each line.",
        ) from error


def _json_lines(path: Path, problems: Problems) -> Iterator[tuple[int | None, dict[str, Any]]]:
    for line, text in enumerate(read_text(path).split("\n"), start=1):
        if not text.strip():
            continue
        try:
            record = _parse_json(text, path, line)
        except InputError as problem:
            problems.add(problem)
        else:
            cells = record if isinstance(record, dict) else {}
            yield line, {column_name(key): value for key, value in cells.items()}


def _coco_rows(path: Path) -> Iterator[tuple[int | None, dict[str, Any]]]:
    content = _parse_json(read_text(path), path)
    try:
        names = {str(image["id"]): str(image["file_name"]) for image in content.get("images", [])}
        captions: dict[str, list[Any]] = {picture: [] for picture in names}
        for annotation in content["annotations"]:
            captions.setdefault(str(annotation["image_id"]), []).append(annotation["caption"])
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            "it is not a COCO captions file",
            path=path,
            remedy='It needs "annotations" that each have an "image_id" and a "caption".',
        ) from error
    files = {picture: names.get(picture, f"{picture:0>12}.jpg") for picture in captions}
    folder = _coco_picture_folder(path, list(files.values()))
    for picture, name in files.items():
        yield None, {"file_name": str(folder / name), "caption": captions[picture]}


def _coco_picture_folder(path: Path, names: list[str]) -> Path:
    """`annotations/captions_train2017.json` describes `train2017/`, or `images/train2017/`."""
    part = path.stem.removeprefix("captions_")
    bases = (path.absolute().parent, path.absolute().parent.parent)
    folders = [base / sub for base in bases for sub in (part, f"images/{part}", "images", "")]
    for name, folder in product(names[:100], folders):
        with suppress(OSError):  # a name too long to exist
            if (folder / name).is_file():
                return folder
    return bases[0]
