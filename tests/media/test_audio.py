import numpy as np
import pytest
import soundfile

from dalsegno import InputError
from dalsegno.media.audio.files import inspect_audio, read_audio, read_crop, write_audio


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "tolerance"),
    [
        ("a.wav", 8_000, "PCM_U8", 2e-2),
        ("a.WAV", 22_050, "PCM_16", 1e-3),
        ("a.wav", 96_000, "PCM_24", 1e-3),
        ("a.wav", 16_000, "PCM_32", 1e-3),
        ("a.wav", 44_100, "FLOAT", 1e-3),
        ("é 音.flac", 48_000, "PCM_16", 1e-3),
        ("a.ogg", 44_100, "VORBIS", 3e-2),
        ("a.ogg", 48_000, "OPUS", 5e-2),
        ("a.mp3", 44_100, "MPEG_LAYER_III", 3e-2),
    ],
)
def test_every_format_reads_as_the_same_mono_tone(tmp_path, name, rate, subtype, tolerance):
    path = tmp_path / name
    soundfile.write(path, np.stack([1.5 * tone(rate), 0.5 * tone(rate)], axis=1), rate, subtype)
    whole = read_audio(path, 16_000)
    assert len(whole) == inspect_audio(path).length(16_000) == 16_000
    np.testing.assert_allclose(whole[2000:-2000], tone(16_000)[2000:-2000], atol=tolerance)
    np.testing.assert_allclose(read_crop(path, 16_000, 7001, 900), whole[7001:7901], atol=tolerance)


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
@pytest.mark.parametrize("start", [0, 3, 12_345, 319_990, 400_000])
def test_a_crop_is_a_slice_of_the_whole(tmp_path, rate, start):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 20 * rate), rate)
    expected = np.pad(read_audio(path, 16_000), (0, 100_000))[start : start + 500]
    np.testing.assert_allclose(read_crop(path, 16_000, start, 500), expected, atol=1e-5)


def test_an_extension_that_lies_and_headers_with_the_wrong_length(tmp_path):
    write_audio(tmp_path / "a.wav", tone(16_000), 16_000)
    expected, content = read_audio(tmp_path / "a.wav", 16_000), (tmp_path / "a.wav").read_bytes()
    streamed = content[:40] + b"\xff" * 4 + content[44:]
    unfinished = content[:4] + bytes(4) + content[8:40] + bytes(4) + content[44:]
    for name, variant in [("b.mp3", content), ("c.wav", streamed), ("d.wav", unfinished)]:
        (tmp_path / name).write_bytes(variant)
        np.testing.assert_array_equal(read_audio(tmp_path / name, 16_000), expected)
        np.testing.assert_array_equal(read_crop(tmp_path / name, 16_000, 9, 5), expected[9:14])


def test_an_mp3_that_decodes_shorter_than_it_claims(tmp_path):
    path = tmp_path / "a.mp3"
    soundfile.write(path, tone(16_000, 4), 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert inspect_audio(path).frames == len(read_audio(path, 16_000)) < 3 * 16_000


def test_unusable_files_are_refused_by_name(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 64_000)
    soundfile.write(tmp_path / "cut.flac", noise, 16_000)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "cut.flac").read_bytes()[:50_000])
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 16_000, "FLOAT")
    soundfile.write(tmp_path / "silent.wav", np.zeros(0), 16_000)
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "empty.ogg").touch()
    for path in [*tmp_path.iterdir(), tmp_path / "missing.wav"]:
        with pytest.raises(InputError) as error:
            inspect_audio(path)
        assert error.value.path == str(path)
        assert error.value.remedy
