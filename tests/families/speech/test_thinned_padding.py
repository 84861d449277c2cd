"""In training, a few frames stand for the padding of Whisper's window."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import dalsegno
from dalsegno.media.audio.files import read_audio
from dalsegno.pretrained.speech.whisper import thinned_frames

transformers = pytest.importorskip("transformers")


@given(st.integers(49, 1500))
def test_the_frames_divide_the_whole_window_and_the_audio_keeps_its_own(frames):
    positions, counts = thinned_frames(frames, 1500, torch.device("cpu"))
    ends = counts.cumsum(0)
    assert (len(positions), ends[-1]) == (frames, 1500)
    assert ((ends - counts <= positions) & (positions < ends)).all()
    assert positions[: frames - 40].tolist() == list(range(frames - 40))


def test_the_decoder_hears_a_frame_as_often_as_it_counts(recipe):
    model = recipe("whisper").model
    shape, tokens = model.network.config, torch.tensor([[1, 2, 3], [4, 5, 6]])
    theirs = transformers.WhisperForConditionalGeneration(copy.deepcopy(shape)).eval()
    theirs.load_state_dict(model.network.state_dict())
    encoded = 10 * torch.randn(2, 70, shape.d_model)
    _, counts = thinned_frames(70, shape.max_source_positions, encoded.device)

    def expected(frames):
        return theirs(encoder_outputs=(frames,), decoder_input_ids=tokens).logits

    ours = model.logits(encoded, tokens)
    torch.testing.assert_close(ours, expected(encoded.repeat_interleave(counts, dim=1)))
    assert not torch.allclose(ours, expected(encoded), atol=1e-3)


def test_a_full_window_is_not_thinned(recipe):
    model = recipe("whisper").model
    waveforms = torch.randn(2, model.window_samples - 4000) / 10
    torch.testing.assert_close(
        *(model.encode_window(waveforms, thin=thin) for thin in (True, False))
    )


@pytest.mark.slow
@torch.no_grad()
def test_whisper_tiny_predicts_what_transformers_does_from_the_whole_window(hub_model, real_data):
    name = hub_model("openai/whisper-tiny")
    paths = sorted((real_data("german") / "dev").glob("*.ogg"))[:6]
    clips = [read_audio(path, 16_000) for path in paths]
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extract(clips, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = theirs.generate(features, language="de", return_dict_in_generate=True).sequences
    expected = theirs(features, decoder_input_ids=tokens).logits.log_softmax(-1)

    model = dalsegno.load(name)
    encoded = model.encode_window(pad_sequence(list(map(torch.from_numpy, clips)), True), thin=True)
    ours = model.logits(encoded, tokens).log_softmax(-1)
    divergences = (expected.exp() * (expected - ours)).sum(-1)[tokens != model.text.end]
    assert encoded.shape[1] < 500
    assert divergences.mean() < 0.005
