"""The export checks itself at two more shapes. Here it meets real clips and the edges."""

import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.engine.export import export_model

onnxruntime = pytest.importorskip("onnxruntime")


def session_of(model, folder):
    export_model(model, folder / "onnx", "onnx")
    session = onnxruntime.InferenceSession(folder / "onnx" / "model.onnx")
    return lambda batch: session.run(None, {"waveforms": batch})[0]


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max(), equal_nan=False)


@torch.no_grad()
def test_the_traceable_pass_equals_the_plain_one(recipe, architecture):
    model = recipe(architecture).model
    for samples in (1, 799, 16_000, 16_161, 40_001):
        waveforms = 0.1 * torch.randn(2, samples, generator=torch.Generator().manual_seed(0))
        expected = model(waveforms).states
        torch.testing.assert_close(model.run(waveforms).states, expected, atol=2e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["tera", "mockingjay", "apc", "npc", "best-rq", "distiller"])
def test_our_encoders_run_at_any_length(recipe, clips, tmp_path, method):
    model = recipe(method, "model.layers=1").model
    run, speech = session_of(model, tmp_path), np.concatenate(list(clips.values()))
    for samples in (300, 16_000, len(speech)):
        assert_near(run(speech[None, :samples])[0], model.features(speech[:samples]))
    silence = np.zeros(4000, np.float32)
    assert_near(run(silence[None])[0], model.features(silence))


@pytest.mark.slow
@torch.no_grad()
def test_a_ctc_head_gives_the_same_logits(public, clips, tmp_path):
    model = dalsegno.load(public("Wav2Vec2ForCTC", num_hidden_layers=1))
    run, clip = session_of(model, tmp_path), next(iter(clips.values()))
    for batch in (clip[None, :300], np.stack([clip, clip[::-1]])):
        assert_near(run(batch), model.logits(torch.from_numpy(batch)).numpy())
