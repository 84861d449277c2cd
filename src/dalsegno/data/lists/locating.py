"""Finds the files that a list names, however it spells them. All its paths have one root."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno import stores
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Reading
from dalsegno.data.lists.rows import Rows
from dalsegno.data.manifest import matching, may_hold, translated
from dalsegno.data.split_names import stem_of
from dalsegno.errors import InputError
from dalsegno.media.text import composed, path_spellings, storable

# Where Common Voice, LJSpeech, COCO, Flickr and their like keep the files, beside the list.
_USUAL_FOLDERS = ("clips", "wavs", "wav", "audio", "images", "Images", "Flicker8k_Dataset")
_PLACEHOLDER = re.compile(r"^(\$\w+|\{\w+\})/")  # SpeechBrain's $data_root and {data_root}
_UNUSUAL = r"^[$\{]|//|(^|/)\.\.?/"
_WHERE_PATHS_START = "Give it as absolute or relative to the list, or set data.audio_root."
_ROWS_PROBED = 20
_ANYWHERE = ""
"""As a root: wherever in the data's folder only one path ends so."""


def tidy(uri: str) -> str:
    """Without `.` and `..`, unless a link makes them mean something else."""
    if stores.is_url(uri):
        return uri
    above, climbs, below = uri.rpartition("/../")
    return posixpath.normpath(f"{_climbed(above + climbs)}/{below}" if climbs else uri)


@lru_cache(64)
def _climbed(folder: str) -> str:
    normal, real = posixpath.normpath(folder), os.path.realpath(folder)
    return (normal if os.path.realpath(normal) == real else real).rstrip("/")


class Locator:
    """For one list. `folder` is the data's folder, if the list was found in one."""

    def __init__(self, listing: str, reading: Reading, folder: Folder | None) -> None:
        self._listing, self._reading, self._folder = listing, reading, folder
        self._own = own = posixpath.dirname(stores.without_query(listing))
        part = stem_of(listing).removeprefix("captions_")
        below = ("", part, f"images/{part}", *_USUAL_FOLDERS)
        above = (own, folder.uri if folder else posixpath.dirname(own))
        self._candidates = (
            [reading.root] if reading.root else [],
            [f"{each}/{name}".rstrip("/") or "/" for each in above for name in below],
            [] if stores.is_url(listing) else [posixpath.abspath(".")],
        )
        self._remedy = "Check data.audio_root." if reading.root else _WHERE_PATHS_START
        self._root: str | None = None
        self._trusted_suffix: str | None = None
        """In a lazy list, the way to one file is taken for the way to all."""
        self._find = lru_cache(1 << 16)(self._find_under)
        self._spelled = lru_cache(1024)(self._spelled_from_folder)
        self._is_folder = lru_cache(None)(stores.is_folder)

    def locate(self, texts: pa.Array, rows: Rows) -> pa.Array:
        """Each row's file. A row whose file is missing is refused."""
        if self._root is None:
            self._settle(texts)
        root = self._reading.root or self._own if self._root is None else self._root
        if self._trusted_suffix is not None:
            return self._assumed(texts, root, self._trusted_suffix)
        files = translated(texts, lambda x: storable(self._find(root, x) or "")).cast(pa.string())
        is_missing = pc.equal(files, "").fill_null(False)
        rows.refuse(is_missing, lambda row: self._why(root, texts[row].as_py()), self._remedy)
        missing = [self._missing(root, each) for each in texts.filter(is_missing).to_pylist()]
        return pc.replace_with_mask(files, is_missing, pa.array(missing, pa.string()))

    def find_anywhere(self, texts: Sequence[str]) -> str | None:
        root = self._best_root(texts)
        return None if root is None else self._find(root, texts[0])

    def _settle(self, texts: pa.Array) -> None:
        if not len(texts := pc.unique(texts).drop_null()):
            return
        probed = texts[:: -(-len(texts) // _ROWS_PROBED)].to_pylist()
        relative = [each for each in probed if not (each.startswith("/") or stores.is_url(each))]
        self._root = self._best_root(relative or probed)
        if not (self._reading.data.lazy or any(map(stores.is_url, [self._own, probed[0]]))):
            self._root = self._root if relative else None
        elif self._root:
            text = next(each for each in probed if self._find(self._root, each))
            file = self._find(self._root, text) or ""
            if not (self._folder and file.startswith(self._folder.prefix)):
                suffix = posixpath.splitext(file)[1]
                self._trusted_suffix = "" if text.lower().endswith(suffix.lower()) else suffix
        elif self._root is None and len(texts) > _ROWS_PROBED:
            cause = self._why(self._reading.root or self._own, probed[0])
            cause += f", nor any of {len(probed) - 1} others that were tried"
            raise InputError(cause, path=self._listing, remedy=self._remedy)

    def _best_root(self, texts: Sequence[str]) -> str | None:
        """The current folder counts only where the corpus has none of the files."""
        given, own, here = self._candidates
        known = (*given, self._own, _ANYWHERE)
        for roots in (given, [*own, _ANYWHERE], here):
            best, most = None, 0
            for root in filter(lambda x: x in known or self._is_folder(x), roots):
                if (count := sum(bool(self._find(root, text)) for text in texts)) > most:
                    best, most = root, count
                if 2 * most > len(texts):
                    break
            if most:
                return best
        return None

    def _find_under(self, root: str, text: str) -> str | None:
        if root == _ANYWHERE:
            return self._find_under("/", text) if text.startswith("/") else self._by_ending(text)
        suffixes = self._reading.kind.suffixes
        for suffix in ("",) if stores.has_suffix(text, *suffixes) else ("", *suffixes[:10]):
            for spelling in path_spellings(text):
                if file := self._existing(self._joined(root, spelling + suffix)):
                    return file
        return None

    def _assumed(self, texts: pa.Array, start: str, suffix: str) -> pa.Array:
        texts = pc.replace_substring(texts, "\\", "/") if may_hold(texts, "\\") else texts
        texts = pc.binary_join_element_wise(texts, suffix, "") if suffix else texts
        below = pc.binary_join_element_wise(storable(start.rstrip("/")), texts, "/")
        files = pc.if_else(pc.starts_with(texts, "/"), texts, below)
        is_unusual = pa.array(matching(texts, _UNUSUAL, "$", "{", "//", "./"))
        unusual = [storable(self._joined(start, x)) for x in texts.filter(is_unusual).to_pylist()]
        return pc.replace_with_mask(files, is_unusual, pa.array(unusual, pa.string()))

    def _joined(self, start: str, text: str) -> str:
        return tidy(stores.join(start, _PLACEHOLDER.sub("", text)))

    def _existing(self, uri: str) -> str | None:
        folder = self._folder
        if folder and uri.startswith(folder.prefix):
            name = composed(uri.removeprefix(folder.prefix))
            if name in folder.names or stores.is_url(uri):
                return folder.blob(name).file if name in folder.names else None
        if not (stores.status(uri) if stores.is_url(uri) else os.path.isfile(uri)):  # noqa: PTH113
            return None
        parent, name = posixpath.split(uri)
        return f"{self._spelled(parent)}/{name}"

    def _spelled_from_folder(self, parent: str) -> str:
        """A file must have one name, though the list reaches it through another link."""
        folder = self._folder
        if folder and not (stores.is_url(parent) or f"{parent}/".startswith(folder.prefix)):
            real, root = os.path.realpath(parent), os.path.realpath(folder.uri)
            if f"{real}/".startswith(f"{root}/"):
                parent = folder.uri + real.removeprefix(root)
        return parent.rstrip("/")

    def _by_ending(self, text: str) -> str | None:
        """The only file in the data's folder whose path ends so, with or without its suffix."""
        if self._folder is None:
            return None
        ending = "/" + composed(text).replace("\\", "/")
        names = [
            name
            for name in self._by_stem.get(ending.rpartition("/")[2], ())
            if f"/{name}".endswith(ending) or f"/{name.rpartition('.')[0]}".endswith(ending)
        ]
        return self._folder.blob(names[0]).file if len(names) == 1 else None

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self._folder.names if self._folder else ():
            if name.lower().endswith(self._reading.kind.suffixes):
                names[stem_of(name)].append(name)
                names[name.rpartition("/")[2]].append(name)
        return names

    def _missing(self, root: str, text: str) -> str:
        if not stores.is_url(uri := stores.join(root or self._own, text)):
            self._reading.notes.watch(uri)
        return storable(uri)

    def _why(self, root: str, text: str) -> str:
        where = "" if root in (self._own, _ANYWHERE) or text.startswith("/") else f" in {root}"
        return f"there is no file {text[:200]!r}{where}"
