"""Stretches of one speaker, from single-speaker files or from labelled conversations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from dalsegno.data.audio_lists import SPLIT_LIST_SUFFIXES
from dalsegno.data.recordings import Recording, find_recordings
from dalsegno.data.splits import Split, hold_out, read_split, split_location
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE, spans
from dalsegno.families.diarization.data.config import CorpusConfig
from dalsegno.families.diarization.data.conversations import Conversation
from dalsegno.families.diarization.data.corpus import Corpus, is_corpus
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Trial, read_trials

_TRIALS_FILE = "trials.txt"
_LARGEST_HOLDOUT = 0.5
_SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Utterance:
    recording: Recording
    speaker: str | None
    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def name(self) -> str:
        """What splitting knows it by: its file's name, if it starts the file."""
        return f"{self.recording.name}@{self.start}" if self.start else self.recording.name

    @property
    def group(self) -> str:
        return self.speaker or self.name


def read_utterances(
    config: CorpusConfig, split: Split, problems: Problems
) -> tuple[list[Utterance], list[Trial]]:
    """One split, and its trial list if it has one. Speakers are held out whole."""
    if is_corpus(config):
        return _from_corpus(Corpus(config, problems), config.holdout, split)
    root = config.root
    place_of = partial(split_location, root, list_suffixes=SPLIT_LIST_SUFFIXES)
    if split == "all" and any(place_of(name) for name in _SPLITS):
        # Otherwise the split folders would be taken for speakers.
        whole = config.model_copy(update={"holdout": 0})
        return [each for name in _SPLITS for each in read_utterances(whole, name, problems)[0]], []

    @cache
    def read(place: Path) -> list[Utterance]:
        return [_whole(each) for each in find_recordings(place, problems)]

    def part(name: Split, share: float) -> list[Utterance]:
        return read_split(root, name, read, holdout=share, list_suffixes=SPLIT_LIST_SUFFIXES)

    share = config.holdout
    if split in ("train", "val") and place_of("val") is None:
        share = _share_for_two_speakers(lambda share: part("val", share), share)
    place = place_of(split) if split != "train" else None
    if place is not None and (place / _TRIALS_FILE).is_file():
        return part(split, share), read_trials(place / _TRIALS_FILE, problems)
    return part(split, share), []


def by_speaker(utterances: Sequence[Utterance], problems: Problems) -> dict[str, list[Utterance]]:
    grouped: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        if utterance.speaker is None:
            remedy = "Give each speaker a subfolder, or use a table with a speaker column."
            cause = "nothing says who speaks in it"
            problems.add(InputError(cause, path=utterance.recording.path, remedy=remedy))
        else:
            grouped.setdefault(utterance.speaker, []).append(utterance)
    return dict(sorted(grouped.items()))


def _from_corpus(corpus: Corpus, share: float, split: Split) -> tuple[list[Utterance], list[Trial]]:
    is_held_out = split in ("train", "val") and not corpus.has("val")
    conversations = corpus.named("train" if is_held_out else split)
    trials = corpus.trials(split) if split != "train" else []
    if trials:
        return [_whole(each.recording) for each in conversations], trials
    utterances = [part for each in conversations for part in _lone_turns(each)]
    if not is_held_out:
        return utterances, []

    def held_out(share: float) -> list[Utterance]:
        names = hold_out(utterances, share)
        return [each for each in utterances if each.name in names]

    validation = held_out(_share_for_two_speakers(held_out, share))
    taken = {each.name for each in validation}
    return validation if split == "val" else [u for u in utterances if u.name not in taken], []


def _whole(recording: Recording) -> Utterance:
    return Utterance(recording, recording.speaker, 0, recording.info.length(RATE))


def _lone_turns(conversation: Conversation) -> list[Utterance]:
    """The turns, less the time that they share."""
    shared = spans.overlapped(conversation.turns)
    recording = conversation.recording
    return [
        Utterance(recording, conversation.speaker(label), round(start * RATE), round(end * RATE))
        for label, times in spans.by_label(conversation.turns).items()
        for start, end in spans.difference(times, shared)
    ]


def _share_for_two_speakers(held_out: Callable[[float], list[Utterance]], share: float) -> float:
    """An error rate needs pairs of different speakers, so small data sets give up more."""
    while 0 < share < _LARGEST_HOLDOUT and len({each.speaker for each in held_out(share)}) < 2:
        share += 0.01
    return share
