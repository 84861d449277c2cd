import numpy as np
import pytest

from dalsegno.media.audio.files import write_audio
from dalsegno.media.turns.annotations import Turn, format_rttm


@pytest.fixture
def write(tmp_path):
    """`write(name, content)` makes a file: audio from seconds, RTTM from a dict, or text."""

    def call(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int | float):
            rng = np.random.default_rng(list(name.encode()))
            write_audio(path, 0.1 * rng.standard_normal(round(content * 16_000)), 16_000)
        elif isinstance(content, dict):
            turns = {key: [Turn(*turn) for turn in value] for key, value in content.items()}
            path.write_text(format_rttm(turns))
        else:
            path.write_text(content)
        return path

    return call
