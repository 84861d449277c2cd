"""A recording with its labels, checked against the audio and preprocessed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from dalsegno.data.audio_lists import AudioEntry
from dalsegno.data.recordings import Recording, index_recordings
from dalsegno.errors import InputError
from dalsegno.families.diarization import spans
from dalsegno.families.diarization.data.config import CorpusConfig, Scope
from dalsegno.media.problems import Problems
from dalsegno.media.turns.annotations import Labels, Span, Turn

# Labelling tools round, and lossy codecs pad.
_SLACK_SECONDS = 1.0

Field = str | Labels


@dataclass(frozen=True)
class Entry:
    """What the label files say of a recording whose audio has not been opened yet."""

    name: str
    audio: Path
    labels: Labels | None
    regions: Labels | None = None
    database: str = ""
    scope: Scope = "file"
    classes: Sequence[str] | None = None
    """The classes that its labellers looked for, where that is known."""
    fields: Mapping[str, Field] = field(default_factory=dict)

    @property
    def group(self) -> str:
        return self.name

    @property
    def is_damaged(self) -> bool:
        parts = (self.labels, self.regions, *self.fields.values())
        return any(isinstance(part, Labels) and part.is_damaged for part in parts)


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

    @property
    def name(self) -> str:
        return self.entry.name

    def speaker(self, label: str) -> str:
        """A name that is equal between recordings only where the person is known to be."""
        owners = {
            "file": [self.entry.database, self.name],
            "database": [self.entry.database],
            "global": [],
        }
        return "/".join([*filter(None, owners[self.entry.scope]), label])


def open_conversations(
    entries: Sequence[Entry], config: CorpusConfig, problems: Problems
) -> list[Conversation]:
    listed = [AudioEntry(entry.audio, entry.name) for entry in entries]
    recordings = {each.path: each for each in index_recordings(listed, problems)}
    conversations = []
    for entry in entries:
        if entry.audio in recordings and not entry.is_damaged:
            with problems.noting():
                conversations.append(_conversation(entry, recordings[entry.audio], config))
    return conversations


def describe_conversations(conversations: Sequence[Conversation]) -> dict[str, float]:
    labelled = sum(spans.total(each.regions) for each in conversations)
    speech = sum(spans.total(spans.covered(each.turns)) for each in conversations)
    overlap = sum(spans.total(spans.overlapped(each.turns)) for each in conversations)
    speakers = {each.speaker(turn.label) for each in conversations for turn in each.turns}
    return {
        "files": len(conversations),
        "hours": round(labelled / 3600, 4),
        "speech_hours": round(speech / 3600, 4),
        "speakers": len(speakers),
        "overlap_share": round(overlap / speech, 4) if speech else 0.0,
    }


def _conversation(entry: Entry, recording: Recording, config: CorpusConfig) -> Conversation:
    seconds = recording.info.seconds
    regions = [(0.0, seconds)]
    turns = entry.labels.turns if entry.labels else []
    if entry.regions is not None:
        regions = spans.intersection(spans.covered(entry.regions.turns), regions)
        if not regions:
            raise _past_the_end("every region", entry.regions.path, entry.regions.line, recording)
    elif entry.labels is not None:
        for turn in turns:
            if turn.start > seconds + _SLACK_SECONDS:
                raise _past_the_end("the turn", entry.labels.path, turn.line, recording)
    if entry.labels is not None:
        regions = spans.difference(regions, spans.union(entry.labels.unscored))
    classes = None
    if entry.classes is not None:
        renamed = [config.rename.get(name, name) for name in entry.classes]
        classes = list(dict.fromkeys([*renamed, *config.unions, *config.intersections]))
    turns = spans.cropped(_preprocess(turns, config), regions)
    return Conversation(entry, recording, turns, regions, classes)


def _past_the_end(what: str, path: Path, line: int | None, recording: Recording) -> InputError:
    return InputError(
        f"{what} starts after the end of {recording.path.name}, "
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
