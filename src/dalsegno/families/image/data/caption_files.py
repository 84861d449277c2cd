"""Pairs each picture in a folder with the `.txt` file that has its stem."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from dalsegno.data.index import index_files
from dalsegno.errors import InputError
from dalsegno.families.image.data.caption_lists import Captions, tidy_caption
from dalsegno.media.problems import Problems
from dalsegno.media.text import read_text

_NOT_CAPTIONS = ("readme", "license", "licence", "copying", "notice", "credits", "attribution")


def pair_captions(
    pictures: Mapping[str, Path], texts: Mapping[str, Path], problems: Problems
) -> Captions:
    """Both mappings go from relative names to files.

    A caption file lies beside its picture. Failing that it may lie anywhere, as in `images/` and
    `captions/`, if only one picture and one caption file are left with that stem.
    """
    pairs: dict[Path, Path] = {}
    left = [*pictures.items(), *texts.items()]
    for is_beside in (True, False):
        by_stem = defaultdict(list)
        for name, path in left:
            parts = PurePosixPath(name)
            by_stem[parts.parent if is_beside else None, parts.stem].append((name, path))
        left = []
        for files in by_stem.values():
            text_count = sum(name in texts for name, _ in files)
            if text_count in (0, len(files)):
                left += files
            elif len(files) == 2:
                (_, picture), (_, text) = files
                pairs[picture] = text
            else:
                problems.add(_duplicate(files))
    for name, path in left:
        if name in pictures:
            remedy = f"Write its captions in {path.stem}.txt, one on each line."
            problems.add(InputError("it has no caption file", path=path, remedy=remedy))
        elif path.stem.lower() not in _NOT_CAPTIONS:
            remedy = "Add the picture, or remove this file."
            problems.add(InputError("no picture has its stem", path=path, remedy=remedy))
    read = index_files(list(pairs.values()), _inspect, kind="captions-1", problems=problems)
    return {picture: read[text]["captions"] for picture, text in pairs.items() if text in read}


def _duplicate(files: list[tuple[str, Path]]) -> InputError:
    others = ", ".join(name for name, _ in files[1:5])
    return InputError(
        f"its stem is a duplicate, shared with {others}",
        path=files[0][1],
        remedy="Rename or remove files, so that one picture and one .txt file have each stem.",
    )


def _inspect(path: Path) -> dict[str, Any]:
    captions = [tidy_caption(line) for line in read_text(path).split("\n") if line.strip()]
    if not captions:
        raise InputError("it holds no caption", path=path, remedy="Write one on each line.")
    return {"captions": captions}
