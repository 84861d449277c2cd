"""Made-up speech whose every frame is a known letter."""

import string

import numpy as np

from dalsegno.families.speech.data.vocabulary import Vocabulary

FRAME = 0.02
VOCABULARY = Vocabulary.of_characters(string.ascii_lowercase)


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)

    def word():
        return "".join(rng.choice(list(string.ascii_lowercase), rng.integers(2, 8)))

    return [" ".join(word() for _ in range(rng.integers(7, 10))) for _ in range(count)]


def speak(lines, errors=0.0):
    """Each frame's token, and each line's start and end. A share of the letters is misheard."""
    rng, path, times = np.random.default_rng(len(lines[0])), [0] * 40, []
    for line in lines:
        start = len(path)
        for token in VOCABULARY.encode(line):
            path += [rng.integers(3, 29) if token > 2 and rng.random() < errors else token, 0, 0]
        times.append((start * FRAME, (len(path) - 2) * FRAME))
        path += [2] + [0] * 39
    return np.array(path), times
