import numpy as np
import pytest

from dalsegno.media.audio.chroma import chroma
from dalsegno.media.audio.files import read_audio
from dalsegno.media.audio.pitch import track_pitch
from dalsegno.media.audio.synthetic_speech import Voice, speak


def harmonics(hertz, rate):
    phase = 2 * np.pi * hertz * np.arange(rate // 2) / rate
    return (sum(np.sin(number * phase) / number for number in (1, 2, 3)) / 4).astype(np.float32)


def cents(ours, theirs):
    return 1200 * np.abs(np.log2(ours / theirs))


@pytest.mark.parametrize("rate", [8000, 24_000])
@pytest.mark.parametrize("hertz", [65, 217.3, 800])
def test_the_pitch_of_a_tone(hertz, rate):
    pitch = track_pitch(harmonics(hertz, rate), rate, rate // 80)
    assert len(pitch) == 40
    assert cents(pitch[3:-3], hertz).max() < 10


def test_silence_and_noise_have_no_pitch():
    noise = np.random.default_rng(0).normal(0, 0.1, 8000)
    for waveform in (np.zeros(8000), np.zeros(1), noise, np.full(8000, 0.1)):
        assert not track_pitch(waveform, 16_000, 200)[3:-3].any()


def test_the_pitch_of_real_speech_is_librosas(real_data):
    librosa = pytest.importorskip("librosa")
    for name in ("1688/1688-142285-0003", "3331/3331-159605-0002"):
        waveform = read_audio(real_data("read-speech") / f"test/{name}.flac", 16_000)
        ours = track_pitch(waveform, 16_000, 200)
        theirs = librosa.yin(
            waveform, fmin=60, fmax=1000, sr=16_000, frame_length=640, hop_length=200
        )[: len(ours)]
        voiced = ours > 0
        assert 0.25 < voiced.mean() < 0.8
        assert (cents(ours[voiced], theirs[voiced]) < 50).mean() > 0.85


@pytest.mark.parametrize(
    "waveform",
    [
        speak("aeiou", Voice(173, 1), 24_000, np.random.default_rng(0)),
        harmonics(444, 24_000),
        np.zeros(2400, np.float32),
    ],
    ids=["vowels", "sharp-tone", "silence"],
)
@pytest.mark.filterwarnings("ignore:Trying to estimate tuning")
def test_chroma_is_librosas(waveform):
    librosa = pytest.importorskip("librosa")
    theirs = librosa.feature.chroma_stft(
        y=waveform, sr=24_000, n_fft=1920, hop_length=480, n_chroma=24
    )
    np.testing.assert_allclose(chroma(waveform, 24_000, 1920, 480, 24), theirs.T, atol=1e-4)
