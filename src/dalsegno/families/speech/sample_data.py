"""Generated speech: strings of vowels to pre-train on, and labelled ones to probe with."""

from pathlib import Path

import numpy as np

from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.files import write_audio
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak

_WORDS = ("aia", "eue", "ioi", "oao")
# Speakers, and the utterances of each. Validation on under ten examples would be warned of.
_SPLITS = {"train": (6, 8), "test": (2, 8), "val": (2, 5)}


def write_sample_data(folder: Path, preset: str) -> None:
    """For each split, a folder by speaker, and a list with a `word` and a `transcript` column.

    Each utterance starts with its word, and other vowels follow. For `speech/classify`, the word
    is the `label`.
    """
    rng = np.random.default_rng(0)
    for split, (speaker_count, takes) in _SPLITS.items():
        rows = [f"path,speaker,{'label' if preset == 'speech/classify' else 'word'},transcript"]
        for speaker in (f"{split}-voice-{number}" for number in range(speaker_count)):
            voice = Voice.draw(rng)
            for take in range(takes):
                word = _WORDS[take % len(_WORDS)]
                vowels = word + random_vowels(int(rng.integers(3)), rng)
                name = f"{split}/{speaker}/{take}-{vowels}.flac"
                write_audio(folder / name, speak(vowels, voice, SAMPLE_RATE, rng), SAMPLE_RATE)
                rows.append(f"{name},{speaker},{word},{vowels}")
        (folder / f"{split}.csv").write_text("\n".join([*rows, ""]))
