"""ONNX Runtime gives what the exported models give."""

import json

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.importing.speakers import open_model
from dalsegno.media.audio.files import read_audio

runtime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow


@pytest.fixture
def speech(sample_data):
    """Loud, then silent, then quiet: the last two reach the floor under a logarithm."""
    audio = read_audio(sample_data("diarization/segmentation") / "test/test-0.flac", 16_000)
    return audio[:52_344] * np.float32([1, 0, 0.003]).repeat(17_448)


def test_a_segmenter(tiny_run, speech, cli, tmp_path):
    run = tiny_run("diarization/segmentation")
    assert cli("export", run, "--format", "onnx", "--out", tmp_path).status == 0
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    logits, activity = session.run(["logits", "activity"], {"waveform": speech[None]})
    expected = dalsegno.load(run)(torch.from_numpy(speech)[None]).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    # The powerset's classes are nobody, 0, 1, 2, 01, 02 and 12.
    np.testing.assert_allclose(activity[..., 0], expected.softmax(-1)[..., [1, 4, 5]].sum(-1), 1e-2)
    assert len(json.loads(session.get_modelmeta().custom_metadata_map["labels"])) == 3


@pytest.mark.parametrize("preset", ["embedding", "embedding-resnet", "embedding-campplus"])
def test_an_embedding_exports_and_comes_back(preset, tiny_run, speech, cli, tmp_path):
    run = tiny_run(f"diarization/{preset}")
    assert cli("export", run, "--format", "onnx", "--out", tmp_path).status == 0
    exported = open_model(tmp_path / "model.onnx")
    np.testing.assert_allclose(exported.embed(speech), dalsegno.load(run).embed(speech), atol=1e-3)
