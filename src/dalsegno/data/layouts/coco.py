"""COCO's captions."""

from typing import Any

from dalsegno.data.layouts import json
from dalsegno.data.lists.rows import Blocks, Place
from dalsegno.errors import InputError

FILE_NAMES = (r"captions(_\w+)?\.json",)


def matches(place: Place) -> bool:
    is_document = json.matches(place) and not json.has_lines(place)
    return is_document and isinstance(place.document, dict) and "annotations" in place.document


def read(place: Place) -> Blocks:
    content = place.document
    try:
        names = {str(image["id"]): str(image["file_name"]) for image in content.get("images", [])}
        captions: dict[str, list[Any]] = {picture: [] for picture in names}
        for annotation in content["annotations"]:
            captions.setdefault(str(annotation["image_id"]), []).append(annotation["caption"])
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            "it is not a COCO captions file",
            path=place.path,
            remedy='It needs "annotations" that each have an "image_id" and a "caption".',
        ) from error
    entries = (
        (None, {"file_name": names.get(picture, f"{picture:0>12}.jpg"), "caption": texts})
        for picture, texts in captions.items()
    )
    return json.rows(entries, place)
