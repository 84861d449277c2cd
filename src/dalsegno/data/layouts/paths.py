"""A path or an id on each line. A path may have one cell after it: a label, a text or a split."""

import re

from dalsegno.data.lists.rows import FILE_NAME, PLAIN_SUFFIXES, Blocks, Place
from dalsegno.data.split_names import is_sure

_TWO_NUMBERS = re.compile(r"[\d.:]+ +[\d.:]+( |$)")  # they may be a start and an end


def matches(place: Place) -> bool:
    paths = [FILE_NAME.fullmatch(text.strip(' \t"')) and "," not in text for text in place.head]
    is_bare = place.name.endswith(PLAIN_SUFFIXES) or (paths and all(paths))
    return bool(is_bare or _second_column(place))


def read(place: Place) -> Blocks:
    if (name := _second_column(place)) is None:
        return place.by_line(lambda text: {"path": text.strip().strip('"')}, "a path")
    form = _path_and_cell(place)
    return place.by_line(
        lambda text: (found := form.fullmatch(text)) and {"path": found[1], name: found[3]},
        f"a path and its {name}",
    )


def _second_column(place: Place) -> str | None:
    """What it is in `a.wav 3` or `a.wav,test`."""
    cells = [row[3].strip() for row in map(_path_and_cell(place).fullmatch, place.head) if row]
    if not cells or len(cells) < len(place.head) or any(map(_TWO_NUMBERS.match, cells)):
        return None
    if all(is_sure(cell) or place.reading.splits.stated(cell) for cell in cells):
        return "split"
    return "text" if any(" " in cell for cell in cells) else "label"


def _path_and_cell(place: Place) -> re.Pattern[str]:
    """The cell may not hold what parts it from the path, unless that is a space."""
    suffixes = "|".join(map(re.escape, place.reading.kind.suffixes))
    return re.compile(rf"(?i)([^\t]+?(?:{suffixes}))(?:([\t,;])| )((?:(?!\2)[^\t])+)")
