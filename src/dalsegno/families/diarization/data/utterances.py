"""Stretches of one speaker, from single-speaker items or from labelled conversations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dalsegno.data.audio import Recording
from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.data.manifest import Manifest
from dalsegno.data.sharing import warn_once
from dalsegno.data.splits import Split, Splits, divide
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.conversations import Conversation, conversation_of
from dalsegno.families.diarization.data.entries import ENTRY_COLUMN, TRIALS_COLUMN
from dalsegno.families.diarization.data.kinds import open_labelled
from dalsegno.families.diarization.data.label_files import read_blob
from dalsegno.media.problems import Problems
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Trial, read_trials
from dalsegno.storage import digest_json
from dalsegno.stores.blob import Blob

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

    def as_item(self) -> Item:
        item = replace(self.recording.item, speaker=self.speaker, labels={})
        if self.stop is None:
            return item
        return replace(item, part_of=item.recording, start=self.start / RATE, end=self.stop / RATE)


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
    is_whole = split != "train" and bool(_trial_files(corpus, split))
    parts = range(len(corpus.parts))
    found = [_of_part(config, corpus, part, is_whole=is_whole) for part in parts]
    if split == "train" and has_conversations(corpus):
        found = _divided(config, corpus, found)["train"]
    elif split == "val" and not all(found):
        training = open_voices(config, "train")
        if has_conversations(training):
            drawn = _divided(config, training, [_of_part(config, training, n) for n in parts])
            found = [own or turns for own, turns in zip(found, drawn["val"], strict=True)]
    return [each for own in found for each in own]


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


def _divided(
    config: CorpusConfig, training: Corpus, parts: list[list[Utterance]]
) -> dict[str, list[list[Utterance]]]:
    """Conversations with no validation split give one once they are cut into turns."""
    validated = open_voices(config.model_copy(update={"skip_bad": True}), "val").parts
    corpora = []
    for utterances, part, val in zip(parts, training.parts, validated, strict=True):
        is_settled = val.rows or not training[part.rows[0]].label(ENTRY_COLUMN)
        items = (replace(each.as_item(), line=row) for row, each in enumerate(utterances))
        corpora.append(Splits(Manifest.of(items), Manifest() if is_settled else None))
    divide(corpora, config.holdout, training.kind)
    for warning in (warning for each in corpora for warning in each.warnings):
        warn_once(warning)
    return {
        split: [
            [utterances[item.line] for item in getattr(divided, split)]
            for utterances, divided in zip(parts, corpora, strict=True)
        ]
        for split in ("train", "val")
    }


def _lone_turns(conversation: Conversation) -> list[Utterance]:
    """The turns, less the time that they share."""
    together = spans.overlapped(conversation.turns)
    recording, part = conversation.recording, conversation.part
    return [
        Utterance(
            recording, conversation.speaker(label), part, round(start * RATE), round(end * RATE)
        )
        for label, times in spans.by_label(conversation.turns).items()
        for start, end in spans.difference(times, together)
    ]
