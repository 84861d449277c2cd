"""Labelled conversations made from recordings of one speaker each."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dalsegno.augmentation import signals
from dalsegno.config import Section
from dalsegno.config.section import Share
from dalsegno.data.splits import Split
from dalsegno.errors import InputError
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.data import CorpusConfig
from dalsegno.families.diarization.data.utterances import (
    Utterance,
    by_speaker,
    open_voices,
    read_utterances,
)
from dalsegno.media.audio.files import write_audio
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Span, Turn, format_rttm
from dalsegno.messages import ProgressTimer
from dalsegno.storage import building_folder, require_unused

logger = logging.getLogger(__name__)

_FRAME = RATE // 50
_FRAME_SECONDS = _FRAME / RATE
_SHORTEST_PAUSE_SECONDS = 0.3
_SHORTEST_TURN_SECONDS = 0.5
_CUT_SEARCH_SECONDS = 0.4
_OVERLAP_SECONDS = 0.8
_SPEECH_DECIBELS = -28
_LEVEL_SPREAD_DECIBELS = 3
_NOISE_BELOW_DECIBELS = (20, 40)
_PIECE_SAMPLES = 20 * RATE
_FADE = np.linspace(0, 1, RATE // 200, dtype=np.float32)


class Simulation(Section):
    count: PositiveInt = 100
    """How many conversations to make."""
    seconds: float = Field(default=60, ge=1, le=7200)
    """No turn starts after this, once everyone has spoken."""
    reuse: bool = False
    """Use a speaker's audio again once it runs out. By default that speaker falls silent."""
    min_speakers: PositiveInt = 2
    """The fewest speakers in a conversation."""
    max_speakers: PositiveInt = 4
    """The most speakers in a conversation."""
    turn_seconds: PositiveFloat = 3.0
    """The median length of a turn."""
    pause_seconds: float = Field(default=0.5, ge=0, le=600)
    """The mean pause between turns that do not overlap."""
    overlap: Share = 0.25
    """The share of turns that start before the previous one ends."""
    seed: NonNegativeInt = 0
    """The same seed gives the same conversations."""

    @model_validator(mode="after")
    def _check_speakers(self) -> Self:
        if self.min_speakers > self.max_speakers:
            raise ValueError("min_speakers should be at most max_speakers")
        return self


class _Speech(NamedTuple):
    """One turn's audio, which starts and ends with speech."""

    waveform: np.ndarray
    spoken: list[Span]


def simulate(
    data: CorpusConfig, out: Path, settings: Simulation, split: Split = "train"
) -> dict[str, Any]:
    """Write a FLAC and an RTTM file for each conversation into the new folder `out`."""
    require_unused(out)
    speakers = read_speakers(data, split)
    if len(speakers) < settings.min_speakers:
        everyone = speakers if split == "all" else read_speakers(data, "all")
        own = "" if split == "all" else f", {len(speakers)} of them in its {split} split"
        raise InputError(
            f"it has {len(everyone)} speakers{own}, and a conversation needs "
            f"{settings.min_speakers}",
            path=data.path,
            remedy="Give each speaker a subfolder of audio, lower --min-speakers, or choose "
            "another --split.",
        )
    seconds = speech = overlap = 0.0
    timer = ProgressTimer()
    with building_folder(out) as folder:
        for number in range(settings.count):
            rng = np.random.default_rng([settings.seed, number])
            waveform, turns = converse(speakers, settings, rng)
            name = f"conversation-{number:04d}"
            write_audio(folder / f"{name}.flac", waveform, RATE)
            (folder / f"{name}.rttm").write_bytes(format_rttm({name: turns}).encode())
            seconds += len(waveform) / RATE
            speech += spans.total(spans.covered(turns))
            overlap += spans.total(spans.overlapped(turns))
            if timer.is_due():
                logger.info("Made %d of %d conversations.", number + 1, settings.count)
    _read_piece.cache_clear()
    return {
        "folder": str(out),
        "conversations": settings.count,
        "speakers": len(speakers),
        "hours": round(seconds / 3600, 4),
        "speech_hours": round(speech / 3600, 4),
        "overlap_share": round(overlap / speech, 4),
    }


def read_speakers(data: CorpusConfig, split: Split) -> dict[str, list[Utterance]]:
    corpus = open_voices(data, split)
    speakers = by_speaker(read_utterances(data, corpus, split), corpus.problems)
    corpus.problems.settle()
    for problem in corpus.problems:
        logger.warning("Left out %s", problem.summary)
    return speakers


def find_speech(waveform: np.ndarray) -> list[Span]:
    """Where a clean recording is loud, with short pauses counted as speech."""
    levels = _levels(waveform)
    if not len(levels):
        return []
    quiet, loud = np.percentile(levels, [5, 95])
    threshold = max(np.clip(quiet + 9, loud - 30, loud - 12), -80)
    loud_runs = [
        (a * _FRAME_SECONDS, b * _FRAME_SECONDS) for a, b in spans.runs(levels > threshold)
    ]
    joined = spans.union(loud_runs, bridge=_SHORTEST_PAUSE_SECONDS)
    return [(start, end) for start, end in joined if end - start > 0.1]


def converse(
    speakers: Mapping[str, Sequence[Utterance]], settings: Simulation, rng: np.random.Generator
) -> tuple[np.ndarray, list[Turn]]:
    wanted = rng.integers(settings.min_speakers, min(settings.max_speakers, len(speakers)) + 1)
    names = list(speakers)
    supplies: dict[str, Iterator[_Speech]] = {}
    upcoming: dict[str, _Speech] = {}
    for name in (names[index] for index in rng.permutation(len(names))):
        supplies[name] = _turns_of(speakers[name], settings, rng)
        if (first := next(supplies[name], None)) is not None:
            upcoming[name] = first
        if len(upcoming) == wanted:
            break
    if len(upcoming) < settings.min_speakers:
        raise InputError(
            f"only {len(upcoming)} speakers have half a second of speech",
            remedy="Check that the recordings are not silent.",
        )

    placed: list[tuple[int, np.ndarray]] = []
    turns: list[Turn] = []
    waiting, previous = list(upcoming), None
    end = previous_seconds = 0.0
    while waiting or end < settings.seconds:
        others = [name for name in upcoming if name != previous or wanted == 1]
        if not others:
            break
        name = waiting.pop(0) if waiting else others[rng.integers(len(others))]
        speech = upcoming.pop(name)
        if (following := next(supplies[name], None)) is not None:
            upcoming[name] = following
        seconds = len(speech.waveform) / RATE
        gap = rng.exponential(settings.pause_seconds)
        if previous not in (None, name) and rng.random() < settings.overlap:
            gap = -min(rng.exponential(_OVERLAP_SECONDS), previous_seconds / 2, seconds / 2)
        start = round(end + gap, 3)
        placed.append((round(start * RATE), speech.waveform))
        turns += [Turn(start + first, start + last, name) for first, last in speech.spoken]
        end, previous, previous_seconds = start + seconds, name, seconds

    length = round((end + rng.exponential(settings.pause_seconds)) * RATE) + _FRAME
    # Pauses of digital silence would teach a model nothing about real ones.
    mixture = signals.coloured_noise(length, rng.uniform(0, 2), RATE, rng)
    noise_level = _SPEECH_DECIBELS - rng.uniform(*_NOISE_BELOW_DECIBELS)
    mixture *= signals.amplitude(noise_level) / signals.rms(mixture)
    for offset, waveform in placed:
        mixture[offset : offset + len(waveform)] += waveform
    return mixture / max(np.abs(mixture).max(), 1), turns


def _turns_of(
    utterances: Sequence[Utterance], settings: Simulation, rng: np.random.Generator
) -> Iterator[_Speech]:
    """One speaker's audio at one level, cut into turns. Audio that is reused is cut anew."""
    level = signals.amplitude(_SPEECH_DECIBELS + rng.uniform(-1, 1) * _LEVEL_SPREAD_DECIBELS)
    pieces = [(u, start) for u in utterances for start in range(u.start, u.end, _PIECE_SAMPLES)]
    goes_on = True
    while goes_on:
        goes_on = False
        for index in rng.permutation(len(pieces)):
            waveform, spoken = _read_piece(*pieces[index])
            stretches = list(_stretches(waveform, spoken, settings.turn_seconds, rng))
            for number in np.roll(np.arange(len(stretches)), rng.integers(len(stretches) or 1)):
                times = stretches[number]
                start, end = times[0][0], times[-1][1]
                turn = waveform[round(start * RATE) : round(end * RATE)] * level
                turn[: len(_FADE)] *= _FADE
                turn[-len(_FADE) :] *= _FADE[::-1]
                yield _Speech(turn, [(first - start, last - start) for first, last in times])
                goes_on = settings.reuse


def _stretches(
    waveform: np.ndarray, spoken: list[Span], median_seconds: float, rng: np.random.Generator
) -> Iterator[list[Span]]:
    """The speech in consecutive turns, each cut at the quietest moment near its drawn end."""
    levels = _levels(waveform)
    while spoken:
        start = spoken[0][0]
        cut = start + _SHORTEST_TURN_SECONDS + rng.lognormal(np.log(median_seconds), 0.6) * 0.85
        if cut < spoken[-1][1] - _SHORTEST_TURN_SECONDS - _CUT_SEARCH_SECONDS:
            first = round(cut / _FRAME_SECONDS)
            near = levels[first : first + round(_CUT_SEARCH_SECONDS / _FRAME_SECONDS)]
            cut = (first + int(near.argmin())) * _FRAME_SECONDS
        else:
            cut = spoken[-1][1]
        times = spans.intersection(spoken, [(start, cut)])
        if spans.total(times) >= _SHORTEST_TURN_SECONDS:
            yield times
        spoken = spans.difference(spoken, [(start, cut)])


@lru_cache(maxsize=400)  # at most 512 MB
def _read_piece(utterance: Utterance, start: int) -> tuple[np.ndarray, list[Span]]:
    """Audio whose speech has a level of 1, and where that speech is."""
    waveform = utterance.recording.read_crop(
        RATE, start, min(_PIECE_SAMPLES, utterance.end - start)
    )
    spoken = find_speech(waveform)
    parts = [waveform[round(first * RATE) : round(last * RATE)] for first, last in spoken]
    return waveform / signals.rms(np.concatenate(parts)) if parts else waveform, spoken


def _levels(waveform: np.ndarray) -> np.ndarray:
    frames = waveform[: len(waveform) // _FRAME * _FRAME].reshape(-1, _FRAME)
    return 10 * np.log10(frames.var(axis=1) + 1e-12)
