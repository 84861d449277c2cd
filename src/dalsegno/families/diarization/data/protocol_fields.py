"""Reads the label files that one key of a protocol's subset names."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

from dalsegno.errors import InputError
from dalsegno.families.diarization.data.names import did_you_mean
from dalsegno.families.diarization.data.registry import Node
from dalsegno.media.problems import Problems
from dalsegno.media.turns import annotations
from dalsegno.media.turns.annotations import Labels, recording_id

logger = logging.getLogger(__name__)

_READERS = {
    ".rttm": annotations.read_rttm,
    ".uem": annotations.read_uem,
    ".lab": annotations.read_lab,
    ".map": annotations.read_map,
}
TIMED_SUFFIXES = {"annotation": (".rttm", ".lab", ".txt"), "annotated": (".uem", ".lab")}


class SubsetFiles(Protocol):
    def file(self, node: Node, name: str = "") -> Path: ...
    def filled(self, template: str, name: str) -> str: ...
    def listed_ids(self) -> set[str]: ...


class FieldReader:
    """One key of a subset: a file for all recordings, or a template with `{uri}`."""

    def __init__(
        self, subset: SubsetFiles, node: Node, listed: Collection[str], problems: Problems
    ) -> None:
        self._subset, self._node, self._listed, self._problems = subset, node, listed, problems
        self._suffix = Path(node.text()).suffix.lower()
        self._is_template = "{uri}" in node.text()
        key = node.key.rpartition(".")[2]
        if key in TIMED_SUFFIXES and self._suffix not in TIMED_SUFFIXES[key]:
            raise node.error(
                f"{node.text()} cannot be read as {key}",
                "annotation takes the turns, as .rttm or .lab; annotated the regions, as .uem.",
            )
        if key == "annotation" and self._suffix == ".txt":
            self._suffix = ".lab"
        if self._suffix == ".lab" and not self._is_template:
            raise node.error("a LAB file holds one recording", "Put {uri} in its path.")
        self._shared = None
        if self._suffix in _READERS and not self._is_template:
            self._shared = self._open("")
            if self._suffix == ".rttm":
                self._warn_of_strays(self._shared[1])

    def read(self, name: str, listing: Path, line: int) -> Any:
        if self._suffix not in _READERS:  # such as a transcript, which no task here reads
            return self._subset.filled(self._node.text(), name)
        path, content = self._shared or self._open(name)
        if isinstance(content, Labels):
            return content
        key = recording_id(name)
        if key in content:
            return content[key]
        if self._is_template and (short := key.rpartition("/")[2]) in content:
            return content[short]
        strays = [other for other in content if self._is_template or other not in self._listed]
        if self._suffix == ".rttm" and not strays:
            return Labels(path, None)
        remedy = "Make the ids equal."
        if self._suffix == ".rttm":
            remedy += f" If it holds no speech, add the line `SPKR-INFO {key} 1 <NA> <NA>`."
        raise InputError(
            f"{path.name} does not name {name!r}",
            path=listing,
            line=line,
            remedy=did_you_mean(key, strays, remedy),
        )

    def _open(self, name: str) -> tuple[Path, Any]:
        path = self._subset.file(self._node, name)
        return path, _READERS[self._suffix](path, self._problems)

    def _warn_of_strays(self, content: Mapping[str, Labels]) -> None:
        """Subsets may share a file, so a mistyped id shows only as one that none of them lists."""
        strays = content.keys() - self._listed
        if strays and (strays := strays - self._subset.listed_ids()):
            name = min(strays, key=lambda stray: content[stray].line or 0)
            place = f"{content[name].path}, line {content[name].line}"
            logger.warning("%s: no subset lists %r (%d such ids).", place, name, len(strays))
