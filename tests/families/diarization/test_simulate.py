import numpy as np
import pytest

from dalsegno.families.diarization.data.simulate import find_speech
from dalsegno.media.audio.files import read_audio, write_audio
from dalsegno.media.problems import Problems
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import read_rttm

RATE = 16_000
PITCHES = {"ann": 400, "bob b": 1200, "cy": 2800, "di": 4400}


def hum(hertz):
    """Six seconds of tone, with silence around it and a pause of a second inside."""
    time = np.arange(8 * RATE) / RATE
    return 0.2 * np.sin(2 * np.pi * hertz * time) * (np.abs(np.abs(time - 4) - 2) < 1.5)


@pytest.fixture
def voices(tmp_path):
    for name, hertz in PITCHES.items():
        write_audio(tmp_path / "voices" / name / "0.wav", hum(hertz), RATE)
    return tmp_path / "voices"


def test_speech_is_found_by_its_level():
    np.testing.assert_allclose(find_speech(hum(400)), [(0.5, 3.5), (4.5, 7.5)], atol=0.021)
    assert find_speech(np.zeros(RATE)) == find_speech(np.zeros(3)) == []


def test_the_labels_say_who_can_be_heard(voices, tmp_path, cli):
    options = ["--count", 6, "--seconds", 12, "--turn-seconds", 1, "--overlap", 0.5, "--json"]
    result = cli("diarization", "simulate", voices, "--out", tmp_path / "a", *options).json
    assert 0.02 < result["overlap_share"] < 0.3
    counts = set()
    for path in sorted((tmp_path / "a").glob("*.flac")):
        times = spans.by_label(read_rttm(path.with_suffix(".rttm"), Problems())[path.stem].turns)
        counts.add(len(times))
        waveform = read_audio(path, RATE)
        frames = waveform[: len(waveform) // 160 * 160].reshape(-1, 160) * np.hanning(160)
        centres = (np.arange(len(frames)) + 0.5) / 100
        for name, hertz in PITCHES.items():
            own = times.get(name.replace(" ", "_"), [])
            is_heard = np.abs(np.fft.rfft(frames))[:, hertz // 100] > 0.7
            is_labelled = sum(((start < centres) & (centres < end) for start, end in own), 0) > 0
            assert np.sum(is_heard != is_labelled) <= 2 * len(own)
            assert spans.total(own) <= 6.1  # nothing is said twice
    assert len(counts) > 1 and counts <= {2, 3, 4}

    cli("diarization", "simulate", voices, "--out", tmp_path / "b", *options)
    for path in (tmp_path / "a").iterdir():
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()


def test_split_folders_are_not_speakers(sample_data, tmp_path, cli):
    data = sample_data("diarization/embedding")
    for split, speakers in (("all", 12), ("test", 3)):
        options = ["--split", split, "--count", 1, "--out", tmp_path / split, "--json"]
        assert cli("diarization", "simulate", data, *options).json["speakers"] == speakers


def test_held_out_speakers_are_not_taken_unasked(sample_data, tmp_path, cli):
    data = sample_data("diarization/embedding")
    assert cli("diarization", "simulate", data, "--count", 6, "--out", tmp_path / "a").status == 0
    lines = "".join(path.read_text() for path in (tmp_path / "a").glob("*.rttm")).splitlines()
    assert {line.split()[7] for line in lines} <= {each.name for each in (data / "train").iterdir()}


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("", ["--min-speakers", 5, "--max-speakers", 5], "it has 4 speakers"),
        ("", ["--min-speakers", 3, "--max-speakers", 2], "at most max_speakers"),
        ("", ["--overlap", 2], "overlap is 2.0"),
        ("ann", [], "nothing says who speaks"),
    ],
)
def test_mistakes_are_explained(voices, tmp_path, cli, folder, options, message):
    result = cli("diarization", "simulate", voices / folder, "--out", tmp_path / "out", *options)
    assert (result.status, message in result.err) == (2, True), result.err
    assert not (tmp_path / "out").exists()
