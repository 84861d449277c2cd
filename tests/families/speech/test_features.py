import librosa
import numpy as np
import pytest
import torch
from scipy.signal import savgol_filter

from dalsegno.families.speech.config.networks import FeatureConfig
from dalsegno.families.speech.networks.features import FrontEnd

NOISE = 0.1 * torch.randn(16_000, generator=torch.Generator().manual_seed(0))


def features(waveform, *, linear=False, **settings):
    return FrontEnd(FeatureConfig(**settings), linear=linear)(waveform)


def test_one_second_gives_the_published_frame_counts(recipe):
    assert features(NOISE).shape == (101, 80)
    assert features(NOISE, linear=True).shape == (101, 201)
    assert features(NOISE, kind="kaldi", deltas=2).shape == (98, 240)
    assert recipe("distiller").model.encoder(NOISE[None], None)[-1].shape[1] == 49


@pytest.mark.parametrize(
    ("settings", "band", "value"),
    [
        ({"level_db": None}, 28, 4.249),
        ({"kind": "kaldi", "window": "povey"}, 27, 3.041),
        ({"kind": "kaldi", "window": "hamming"}, 27, 3.047),
    ],
)
def test_a_sine_peaks_where_it_does_in_s3prl(settings, band, value):
    sine = 0.1 * torch.sin(2 * torch.pi * 1000 * torch.arange(16_000) / 16_000)
    peak = features(sine, normalize=False, **settings)[50].max(0)
    assert (peak.indices, peak.values) == (band, pytest.approx(value, abs=1e-3))


def test_log_mel_equals_librosas_at_the_target_level():
    levelled = NOISE.numpy() * 10 ** (-25 / 20) / NOISE.square().mean().sqrt().item()
    stft = torch.stft(
        torch.from_numpy(levelled), 400, 160, window=torch.hann_window(400), return_complex=True
    ).numpy()
    filters = librosa.filters.mel(sr=16_000, n_fft=400, n_mels=80, htk=True, norm=None)
    expected = np.log(filters @ np.abs(stft) ** 2 + 1e-10).T
    np.testing.assert_allclose(features(NOISE, normalize=False), expected, atol=1e-3)


def test_deltas_are_least_squares_slopes():
    plain, first, second = features(NOISE, kind="kaldi", deltas=2, normalize=False).split(80, -1)
    for source, slope in [(plain, first), (first, second)]:
        expected = savgol_filter(source, 5, 1, deriv=1, axis=0, mode="nearest")
        np.testing.assert_allclose(slope, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["log_mel", "kaldi"])
def test_each_feature_is_normalised_over_the_utterance(kind):
    raw = features(NOISE, kind=kind, normalize=False)
    torch.testing.assert_close(features(NOISE, kind=kind), (raw - raw.mean(0)) / raw.std(0))


@pytest.mark.parametrize("kind", ["log_mel", "kaldi"])
def test_silence_gives_zeros(kind):
    assert not features(torch.zeros(7777), kind=kind, deltas=2).any()
