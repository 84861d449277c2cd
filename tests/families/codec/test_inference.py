"""Encoding and decoding in Python, with untrained models."""

import tracemalloc

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from dalsegno.errors import InputError
from dalsegno.families.codec.infer.files import decode_files, encode_files
from dalsegno.families.codec.models import blocks, tokenizer
from dalsegno.media.audio.streams import windows
from tests.families.codec.builders import model_of, speech

SPECTRAL = {"model.backbone": "spectral", "model.layers": 2, "model.inner_width": 16}
STRIDED = {"model.strides": [4, 5], "model.decoder_width": 16}
WAVEFORM_CODECS = {
    "dac": ("dac", STRIDED),
    "spectral-dac": ("dac", SPECTRAL),
    "facodec": ("facodec", STRIDED),
    "spectral-facodec": ("facodec", SPECTRAL),
}


@pytest.fixture(scope="module", params=WAVEFORM_CODECS)
def codec(request):
    return model_of(*WAVEFORM_CODECS[request.param])


@pytest.fixture(scope="module", params=["vqvae", "vqvae-ema", "repcoco", "repcoco-style"])
def feature_codec(request):
    return model_of(request.param, {"data.clip_seconds": 1})


@torch.no_grad()
def one_pass(codec, audio):
    batch = torch.from_numpy(audio)[None]
    voice = [codec.log_mel(batch)] if hasattr(codec, "log_mel") else []
    result = codec(batch, *voice)
    return result.codes[0].numpy(), result.waveform[0].numpy()


def test_decoding_a_saved_file_equals_the_forward_pass_every_time(codec, tmp_path):
    audio = speech(4000, 8000)
    tokens, expected = one_pass(codec, audio)
    for _ in range(2):
        codes = codec.encode(audio)
        codes.save(tmp_path / "a.dsc")
        np.testing.assert_array_equal(codes.tokens, tokens)
        np.testing.assert_array_equal(codec.decode(tmp_path / "a.dsc"), expected)


@pytest.mark.parametrize("samples", [16_000, 16_001, 20_110])
def test_blocks_give_the_result_of_one_pass(codec, samples, monkeypatch):
    audio = speech(samples, 8000)
    whole = codec.encode(audio)
    expected = codec.decode(whole)
    monkeypatch.setattr(blocks, "BLOCK_SECONDS", 1)
    np.testing.assert_array_equal(codec.encode(audio).tokens, whole.tokens)
    np.testing.assert_allclose(codec.decode(whole), expected, atol=1e-5)


@given(st.lists(st.integers(0, 30)), st.integers(1, 12), st.integers(0, 15))
def test_windows_do_not_depend_on_the_chunk_size(chunks, size, context):
    rows = np.arange(sum(chunks))
    cut = list(windows(np.split(rows, np.cumsum(chunks, dtype=int)), size, context))
    assert [(each.tolist(), *margins) for each, *margins in cut] == [
        (each.tolist(), *margins) for each, *margins in windows([rows], size, context)
    ]
    own = [row for each, before, after in cut for row in each[before : len(each) - after]]
    assert own == rows.tolist()
    assert all(before == min(context, each[before]) for each, before, _ in cut)


@pytest.mark.parametrize(("samples", "rate"), [(1, 8000), (1, 96_000), (79, 8000), (6100, 44_100)])
def test_decoding_restores_length_and_rate(codec, samples, rate):
    codes = codec.encode(speech(samples, rate), rate=rate)
    assert codes.original.rate == rate
    assert codec.decode(codes).shape == (samples,)


def test_facodec_pads_to_whole_frames_and_packs_a_second_into_600_bytes(tmp_path):
    published = {
        "sample_rate": 24_000,
        "strides": [300],
        "codebook_size": 1024,
        "residual_stages": 3,
    }
    model = model_of("facodec", {f"model.{key}": value for key, value in published.items()})
    codes = model.encode(speech(6100, 24_000))
    assert codes.tokens.shape == (21, 6)
    assert len(model.decode(codes)) == 6100
    for seconds in (1, 2):
        model.encode(speech(24_000 * seconds, 24_000)).save(tmp_path / str(seconds))
    assert (tmp_path / "2").stat().st_size - (tmp_path / "1").stat().st_size == 600


def test_a_lower_bitrate_keeps_the_first_stages(codec):
    audio, stages = speech(2000, 8000), codec.stages - 1
    codes = codec.encode(audio, bitrate=codec.bitrate() - 1)
    np.testing.assert_array_equal(codes.tokens, codec.encode(audio).tokens[:, :stages])
    assert not np.array_equal(codec.decode(codes), codec.decode(codec.encode(audio)))
    with pytest.raises(InputError, match="cannot encode at 6 bit/s"):
        codec.encode(audio, bitrate=6)


@torch.no_grad()
def test_conversion_decodes_prosody_and_content_in_the_other_voice():
    model = model_of("facodec")
    source, voice = (torch.from_numpy(speech(1600, 8000, seed))[None] for seed in (0, 1))
    expected = model(source, model.log_mel(voice), has_residual=torch.tensor([False])).waveform
    np.testing.assert_allclose(model.convert(source[0], voice[0]), expected[0], atol=1e-6)


def test_a_tokenizer_decodes_to_the_features_of_its_forward_pass(feature_codec, monkeypatch):
    model = feature_codec
    audio = speech(int(2.31 * model.sample_rate), model.sample_rate)
    features = model.features(audio)
    model.mean.copy_(torch.from_numpy(features.mean(0)))
    model.deviation.copy_(torch.from_numpy(features.std(0)))
    with torch.no_grad():
        expected, quantized = model(model.standardized(torch.from_numpy(features))[None])
    assert len(features) == 116
    for block in (2048, 3):
        monkeypatch.setattr(tokenizer, "BLOCK_TOKENS", block)
        codes = model.encode(audio)
        np.testing.assert_array_equal(codes.tokens, quantized.codes[0])
        np.testing.assert_array_equal(codes.tokens, model.encode_features(features).tokens)
        decoded = model.standardized(torch.from_numpy(model.decode(codes)))
        torch.testing.assert_close(decoded, expected[0], atol=1e-4, rtol=0)


def test_one_sample_makes_one_token(feature_codec):
    codes = feature_codec.encode(np.zeros(1))
    assert codes.tokens.shape == (1, 1)
    assert np.isfinite(feature_codec.decode(codes)).all()


@pytest.mark.parametrize("audio", [np.zeros(0), np.zeros((9, 2)), np.array([np.nan]), np.arange(9)])
def test_an_array_that_is_no_waveform_is_refused(audio):
    with pytest.raises(InputError, match="is no waveform"):
        model_of("dac").encode(audio)


def test_the_fingerprint_follows_the_weights():
    model, other = model_of("dac"), model_of("dac", {"train.seed": 1})
    codes = model.encode(np.zeros(100))
    model.load_state_dict(other.state_dict())
    with pytest.raises(InputError, match="another model"):
        model.decode(codes)


@pytest.mark.slow
def test_an_hour_passes_through_in_bounded_memory(tmp_path):
    model = model_of("dac", {**SPECTRAL, "model.strides": [400], "model.layers": 1})
    minute = np.tile(speech(8000, 8000), 60)
    with soundfile.SoundFile(tmp_path / "hour.wav", "w", 8000, 1) as file:
        for _ in range(60):
            file.write(minute)
    longest = []
    for part in (model.encoder, model.decoder):
        part.register_forward_pre_hook(lambda _, inputs: longest.append(inputs[0].numel()))
    tracemalloc.start()
    try:
        encode_files(model, tmp_path / "hour.wav", tmp_path / "hour.dsc")
        decode_files(model, tmp_path / "hour.dsc", tmp_path / "decoded.wav")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert soundfile.info(tmp_path / "decoded.wav").frames == 3600 * 8000
    assert peak < 12e6  # the hour's samples take 115 MB
    assert max(longest) < 21 * 8000
