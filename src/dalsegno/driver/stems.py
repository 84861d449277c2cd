"""Names for outputs: they mirror the inputs' folders, never collide, and stay inside `--out`."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import PurePosixPath

from dalsegno.data.corpus import Corpus
from dalsegno.data.manifest import column
from dalsegno.media.text import composed

_PART = re.compile(r"(@[0-9.]+-[0-9.]*)?(#[0-9]+)?$")


def unique_stems(corpora: Sequence[Corpus]) -> list[str | None]:
    """One for each item, and None for an item that came before."""
    items = [each for corpus in corpora for each in _files_and_parts(corpus)]
    if len(corpora) > 1:
        folders = _folders_of(corpora)
        items = [(f"{next(folders)}{name}", part, where) for name, part, where in items]
    stems = {name: str(PurePosixPath(name).with_suffix("")) for name in {x[0] for x in items}}
    # The extension stays where it tells files apart, as in `a.wav` and `a.flac`.
    uses = Counter(text.casefold() for name, stem in stems.items() for text in {name, stem})
    stems = {name: stem if uses[stem.casefold()] == 1 else name for name, stem in stems.items()}
    holders: dict[str, int] = {}
    result: list[str | None] = []
    for name, part, where in items:
        for number in count(1):
            stem = _inside(stems[name]) + part + (f"~{number}" if number > 1 else "")
            if holders.get(stem, where) == where:
                break
        result.append(None if stem in holders else stem)
        holders[stem] = where
    return result


def _files_and_parts(corpus: Corpus) -> Iterator[tuple[str, str, int]]:
    """Each item's name without its `@start-end#channel`, that ending, and a hash of its place."""
    for batch in corpus.manifest.iter_batches():
        names = ("name", "file", "member", "start", "end", "channel")
        for name, *where in zip(*(column(batch, each).to_pylist() for each in names), strict=True):
            end = len(name) if where[2:] == [None] * 3 else next(_PART.finditer(name)).start()
            yield name[:end], name[end:], hash(str(where))


def _folders_of(corpora: Sequence[Corpus]) -> Iterator[str]:
    """For each item, where its corpus lies below the folder that all share."""
    roots = [_root(corpus) for corpus in corpora]
    shared = posixpath.commonprefix(roots).rfind("/") + 1
    for corpus, root in zip(corpora, roots, strict=True):
        yield from [root[shared:].replace("://", "/")] * len(corpus)


def _root(corpus: Corpus) -> str:
    """What the names of a corpus are relative to, with a final slash."""
    file = composed(corpus[0].blob.file)
    name, _, _ = next(_files_and_parts(corpus))
    return file.removesuffix(name) if file.endswith(f"/{name}") else f"{file.rpartition('/')[0]}/"


def _inside(name: str) -> str:
    """A list or a tar may name `../x` or `/x`."""
    parts = ("__" if each == ".." else each for each in name.split("/") if each not in ("", "."))
    return "/".join(parts).replace("\0", "_") or "_"
