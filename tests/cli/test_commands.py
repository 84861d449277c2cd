import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import dalsegno
from dalsegno import catalog
from dalsegno.cli import build_app
from tests.helpers import assert_same_result, interrupted_after, snapshot

PRESET = "speech/apc"
TINY = [PRESET, "--size", "tiny"]


def command_names(app=None, prefix=()):
    app = app or build_app()
    for name in app:
        if not name.startswith("-"):
            yield (*prefix, name)
            yield from command_names(app[name], (*prefix, name))


@pytest.fixture
def data(sample_data, tmp_path):
    return shutil.copytree(sample_data(PRESET), tmp_path / "data")


def training_files(data):
    return sorted(path for path in (data / "train").rglob("*") if path.is_file())


@pytest.mark.parametrize("command", list(command_names()), ids=" ".join)
def test_every_command_has_help_with_an_example(cli, command):
    result = cli(*command, "--help")
    assert result.status == 0
    assert f"Example: dalsegno {command[0]}" in result.out


def test_light_commands_import_no_torch(tiny_run):
    commands = [["--help"], ["train", "--help"], ["presets"], ["status", str(tiny_run(PRESET))]]
    commands += [[family, "--help"] for family in catalog.families()]
    program = (
        "import sys; from dalsegno.cli import run\n"
        f"assert not any(run(command) for command in {commands!r})\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_the_summary_names_commands_that_work(cli, data, tmp_path):
    out = tmp_path / "it's a run"
    summary = cli("train", *TINY, "--data", data, "--out", out, "train.steps=2").out
    assert "Finished at step 2" in summary
    next_command = shlex.split(re.search("Next: dalsegno (.*)", summary)[1])
    assert cli(*next_command, "--json").json["split"] == "test"
    assert {"config.yaml", "metrics.jsonl", "timing.jsonl", "train.log", "report.html"} < {
        path.name for path in out.iterdir()
    }


def test_out_alone_continues_and_moved_data_is_no_change(cli, data, tiny_run, tmp_path):
    with interrupted_after(3):
        dalsegno.train(PRESET, size="tiny", data=data, out=tmp_path / "run")
    assert "stopped at step 3" in cli("status", tmp_path / "run").out
    moved = data.rename(tmp_path / "moved")
    lost = cli("train", "--out", tmp_path / "run")
    assert (lost.status, "--data" in lost.err) == (2, True)
    assert cli("train", "--out", tmp_path / "run", "--data", moved, "--json").json["finished"]
    assert_same_result(tmp_path / "run", tiny_run(PRESET))


def test_changed_audio_is_refused_until_amended(cli, data, tmp_path):
    command = ["train", *TINY, "--data", data, "--out", tmp_path / "run"]
    cli(*command, "train.steps=2")
    first, second, *_ = training_files(data)
    shutil.copy(second, first)
    refusal = cli(*command, "train.steps=4")
    assert (refusal.status, " data: " in refusal.err) == (2, True)
    assert cli(*command, "train.steps=4", "--amend", "--json").json["amendments"][0]["step"] == 2


def test_an_unreadable_file_stops_training_or_is_left_out(cli, data, tmp_path):
    bad = training_files(data)[0]
    bad.write_bytes(b"not audio")
    command = ["train", *TINY, "--data", data, "--out", tmp_path / "run", "train.steps=1"]
    refusal = cli(*command)
    assert refusal.status == 2
    assert all(part in refusal.err for part in (str(bad), "decoded", "data.skip_bad=true"))
    assert not (tmp_path / "run").exists()

    checked = cli("check", *TINY, "--data", data, "--json")
    assert checked.status == 2
    assert [problem["file"] for problem in json.loads(checked.out)["problems"]] == [str(bad)]

    assert cli(*command, "data.skip_bad=true").status == 0
    assert f"Left out {bad}" in (tmp_path / "run" / "train.log").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*TINY, "--data", "empty"], "empty: it holds no audio"),
        ([*TINY, "--data", "nowhere"], "nowhere: there is no such file"),
        (TINY, "no data was given"),
        (["speech/acp", "--data", "empty"], "Did you mean speech/apc?"),
        ([*TINY, "train.step=5"], "Did you mean train.steps?"),
        ([*TINY, "train.batch_size=-1"], "train.batch_size is -1"),
        ([*TINY, "--size", "huge"], "--size"),
        ([*TINY, "--from", "empty"], "not a run, a checkpoint or a model folder"),
        (["--branch", "empty"], "not a checkpoint"),
        ([], "no run to continue"),
    ],
)
def test_bad_input_exits_with_two_and_writes_nothing(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    result = cli("train", *arguments, "--out", "run")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert "Traceback" not in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


def test_debug_shows_the_traceback(cli, tmp_path):
    with pytest.raises(dalsegno.InputError):
        cli("status", tmp_path, "--debug")


def test_a_printed_preset_is_a_config_that_gives_the_same_run(cli, tiny_run, data, tmp_path):
    assert PRESET in cli("presets", "--json").json["presets"]
    (tmp_path / "mine.yaml").write_text(cli("presets", *TINY).out)
    cli("train", tmp_path / "mine.yaml", "--data", data, "--out", tmp_path / "run")
    assert_same_result(tmp_path / "run", tiny_run(PRESET))


def test_evaluate_uses_held_out_files_of_the_training_data_and_all_of_other_data(
    cli, data, tmp_path
):
    cli("train", *TINY, "--data", data / "train", "--out", tmp_path / "run", "train.steps=1")
    results = [
        cli("evaluate", tmp_path / "run", "--data", data / part, "--json").json
        for part in ("train", "test")
    ]
    assert [result["split"] for result in results] == ["val", "all"]
    assert results[0]["loss"] == pytest.approx(dalsegno.status(tmp_path / "run")["metrics"]["loss"])


def test_sample_data_never_overwrites(cli, data):
    before = snapshot(data)
    assert cli("sample-data", PRESET, "--out", data).status == 2
    assert snapshot(data) == before


def test_a_read_only_data_folder_is_read_and_left_as_it_is(cli, data, tmp_path):
    paths = [data, *data.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = snapshot(data)
    result = cli("train", *TINY, "--data", data, "--out", tmp_path / "run", "train.steps=1")
    for path in paths:
        path.chmod(0o755)
    assert result.status == 0
    assert snapshot(data) == before
