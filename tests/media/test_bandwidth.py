import numpy as np
import pytest
import scipy.signal

from dalsegno.media.audio.bandwidth import bandwidth
from dalsegno.media.audio.files import read_audio, resample

RATE = 24_000


def stored_at(rate, waveform, own_rate):
    """As it is read from a 16-bit file."""
    return resample(np.round(resample(waveform, own_rate, rate) * 32767) / 32767, rate, RATE)


def hiss(rate, level):
    """It falls by 6 dB an octave, as speech does."""
    noise = np.random.default_rng(0).standard_normal(rate)
    return level * scipy.signal.lfilter([0.1], [1, -0.95], noise)


@pytest.mark.parametrize("level", [0.5, 0.01])
@pytest.mark.parametrize("stored", [16_000, 24_000, 48_000])
@pytest.mark.parametrize("own", [8000, 11_025, 16_000])
def test_narrow_audio_is_found_at_any_stored_rate(own, stored, level):
    found = bandwidth(stored_at(stored, hiss(own, level), own), RATE, stored)
    assert 0.9 * own / 2 < found <= own / 2


@pytest.mark.parametrize("stored", [24_000, 44_100])
def test_full_audio_has_all_of_the_band(stored):
    assert bandwidth(stored_at(stored, hiss(stored, 0.5), stored), RATE, stored) == RATE / 2


@pytest.mark.parametrize("samples", [1, 5000])
def test_silence_has_the_band_of_its_file(samples):
    assert bandwidth(np.zeros(samples), RATE, 8000) == 3800


def test_real_recordings(real_data):
    for path in sorted(real_data("digits").glob("audio/**/*.flac"))[::20]:
        assert (
            3200 < bandwidth(stored_at(16_000, read_audio(path, 8000), 8000), RATE, 16_000) < 4000
        )
    for path in sorted(real_data("wideband").glob("same-voice/val/*.flac")):
        assert bandwidth(read_audio(path, RATE), RATE, 44_100) > 10_000
