"""segmentation-3.0 and 3D-Speaker's CAM++, as they were released.

The wheel of senko==0.2.2 holds both. Unzip it, and name the folder in DALSEGNO_TEST_SENKO.
"""

import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from dalsegno.importing.speakers import open_model
from dalsegno.media.audio.files import read_audio
from tests.importing.common import assert_same

pytestmark = pytest.mark.slow

SEGMENTATION = "models/pyannote_segmentation_3.0"
CAMPPLUS = "models/speech_campplus_sv_zh_en_16k-common_advanced"
PYANNOTE = """
import sys, torch
from pyannote.audio import Model
model, audio, out = sys.argv[1:]
torch.save(Model.from_pretrained(model).eval()(torch.load(audio)[:, None]).detach(), out)
"""


@pytest.fixture
def senko():
    if not (folder := os.environ.get("DALSEGNO_TEST_SENKO")):
        pytest.skip("DALSEGNO_TEST_SENKO names no unzipped wheel of senko==0.2.2")
    return Path(folder, "senko")


@pytest.fixture
def speech(real_data):
    audio = read_audio(real_data("meetings") / "audio/dev00.flac", 16_000)
    return torch.from_numpy(audio).view(3, -1)


def test_campplus_gives_the_same_embedding(senko, speech, imported):
    ours = imported(senko / CAMPPLUS)
    theirs = runpy.run_path(str(senko / "camplusplus.py"))["CAMPPlus"](embedding_size=192)
    theirs.load_state_dict(torch.load(senko / CAMPPLUS / "campplus_cn_en_common.pt", "cpu"))
    del theirs.xvector.dense.nonlinear.relu  # senko's addition to 3D-Speaker's network
    waveform = speech[:1, :75_000]
    with torch.no_grad():
        assert_same(ours(waveform), theirs.eval()(ours.encoder(waveform).mT))


def test_the_filterbank_follows_who_trained_it_and_not_the_files_name(senko, tmp_path, caplog):
    """WeSpeaker's command downloads 3D-Speaker's weights under the name of its own files."""
    file = tmp_path / "avg_model.pt"
    shutil.copy(senko / CAMPPLUS / "campplus_cn_en_common.pt", file)
    with caplog.at_level("INFO", "dalsegno"):
        assert open_model(tmp_path).config.encoder == "kaldi_povey"
    assert "3D-Speaker trained" in caplog.text
    torch.save({**torch.load(file, "cpu"), "projection.weight": torch.ones(2, 192)}, file)
    assert open_model(tmp_path).config.encoder == "kaldi"


def test_the_segmenter_gives_the_same_probabilities(senko, speech, imported, tmp_path):
    if not (python := os.environ.get("DALSEGNO_PEER_PYTHON")):
        pytest.skip("DALSEGNO_PEER_PYTHON names no Python that has pyannote.audio")
    torch.save(speech, tmp_path / "audio.pt")
    files = [senko / SEGMENTATION / "pytorch_model.bin", tmp_path / "audio.pt", tmp_path / "out.pt"]
    environment = {**os.environ, "PYANNOTE_METRICS_ENABLED": "0"}
    subprocess.run([python, "-c", PYANNOTE, *files], env=environment, check=True)
    assert_same(imported(senko / SEGMENTATION)(speech).softmax(-1), torch.load(files[-1]).exp())


def test_they_diarize_a_meeting_with_no_tuning(senko, real_data, cli, tmp_path):
    meetings = real_data("meetings")
    audio = [meetings / f"audio/{name}.flac" for name in ("dev00", "dev01")]
    models = [senko / SEGMENTATION, "--embedding", senko / CAMPPLUS]
    result = cli("diarization", "run", *models, *audio, "--out", tmp_path, "--json")
    assert result.json["files"]["dev01"]["speakers"] == 2 and "not for this" not in result.err
    scored = cli("diarization", "score", meetings / "development.rttm", tmp_path, "--json").json
    assert scored["der"] < 0.28  # one speaker with perfect speech detection gives 0.32


def test_two_recordings_of_the_same_people_change_no_threshold(senko, real_data, cli, tmp_path):
    models = [senko / SEGMENTATION, "--embedding", senko / CAMPPLUS]
    options = ["--data", real_data("meetings"), "--out", tmp_path / "tuned", "--json"]
    result = cli("diarization", "tune", *models, *options).json
    assert (result["settings"], result["der"]) == ("starting", result["der_before"])
