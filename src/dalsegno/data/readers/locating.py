"""Finds the files that a list names, however it spells them."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from dalsegno.data import stores
from dalsegno.data.folders import Folder
from dalsegno.data.kind import Reading
from dalsegno.data.readers.kaldi import CONVERT
from dalsegno.data.splits import stem_of
from dalsegno.errors import InputError
from dalsegno.media.text import composed, storable

# Where Common Voice, LJSpeech, COCO, Flickr and their like keep the files, beside the list.
_USUAL_FOLDERS = ("clips", "wavs", "wav", "audio", "images", "Images", "Flicker8k_Dataset")
_PLACEHOLDER = re.compile(r"^(\$\w+|\{\w+\})/")  # SpeechBrain's $data_root and {data_root}
_UNUSUAL = r"^[$\{]|//|(^|/)\.\.?/"
_ROWS_PROBED = 20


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
        self._own = posixpath.dirname(listing)
        here = [] if stores.is_url(listing) else [posixpath.abspath(".")]
        self._starts = [reading.root, *here, self._own] if reading.root else [self._own, *here]
        above = [self._own, folder.place if folder else posixpath.dirname(self._own)]
        own_names = [part := stem_of(listing).removeprefix("captions_"), f"images/{part}"]
        others = [f"{each}/{name}" for each in above for name in (*own_names, *_USUAL_FOLDERS)]
        self._other_starts = [*others[: len(others) // 2], above[1], *others[len(others) // 2 :]]
        self._habit: tuple[str, str] | None = None
        """The folder and the suffix with which the last file was found."""
        self._trusted: tuple[str, str] | None = None
        self.find = lru_cache(1 << 16)(self._find)
        self._spelled = lru_cache(1024)(self._spelled_from_folder)
        self._is_folder = lru_cache(None)(stores.is_folder)

    def locate(self, texts: pa.Array) -> tuple[pa.Array, list[str | None]]:
        """Each row's file, and for each row, if any file is missing, what is wrong with it."""
        if way := self._trusted_way(texts):
            return self._assumed(texts, *way), []
        encoded = texts.dictionary_encode()
        files, causes = [], []
        for text in encoded.dictionary.to_pylist():
            file = self.find(text)
            files.append(storable(file or self._missing(text)))
            causes.append(None if file else self._why(text))
        wrong = pa.array(causes).take(encoded.indices).to_pylist() if any(causes) else []
        return pa.array(files, pa.string()).take(encoded.indices), wrong

    def remedy(self, cause: str) -> str:
        if "command" in cause:
            return CONVERT
        if self._reading.root:
            return "Check data.audio_root."
        return (
            "Give a path that is absolute or relative to the list's folder, or set data.audio_root."
        )

    def _find(self, text: str) -> str | None:
        for spelling in _spellings(text):
            for start, suffix in self._ways(spelling):
                if file := self._existing(self._joined(start, spelling + suffix)):
                    self._habit = start, suffix
                    return file
        return self._by_ending(text)

    def _trusted_way(self, texts: pa.Array) -> tuple[str, str] | None:
        """In a lazy list, the way to one file is taken for the way to all."""
        if self._trusted is None and len(texts := texts.drop_null()):
            probed = texts[:: -(-len(texts) // _ROWS_PROBED)].to_pylist()
            if not (self._reading.is_lazy or any(map(stores.is_url, [self._own, probed[0]]))):
                return None
            file = next(filter(None, map(self._find, probed)), None)
            if file is None and len(texts) > _ROWS_PROBED:
                cause = (
                    f"{self._why(probed[0])}, nor any of {len(probed) - 1} others that were tried"
                )
                raise InputError(cause, path=self._listing, remedy=self.remedy(cause))
            if file and not (self._folder and file.startswith(self._folder.prefix)):
                self._trusted = self._habit
        return self._trusted

    def _assumed(self, texts: pa.Array, start: str, suffix: str) -> pa.Array:
        texts = pc.binary_join_element_wise(pc.replace_substring(texts, "\\", "/"), suffix, "")
        below = pc.binary_join_element_wise(storable(start.rstrip("/")), texts, "/")
        files = pc.if_else(pc.starts_with(texts, "/"), texts, below)
        is_unusual = pc.match_substring_regex(texts, _UNUSUAL).fill_null(False)
        unusual = [
            storable(self._joined(start, each)) for each in texts.filter(is_unusual).to_pylist()
        ]
        return pc.replace_with_mask(files, is_unusual, pa.array(unusual, pa.string()))

    def _ways(self, text: str) -> Iterator[tuple[str, str]]:
        """The list's own folder always comes first, and then whatever served last."""
        yield from ((start, "") for start in self._starts)
        if self._habit:
            yield self._habit
        is_id = not text.lower().endswith(self._reading.kind.suffixes)
        for start in filter(self._is_folder, [*self._starts, *self._other_starts]):
            for suffix in ("", *self._reading.kind.suffixes[:10]) if is_id else ("",):
                yield start, suffix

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

    def _missing(self, text: str) -> str:
        places = [stores.join(start, text) for start in self._starts]
        for place in places:
            if not stores.is_url(place):
                self._reading.notes.watch(place)
        return places[0]

    def _why(self, text: str) -> str:
        if text.endswith("|") or text.startswith("|"):
            return "it is a piped command, and commands in lists are never run"
        where = f" in {self._reading.root}" if self._reading.root else ""
        return f"there is no file {text[:200]!r}{where}"


def _spellings(text: str) -> Iterator[str]:
    yield text
    if "\\" in text or not text.isascii():
        for slashed in (text, text.replace("\\", "/")):
            yield from (unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
