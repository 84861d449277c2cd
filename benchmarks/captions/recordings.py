"""Long recordings, joined from clips with noise and music between some, and their true times."""

import csv
from collections.abc import Collection, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

RATE = 16_000
_FAULTY_SHARE = 0.05
_INTERLUDE_SHARE = 0.06


class Clip(NamedTuple):
    path: Path
    speaker: str
    seconds: float
    text: str


class Sentence(NamedTuple):
    """A line of the text. One that nobody says has no times."""

    text: str
    start: float | None = None
    end: float | None = None
    """Of its clip, with the silence at the clip's edges."""
    onset: float | None = None
    """Where its voice begins."""


def clips_of(listing: Path, speakers: Collection[str] = ()) -> list[Clip]:
    with listing.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["transcript"]]
    return [
        Clip(
            listing.parent / row["path"], row["speaker"], float(row["duration"]), row["transcript"]
        )
        for row in rows
        if not speakers or row["speaker"] in speakers
    ]


def by_speaker(clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    ordered = sorted(clips, key=lambda clip: clip.speaker)
    return {name: list(own) for name, own in groupby(ordered, key=lambda clip: clip.speaker)}


def join(
    clips: Sequence[Clip], path: Path, *, seconds: float = np.inf, faulty: bool = False
) -> list[Sentence]:
    """Write the recording. A `faulty` text lacks 5% of the sentences, and has 5% of others."""
    rng, sentences = np.random.default_rng(0), []
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for clip in clips:
            if file.frames >= seconds * RATE:
                break
            draw = rng.random() if faulty else 1
            if draw < _FAULTY_SHARE:
                sentences.append(Sentence(clip.text))
                continue
            if rng.random() < _INTERLUDE_SHARE:
                file.write(_interlude(rng))
            file.write(rng.normal(0, 3e-4, round(rng.uniform(0.05, 0.6) * RATE)))
            samples, start = soundfile.read(clip.path)[0], file.frames / RATE
            file.write(samples.clip(-1, 1))
            if draw >= 2 * _FAULTY_SHARE:
                onset = start + voice_onset(samples)
                sentences.append(Sentence(clip.text, start, file.frames / RATE, onset))
    return sentences


def voice_onset(samples: np.ndarray) -> float:
    """The first 80 ms within 20 dB of the clip's loud frames. It owes nothing to a model."""
    hop = RATE // 100
    samples = samples[: len(samples) // hop * hop]
    is_loud = np.ones(len(samples) // hop, bool)
    # Hum is loud only as it is, and a breath only with its highs emphasized. A voice is in both.
    for signal in (samples, np.diff(samples, prepend=0) + 0.1 * samples):
        powers = np.square(signal.reshape(-1, hop)).mean(1)
        is_loud &= powers > max(np.quantile(powers, 0.95) / 100, np.quantile(powers, 0.1) * 8)
    return float(np.argmax(np.convolve(is_loud, np.ones(8), "valid") == 8)) * hop / RATE


def _interlude(rng: np.random.Generator) -> np.ndarray:
    """Two to twelve seconds of hiss, or of plucked chords."""
    beats, time = rng.integers(4, 25), np.arange(RATE // 2) / RATE
    if rng.random() < 0.5:
        return rng.normal(0, 0.03, beats * len(time))
    roots = 196 * 2 ** (rng.integers(0, 13, beats) / 12)
    partials = np.outer([1, 1.26, 1.5], [1, 2, 3]).ravel()
    chords = np.sin(2 * np.pi * roots[:, None, None] * partials[:, None] * time).sum(1)
    return (0.03 * chords * np.exp(-4 * time)).ravel()
