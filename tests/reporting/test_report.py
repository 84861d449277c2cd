import json
import re
import shutil
from statistics import mean

import numpy as np
import pytest

import dalsegno
from dalsegno.media.samples import Audio, save_samples
from dalsegno.reporting import curves
from tests.helpers import rows_with
from tests.recipes import GAN, REGRESSION


def read_report(*runs, out):
    """The page without its scripts, its legend, and its charts by title."""
    page = dalsegno.report(*runs, out=out / "report.html").read_text().partition("\n<script>")[0]
    legend, *charts = map(json.loads, re.findall('application/json">(.*?)</script>', page))
    return page, legend, {chart["title"]: chart for chart in charts}


def write_log(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_training_and_validation_share_a_chart_that_holds_the_logs_values(run, tmp_path):
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 10, "lo')
    page, legend, charts = read_report(run, out=tmp_path)
    assert list(charts) == [
        *("loss", "error", "size", "index", "at_step", "learning rate", "grad_norm"),
        *("examples per second", "share of a step spent waiting for data"),
    ]
    for title, names in {"loss": ["loss", "val/loss"], "size": ["train/size", "val/size"]}.items():
        assert [line["split"] for line in charts[title]["lines"]] == ["training", "validation"]
        for line, name in zip(charts[title]["lines"], names, strict=True):
            rows, points = rows_with(run, name), line["curve"]["points"]
            assert points["steps"] == [row["step"] for row in rows]
            assert points["values"] == pytest.approx([row[name] for row in rows], rel=1e-5)
    best = min(rows_with(run, "val/loss"), key=lambda row: row["val/loss"])
    assert charts["loss"]["lines"][1]["best"] == [best["step"], best["val/loss"]]
    assert legend == {"0": {"name": run.name, "restarts": [3]}}
    assert all(text in page for text in ("<td>stopped</td>", "From step 3</th><td>exact in"))


def test_a_run_from_a_mirror_has_its_restarts_and_no_timings(run, tmp_path):
    (run / "timing.jsonl").unlink()
    _, legend, charts = read_report(run, out=tmp_path)
    assert legend["0"]["restarts"] == [3]
    assert "examples per second" not in charts


def test_a_run_that_has_logged_nothing_yet(run, tmp_path):
    for name in ("metrics.jsonl", "timing.jsonl"):
        (run / name).write_text('{"st')
    assert read_report(run, out=tmp_path)[2] == {}


def test_a_loss_of_one_term_is_drawn_once(tmp_path):
    dalsegno.train(GAN, out=tmp_path / "gan")
    row = rows_with(tmp_path / "gan", "loss/discriminator")[-1]
    (term,) = (n for n in row if n.startswith("train/") and row[n] == row["loss/discriminator"])
    charts = read_report(tmp_path / "gan", out=tmp_path)[2]
    assert {"loss", "loss/discriminator", "learning rate/generator"} < set(charts)
    assert term.removeprefix("train/") not in charts


def test_runs_are_overlaid_with_what_differs(run, tmp_path):
    dalsegno.train(REGRESSION, out=run.parent / "other", overrides=["optim.model.lr=0.125"])
    page, _, charts = read_report(run.parent, out=tmp_path)
    rates = [line["curve"]["points"]["values"][0] for line in charts["learning rate"]["lines"]]
    assert rates == [0.01, 0.125]
    table = page.split("What differs")[1].split("</table>")[0]
    assert re.findall("<th>(.*?)</th>", table) == ["Run", "optim.model.lr"]
    assert re.findall("<td>([0-9.]+)</td>", table) == ["0.01", "0.125"]


@pytest.mark.parametrize(
    ("values", "is_log"), [([1e3, 1.0], True), ([2.0, 1.0], False), ([1e3, 0.0], False)]
)
def test_only_a_wide_positive_range_opens_on_a_log_scale(run, tmp_path, values, is_log):
    write_log(run / "metrics.jsonl", [{"step": s, "loss": v} for s, v in enumerate(values)])
    assert read_report(run, out=tmp_path)[2]["loss"]["is_log"] is is_log


@pytest.mark.parametrize("count", [11, 999, 1000, 1001])
def test_thinning_keeps_the_means_and_every_spike(count):
    values = np.random.default_rng(0).uniform(1, 2, count)
    values[[0, 7, -1]] = 50, -50, 90
    curve = curves.thin(10 * np.arange(count), values, 10)
    groups = [values[at : at + curve.group_size] for at in range(0, count, curve.group_size)]
    assert len(groups) <= 10
    assert curve.points.values == pytest.approx([mean(group) for group in groups], rel=1e-5)
    kept = dict(zip(curve.extremes.steps, curve.extremes.values, strict=True))
    assert (kept[0], kept[70], kept[10 * (count - 1)]) == (50, -50, 90)
    assert kept == pytest.approx({step: values[step // 10] for step in kept}, rel=1e-5)


@pytest.mark.parametrize("block_bytes", [1, 50, 10_000])
def test_a_log_reads_the_same_in_blocks_of_any_size(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(curves, "_BLOCK_BYTES", block_bytes)
    lines = [
        '{"step": 1, "loss": 4.0}',
        '{"step": 2, "loss": 3.5, "val/wer": null}',
        '{"step": 3, "lo',
        "",
        '{"step": 2, "loss": 3.0}',
        '{"step": 3, "skipped": "model", "reason": "nan"}',
        '{"step": 4, "loss": 2.0, "val/wer": 0.5}',
    ]
    (tmp_path / "log").write_text("\n".join(lines) + "\n\n")
    log = curves.read_log(tmp_path / "log", 100)
    assert {name: curve.points for name, curve in log.curves.items()} == {
        "loss": curves.Points([1, 2, 4], [4.0, 3.0, 2.0]),
        "val/wer": curves.Points([4], [0.5]),
    }
    assert log.events["skipped"] == [3]


def test_a_million_steps_with_many_samples_stay_under_ten_megabytes(run, tmp_path):
    steps = range(100, 1_000_001, 100)
    write_log(run / "metrics.jsonl", [{"step": step, "loss": 1 / step} for step in steps])
    noise = Audio("noise", np.random.default_rng(0).uniform(-1, 1, 16_000 * 30), 16_000)
    save_samples(run / "samples" / "step-001000000", [noise] * 5)
    shutil.copytree(run / "samples" / "step-001000000", run / "samples" / "step-000500000")
    page = read_report(run, out=tmp_path)[0]
    assert (tmp_path / "report.html").stat().st_size < 10_000_000
    assert "Samples at step 1,000,000" in page
    assert f"{5 - page.count('<audio')} more did not fit" in page


def test_a_report_never_replaces_another_kind_of_file(run):
    with pytest.raises(dalsegno.InputError, match=r"\.html"):
        dalsegno.report(run, out=run / "metrics.jsonl")
