"""One way in to labelled recordings, whether a folder or a registry holds them."""

import logging

from dalsegno.data.splits import Split, hold_out
from dalsegno.errors import InputError
from dalsegno.families.diarization.data.config import CorpusConfig
from dalsegno.families.diarization.data.conversations import (
    Conversation,
    Entry,
    open_conversations,
)
from dalsegno.families.diarization.data.folder import has_files, read_folder
from dalsegno.families.diarization.data.protocols import SUBSETS, Subset, find_subsets
from dalsegno.families.diarization.data.registry import (
    Registry,
    customary_registries,
    registry_in,
)
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Trial

logger = logging.getLogger(__name__)


class Corpus:
    def __init__(self, config: CorpusConfig, problems: Problems) -> None:
        self._config = config
        self._problems = problems
        self._protocol = _choose_protocol(config)
        self._folder: dict[Split, list[Entry]] = {}
        if self._protocol is None:
            if not has_files(config.root, ".rttm", ".lab"):
                raise InputError(
                    "it is not a folder with RTTM files or a database.yml",
                    path=config.root,
                    remedy="`dalsegno diarization simulate` makes one from single-speaker audio.",
                )
            self._folder = read_folder(config.root, config.scope, problems)

    def has(self, split: Split) -> bool:
        """Whether the data itself names this split."""
        return split in self._folder or bool(self._subsets(split))

    def named(self, split: Split) -> list[Conversation]:
        """A split as the data names it, with nothing held out."""
        return open_conversations(self._entries(split), self._config, self._problems)

    def conversations(self, split: Split) -> list[Conversation]:
        """Without a validation split, a stable share of the training files takes its place."""
        if split in ("test", "all") or self.has("val"):
            entries = self._entries(split)
        else:
            entries = self._entries("train")
            held_out = hold_out(entries, self._config.holdout)
            entries = [each for each in entries if (each.name in held_out) == (split == "val")]
        for subset in self._subsets(split):
            if "annotation" not in subset.node.children():
                cause = f"{subset.node.key} has no annotation"
                raise subset.node.error(cause, "Add `annotation: FILE.rttm` under it.")
        conversations = open_conversations(entries, self._config, self._problems)
        if self._problems and not conversations and (entries or split == "train"):
            raise self._problems.as_error()
        return conversations

    def trials(self, split: Split) -> list[Trial]:
        return [trial for subset in self._subsets(split) for trial in subset.trials(self._problems)]

    def _entries(self, split: Split) -> list[Entry]:
        if self._protocol is not None:
            subsets = self._subsets(split)
            return [entry for subset in subsets for entry in subset.entries(self._problems)]
        return [entry for name in _parts(split) for entry in self._folder.get(name, [])]

    def _subsets(self, split: Split) -> list[Subset]:
        if self._protocol is None:
            return []
        registry, name = self._protocol
        return [
            each for part in _parts(split) for each in find_subsets(registry, name, SUBSETS[part])
        ]


def is_corpus(config: CorpusConfig) -> bool:
    """Whether the data has labels in time, as opposed to one speaker for each file."""
    if config.path is None:
        return config.protocol is not None or bool(config.registries)
    # Beside single-speaker audio, a LAB file is usually a transcript.
    return registry_in(config.root) is not None or has_files(config.root, ".rttm")


def _parts(split: Split) -> list[Split]:
    return list(SUBSETS) if split == "all" else [split]


def _choose_protocol(config: CorpusConfig) -> tuple[Registry, str] | None:
    if config.path is None and is_corpus(config):
        own = []
    elif (found := registry_in(config.root)) is not None:
        own = [found]
    else:
        # A model remembers the protocol that it was trained on, and may be scored on a folder.
        if config.protocol is not None:
            logger.warning("%s has no database.yml, so data.protocol is not used.", config.root)
        return None
    named = [*config.registries, *own]
    if config.protocol is not None:
        return Registry([*customary_registries(), *named]), config.protocol
    registry = Registry(named)
    if len(registry.protocols) != 1:
        raise InputError(
            f"it defines {len(registry.protocols)} protocols",
            path=named[-1],
            remedy=f"Choose one with data.protocol=NAME: {', '.join(registry.protocols) or '-'}.",
        )
    return registry, next(iter(registry.protocols))


def held_out_conversations(
    config: CorpusConfig, split: Split | None, *, usual: Split
) -> tuple[Split, list[Conversation]]:
    """What to tune or score a pipeline on. Data with no splits is taken whole."""
    problems = Problems(skip_bad=config.skip_bad)
    corpus = Corpus(config, problems)
    if split is None:
        # Thresholds must not be fitted on test data, nor a score mix in training data.
        has_splits = corpus.has("val") or corpus.has("test")
        split = usual if corpus.has(usual) else "val" if has_splits else "all"
    conversations = corpus.conversations(split)
    problems.settle()
    for problem in problems:
        logger.warning("Left out %s", problem.summary)
    if not conversations:
        raise InputError(
            f"it has no {split} recordings",
            path=config.path,
            remedy="Give held-out data, or choose another --split.",
        )
    return split, conversations
