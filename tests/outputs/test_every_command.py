"""No command replaces a user's file. A new command fails here until it has a line below."""

import shutil

import numpy as np
import pytest

from dalsegno.cli import build_app
from dalsegno.outputs.ledger import LEDGER_FILE
from tests.families.motion.characters import write_character

# `M:preset` is a tiny run, `D:preset` its data, and `F:preset:pattern` one file of that data.
WAV = "F:speech/ctc:*.flac"
TALK = "F:diarization/segmentation:*.flac"
RTTM = "F:diarization/segmentation:*.rttm"
BVH = "F:motion/actor:*.bvh"

NAMED_FILES = {
    "check": "speech/ctc --size tiny --data D:speech/ctc --manifest out/a.csv",
    "codec convert": f"M:codec/facodec {WAV} --voice {WAV} --out out/a.wav",
    "codec decode": "M:codec/dac tokens.npy --out out/a.wav",
    "codec encode": f"M:codec/dac {WAV} --out out/a.dsc",
    "diarization run": f"M:diarization/vad {TALK} --picture --out out",
    "diarization score": f"{RTTM} {RTTM} --out out",
    "evaluate": "M:speech/ctc --out out",
    "motion render": "F:motion/actor:*.bvh --pixels 32 --out out/a.gif",
    "motion retarget": "F:motion/actor:*.bvh --character hero.glb --out out/a.glb",
    "report": "M:speech/ctc --out out/a.html",
    "speech align": "M:speech/ctc D:speech/ctc --out out",
    "speech classify": f"M:speech/classify {WAV} --out out/a.csv",
    "speech extract": f"M:speech/ctc {WAV} --out out",
    "speech transcribe": f"M:speech/ctc {WAV} --out out",
}
NUMBERED_FILES = {
    "image generate": "M:image/dalle square --count 1 --out out",
    "image reconstruct": "M:image/vqgan F:image/vqgan:*.png --out out",
    "motion generate": "M:motion/actor walk --no-gif --out out",
    "motion inbetween": f"M:motion/actor {BVH} {BVH} --seconds 0.3 --no-gif --out out",
}
WHOLE_FOLDERS = {
    "demo": "--out out",
    "diarization combine": "M:diarization/segmentation --out out",
    "diarization simulate": "D:diarization/embedding --out out",
    "diarization tune": "M:diarization/segmentation --data D:diarization/segmentation --out out",
    "export": "M:speech/ctc --out out",
    "import": "tokens.npy --out out",
    "sample-data": "speech/ctc --out out",
    "sweep": "speech/ctc train.seed=1,2 --size tiny --data D:speech/ctc --out out",
    "train": "speech/ctc --size tiny --data D:speech/ctc --out out",
}
NEED_A_GOOD_MODEL = {"speech prepare"}  # their own tests hold the rule
WRITE_NOTHING = {"presets", "speech probe", "status"}


def commands(app=None, prefix=""):
    app = app or build_app()
    for name in app:
        if name.startswith("-") or name == "compat":  # which is `train` under other names
            continue
        if app[name].default_command is None:
            yield from commands(app[name], f"{prefix}{name} ")
        else:
            arguments = app[name].assemble_argument_collection(parse_docstring=False)
            yield prefix + name, {each.field_info.name for each in arguments}


def test_every_command_is_in_one_of_the_tables():
    found = dict(commands())
    assert set(found) == {
        *NAMED_FILES,
        *NUMBERED_FILES,
        *WHOLE_FOLDERS,
        *NEED_A_GOOD_MODEL,
        *WRITE_NOTHING,
    }
    for name, options in found.items():
        assert name not in WRITE_NOTHING or not {"out", "manifest"} & set(options), name
        assert name not in NAMED_FILES or name == "report" or "overwrite" in options, name
        assert "skip_existing" not in options or "overwrite" in options, name


@pytest.fixture
def call(cli, tiny_run, sample_data, tmp_path, monkeypatch):
    def expand(word):
        kind, _, rest = word.partition(":")
        if kind == "F":
            preset, pattern = rest.split(":")
            return min(sample_data(preset).rglob(pattern))
        return {"M": tiny_run, "D": sample_data}[kind](rest) if rest else word

    monkeypatch.chdir(tmp_path)
    np.save("tokens.npy", np.zeros((20, 1), int))
    write_character("hero.glb")
    return lambda name, line: cli(*name.split(), *map(expand, line.split()))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER_FILE)
    return {path: path.read_bytes() for path in files}


def correct_by_hand(folder):
    for path in contents(folder):
        path.write_text("corrected")
    return contents(folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMED_FILES)
def test_a_named_file_is_replaced_only_with_overwrite(call, name, tmp_path):
    line, out, options = NAMED_FILES[name], tmp_path / "out", dict(commands())[name]
    first = call(name, line)
    assert first.status == 0, first.err
    written, corrected = contents(out), correct_by_hand(out)
    refused = call(name, line)
    assert refused.status == 2 and "--overwrite" in refused.err
    if "skip_existing" in options:
        assert "--skip-existing" in refused.err
        call(name, f"{line} --skip-existing")
    assert written and contents(out) == corrected
    if "overwrite" in options:
        assert call(name, f"{line} --overwrite").status == 0
        assert contents(out).keys() == written.keys()
        assert b"corrected" not in contents(out).values()


@pytest.mark.slow
@pytest.mark.parametrize("name", NUMBERED_FILES)
def test_numbered_files_take_free_numbers(call, name, tmp_path):
    first = call(name, NUMBERED_FILES[name])
    assert first.status == 0, first.err
    corrected = correct_by_hand(tmp_path / "out")
    assert call(name, NUMBERED_FILES[name]).status == 0
    assert corrected.items() < contents(tmp_path / "out").items()


@pytest.mark.slow
@pytest.mark.parametrize("name", WHOLE_FOLDERS)
def test_a_folder_that_holds_something_else_is_refused(call, name, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/config.json").write_text("mine")
    result = call(name, WHOLE_FOLDERS[name])
    assert result.status == 2 and "empty" in result.err
    assert contents(tmp_path / "out") == {tmp_path / "out/config.json": b"mine"}


@pytest.mark.slow
def test_not_even_overwrite_replaces_the_list_that_was_read(call, sample_data, tmp_path):
    data = shutil.copytree(sample_data("speech/classify"), tmp_path / "data")
    (data / "train.csv").write_text(f"path\n{min(data.rglob('*.flac'))}\n")
    before = contents(data)
    for source in ("data", "data/train.csv"):
        line = f"M:speech/classify {source} --out data/train.csv --overwrite"
        assert "input" in call("speech classify", line).err
    assert contents(data) == before


@pytest.mark.slow
def test_decoding_in_place_leaves_the_recording(call, sample_data, tmp_path):
    (tmp_path / "a").mkdir()
    shutil.copy(min(sample_data("speech/ctc").rglob("*.flac")), tmp_path / "a/x.wav")
    assert call("codec encode", "M:codec/dac a --out a").status == 0
    before = contents(tmp_path / "a")
    assert call("codec decode", "M:codec/dac a --out a").status == 2
    assert contents(tmp_path / "a") == before


@pytest.mark.slow
def test_the_text_that_is_aligned_is_an_input(call, sample_data, tmp_path):
    (tmp_path / "a").mkdir()
    shutil.copy(min(sample_data("speech/ctc").rglob("*.flac")), tmp_path / "a/x.flac")
    (tmp_path / "a/x.srt").write_text("1\n00:00:00,000 --> 00:00:00,500\na e\n")
    assert "x.srt: it is an input" in call("speech align", "M:speech/ctc a --out a --overwrite").err

    line = "M:speech/ctc a --out out --skip-existing"
    assert [call("speech align", line).status for _ in range(2)] == [0, 0]
    (tmp_path / "a/x.srt").write_text("1\n00:00:00,000 --> 00:00:00,500\na o\n")
    assert "from another input" in call("speech align", line).err


@pytest.mark.slow
def test_no_subtitles_are_added_beside_a_users_own(call, sample_data, tmp_path):
    (tmp_path / "a").mkdir()
    shutil.copy(min(sample_data("speech/ctc").rglob("*.flac")), tmp_path / "a/x.flac")
    (tmp_path / "a/x.vtt").write_text("WEBVTT\n\n00:00.000 --> 00:00.500\nmine\n")
    before = contents(tmp_path / "a")
    assert call("speech transcribe", "M:speech/ctc a --out a").status == 2
    assert call("speech transcribe", "M:speech/ctc a --out a --skip-existing").status == 0
    assert contents(tmp_path / "a") == before


@pytest.mark.slow
def test_a_report_replaces_a_report(call):
    assert [call("report", NAMED_FILES["report"]).status for _ in range(2)] == [0, 0]
