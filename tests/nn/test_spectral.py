import kaldi_native_fbank
import librosa
import numpy as np
import pytest
import torch

from dalsegno.nn.spectral import (
    KaldiFilterbank,
    hz_to_mel,
    mel_filters,
    mel_to_hz,
    reflect_pad,
    spectrum,
)

NOISE = 0.1 * torch.randn(4321, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("left", "right"), [(0, 0), (3, 0), (0, 4), (9, 9)])
def test_reflection_equals_torchs_own(left, right):
    x = NOISE[:20].view(2, 10)
    expected = torch.nn.functional.pad(x, (left, right), "reflect")
    assert torch.equal(reflect_pad(x, left, right), expected)


def test_an_input_too_short_to_mirror_keeps_its_place():
    assert reflect_pad(torch.tensor([1.0, 2.0]), 3, 1).tolist() == [0, 0, 2, 1, 2, 0]


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("window_size", [512, 400, 401])
def test_the_spectrum_equals_torchs_stft(centred, window_size):
    window = torch.hann_window(window_size)
    expected = torch.stft(NOISE, 512, 160, window_size, window, centred, return_complex=True)
    torch.testing.assert_close(spectrum(NOISE, window, 512, 160, centred=centred), expected.T)


@pytest.mark.parametrize("scale", ["htk", "slaney"])
def test_the_mel_scale_inverts(scale):
    hz = torch.linspace(0, 12_000, 97, dtype=torch.float64)
    torch.testing.assert_close(mel_to_hz(hz_to_mel(hz, scale), scale), hz)


@pytest.mark.parametrize(("scale", "norm"), [("htk", None), ("slaney", "slaney")])
@pytest.mark.parametrize(("rate", "low", "high"), [(16_000, 0, None), (24_000, 50, 9000)])
def test_mel_filters_equal_librosas(scale, norm, rate, low, high):
    expected = librosa.filters.mel(
        sr=rate, n_fft=1024, n_mels=80, fmin=low, fmax=high, htk=scale == "htk", norm=norm
    )
    filters = mel_filters(rate, 1024, 80, low=low, high=high, scale=scale)
    np.testing.assert_allclose(filters.T, expected, atol=1e-6)


@pytest.mark.parametrize(("window", "bands", "high"), [("povey", 80, 8000), ("hamming", 40, 4000)])
def test_the_filterbank_equals_kaldis(window, bands, high):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.window_type = window
    options.mel_opts.num_bins = bands
    options.mel_opts.high_freq = high
    kaldi = kaldi_native_fbank.OnlineFbank(options)
    kaldi.accept_waveform(16_000, NOISE.tolist())
    kaldi.input_finished()
    expected = np.stack([kaldi.get_frame(frame) for frame in range(kaldi.num_frames_ready)])
    np.testing.assert_allclose(KaldiFilterbank(bands, window, high)(NOISE), expected, atol=1e-3)


def test_the_filterbank_stays_in_fp32_under_autocast():
    expected = KaldiFilterbank()(NOISE)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(KaldiFilterbank()(NOISE), expected)
