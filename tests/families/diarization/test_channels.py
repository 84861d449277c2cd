"""Calls with a speaker on each channel."""

import numpy as np
import pytest
import soundfile

from dalsegno.data.audio import find_recordings
from dalsegno.errors import InputError
from dalsegno.families.diarization.infer import channels
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak
from dalsegno.media.problems import Problems
from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Turn, read_rttm
from dalsegno.media.turns.der import count_errors

RATE = 8000
TURNS = [Turn(1, 6, "0"), Turn(5, 10, "1"), Turn(12, 15, "0"), Turn(16, 19, "1")]


def write_call(path, mixing):
    rng = np.random.default_rng(0)
    sides = np.zeros((20 * RATE, 2))
    for turn in TURNS:
        voice = Voice(110 + 90 * int(turn.label), 1)
        speech = speak(random_vowels(30, rng), voice, RATE, rng)
        sides[turn.start * RATE : turn.end * RATE, int(turn.label)] = speech[
            : (turn.end - turn.start) * RATE
        ]
    soundfile.write(path, sides @ np.array(mixing) + rng.normal(0, 1e-4, sides.shape), RATE)
    return find_recordings(path, Problems())[0]


def hears_everything(channel):
    return [Turn(0, 20, "speech")]


@pytest.mark.parametrize(("leak", "gain"), [(0, 1), (0.1, 1), (0.03, 0.3)])
def test_what_leaks_into_a_channel_is_not_its_speech(tmp_path, leak, gain, caplog):
    call = write_call(tmp_path / "call.wav", [[1, leak], [leak * gain, gain]])
    speech = channels.speech_by_channel(call, hears_everything)
    found = spans.as_turns({label: times for label, (_, times) in speech.items()})
    assert [turn.label[-1] for turn in found] == list("0101")
    assert count_errors(TURNS, found).der < 0.07
    channels.warn_if_apart(call)
    assert "--channels" in caplog.text


def test_ordinary_stereo_is_no_call(tmp_path, caplog):
    call = write_call(tmp_path / "room.wav", [[1, 0.6], [0.6, 1]])
    channels.warn_if_apart(call)
    assert not caplog.text
    with pytest.raises(InputError, match="much the same sound"):
        channels.speech_by_channel(call, hears_everything)


def test_the_command_writes_one_file_for_the_call(tiny_run, cli, tmp_path):
    write_call(call := tmp_path / "call.wav", np.eye(2))
    segmenter, embedding = (tiny_run(f"diarization/{n}") for n in ("segmentation", "embedding"))
    command = ["diarization", "run", segmenter, call, "--embedding", embedding]
    mixed = cli(*command, "--out", tmp_path / "mixed")
    assert "a speaker on each channel" in mixed.err and "not for this embedding" in mixed.err
    apart = cli(*command, "--channels", "--exclusive", "--out", tmp_path / "apart", "--json")
    assert list(apart.json["files"]["call"]["vectors"]) == ["SPEAKER_00", "SPEAKER_01"]
    turns = read_rttm(tmp_path / "apart/call.rttm", Problems())["call"].turns
    assert not spans.overlapped(turns) and count_errors(TURNS, turns).der < 0.3
    assert cli(*command[:4], "--channels", "--out", tmp_path / "alone").status == 0
    assert "each channel is one" in cli(*command, "--channels", "--speakers", 3, "--out", "x").err
    soundfile.write(call, np.zeros(800), RATE)
    assert "it has one channel" in cli(*command, "--channels", "--out", tmp_path / "mono").err
