"""fairseq's: a folder, then a path and a length on each line. `NAME.wrd` has the transcripts."""

import posixpath
import re
from itertools import repeat

from dalsegno import stores
from dalsegno.data.lists.lines import read_lines
from dalsegno.data.lists.rows import Blocks, Place

_ROW = re.compile(r"([^\t]+)\t(\d+)\s*")


def matches(place: Place) -> bool:
    head = place.head
    return len(head) > 1 and "\t" not in head[0].strip() and all(map(_ROW.fullmatch, head[1:]))


def read(place: Place) -> Blocks:
    root = place.head[0].strip()
    starts = (posixpath.dirname(place.path), posixpath.abspath("."))
    root = root if any(stores.is_folder(stores.join(each, root)) for each in starts) else ""
    words = place.beside(f"{posixpath.basename(place.path).rpartition('.')[0]}.wrd")
    transcripts = read_lines(words) if words else repeat("")

    def cells(text: str) -> dict[str, str] | None:
        transcript, found = next(transcripts, ""), _ROW.fullmatch(text)
        return found and {"path": posixpath.join(root, found[1]), "transcript": transcript}

    return place.by_line(cells, "a path, a tab and the number of samples", skip=1)
