"""COCO's captions."""

from typing import Any

from dalsegno.data.layouts import json
from dalsegno.data.lists.rows import Blocks, DataPath
from dalsegno.errors import InputError

FILE_NAMES = (r"captions(_\w+)?\.json",)


def matches(source: DataPath) -> bool:
    is_document = json.matches(source) and not json.has_lines(source)
    return is_document and isinstance(source.document, dict) and "annotations" in source.document


def read(source: DataPath) -> Blocks:
    content = source.document
    try:
        names = {str(image["id"]): str(image["file_name"]) for image in content.get("images", [])}
        captions: dict[str, list[Any]] = {picture: [] for picture in names}
        for annotation in content["annotations"]:
            captions.setdefault(str(annotation["image_id"]), []).append(annotation["caption"])
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            "it is not a COCO captions file",
            path=source.path,
            remedy='It needs "annotations" that each have an "image_id" and a "caption".',
        ) from error
    entries = (
        (None, {"file_name": names.get(picture, f"{picture:0>12}.jpg"), "caption": texts})
        for picture, texts in captions.items()
    )
    return json.rows(entries, source)
