import numpy as np
import pytest
import soundfile

import dalsegno
from dalsegno.config import DataConfig


def test_crops_are_the_files_own_samples(tmp_path):
    ramp = np.arange(8000, dtype=np.float32) / 8000
    for name, samples in {"train/a/long.wav": ramp, "train/b/short.wav": ramp[:100]}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / name, samples, 8000, "FLOAT")
    source = dalsegno.AudioSource(
        DataConfig(path=tmp_path, holdout=0), "train", rate=8000, seconds=0.5
    )
    rng = np.random.default_rng(0)
    long, short = source.collate([source.example(index, rng) for index in (0, 1)], rng).numpy()
    assert long[0] > 0
    assert long == pytest.approx(long[0] + ramp[:4000])
    assert short.tolist() == [*ramp[:100].tolist(), *[0] * 3900]
    assert source.recording(1).speaker == "b"
