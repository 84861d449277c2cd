"""A path or an id on each line. A path may have one cell after it: a label, a text or a split."""

import re

from dalsegno.data.lists.rows import FILE_NAME, PLAIN_SUFFIXES, Blocks, DataPath
from dalsegno.data.split_names import is_sure

_TWO_NUMBERS = re.compile(r"[\d.:]+ +[\d.:]+( |$)")  # they may be a start and an end


def matches(source: DataPath) -> bool:
    paths = [FILE_NAME.fullmatch(text.strip(' \t"')) and "," not in text for text in source.head]
    is_bare = source.name.endswith(PLAIN_SUFFIXES) or (paths and all(paths))
    return bool(is_bare or _second_column(source))


def read(source: DataPath) -> Blocks:
    if (name := _second_column(source)) is None:
        return source.by_line(lambda text: {"path": text.strip().strip('"')}, "a path")
    form = _path_and_cell(source)
    return source.by_line(
        lambda text: (found := form.fullmatch(text)) and {"path": found[1], name: found[3]},
        f"a path and its {name}",
    )


def _second_column(source: DataPath) -> str | None:
    """What it is in `a.wav 3` or `a.wav,test`."""
    cells = [row[3].strip() for row in map(_path_and_cell(source).fullmatch, source.head) if row]
    if not cells or len(cells) < len(source.head) or any(map(_TWO_NUMBERS.match, cells)):
        return None
    if all(is_sure(cell) or source.reading.splits.stated(cell) for cell in cells):
        return "split"
    return "text" if any(" " in cell for cell in cells) else "label"


def _path_and_cell(source: DataPath) -> re.Pattern[str]:
    """The cell may not hold what parts it from the path, unless that is a space."""
    suffixes = "|".join(map(re.escape, source.reading.kind.suffixes))
    return re.compile(rf"(?i)([^\t]+?(?:{suffixes}))(?:([\t,;])| )((?:(?!\2)[^\t])+)")
