"""fairseq's: a folder, then a path and a length on each line. `NAME.wrd` has the transcripts."""

import posixpath
import re
from itertools import repeat

from dalsegno import stores
from dalsegno.data.lists.lines import read_lines
from dalsegno.data.lists.rows import Blocks, DataPath

_ROW = re.compile(r"([^\t]+)\t(\d+)\s*")


def matches(source: DataPath) -> bool:
    head = source.head
    return len(head) > 1 and "\t" not in head[0].strip() and all(map(_ROW.fullmatch, head[1:]))


def read(source: DataPath) -> Blocks:
    root = source.head[0].strip()
    starts = (posixpath.dirname(source.path), posixpath.abspath("."))
    root = root if any(stores.is_folder(stores.join(each, root)) for each in starts) else ""
    words = source.beside(f"{posixpath.basename(source.path).rpartition('.')[0]}.wrd")
    transcripts = read_lines(words) if words else repeat("")

    def cells(text: str) -> dict[str, str] | None:
        transcript, found = next(transcripts, ""), _ROW.fullmatch(text)
        return found and {"path": posixpath.join(root, found[1]), "transcript": transcript}

    return source.by_line(cells, "a path, a tab and the number of samples", skip=1)
