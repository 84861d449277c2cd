"""Sound lies at the time that a player shows, and a crop costs the same wherever it is."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile

from dalsegno.media.audio.files import audio_header, inspect_audio, read_audio, read_crop
from tests.media.test_audio_formats import by_ffmpeg, by_libsndfile

RATE = 48_000
CONTAINERS = [
    ("matroska", "libopus"),
    ("matroska", "aac"),
    ("mp4", "aac"),
    ("mpegts", "aac"),
    ("mpegts", "mp2"),
    ("mpegts", "ac3"),
]


@pytest.fixture(autouse=True)
def _all_files_are_long(monkeypatch):
    monkeypatch.setattr("dalsegno.media.audio.scans._QUICKLY_SCANNED_BYTES", 0)


def warble(rate, seconds):
    """It never repeats, so a crop from the wrong place shows."""
    times = np.arange(round(rate * seconds)) / rate
    return (0.4 * np.sin(2 * np.pi * (300 * times + 4 * times**2))).astype(np.float32)


def beeps(seconds):
    """One at the start of each second."""
    times = np.arange(RATE * seconds) / RATE
    return (0.5 * np.sin(2 * np.pi * 1000 * times) * (times % 1 < 0.3)).astype(np.float32)


def onsets(samples):
    loud = np.flatnonzero(np.abs(samples) > 0.1)
    return loud[np.diff(loud, prepend=-RATE) > RATE // 3] / RATE


def film(container_format, codec, samples, *, time=lambda t: t, layout="mono", first_picture=0):
    """With pictures, in which the sound of second t has the timestamp `time(t)`."""
    content = io.BytesIO()
    with av.open(content, "w", container_format) as container:
        video = container.add_stream("mpeg4", 5, width=16, height=16)
        audio = container.add_stream(codec, RATE, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.atleast_2d(samples), format="fltp", layout=layout)
        frame.sample_rate, frame.pts = RATE, 0
        packets = [*audio.encode(frame), *audio.encode()]
        for packet in packets:
            packet.pts = packet.dts = round(time(packet.pts / RATE) * RATE)
        for number in range(5 * first_picture, round(5 * time(samples.shape[-1] / RATE))):
            picture = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), format="yuv420p")
            picture.pts, picture.time_base = number, Fraction(1, 5)
            packets += video.encode(picture)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return io.BytesIO(content.getvalue())


def assert_beeps_at(file, expected, tolerance):
    whole = read_audio(file, RATE)
    np.testing.assert_allclose(onsets(whole), expected, atol=tolerance)
    assert audio_header(file).seconds == pytest.approx(len(whole) / RATE, abs=0.1)
    assert inspect_audio(file).warning is None
    for time in expected[expected > 0.4]:
        crop = read_crop(file, RATE, round((time - 0.4) * RATE), RATE // 2)
        assert onsets(crop) == pytest.approx([0.4], abs=tolerance)


@pytest.mark.parametrize(("container_format", "codec"), CONTAINERS)
@pytest.mark.parametrize("first_picture", [0, 7])
def test_times_count_from_the_containers_start(container_format, codec, first_picture):
    file = film(
        container_format,
        codec,
        beeps(6),
        time=lambda t: t + first_picture + 2,
        first_picture=first_picture,
    )
    assert_beeps_at(file, np.arange(2, 8), 0.012)
    assert np.abs(read_crop(file, RATE, RATE // 2, RATE)).max() == 0


@pytest.mark.parametrize("codec", ["mp3", "pcm_s16le", "ac3"])
def test_avi(codec):
    assert_beeps_at(film("avi", codec, beeps(6)), np.arange(6), 0.03)


@pytest.mark.parametrize(("container_format", "codec"), CONTAINERS[:4])
@pytest.mark.parametrize("stretch", [1.03, 0.97])
def test_small_gaps_and_overlaps_do_not_add_up(container_format, codec, stretch):
    file = film(container_format, codec, beeps(12), time=lambda t: t * stretch)
    assert_beeps_at(file, np.arange(12) * stretch, 0.065)


def test_broadcasts_that_were_joined_follow_each_other():
    part = film("mpegts", "mp2", beeps(3)).getvalue()
    assert_beeps_at(io.BytesIO(2 * part), np.arange(6), 0.05)


@pytest.mark.parametrize("kind", ["ac3", "aac", "libopus", "FLAC", "WAVEX", "OGG"])
def test_surround_sound_keeps_its_dialogue(kind):
    times = np.arange(RATE) / RATE
    hertz = np.array([500, 700, 1000, 60, 1300, 1700])  # left, right, centre, LFE and two behind
    channels = (0.2 * np.sin(2 * np.pi * hertz[:, None] * times)).astype(np.float32)
    if kind.islower():
        file = film("matroska", kind, channels, layout="5.1")
    else:
        order = [0, 2, 1, 4, 5, 3] if kind == "OGG" else range(6)
        file = io.BytesIO(by_libsndfile(channels[order].T, RATE, kind))
    levels = np.abs(np.fft.rfft(read_crop(file, RATE, RATE // 4, RATE // 2)))[hertz // 2] / RATE * 4
    assert levels[2] > 0.09
    assert levels[2] ** 2 > 4 * np.square(np.delete(levels, 2)).sum()
    assert inspect_audio(file).warning is None


def test_six_channels_that_state_no_layout_count_alike():
    channels = np.random.default_rng(0).uniform(-0.5, 0.5, (100, 6)).astype(np.float32)
    file = io.BytesIO(by_libsndfile(channels, RATE, "WAV", "FLOAT"))
    np.testing.assert_array_equal(read_audio(file, RATE), channels.mean(axis=1))


class Counting(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        content = super().read(size)
        self.bytes_read += len(content)
        return content

    def readinto(self, buffer):
        count = super().readinto(buffer)
        self.bytes_read += count
        return count


def _mp3(rate, seconds, **options):
    return by_ffmpeg(warble(rate, seconds), rate, "mp3", "mp3", **options)


LONG_FILES = {
    "mp3": lambda rate: _mp3(rate, 40),
    "variable mp3": lambda rate: by_libsndfile(warble(rate, 40), rate, "MP3"),
    "bare mp3": lambda rate: _mp3(rate, 40, write_xing="0", id3v2_version="0"),
    "joined mp3": lambda rate: 3 * _mp3(rate, 13.3),
    "joined bare mp3": lambda rate: 3 * (_mp3(rate, 13.3, write_xing="0") + b"TAG" + bytes(125)),
    "aac": lambda rate: by_ffmpeg(warble(rate, 40), rate, "adts", "aac"),
    "joined opus": lambda rate: 9 * by_libsndfile(warble(rate, 4.5), rate, "OGG", "OPUS"),
}


@pytest.mark.parametrize("kind", LONG_FILES)
@pytest.mark.parametrize("rate", [16_000, pytest.param(48_000, marks=pytest.mark.slow)])
def test_a_late_crop_is_right_and_reads_no_more_than_an_early_one(kind, rate):
    file = Counting(LONG_FILES[kind](rate))
    whole = read_audio(file, rate)
    assert len(whole) / rate == pytest.approx(40, abs=0.6)
    costs = []
    for start in [0, *np.linspace(2 * rate + 7, len(whole) - rate, 12).astype(int)]:
        file.bytes_read = 0
        crop = read_crop(file, rate, start, 2 * rate)
        costs.append(file.bytes_read)
        expected = np.pad(whole[start:], (0, 2 * rate))[: 2 * rate]
        np.testing.assert_allclose(crop, expected, atol=2e-2 if "mp3" not in kind else 1e-4)
    assert max(costs[-4:]) < 1.5 * max(costs[1:4])
    assert not read_crop(file, rate, 2 * len(whole), 10).any()


def test_an_mp3_has_no_dropout_after_a_seek_or_between_blocks(monkeypatch):
    monkeypatch.setattr("dalsegno.media.audio.scans._QUICKLY_SCANNED_BYTES", 1 << 30)
    file = io.BytesIO(LONG_FILES["variable mp3"](16_000))
    expected = soundfile.read(file, dtype="float32")[0]
    np.testing.assert_allclose(read_audio(file, 16_000), expected, atol=1e-6)
    crop = read_crop(file, 16_000, 200_000, 8000)
    np.testing.assert_allclose(crop, expected[200_000:208_000], atol=1e-5)


def test_an_mp3_with_junk_inside_is_cropped_at_the_right_place():
    junk = np.random.default_rng(0).bytes(20_000)  # as in a cover picture
    tag = b"ID3\4\0\0" + bytes([0, len(junk) >> 14, len(junk) >> 7 & 127, len(junk) & 127]) + junk
    part = _mp3(16_000, 5, write_xing="0", id3v2_version="0")
    file = io.BytesIO(part + tag + part)
    expected = soundfile.read(file, dtype="float32")[0][130_000:131_000]
    np.testing.assert_allclose(read_crop(file, 16_000, 130_000, 1000), expected, atol=1e-3)
