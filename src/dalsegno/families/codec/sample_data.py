"""Generated voices, in the layout that every codec preset reads: SPLIT/SPEAKER/NAME.wav."""

from pathlib import Path

import numpy as np

from dalsegno.media.audio.files import write_audio
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak

_RATE = 16_000
_SPEAKERS = 4
_RECORDINGS_OF_A_SPEAKER = {"train": 4, "val": 3, "test": 1}


def write_sample_data(folder: Path, preset: str) -> None:
    rng = np.random.default_rng(0)
    for speaker in range(_SPEAKERS):
        voice = Voice.draw(rng)
        for split, count in _RECORDINGS_OF_A_SPEAKER.items():
            for number in range(count):
                waveform = speak(random_vowels(4, rng), voice, _RATE, rng)
                name = f"voice{speaker}/{split}-{speaker}-{number}.wav"
                write_audio(folder / split / name, waveform, _RATE)
