"""What earlier releases stored must open whole. Never regenerate these files; add a version.

`v1` holds generated audio, a tiny `codec/dac` run on it that was stopped at step 5 of 8, the model
folder of that step, one recording's code file, and that file's tokens and decoded audio.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import dalsegno
from dalsegno.media.audio.files import read_audio
from tests.helpers import rows_with

VERSIONS = sorted(Path(__file__).parent.glob("v*"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_the_run_continues(stored):
    run = stored / "run"
    before = rows_with(run, "loss")
    assert dalsegno.status(run)["step"] == 5
    status = dalsegno.train(out=run, data=stored / "audio")
    assert (status["step"], status["finished"]) == (8, True)
    losses = rows_with(run, "loss")
    assert losses[:5] == before
    # It may take other batches now, but it goes on from what it had learned.
    expected = np.loadtxt(stored / "unbroken-losses.txt")
    np.testing.assert_allclose([row["loss"] for row in losses], expected, rtol=0.3)


def test_the_model_loads_and_encodes_as_it_did(stored):
    tokens = dalsegno.load(stored / "model").encode(stored / "audio" / "0.flac").tokens
    assert (np.asarray(tokens) == np.load(stored / "tokens.npy")).mean() > 0.95


def test_the_code_file_decodes_as_it_did(stored, cli):
    decoded = stored / "again.wav"
    result = cli("codec", "decode", stored / "model", stored / "codes.dsc", "--out", decoded)
    assert result.status == 0, result.err
    expected = read_audio(stored / "decoded.flac", 16_000)
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(read_audio(decoded, 16_000), expected, atol=1e-3)
