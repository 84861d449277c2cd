"""Files that libsndfile alone would misread or refuse, and those that it must go on decoding."""

import io
import os

import av
import numpy as np
import pytest
import soundfile

from dalsegno import InputError
from dalsegno.media.audio import files
from dalsegno.media.audio.files import audio_header, inspect_audio, read_audio, read_crop


def sweep(rate, seconds):
    """No part of it is like another, so a crop from the wrong place shows."""
    times = np.arange(round(rate * seconds)) / rate
    return (0.4 * np.sin(2 * np.pi * (100 * times + 40 * times**2))).astype(np.float32)


def by_ffmpeg(samples, rate, container_format, codec, *, codec_options=None, **options):
    content = io.BytesIO()
    with av.open(content, "w", container_format, options) as container:
        stream = container.add_stream(codec, rate, codec_options, layout="mono")
        if codec_options is None:
            stream.bit_rate = 64_000
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return content.getvalue()


def by_libsndfile(samples, rate, file_format, subtype=None):
    content = io.BytesIO()
    soundfile.write(content, samples, rate, subtype, format=file_format)
    return content.getvalue()


def assert_reads_whole(path, rate, seconds, *, slack=0.16, tolerance=2e-2):
    whole = read_audio(path, rate)
    assert inspect_audio(path).length(rate) == len(whole)
    assert -0.05 <= len(whole) / rate - seconds <= slack
    assert audio_header(path).seconds == pytest.approx(len(whole) / rate, abs=0.15)
    assert 0.2 < whole[-rate // 2 : -rate // 4].std() < 0.35
    for start in (5, len(whole) // 3, len(whole) - rate):
        crop = read_crop(path, rate, start, 900)
        np.testing.assert_allclose(crop, whole[start : start + 900], atol=tolerance)
    assert not read_crop(path, rate, 5 * len(whole), 10).any()
    np.testing.assert_array_equal(read_audio(io.BytesIO(path.read_bytes()), rate), whole)


@pytest.mark.parametrize(
    ("suffix", "container_format", "codec"),
    [
        (".m4a", "ipod", "aac"),
        (".m4a", "ipod", "alac"),
        (".mp4", "mp4", "aac"),
        (".aac", "adts", "aac"),
        (".ac3", "ac3", "ac3"),
        (".caf", "caf", "pcm_s16le"),
        (".w64", "w64", "pcm_s16le"),
        (".wv", "wv", "wavpack"),
        (".tta", "tta", "tta"),
        (".mp2", "mp2", "mp2"),
        (".oga", "ogg", "flac"),
    ],
)
def test_other_containers(tmp_path, suffix, container_format, codec):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(by_ffmpeg(sweep(48_000, 3), 48_000, container_format, codec))
    assert suffix in files.AUDIO_SUFFIXES
    assert_reads_whole(path, 48_000, 3)


@pytest.mark.parametrize(
    ("container_format", "codec"), [("webm", "libopus"), ("matroska", "aac"), ("asf", "wmav2")]
)
def test_containers_that_count_milliseconds_are_cropped_within_one(container_format, codec):
    file = io.BytesIO(by_ffmpeg(sweep(48_000, 3), 48_000, container_format, codec))
    whole = read_audio(file, 48_000)
    assert len(whole) == pytest.approx(3 * 48_000, abs=4096)
    for start in (20_000, 111_111):
        crop = read_crop(file, 48_000, start, 4000)
        errors = [np.abs(whole[start + lag :][:4000] - crop).max() for lag in range(-48, 49)]
        assert min(errors) < 2e-2


def test_an_mp3_whose_first_frame_suggests_a_shorter_length(tmp_path):
    dense = by_ffmpeg(sweep(16_000, 0.3), 16_000, "mp3", "mp3", write_xing="0", id3v2_version="0")
    sparse = by_ffmpeg(
        sweep(16_000, 5), 16_000, "mp3", "mp3", codec_options={"b": "16000"}, write_xing="0",
        id3v2_version="0",
    )  # fmt: skip
    path = tmp_path / "a.mp3"
    path.write_bytes(dense + sparse + b"TAG" + bytes(125))
    assert soundfile.info(path).duration < 3
    assert_reads_whole(path, 16_000, 5.3, slack=0.25)


@pytest.mark.parametrize("kind", ["mp3", "tagged mp3", "vorbis", "opus"])
@pytest.mark.parametrize("is_long", [False, True])
def test_joined_streams_are_read_to_the_end(tmp_path, monkeypatch, kind, is_long):
    if is_long:  # their count of packets is kept on disk
        monkeypatch.setattr("dalsegno.media.audio.scans._QUICKLY_SCANNED_BYTES", 0)
        monkeypatch.setattr("dalsegno.media.audio.scans._MOST_IN_MEMORY", 0)
    samples = sweep(48_000, 2)
    part = {
        "mp3": lambda: by_libsndfile(samples, 48_000, "MP3"),
        "tagged mp3": lambda: by_ffmpeg(samples, 48_000, "mp3", "mp3"),
        "vorbis": lambda: by_libsndfile(samples, 48_000, "OGG"),
        "opus": lambda: by_libsndfile(samples, 48_000, "OGG", "OPUS"),
    }[kind]
    (tmp_path / "a").write_bytes(part() + part())
    assert_reads_whole(tmp_path / "a", 48_000, 4)


@pytest.mark.parametrize(
    ("file_format", "second_rate", "cause"),
    [("WAV", 16_000, "joined"), ("FLAC", 16_000, "joined"), ("MP3", 44_100, "rate")],
)
def test_joined_files_that_cannot_be_read_as_one(tmp_path, file_format, second_rate, cause):
    parts = [by_libsndfile(sweep(rate, 3), rate, file_format) for rate in (16_000, second_rate)]
    (tmp_path / "both").write_bytes(b"".join(parts))
    with pytest.raises(InputError, match=f"both: .*{cause}"):
        inspect_audio(tmp_path / "both")


def test_gsm_which_cannot_seek_and_flac_with_no_stated_length(tmp_path):
    (tmp_path / "a.wav").write_bytes(by_libsndfile(sweep(8000, 4), 8000, "WAV", "GSM610"))
    assert_reads_whole(tmp_path / "a.wav", 8000, 4, slack=0, tolerance=0)
    flac = bytearray(by_libsndfile(sweep(8000, 4), 8000, "FLAC"))
    flac[22:26] = bytes(4)  # as an encoder that writes to a pipe leaves it
    (tmp_path / "a.flac").write_bytes(flac)
    assert_reads_whole(tmp_path / "a.flac", 8000, 4, slack=0, tolerance=0)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW"])
@pytest.mark.parametrize("stated", [0, 2400])
def test_a_crashed_recorders_wav_gives_the_samples_of_a_finished_one(tmp_path, subtype, stated):
    stereo = np.stack([sweep(8000, 2), sweep(8000, 2)[::-1]], axis=1)
    content = by_libsndfile(stereo, 8000, "WAV", subtype)
    at = content.index(b"data") + 4
    crashed = io.BytesIO(content[:at] + stated.to_bytes(4, "little") + content[at + 4 :])
    expected = soundfile.read(io.BytesIO(content), dtype="float32")[0].mean(axis=1)
    np.testing.assert_array_equal(read_audio(crashed, 8000), expected)
    np.testing.assert_array_equal(read_crop(crashed, 8000, 9001, 50), expected[9001:9051])


@pytest.mark.parametrize(
    ("file_format", "subtype"), [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")]
)
@pytest.mark.parametrize("rate", [8000, 16_000, 48_000])
def test_sound_lossy_files_give_libsndfiles_samples(tmp_path, capfd, file_format, subtype, rate):
    path = tmp_path / "a"
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 2 * rate + 104)
    path.write_bytes(by_libsndfile(noise, rate, file_format, subtype))
    starts = range(1000, rate, rate // 10)
    crops = [read_crop(path, rate, start, 500) for start in starts]
    whole = read_audio(path, rate)
    assert capfd.readouterr().err == ""
    with soundfile.SoundFile(path) as sound:
        np.testing.assert_array_equal(whole, sound.read(dtype="float32"))
    for start, crop in zip(starts, crops, strict=True):
        np.testing.assert_allclose(
            crop, whole[start:][:500], atol=0.2 if subtype == "OPUS" else 1e-5
        )


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.wav").write_bytes(by_libsndfile(sweep(8000, 1), 8000, "WAV"))
    (tmp_path / "list.mp3").write_text(playlist)
    with pytest.raises(InputError, match="no format that is read"):
        inspect_audio(tmp_path / "list.mp3")


def test_channels_are_picked_and_a_mix_that_cancels_gives_way_to_the_first(tmp_path):
    left, path = sweep(8000, 1), tmp_path / "talk.wav"
    soundfile.write(path, np.stack([left, left[::-1]], axis=1), 8000, "FLOAT")
    np.testing.assert_array_equal(read_audio(path, 8000), (left + left[::-1]) / 2)
    soundfile.write(path, np.stack([left, -0.9 * left], axis=1), 8000, "FLOAT")
    np.testing.assert_array_equal(read_audio(path, 8000, channel=0), left)
    np.testing.assert_array_equal(read_crop(path, 8000, 7, 9, channel=1), -0.9 * left[7:16])
    np.testing.assert_array_equal(read_audio(path, 8000), left)
    np.testing.assert_array_equal(read_crop(path, 8000, 700, 90), left[700:790])
    with pytest.raises(InputError, match="no channel 2"):
        read_audio(path, 8000, channel=2)


def test_integers_saved_as_floats_are_refused_and_an_overshoot_is_not(tmp_path):
    soundfile.write(tmp_path / "mix.wav", 5 * sweep(8000, 1), 8000, "FLOAT")
    assert read_audio(tmp_path / "mix.wav", 8000).max() == pytest.approx(2, abs=0.01)
    soundfile.write(tmp_path / "loud.wav", 32768 * sweep(8000, 1), 8000, "FLOAT")
    for read in (inspect_audio, lambda path: read_crop(path, 8000, 10, 900)):
        with pytest.raises(InputError, match=r"loud\.wav: its samples reach 13107"):
            read(tmp_path / "loud.wav")


def test_amr_from_a_phone():
    frame = b"\x3c" + bytes(range(31))  # 20 ms at 12.2 kbit/s
    info = inspect_audio(io.BytesIO(b"#!AMR\n" + 50 * frame))
    assert (info.frames, info.rate, info.warning) == (8000, 8000, None)


def recorded(container_format, codec, tracks=1, gap=0):
    """Three seconds at 48 kHz. After the first, the timestamps jump by `gap` samples."""
    content = io.BytesIO()
    with av.open(content, "w", container_format) as container:
        for stream in [container.add_stream(codec, 48_000, layout="mono") for _ in range(tracks)]:
            frame = av.AudioFrame.from_ndarray(sweep(48_000, 3)[None], format="fltp", layout="mono")
            frame.sample_rate, frame.pts = 48_000, 0
            for packet in [*stream.encode(frame), *stream.encode()]:
                packet.pts = packet.dts = packet.pts + gap * (packet.pts > 48_000)
                container.mux(packet)
    return io.BytesIO(content.getvalue())


@pytest.mark.parametrize(("container_format", "codec"), [("webm", "libopus"), ("mp4", "aac")])
def test_a_dropout_is_silence_so_that_later_times_stay_true(container_format, codec):
    file = recorded(container_format, codec, gap=24_000)
    whole = read_audio(file, 48_000)
    assert len(whole) / 48_000 == pytest.approx(3.5, abs=0.03)
    assert audio_header(file).seconds == pytest.approx(3.5, abs=0.05)
    assert not whole[52_000:70_000].any()
    crop = read_crop(file, 48_000, 60_000, 24_000)
    assert np.flatnonzero(crop)[0] == pytest.approx(np.flatnonzero(whole[60_000:])[0], abs=96)


def test_sound_that_is_left_unread_is_reported():
    assert "2 sound tracks" in inspect_audio(recorded("mp4", "aac", tracks=2)).warning
    opus = by_libsndfile(sweep(16_000, 3), 16_000, "OGG", "OPUS")
    middle = len(opus) // 2
    damaged = opus[:middle] + bytes(2000) + opus[middle + 2000 :]
    assert "1.0 s of its sound" in inspect_audio(io.BytesIO(damaged)).warning
    others = [by_libsndfile(sweep(8000, 1), 8000, each) for each in ("AIFF", "AU", "CAF")]
    for content in (recorded("mp4", "aac").getvalue(), *others):
        assert inspect_audio(io.BytesIO(content)).warning is None
        with pytest.raises(InputError, match="joined end to end"):
            inspect_audio(io.BytesIO(2 * content))


def test_a_fifo_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    with pytest.raises(InputError, match="not a regular file"):
        inspect_audio(tmp_path / "a.wav")


def test_an_open_file_can_be_used_again(tmp_path):
    content = by_libsndfile(sweep(8000, 3), 8000, "FLAC")
    (tmp_path / "a.flac").write_bytes(content)
    with (tmp_path / "a.flac").open("rb") as file:
        file.read(5)
        assert audio_header(file).frames == len(read_audio(file, 8000)) == 24_000
        file.seek(0)
        assert file.read() == content
