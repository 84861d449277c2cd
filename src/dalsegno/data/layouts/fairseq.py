"""fairseq's: a folder, then a path and a length on each line. `NAME.wrd` has the transcripts."""

import posixpath
import re
from itertools import repeat

from dalsegno.data import stores
from dalsegno.data.readers.lines import read_lines
from dalsegno.data.readers.rows import Blocks, ListFile

FILE_NAMES = ()

_ROW = re.compile(r"([^\t]+)\t(\d+)\s*")


def matches(listing: ListFile) -> bool:
    head = listing.head
    return len(head) > 1 and "\t" not in head[0].strip() and all(map(_ROW.fullmatch, head[1:]))


def read(listing: ListFile) -> Blocks:
    root = listing.head[0].strip()
    starts = (posixpath.dirname(listing.path), posixpath.abspath("."))
    root = root if any(stores.is_folder(stores.join(each, root)) for each in starts) else ""
    words = listing.beside(f"{posixpath.basename(listing.path).rpartition('.')[0]}.wrd")
    transcripts = read_lines(words) if words else repeat("")

    def cells(text: str) -> dict[str, str] | None:
        transcript, found = next(transcripts, ""), _ROW.fullmatch(text)
        return found and {"path": posixpath.join(root, found[1]), "transcript": transcript}

    return listing.by_line(cells, "a path, a tab and the number of samples", skip=1)
