"""Turns a registry's protocol into items."""

import difflib
import glob
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from dalsegno.data.folders import is_clutter
from dalsegno.data.item import Item
from dalsegno.data.splits import Split
from dalsegno.errors import InputError, suggest
from dalsegno.families.diarization.config.data import Scope
from dalsegno.families.diarization.data.entries import TRIALS_COLUMN, Entry, with_column
from dalsegno.families.diarization.data.protocol_fields import TIMED_SUFFIXES, FieldReader
from dalsegno.families.diarization.data.registry import Node, Registry
from dalsegno.media.problems import Problems
from dalsegno.media.text import find_listed_file
from dalsegno.media.turns import annotations
from dalsegno.media.turns.annotations import recording_id, without_audio_suffix
from dalsegno.stores.blob import Blob

# The keys of pyannote's format.
SUBSETS: dict[Split, str] = {"train": "train", "val": "development", "test": "test"}

_META_DATABASE = "X"
_PROTOCOL_KEYS = (*SUBSETS.values(), "scope", "classes", "versions")
_LIST_KEYS = ("uri", "uris")
_SUBSET_KEYS = (*_LIST_KEYS, *TIMED_SUFFIXES, "trial")


@dataclass(frozen=True)
class Subset:
    """One subset of a protocol that is not a meta protocol."""

    registry: Registry
    database: str
    node: Node
    settings: Mapping[str, Node]
    version: str
    audio_root: Path | None = None
    """Where the audio templates start, if not at their own file."""

    def items(self, problems: Problems, *, needs_turns: bool) -> list[Item]:
        keys = self.node.children()
        _refuse_mistyped(keys)
        if needs_turns and "annotation" not in keys:
            cause = f"{self.node.key} has no annotation"
            raise self.node.error(cause, "Add `annotation: FILE.rttm` under it.")
        items = self._listed_items(keys, problems)
        if "trial" not in keys:
            return items
        return [with_column(each, TRIALS_COLUMN, str(self.file(keys["trial"]))) for each in items]

    def _listed_items(self, keys: Mapping[str, Node], problems: Problems) -> list[Item]:
        listing = next((keys[key] for key in _LIST_KEYS if key in keys), None)
        if listing is None:
            if "trial" in keys:
                return self._items_of_trials(self.file(keys["trial"]), problems)
            raise self.node.error(f"{self.node.key} has no uri", "Add `uri: FILE.lst` under it.")
        path = self.file(listing)
        names = annotations.read_lst(path)
        fields = {
            key: FieldReader(self, node, set(map(recording_id, names)), problems)
            for key, node in keys.items()
            if key not in (*_LIST_KEYS, "trial")
        }
        scope, classes = self._scope(), self._classes()
        items = []
        for written, line in names.items():
            with problems.noting():
                name, audio = self._audio(written, path, line)
                values = {key: reader.read(name, path, line) for key, reader in fields.items()}
                labels, regions = values.pop("annotation", None), values.pop("annotated", None)
                entry = Entry(labels, regions, self.database, scope, classes, values)
                items.append(entry.attached(Item(Blob(str(audio.absolute())), name)))
        return items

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

    def _items_of_trials(self, path: Path, problems: Problems) -> list[Item]:
        trials = annotations.read_trials(path, problems)
        items = []
        for written, line in {name: each.line for each in trials for name in each[1:3]}.items():
            with problems.noting():
                name, audio = self._audio(str(written), path, line)
                entry = Entry(None, database=self.database)
                items.append(entry.attached(Item(Blob(str(audio.absolute())), name)))
        return items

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
        root = self.audio_root or node.path.parent
        if "*" not in template:
            try:
                text = str(root / self.filled(template, name))
                return [find_listed_file(text, path=node.path, line=None)]
            except InputError:
                return []
        pattern = self.filled(template.replace("\\", "/"), glob.escape(name))
        found = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        paths = [Path(each) for each in sorted(found)]
        return [root / path for path in paths if not is_clutter(path.name)]


def _refuse_mistyped(keys: Mapping[str, Node]) -> None:
    """Any other key is a field of the user's own, so a slip would lose the labels in silence."""
    absent = [key for key in _SUBSET_KEYS if key not in keys]
    for key, node in keys.items():
        if key in _SUBSET_KEYS:
            continue
        meant = difflib.get_close_matches(key.lower(), absent, n=1, cutoff=0.85)
        if "annotated" in absent and str(node.value).lower().endswith(".uem"):
            meant = ["annotated"]
        if meant:
            remedy = f"Did you mean {meant[0]}? A field of your own needs a name less like it."
            raise node.error(f"a subset has no key {key}", remedy)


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
