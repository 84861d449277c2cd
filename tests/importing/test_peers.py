"""Models that s3prl and pyannote.audio saved give their outputs.

They need torchaudio, which is tied to one torch, so they run in the benchmarks' environment:

    export DALSEGNO_PEER_PYTHON=$(python -m benchmarks.peer_environment)

The distiller's training code has no package, so its file is written as s3prl's loader expects it.
With s3prl 0.4.18 and pyannote.audio 4.2.0 on torch 2.9.1, the largest differences were 2.6e-5 for
s3prl, 1.7e-6 for the segmentation models and 5.5e-5 for the embeddings.
"""

import os
import subprocess
from pathlib import Path

import pytest
import torch

import dalsegno
from tests.importing.common import assert_same, sound

WAVEFORM = sound(12_345)[None]


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    python = os.environ.get("DALSEGNO_PEER_PYTHON")
    if not python:
        pytest.skip("DALSEGNO_PEER_PYTHON names no Python that has s3prl and pyannote.audio")
    folder = tmp_path_factory.mktemp("peers")
    environment = {
        **os.environ,
        "PYANNOTE_METRICS_ENABLED": "0",
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",  # their loaders unpickle the files they just wrote
    }
    script = Path(__file__).with_name("peer_models.py")
    done = subprocess.run([python, script, folder], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("mockingjay", "mockingjay"),
        ("mockingjay-linear", "mockingjay-large"),
        ("tera", "tera"),
        ("tera-pre-norm", "tera"),
        ("audio-albert", "audio-albert"),
        ("apc", "apc"),
        ("vq-apc", "vq-apc"),
        ("npc", "npc"),
        ("distiller", "distiller"),
        ("distiller-one-head", "distiller"),
    ],
)
def test_s3prl(peers, imported, name, preset):
    model, theirs = imported(peers / f"{name}.ckpt"), torch.load(peers / f"{name}.out")
    assert imported.result["preset"] == f"speech/{preset}"
    states = theirs["states"]
    if name == "npc":  # s3prl lists each block and then its branch
        states = torch.cat([states[:-1:2], states[1::2], states[-1:]])
    assert_same(torch.cat(model(WAVEFORM).states)[:, : states.shape[1]], states)
    if theirs["head"] is not None:
        predicted = model.head(states[-1:])
        assert_same(predicted[0] if isinstance(predicted, tuple) else predicted, theirs["head"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("powerset", "segmentation"),
        ("sigmoids", "segmentation"),
        ("vad", "vad"),
        ("multilabel", "multilabel"),
        ("wav2vec", "segmentation-ssl"),
        ("wav2vec-layer", "segmentation-ssl"),
        ("wav2vec-large", "segmentation-ssl"),
        ("wavlm", "segmentation-ssl"),
    ],
)
def test_pyannote_segmentation(peers, imported, name, preset):
    model = imported(peers / f"{name}.ckpt")
    assert imported.result["preset"] == f"diarization/{preset}"
    logits = model(WAVEFORM)
    scores = logits.sigmoid() if model.powerset is None else logits.log_softmax(-1)
    assert scores.std(dim=1).max() > 0.01, "the scores must depend on the audio"
    assert_same(scores, torch.load(peers / f"{name}.out"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["xvector-mfcc", "xvector-sincnet", "resnet34", "resnet152"])
def test_pyannote_embedding(peers, imported, name):
    assert_same(imported(peers / f"{name}.ckpt")(WAVEFORM), torch.load(peers / f"{name}.out"))


@pytest.mark.slow
def test_a_student_is_evaluated_against_the_teacher_that_is_named(peers, imported, sample_data):
    imported(peers / "distiller.ckpt")
    data, teacher = sample_data("speech/distiller"), ["teacher.name=untrained"]
    assert dalsegno.evaluate(imported.folder, data=data, split="val", overrides=teacher)["loss"] > 0


@pytest.mark.slow
def test_sseriouss_is_fine_tuned_with_its_own_encoder(peers, imported, fine_tuned):
    imported(peers / "wavlm.ckpt")
    fine_tuned(**{"validate.samples_every": None})
