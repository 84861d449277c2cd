"""A recording with its labels, checked against the audio and preprocessed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from dalsegno.data.audio import Recording
from dalsegno.data.corpus import Corpus
from dalsegno.data.item import Item
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.entries import Entry
from dalsegno.families.diarization.data.kinds import open_labelled
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Span, Turn

logger = logging.getLogger(__name__)

# Labelling tools round, and lossy codecs pad.
_SLACK_SECONDS = 1.0
# A turn that outlasts its audio this many times over is in other units, such as milliseconds.
_IMPLAUSIBLE_FACTOR = 10


@dataclass(frozen=True)
class Conversation:
    entry: Entry
    recording: Recording
    turns: list[Turn]
    """Sorted, within the regions, and with no label overlapping itself."""
    regions: list[Span]
    """Here no label means silence. Elsewhere it means unknown."""
    classes: Sequence[str] | None
    """The entry's classes under their new names."""
    owner: str
    """Among whom its labels are unique: its own name, its database's, or nobody's."""
    part: int
    """Its corpus in a mix."""

    @property
    def name(self) -> str:
        return self.recording.name

    def speaker(self, label: str) -> str:
        """A name that is equal between recordings only where the person is known to be."""
        return f"{self.owner}/{label}" if self.owner else label


def read_conversations(
    config: CorpusConfig, split: Split, *, needs_speakers: bool = False
) -> tuple[Corpus, list[Conversation]]:
    """One split. What is left out is among the corpus's problems."""
    corpus = open_labelled(config, split, needs_turns=True)
    found = []
    for number, part in enumerate(corpus.parts):
        for row in part.rows:
            with corpus.problems.noting():
                found.append(conversation_of(corpus, row, number, config, needs_speakers))
    if len(corpus) and not found:
        raise corpus.problems.as_error()
    corpus.problems.settle()
    return corpus, found


def held_out_conversations(
    config: CorpusConfig, split: Split | None, *, usual: Split
) -> tuple[Split, list[Conversation]]:
    """What to tune or score a pipeline on. Data with no splits is taken whole."""
    if split is None:
        # Thresholds must not be fitted on test data, nor a score mix in training data.
        glance = config.model_copy(update={"lazy": True, "skip_bad": True, "holdout": 0})
        held: list[Split] = ["val", "test"]
        stated = [each for each in held if len(open_labelled(glance, each, needs_turns=True))]
        split = usual if usual in stated else "val" if stated else "all"
    corpus, conversations = read_conversations(config, split, needs_speakers=True)
    for problem in corpus.problems:
        logger.warning("Left out %s", problem.summary)
    if not conversations:
        raise InputError(
            f"it has no {split} recordings",
            path=config.path,
            remedy="Give held-out data, or choose another --split.",
        )
    return split, conversations


def describe_conversations(conversations: Sequence[Conversation]) -> dict[str, float]:
    labelled = sum(spans.total(each.regions) for each in conversations)
    speech = sum(spans.total(spans.covered(each.turns)) for each in conversations)
    overlap = sum(spans.total(spans.overlapped(each.turns)) for each in conversations)
    speakers = {each.speaker(turn.label) for each in conversations for turn in each.turns}
    return {
        "recordings": len(conversations),
        "hours": round(labelled / 3600, 4),
        "speech_hours": round(speech / 3600, 4),
        "speakers": len(speakers),
        "overlap_share": round(overlap / speech, 4) if speech else 0.0,
    }


def conversation_of(
    corpus: Corpus, row: int, part: int, config: CorpusConfig, needs_speakers: bool
) -> Conversation:
    recording = Recording(corpus[row])
    entry = _entry_of(recording.item, needs_speakers)
    seconds = recording.info.seconds
    regions = [(0.0, seconds)]
    turns = entry.labels.turns if entry.labels else []
    if entry.regions is not None:
        regions = spans.intersection(spans.covered(entry.regions.turns), regions)
        if not regions:
            place = (entry.regions.path, entry.regions.line)
            raise _past_the_end("every region starts", *place, recording)
    if entry.labels is not None:
        for turn in turns:
            if turn.start > seconds + _SLACK_SECONDS:
                raise _past_the_end("the turn starts", entry.labels.path, turn.line, recording)
            if turn.end > _IMPLAUSIBLE_FACTOR * (seconds + _SLACK_SECONDS):
                raise _past_the_end("the turn ends long", entry.labels.path, turn.line, recording)
        regions = spans.difference(regions, spans.union(entry.labels.unscored))
    classes = None
    if entry.classes is not None:
        renamed = [config.rename.get(name, name) for name in entry.classes]
        classes = list(dict.fromkeys([*renamed, *config.unions, *config.intersections]))
    turns = spans.cropped(_preprocess(turns, config), regions)
    database = [corpus.parts[part].name if len(corpus.parts) > 1 else "", entry.database]
    owners = {"file": [*database, recording.name], "database": database, "global": []}
    owner = "/".join(filter(None, owners[entry.scope or config.scope]))
    return Conversation(entry, recording, turns, regions, classes, owner, part)


def _entry_of(item: Item, needs_speakers: bool) -> Entry:
    entry = Entry.of(item)
    if entry is None:
        raise item.error("it has no turns", "Shards cannot hold them. Use audio files and RTTM.")
    if needs_speakers and entry.labels and entry.labels.unnamed_line:
        raise InputError(
            "the label has no name, so it says that someone speaks but not who",
            path=entry.labels.path,
            line=entry.labels.unnamed_line,
            remedy="Name each label after its speaker. Unnamed ones can train diarization/vad.",
        )
    return entry


def _past_the_end(what: str, path: Path, line: int | None, recording: Recording) -> InputError:
    return InputError(
        f"{what} after the end of {recording.path.name}, "
        f"which lasts {recording.info.seconds:.1f} s",
        path=path,
        line=line,
        remedy="Check that the times are in seconds, and that the labels belong to this audio.",
    )


def _preprocess(turns: Sequence[Turn], config: CorpusConfig) -> list[Turn]:
    def rounded(time: float) -> float:
        step = config.resolution_seconds
        return time if step is None else round(time / step) * step

    times = spans.by_label(
        Turn(rounded(turn.start), rounded(turn.end), config.rename.get(turn.label, turn.label))
        for turn in turns
    )
    for label, members in config.unions.items():
        times[label] = spans.union(span for member in members for span in times.get(member, []))
    for label, members in config.intersections.items():
        times[label] = reduce(spans.intersection, (times.get(member, []) for member in members))
    return spans.as_turns(times)
