"""Synthetic voices: in a folder for each speaker, or taking turns in labelled conversations."""

from pathlib import Path

import numpy as np

from dalsegno.families.diarization import RATE
from dalsegno.media.audio.files import write_audio
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak
from dalsegno.media.turns.annotations import Turn, format_rttm

_CONVERSATIONS = {"train": 8, "val": 2, "test": 2}
_SPEAKERS = {"train": 6, "val": 3, "test": 3}
_SECONDS = 8


def write_sample_data(folder: Path, preset: str) -> None:
    rng = np.random.default_rng(0)
    for split, count in _SPEAKERS.items():
        pitches = np.geomspace(95, 260, count) * rng.uniform(0.96, 1.04, count)
        scales = rng.permutation(np.linspace(0.8, 1.25, count))
        voices = {f"{split}-voice-{n}": Voice(pitches[n], scales[n]) for n in range(count)}
        if "embedding" in preset:
            for name, voice in voices.items():
                for number in range(3):
                    waveform = speak(random_vowels(6, rng), voice, RATE, rng)
                    write_audio(folder / split / name / f"{number}.flac", waveform, RATE)
            continue
        for number in range(_CONVERSATIONS[split]):
            pair = {str(name): voices[name] for name in rng.permutation(list(voices))[:2]}
            waveform, turns = _converse(pair, rng)
            if "multilabel" in preset:
                turns = [Turn(turn.start, turn.end, "speech") for turn in turns]
                turns.append(_add_music(waveform, rng))
            name = f"{split}-{number}"
            write_audio(folder / split / f"{name}.flac", waveform, RATE)
            (folder / split / f"{name}.rttm").write_text(format_rttm({name: turns}))


def _converse(voices: dict[str, Voice], rng: np.random.Generator) -> tuple[np.ndarray, list[Turn]]:
    """The speakers alternate, and every third turn starts before the last one ends."""
    waveform = 1e-3 * rng.standard_normal(_SECONDS * RATE)
    turns: list[Turn] = []
    start = rng.uniform(0.2, 0.6)
    while start < _SECONDS - 0.5:
        name = list(voices)[len(turns) % len(voices)]
        first = round(start * RATE)
        speech = speak(random_vowels(int(rng.integers(4, 7)), rng), voices[name], RATE, rng)
        speech = speech[: len(waveform) - first]
        waveform[first : first + len(speech)] += speech
        turns.append(Turn(start, (first + len(speech)) / RATE, name))
        start = turns[-1].end + (-0.4 if len(turns) % 3 == 2 else rng.uniform(0.3, 0.8))
    return waveform, turns


def _add_music(waveform: np.ndarray, rng: np.random.Generator) -> Turn:
    start = rng.uniform(0, _SECONDS - 3)
    time = np.arange(3 * RATE) / RATE
    chord = rng.uniform(3200, 3600) * np.array([[1], [1.25], [1.5]])
    waveform[round(start * RATE) :][: len(time)] += 0.05 * np.sin(2 * np.pi * chord * time).sum(0)
    return Turn(start, start + 3, "music")
