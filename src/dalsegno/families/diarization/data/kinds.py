"""Tells the data layer about labels in time: a registry's protocol, label files, or a column."""

import posixpath
from dataclasses import replace
from functools import partial
from pathlib import Path

from dalsegno import stores
from dalsegno.data.audio import AUDIO
from dalsegno.data.corpus import Corpus, open_corpus
from dalsegno.data.folders import Folder
from dalsegno.data.item import Item
from dalsegno.data.kind import Notes, Sidecars
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.entries import ENTRY_COLUMN, TRIALS_COLUMN, with_column
from dalsegno.families.diarization.data.label_files import LABEL_SUFFIXES, attach_labels
from dalsegno.families.diarization.data.protocols import SUBSETS, find_subsets
from dalsegno.families.diarization.data.registry import Registry, customary_registries, registry_in
from dalsegno.media.problems import Problems
from dalsegno.stores.blob import Blob

_TRIALS_FILE = "trials.txt"
# As in NeMo's manifests.
_FILE_COLUMNS = {".rttm": ("rttm_filepath", "rttm"), ".uem": ("uem_filepath", "uem")}


def open_labelled(config: CorpusConfig, split: Split, *, needs_turns: bool) -> Corpus:
    """Without `needs_turns`, a corpus may instead say who speaks in each whole item."""
    settings = config.model_dump(
        mode="json", include={"protocol", "registries", "mix", "audio_root"}
    )
    suffixes = LABEL_SUFFIXES if needs_turns else (*LABEL_SUFFIXES[:-1], _TRIALS_FILE)
    kind = replace(
        AUDIO,
        own_layout=partial(_read_protocol, config, needs_turns),
        sidecars=Sidecars(suffixes, partial(_pair, config, needs_turns)),
        revise=_require_turns if needs_turns else None,
        settings=("turns" if needs_turns else "voices", settings, config.path is None),
        scores_speakers=not needs_turns,
    )
    if _names_only_a_protocol(config):
        config = config.model_copy(update={"path": Path.cwd()})
    return open_corpus(config, kind, split)


def _names_only_a_protocol(config: CorpusConfig) -> bool:
    return config.path is None and not config.mix and bool(config.protocol or config.registries)


def _audio_root(config: CorpusConfig, place: str) -> Path | None:
    own = (
        each.audio_root for each in config.mix if str(each.path).rstrip("/") == place.rstrip("/")
    )
    return next(own, None) or config.audio_root


def _read_protocol(
    config: CorpusConfig, needs_turns: bool, place: str, notes: Notes
) -> list[Item] | None:
    own = (
        None if stores.is_url(place) or _names_only_a_protocol(config) else registry_in(Path(place))
    )
    if own is None and not _names_only_a_protocol(config):
        # A model remembers the protocol that it was trained on, and may be scored on a folder.
        if config.protocol is not None and not config.mix:
            notes.warn(f"{place} has no database.yml, so data.protocol is not used.")
        return None
    registry, name = _choose_protocol(config, [*config.registries, *filter(None, [own])])
    items = []
    for split, key in SUBSETS.items():
        problems = Problems()  # a test set whose audio is elsewhere must not stop training
        for subset in find_subsets(registry, name, key):
            subset = replace(subset, audio_root=_audio_root(config, place))
            with problems.noting():
                found = subset.items(problems, needs_turns=needs_turns)
                items += [replace(item, split=split) for item in found]
        items += [Item(Blob(place), name, split, problem=problem) for problem in problems]
    if not items:
        cause = f"the protocol {name} lists no recordings"
        raise registry.protocol(name.partition("@")[0]).error(
            cause, "Add a train subset with a uri."
        )
    return items


def _choose_protocol(config: CorpusConfig, files: list[Path]) -> tuple[Registry, str]:
    if config.protocol is not None and not config.mix:
        return Registry([*customary_registries(), *files]), config.protocol
    registry = Registry(files)
    if config.protocol is not None and config.protocol.partition("@")[0] in registry.protocols:
        return registry, config.protocol
    if len(registry.protocols) != 1:
        raise InputError(
            f"it defines {len(registry.protocols)} protocols",
            path=files[-1],
            remedy=f"Choose one with data.protocol=NAME: {', '.join(registry.protocols) or '-'}.",
        )
    return registry, next(iter(registry.protocols))


def _pair(
    config: CorpusConfig, needs_turns: bool, items: list[Item], files: dict[str, Blob], notes: Notes
) -> list[Item]:
    trials = [blob.file for name, blob in files.items() if posixpath.basename(name) == _TRIALS_FILE]
    # Beside single-speaker audio, a LAB file is usually a transcript.
    if needs_turns or any(name.lower().endswith("rttm") for name in files):
        name, blob = next(iter(files.items()))
        root = _audio_root(config, blob.file[: -len(name)])
        if not items and root is not None:
            labelled = attach_labels(_audio_under(root, notes), files, notes)
            reason = "in data.audio_root, but not labelled"
            return [
                each if _is_settled(each) else replace(each, skip_reason=reason)
                for each in labelled
            ]
        return [_with_turns(item) for item in attach_labels(items, files, notes)] if items else []
    notes.skip("label files, which only an RTTM file makes count", len(files) - len(trials))
    for file in trials:
        folder = file.removesuffix(_TRIALS_FILE)
        items = [
            with_column(item, TRIALS_COLUMN, file) if item.blob.file.startswith(folder) else item
            for item in items
        ]
    return items


def _audio_under(root: Path, notes: Notes) -> list[Item]:
    folder = Folder(str(root), notes.watch)
    names = (name for name in folder.names if name.lower().endswith(AUDIO.suffixes))
    return [Item(folder.blob(name), name) for name in names]


def _require_turns(items: list[Item], notes: Notes) -> list[Item]:
    """A list that was given as the data names its label files in columns."""
    files = {
        f"{posixpath.splitext(file)[0]}{suffix}": Blob(file)
        for item in items
        for suffix, columns in _FILE_COLUMNS.items()
        if item.listing and (text := item.label(*columns))
        for file in [posixpath.join(posixpath.dirname(item.listing), text)]
    }
    if files and not any(item.label(ENTRY_COLUMN) for item in items):
        for blob in files.values():
            notes.watch(blob.file)
        return [_with_turns(item) for item in attach_labels(items, files, notes)]
    if items and not any(map(_is_settled, items)):
        shared = posixpath.commonprefix([item.blob.file for item in items])
        raise InputError(
            "it has no turns: no RTTM file, label track, database.yml or column rttm_filepath",
            path=items[0].listing or posixpath.dirname(shared),
            remedy="`dalsegno diarization simulate` makes them from single-speaker audio.",
        )
    return [_with_turns(item) for item in items]


def _is_settled(item: Item) -> bool:
    return bool(item.label(ENTRY_COLUMN) or item.problem or item.skip_reason)


def _with_turns(item: Item) -> Item:
    if _is_settled(item):
        return item
    remedy = "Add its turns. If it holds no speech, put an empty RTTM of its name by it."
    return replace(
        item, problem=InputError("no RTTM file names it", path=str(item.blob), remedy=remedy)
    )
