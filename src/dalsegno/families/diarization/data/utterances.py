"""Stretches of one speaker, from single-speaker items or from labelled conversations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dalsegno.data.audio import Recording
from dalsegno.data.blob import Blob
from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.data.manifest import Manifest
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.conversations import Conversation, conversation_of
from dalsegno.families.diarization.data.entries import ENTRY_COLUMN, TRIALS_COLUMN
from dalsegno.families.diarization.data.kinds import open_labelled, two_speakers_held_out
from dalsegno.families.diarization.data.label_files import read_blob
from dalsegno.media.problems import Problems
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Trial, read_trials
from dalsegno.storage import digest_json

TOO_SHORT = "no longer than task.min_turn_seconds"


@dataclass(frozen=True, eq=False)
class Utterance:
    recording: Recording
    speaker: str | None
    part: int = 0
    """Its corpus in a mix."""
    start: int = 0
    stop: int | None = None
    """None is the recording's end, which lazy data must open a file to learn."""

    @property
    def end(self) -> int:
        return self.recording.info.length(RATE) if self.stop is None else self.stop

    @property
    def length(self) -> int:
        return self.end - self.start


def open_voices(config: CorpusConfig, split: Split) -> Corpus:
    return open_labelled(config, split, needs_turns=False)


def has_conversations(corpus: Corpus) -> bool:
    return any(corpus[part.rows[0]].label(ENTRY_COLUMN) for part in corpus.parts if part.rows)


def speaker_prefix(corpus: Corpus, part: int, config: CorpusConfig) -> str:
    """Speaker 19 of one corpus is not speaker 19 of another, unless `data.scope` says so."""
    is_apart = len(corpus.parts) > 1 and config.scope != "global"
    return f"{corpus.parts[part].name}/" if is_apart else ""


def read_utterances(config: CorpusConfig, corpus: Corpus, split: Split) -> list[Utterance]:
    """Those of `corpus`, which is that split. Speakers are held out whole."""
    found = []
    for number, part in enumerate(corpus.parts):
        if part.rows and split != "train":
            found += _of_part(config, corpus, number, is_whole=bool(_trial_files(corpus, split)))
        elif split in ("train", "val"):
            found += _around_holdout(config, corpus, number, split)
    return found


def read_own_trials(corpus: Corpus, split: Split) -> list[Trial]:
    """From `trials.txt` in the split's folder, or from a protocol."""
    files = _trial_files(corpus, split)
    return [
        trial for file in files for trial in read_blob(read_trials, Blob(file), corpus.problems)
    ]


def by_speaker(utterances: Sequence[Utterance], problems: Problems) -> dict[str, list[Utterance]]:
    grouped: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        if utterance.speaker is None:
            problems.add(no_speaker(utterance.recording.item))
        else:
            grouped.setdefault(utterance.speaker, []).append(utterance)
    return dict(sorted(grouped.items()))


def long_enough(
    utterances: Sequence[Utterance], seconds: float, problems: Problems, passed_over: dict[str, int]
) -> list[Utterance]:
    kept, short = [], 0
    for utterance in utterances:
        with problems.noting():
            if utterance.length > seconds * RATE:
                kept.append(utterance)
            else:
                short += 1
    if short:
        passed_over[TOO_SHORT] = short
    return kept


def digest_utterances(utterances: Sequence[Utterance]) -> str:
    return digest_json([[u.recording.digest, u.speaker, u.start, u.end] for u in utterances])


def describe_utterances(utterances: Sequence[Utterance]) -> dict[str, Any]:
    return {
        "utterances": len(utterances),
        "hours": round(sum(each.length for each in utterances) / RATE / 3600, 4),
        "speakers": len({each.speaker for each in utterances} - {None}),
    }


def no_speaker(item: Item) -> InputError:
    remedy = "Give each speaker a subfolder, or use a table with a speaker column."
    return InputError("nothing says who speaks in it", path=str(item.blob), remedy=remedy)


def _trial_files(corpus: Corpus, split: Split) -> list[str]:
    """A list counts only for the split that it was written for, and not in a mix."""
    if len(corpus.parts) > 1 or not len(corpus) or (corpus[0].split or "all") != split:
        return []
    return corpus.label_values(TRIALS_COLUMN)


def _of_part(
    config: CorpusConfig, corpus: Corpus, part: int, *, is_whole: bool = False
) -> list[Utterance]:
    found, prefix = [], speaker_prefix(corpus, part, config)
    for row in corpus.parts[part].rows:
        item = corpus[row]
        if is_whole or not item.label(ENTRY_COLUMN):
            found.append(Utterance(Recording(item), item.speaker and prefix + item.speaker, part))
            continue
        with corpus.problems.noting():
            found += _lone_turns(conversation_of(corpus, row, part, config, needs_speakers=True))
    return found


def _around_holdout(
    config: CorpusConfig, corpus: Corpus, part: int, split: Split
) -> list[Utterance]:
    """Where conversations have no validation split, some of their speakers are held out."""
    training = corpus if split == "train" else open_voices(config, "train")
    rows = training.parts[part].rows
    if not training[rows[0]].label(ENTRY_COLUMN):
        return _of_part(config, corpus, part)
    utterances = _of_part(config, training, part)
    glance = config.model_copy(update={"lazy": True, "skip_bad": True})
    if split == "train" and open_voices(glance, "val").parts[part].rows:
        return utterances
    is_held_out = two_speakers_held_out(Manifest.of(map(_as_item, utterances)), config.holdout)
    return [
        each for each, held in zip(utterances, is_held_out, strict=True) if held == (split == "val")
    ]


def _as_item(utterance: Utterance) -> Item:
    item = utterance.recording.item
    name = f"{item.name}@{utterance.start}" if utterance.start else item.name
    return replace(item, name=name, speaker=utterance.speaker, group=None, labels={})


def _lone_turns(conversation: Conversation) -> list[Utterance]:
    """The turns, less the time that they share."""
    shared = spans.overlapped(conversation.turns)
    recording, part = conversation.recording, conversation.part
    return [
        Utterance(
            recording, conversation.speaker(label), part, round(start * RATE), round(end * RATE)
        )
        for label, times in spans.by_label(conversation.turns).items()
        for start, end in spans.difference(times, shared)
    ]
