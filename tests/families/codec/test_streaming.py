"""Streams and batches give what one call on one clip gives."""

import numpy as np
import pytest
import torch

from dalsegno.errors import InputError
from tests.families.codec.builders import OWN_CODECS, PUBLIC_CODECS, speech, waveform_codec

CAUSAL = [*OWN_CODECS, "mimi", "encodec"]


def cut(values, rng, longest):
    ends = np.cumsum(rng.integers(0, longest + 1, len(values)))
    return np.split(values, ends[ends < len(values)])


@pytest.mark.parametrize(("samples", "rate"), [(50, 8000), (2413, 8000), (4000, 22_050)])
@pytest.mark.parametrize("name", CAUSAL)
def test_chunks_of_any_size_give_the_whole_clip(name, samples, rate):
    codec, rng = waveform_codec(name), np.random.default_rng(samples)
    audio = speech(samples + 2000, rate)[2000:]
    codes = codec.encode(audio, rate=rate)
    encoder = codec.stream_encoder(rate=rate)
    tokens = np.concatenate([*map(encoder.push, cut(audio, rng, 5 * codec.hop)), encoder.finish()])
    np.testing.assert_array_equal(tokens, codes.tokens)
    decoder = codec.stream_decoder(rate=rate, timbre=codes.timbre)
    decoded = np.concatenate([*map(decoder.push, cut(tokens, rng, 5)), decoder.finish()])
    np.testing.assert_allclose(decoded[:samples], codec.decode(codes), atol=1e-4)


@pytest.mark.parametrize("name", ["mimi", "own-spectral-dac"])
def test_a_frame_comes_out_after_the_stated_latency_and_state_does_not_grow(name):
    codec = waveform_codec(name)
    encoder, decoder = codec.stream_encoder(bitrate=codec.bitrate(2)), codec.stream_decoder()
    assert not len(encoder.push(np.zeros(round(encoder.latency * 8000) - 1)))
    assert encoder.push(np.zeros(1)).shape == (1, 2)

    def state_after(frames):
        for chunk in speech(frames * codec.hop, 8000).reshape(frames, -1):
            assert len(decoder.push(encoder.push(chunk))) == codec.hop
        held = [*encoder._memory.values(), *decoder._memory.values()]
        keys = [layer.keys for each in held for layer in getattr(each, "layers", ())]
        return [each.shape for each in [*held, *keys, encoder._held] if hasattr(each, "shape")]

    assert state_after(10) == state_after(20)


def test_streams_refuse_what_they_cannot_do():
    with pytest.raises(InputError, match="not causal"):
        waveform_codec("dac").stream_encoder()
    with pytest.raises(InputError, match="needs a timbre"):
        waveform_codec("own-facodec").stream_decoder()
    decoder = waveform_codec("mimi").stream_decoder()
    with pytest.raises(InputError, match="tokens go from 99"):
        decoder.push(np.full((1, 4), 99))
    decoder.finish()
    with pytest.raises(InputError, match="is finished"):
        decoder.push(np.zeros((1, 4), int))


@pytest.mark.parametrize("name", [*OWN_CODECS, *PUBLIC_CODECS])
def test_codes_do_not_depend_on_the_batch(name):
    codec = waveform_codec(name)
    lengths = [1, 41, 130, 139, 230, 700, 1201, 2400, 2399]
    clips = [speech(length + 1500, 8000, length)[1500:] for length in lengths]
    for clip, codes in zip(clips, codec.encode(clips), strict=True):
        alone = codec.encode(clip)
        np.testing.assert_array_equal(codes.tokens, alone.tokens)
        np.testing.assert_array_equal(codes.timbre, alone.timbre)
        assert codes.original == alone.original
    batch = np.stack([clips[-1][:700], clips[5]])
    tokens = np.stack([codes.tokens for codes in codec.encode(batch)])
    np.testing.assert_array_equal(codec.encode_batch(torch.from_numpy(batch)), tokens)
    np.testing.assert_array_equal(tokens[1], codec.encode(clips[5]).tokens)
