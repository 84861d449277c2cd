"""Finds the files that a list names, however it spells them. All its paths have one root."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno import stores
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Reading
from dalsegno.data.lists.rows import CONVERT
from dalsegno.data.manifest import may_hold
from dalsegno.data.split_names import stem_of
from dalsegno.errors import InputError
from dalsegno.media.text import composed, storable

# Where Common Voice, LJSpeech, COCO, Flickr and their like keep the files, beside the list.
_USUAL_FOLDERS = ("clips", "wavs", "wav", "audio", "images", "Images", "Flicker8k_Dataset")
_PLACEHOLDER = re.compile(r"^(\$\w+|\{\w+\})/")  # SpeechBrain's $data_root and {data_root}
_UNUSUAL = r"^[$\{]|//|(^|/)\.\.?/"
_ROWS_PROBED = 20
_ANYWHERE = ""
"""As a root: wherever in the data's folder only one path ends so."""


def tidy(place: str) -> str:
    """Without `.` and `..`, unless a link makes them mean something else."""
    if stores.is_url(place):
        return place
    above, climbs, below = place.rpartition("/../")
    return posixpath.normpath(f"{_climbed(above + climbs)}/{below}" if climbs else place)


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
        above = (own, folder.place if folder else posixpath.dirname(own))
        self._candidates = (
            [reading.root] if reading.root else [],
            [f"{each}/{name}".rstrip("/") or "/" for each in above for name in below],
            [] if stores.is_url(listing) else [posixpath.abspath(".")],
        )
        self._root: str | None = None
        self._trusted_suffix: str | None = None
        """In a lazy list, the way to one file is taken for the way to all."""
        self._find = lru_cache(1 << 16)(self._find_under)
        self._spelled = lru_cache(1024)(self._spelled_from_folder)
        self._is_folder = lru_cache(None)(stores.is_folder)

    def locate(self, texts: pa.Array) -> tuple[pa.Array, list[str | None]]:
        """Each row's file, and for each row, if any file is missing, what is wrong with it."""
        if self._root is None:
            self._settle(texts)
        root = self._reading.root or self._own if self._root is None else self._root
        if self._trusted_suffix is not None:
            return self._assumed(texts, root, self._trusted_suffix), []
        encoded = texts.dictionary_encode()
        files, causes = [], []
        for text in encoded.dictionary.to_pylist():
            file = self._find(root, text)
            files.append(storable(file or self._missing(root, text)))
            causes.append(None if file else self._why(root, text))
        wrong = pa.array(causes).take(encoded.indices).to_pylist() if any(causes) else []
        return pa.array(files, pa.string()).take(encoded.indices), wrong

    def find_anywhere(self, texts: Sequence[str]) -> str | None:
        root = self._best_root(texts)
        return None if root is None else self._find(root, texts[0])

    def remedy(self, cause: str) -> str:
        if "command" in cause:
            return CONVERT
        if self._reading.root:
            return "Check data.audio_root."
        return (
            "Give a path that is absolute or relative to the list's folder, or set data.audio_root."
        )

    def _settle(self, texts: pa.Array) -> None:
        if not len(texts := pc.unique(texts).drop_null()):
            return
        probed = texts[:: -(-len(texts) // _ROWS_PROBED)].to_pylist()
        relative = [each for each in probed if not (each.startswith("/") or stores.is_url(each))]
        self._root = self._best_root(relative or probed)
        if not (self._reading.is_lazy or any(map(stores.is_url, [self._own, probed[0]]))):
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
            raise InputError(cause, path=self._listing, remedy=self.remedy(cause))

    def _best_root(self, texts: Sequence[str]) -> str | None:
        """The current folder counts only where the corpus has none of the files."""
        given, own, here = self._candidates
        for roots in (given, [*own, _ANYWHERE], here):
            best, most = None, 0
            for root in (
                r for r in roots if r in (*given, self._own, _ANYWHERE) or self._is_folder(r)
            ):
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
            for spelling in _spellings(text):
                if file := self._existing(self._joined(root, spelling + suffix)):
                    return file
        return None

    def _assumed(self, texts: pa.Array, start: str, suffix: str) -> pa.Array:
        texts = pc.replace_substring(texts, "\\", "/") if may_hold(texts, "\\") else texts
        texts = pc.binary_join_element_wise(texts, suffix, "") if suffix else texts
        below = pc.binary_join_element_wise(storable(start.rstrip("/")), texts, "/")
        files = pc.if_else(pc.starts_with(texts, "/"), texts, below)
        if not may_hold(texts, "$", "{", "//", "./"):
            return files
        is_unusual = pc.match_substring_regex(texts, _UNUSUAL).fill_null(False)
        unusual = [
            storable(self._joined(start, each)) for each in texts.filter(is_unusual).to_pylist()
        ]
        return pc.replace_with_mask(files, is_unusual, pa.array(unusual, pa.string()))

    def _joined(self, start: str, text: str) -> str:
        return tidy(stores.join(start, _PLACEHOLDER.sub("", text)))

    def _existing(self, place: str) -> str | None:
        folder = self._folder
        if folder and place.startswith(folder.prefix):
            name = composed(place.removeprefix(folder.prefix))
            if name in folder or stores.is_url(place):
                return folder.blob(name).file if name in folder else None
        if not (stores.status(place) if stores.is_url(place) else os.path.isfile(place)):  # noqa: PTH113
            return None
        parent, name = posixpath.split(place)
        return f"{self._spelled(parent)}/{name}"

    def _spelled_from_folder(self, parent: str) -> str:
        """A file must have one name, though the list reaches it through another link."""
        if (
            self._folder is None
            or stores.is_url(parent)
            or f"{parent}/".startswith(self._folder.prefix)
        ):
            return parent.rstrip("/")
        real, root = os.path.realpath(parent), os.path.realpath(self._folder.place)
        is_inside = f"{real}/".startswith(f"{root}/")
        return (self._folder.place + real.removeprefix(root) if is_inside else parent).rstrip("/")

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
        if not stores.is_url(place := stores.join(root or self._own, text)):
            self._reading.notes.watch(place)
        return place

    def _why(self, root: str, text: str) -> str:
        if text.endswith("|") or text.startswith("|"):
            return "it is a piped command, and commands in lists are never run"
        where = "" if root in (self._own, _ANYWHERE) or text.startswith("/") else f" in {root}"
        return f"there is no file {text[:200]!r}{where}"


def _spellings(text: str) -> Iterator[str]:
    yield text
    if "\\" in text or not text.isascii():
        for slashed in (text, text.replace("\\", "/")):
            yield from (unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
