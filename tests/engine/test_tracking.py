import json
import os
import pty
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from rich.cells import cell_len
from tensorboardX.proto.event_pb2 import Event

from dalsegno.config.yaml_files import dump_yaml
from dalsegno.engine.tracking.console import validation_lines
from dalsegno.runs.status import read_rows
from tests.helpers import interrupted_after, rows_with
from tests.recipes import REGRESSION


def read_events(path):
    content = path.read_bytes()
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        yield Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]


def test_rows_hold_means_and_timings_go_elsewhere(train):
    each_step, run = train("each", "log.every=1"), train("run", "log.every=4")
    losses = [row["loss"] for row in rows_with(each_step, "loss")]
    assert rows_with(run, "loss")[1]["loss"] == pytest.approx(sum(losses[4:8]) / 4)
    timings = read_rows(run / "timing.jsonl")
    assert [row["step"] for row in timings] == [0, 4, 8, 12]
    assert timings[-1]["examples_per_second"] > 0
    assert "step 1/12  loss" in (run / "train.log").read_text()


def test_tensorboard_holds_the_rows_across_a_restart(train):
    with interrupted_after(5):
        train("run", "log.tensorboard=true")
    run = train("run", "log.tensorboard=true")
    logged = {
        event.step: value.simple_value
        for path in (run / "tensorboard").iterdir()
        for event in read_events(path)
        for value in event.summary.value
        if value.tag == "loss"
    }
    assert logged == pytest.approx({row["step"]: row["loss"] for row in rows_with(run, "loss")})


@pytest.mark.slow
def test_a_continued_run_stays_one_wandb_run(train, tmp_path, monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    try:
        with interrupted_after(5):
            train("run", "log.wandb_project=tests")
        run = train("run", "log.wandb_project=tests")
    finally:
        wandb.teardown()
    run_id = json.loads((run / "run.json").read_text())["id"]
    logs = list((run / "wandb").glob("offline-run-*/*.wandb"))
    assert {log.name for log in logs} == {f"run-{run_id}.wandb"}
    content = b"".join(log.read_bytes() for log in logs)
    assert all(repr(row["loss"]).encode() in content for row in rows_with(run, "loss"))


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_no_plain_lines(tmp_path):
    (tmp_path / "config.yaml").write_text(dump_yaml(REGRESSION))
    terminal, child_end = pty.openpty()
    command = ["-m", "dalsegno", "train", tmp_path / "config.yaml", "--out", tmp_path / "run"]
    process = subprocess.Popen(
        [sys.executable, *command],
        stderr=child_end,
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TERM": "xterm", "COLUMNS": "120"},
    )
    os.close(child_end)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(terminal, 4096):
            shown += chunk
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("━", "12/12", "examples/s", "left"))
    assert b"step 1/12" not in shown


def test_validation_lines_fit_100_columns_and_lose_no_score():
    metrics = {f"corpus-{n}/codebook_perplexity": -n * 1.234e-5 for n in range(1, 9)}
    lines = validation_lines(1_000_000, {**metrics, "none": None, "語" * 80: 2.0, "a\x1b\n": 3.0})
    assert max(map(cell_len, lines)) <= 100
    assert lines[0].startswith("step 1000000  validation: corpus-1/codebook_perplexity -1.234e-05")
    for name, value in metrics.items():
        assert sum(f" {name} {value:.4g}" in line for line in lines) == 1
    assert lines[-2].endswith("… 2")
    assert lines[-1].strip() == r"a\x1b  3"
