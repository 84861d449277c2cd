"""Turns a registry's protocol into entries."""

import glob
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

from dalsegno.data.folders import is_clutter
from dalsegno.data.splits import Split
from dalsegno.errors import InputError, suggest
from dalsegno.families.diarization.data.config import Scope
from dalsegno.families.diarization.data.conversations import Entry
from dalsegno.families.diarization.data.names import did_you_mean
from dalsegno.families.diarization.data.registry import Node, Registry
from dalsegno.media.problems import Problems
from dalsegno.media.text import find_listed_file
from dalsegno.media.turns import annotations
from dalsegno.media.turns.annotations import Labels, Trial, recording_id, without_audio_suffix

logger = logging.getLogger(__name__)

SUBSETS: dict[Split, str] = {"train": "train", "val": "development", "test": "test"}

_META_DATABASE = "X"
_PROTOCOL_KEYS = (*SUBSETS.values(), "scope", "classes", "versions")
_LIST_KEYS = ("uri", "uris")
_READERS = {
    ".rttm": annotations.read_rttm,
    ".uem": annotations.read_uem,
    ".lab": annotations.read_lab,
    ".map": annotations.read_map,
}


@dataclass(frozen=True)
class Subset:
    """One subset of a protocol that is not a meta protocol."""

    registry: Registry
    database: str
    node: Node
    settings: Mapping[str, Node]
    version: str

    def entries(self, problems: Problems) -> list[Entry]:
        keys = self.node.children()
        listing = next((keys[key] for key in _LIST_KEYS if key in keys), None)
        if listing is None:
            if "trial" in keys:
                return self._entries_of_trials(problems)
            raise self.node.error(f"{self.node.key} has no uri", "Add `uri: FILE.lst` under it.")
        path = self.file(listing)
        names = annotations.read_lst(path)
        fields = {
            key: _FieldReader(self, node, set(map(recording_id, names)), problems)
            for key, node in keys.items()
            if key not in (*_LIST_KEYS, "trial")
        }
        scope, classes = self._scope(), self._classes()
        entries = []
        for written, line in names.items():
            with problems.noting():
                name, audio = self._audio(written, path, line)
                values = {key: reader.read(name, path, line) for key, reader in fields.items()}
                labels, regions = values.pop("annotation", None), values.pop("annotated", None)
                entries.append(
                    Entry(name, audio, labels, regions, self.database, scope, classes, values)
                )
        return entries

    def trials(self, problems: Problems) -> list[Trial]:
        node = self.node.children().get("trial")
        return [] if node is None else annotations.read_trials(self.file(node), problems)

    def listed_ids(self) -> set[str]:
        """What any subset of the protocol lists."""
        subsets = [
            node.children() for key, node in self.settings.items() if key in SUBSETS.values()
        ]
        lists = [self.file(keys[key]) for keys in subsets for key in _LIST_KEYS if key in keys]
        return {recording_id(name) for path in lists for name in annotations.read_lst(path)}

    def file(self, node: Node, name: str = "") -> Path:
        text = self.filled(node.text(), name)
        try:
            return find_listed_file(text, path=node.path, line=None)
        except InputError:
            raise node.error(
                f"there is no file {text!r}", "Give a path relative to this file."
            ) from None

    def filled(self, template: str, name: str) -> str:
        values = {"uri": name, "database": self.database, "version": self.version}
        filled = re.sub(r"\{(uri|database|version)\}", lambda match: values[match[1]], template)
        return str(Path(filled).expanduser()) if filled.startswith("~/") else filled

    def _scope(self) -> Scope:
        node = self.settings.get("scope")
        if node is not None and node.text() not in get_args(Scope):
            raise node.error(f"{node.text()} is no scope", suggest(node.text(), get_args(Scope)))
        return "file" if node is None else cast(Scope, node.text())

    def _classes(self) -> list[str] | None:
        return self.settings["classes"].texts() if "classes" in self.settings else None

    def _entries_of_trials(self, problems: Problems) -> list[Entry]:
        named = {name: trial for trial in self.trials(problems) for name in trial[1:3]}
        entries = []
        for written, trial in named.items():
            with problems.noting():
                name, audio = self._audio(str(written), trial.path, trial.line)
                entries.append(Entry(name, audio, None, database=self.database))
        return entries

    def _audio(self, written: str, listing: Path, line: int) -> tuple[str, Path]:
        """The uri, less an extension that should not be there, and the one file that it names."""
        node = self.registry.databases.get(self.database)
        if node is None:
            raise self.node.error(
                f"the registry does not say where the audio of {self.database} is",
                f"Under Databases, add a line like `{self.database}: audio/{{uri}}.wav`.",
            )
        slashed = written.replace("\\", "/")
        for name in dict.fromkeys([slashed, without_audio_suffix(slashed)]):
            matches = [
                path for template in node.texts() for path in self._matches(node, template, name)
            ]
            found = list({path.resolve(): path for path in matches}.values())
            if len(found) == 1:
                return name, found[0]
            if found:
                cause = f"{written!r} could be {found[0]} or {found[1]}"
                raise InputError(cause, path=listing, line=line, remedy="Narrow the template.")
        raise InputError(
            f"the id {written!r} matches no audio file",
            path=listing,
            line=line,
            remedy=f"{node.path} looks for {' or '.join(node.texts())}.",
        )

    def _matches(self, node: Node, template: str, name: str) -> list[Path]:
        if "*" not in template:
            try:
                text = str(node.path.parent / self.filled(template, name))
                return [find_listed_file(text, path=node.path, line=None)]
            except InputError:
                return []
        pattern = self.filled(template.replace("\\", "/"), glob.escape(name))
        found = glob.glob(pattern, root_dir=node.path.parent, recursive=True)  # noqa: PTH207
        paths = [Path(each) for each in sorted(found)]
        return [node.path.parent / path for path in paths if not is_clutter(path.name)]


class _FieldReader:
    """One key of a subset: a file for all recordings, or a template with `{uri}`."""

    def __init__(
        self, subset: Subset, node: Node, listed: Collection[str], problems: Problems
    ) -> None:
        self._subset, self._node, self._listed, self._problems = subset, node, listed, problems
        self._suffix = Path(node.text()).suffix.lower()
        self._is_template = "{uri}" in node.text()
        is_timed = node.key.endswith((".annotation", ".annotated"))
        usable = [suffix for suffix in _READERS if not (is_timed and suffix == ".map")]
        if is_timed and self._suffix not in usable:
            raise node.error(f"{node.text()} cannot be read", f"Use one of {', '.join(usable)}.")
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


def find_subsets(registry: Registry, name: str, subset: str) -> list[Subset]:
    """What makes up a subset of `Database.Task.Protocol[@version]`. There may be nothing."""
    return list(_expand(registry, name, subset, ()))


def _expand(
    registry: Registry, name: str, subset: str, parents: tuple[str, ...]
) -> Iterator[Subset]:
    full_name, _, wanted_version = name.partition("@")
    protocol = registry.protocol(full_name)
    database, task, _ = full_name.split(".", 2)
    settings = protocol.children()
    if task == "Collection" and database != _META_DATABASE:
        if subset in ("train", "files"):
            yield Subset(registry, database, protocol, {"train": protocol}, "")
        return
    for key, node in settings.items():
        if key not in _PROTOCOL_KEYS:
            raise node.error(f"a protocol has no key {key}", suggest(key, _PROTOCOL_KEYS))
    if subset not in settings:
        return
    if database != _META_DATABASE:
        version = _version(protocol, settings, wanted_version)
        yield Subset(registry, database, settings[subset], settings, version)
        return
    if f"{name} {subset}" in parents:
        raise protocol.error(f"{full_name} includes itself", "Remove it from its own list.")
    for member, node in settings[subset].children().items():
        if member.partition("@")[0] not in registry.protocols:
            raise node.error(f"there is no protocol {member}", suggest(member, registry.protocols))
        for part in node.texts():
            found = list(_expand(registry, member, part, (*parents, f"{name} {subset}")))
            if not found:
                raise node.error(f"{member} has no {part} subset", suggest(part, SUBSETS.values()))
            yield from found


def _version(protocol: Node, settings: Mapping[str, Node], wanted: str) -> str:
    versions = settings["versions"].texts() if "versions" in settings else [""]
    if wanted and wanted not in versions:
        remedy = suggest(wanted, versions) if any(versions) else f"Leave out @{wanted}."
        raise protocol.error(f"the protocol has no version {wanted!r}", remedy)
    return wanted or versions[0]
