"""Generated speech: strings of vowels to pre-train on, and labelled ones to probe with."""

from pathlib import Path

import numpy as np

from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.files import write_audio
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak

_WORDS = ("aia", "eue", "ioi", "oao")
_SPEAKERS = {"train": 6, "test": 2}
_UTTERANCES_OF_A_SPEAKER = 8


def write_sample_data(folder: Path, preset: str) -> None:
    """`train/` and `test/` by speaker, and lists of them with a `word` and a `transcript` column.

    Each utterance starts with its word, and other vowels follow. For `speech/classify`, the word
    is the `label`.
    """
    rng = np.random.default_rng(0)
    for split, speaker_count in _SPEAKERS.items():
        rows = [f"path,speaker,{'label' if preset == 'speech/classify' else 'word'},transcript"]
        for speaker in (f"{split}-voice-{number}" for number in range(speaker_count)):
            voice = Voice.draw(rng)
            for take in range(_UTTERANCES_OF_A_SPEAKER):
                word = _WORDS[take % len(_WORDS)]
                vowels = word + random_vowels(int(rng.integers(3)), rng)
                name = f"{split}/{speaker}/{take}-{vowels}.flac"
                write_audio(folder / name, speak(vowels, voice, SAMPLE_RATE, rng), SAMPLE_RATE)
                rows.append(f"{name},{speaker},{word},{vowels}")
        (folder / f"{split}.csv").write_text("\n".join([*rows, ""]))
