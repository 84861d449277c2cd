import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest

import dalsegno
from dalsegno.media.samples import Animation, Audio, Picture, save_samples
from dalsegno.reporting import charts
from tests.helpers import interrupted_after
from tests.recipes import REGRESSION

MARKUP = "<img src=x onerror=alert(1)> & {{ 7 }}"


@pytest.fixture
def run(tmp_path):
    """A run that was restarted once, and is stopped midway."""
    for step in (3, 9):
        with interrupted_after(step):
            dalsegno.train(REGRESSION, out=tmp_path / "runs" / "<b>run")
    return tmp_path / "runs" / "<b>run"


def noise_samples(seconds):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 255, (32, 48, 3), np.uint8)
    return [
        Audio(MARKUP, rng.uniform(-1, 1, 16_000 * seconds), 16_000),
        Picture("a picture", pixels),
        Animation("a film", [pixels, pixels[::-1]], 30),
    ]


def test_an_unfinished_run_with_a_torn_log(run, tmp_path):
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 10, "lo')
    page = dalsegno.report(run, out=tmp_path / "report.html").read_text()
    titles = re.findall('<figure class="chart">\\s*<figcaption>(.*?)<', page)
    assert titles[:3] == ["loss", "val/loss", "lr"]
    assert titles[-2:] == ["examples per second", "share of a step spent waiting for data"]
    assert page.count('class="restart"') == len(titles)
    assert page.count('class="best"') == 1
    assert "stopped" in page
    assert "://" not in page


def test_runs_are_overlaid_with_what_differs(run, tmp_path):
    dalsegno.train(REGRESSION, out=run.parent / "other", overrides=["optim.model.lr=0.125"])
    page = dalsegno.report(run.parent, out=tmp_path / "report.html").read_text()
    assert page.split("</svg>")[0].count("<polyline") == 2
    table = page.split("What differs")[1].split("</table>")[0]
    assert re.findall("<th>(.*?)</th>", table) == ["Run", "optim.model.lr"]
    assert re.findall("<td>([0-9.]+)</td>", table) == ["0.01", "0.125"]


def test_a_million_steps_with_many_samples_stay_under_ten_megabytes(run, tmp_path):
    with (run / "metrics.jsonl").open("w") as log:
        for step in range(10, 1_000_001, 10):
            log.write(json.dumps({"step": step, "loss": 1 / step, "lr": 0.1}) + "\n")
    for step in range(100_000, 1_000_001, 100_000):
        save_samples(run / "samples" / f"step-{step:09d}", noise_samples(seconds=60))
    page = dalsegno.report(run, out=tmp_path / "report.html")
    assert page.stat().st_size < 10_000_000
    assert "Samples at step 1,000,000" in page.read_text()


def test_a_report_never_replaces_another_kind_of_file(run):
    with pytest.raises(dalsegno.InputError, match=r"\.html"):
        dalsegno.report(run, out=run / "metrics.jsonl")


def test_points_lie_where_the_axes_say():
    chart = charts.lay_out("a", [charts.Series(0, [(0, 2.0), (50, 6.0), (100, 10.0)])])
    x, y = ({label: at for at, label in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    assert chart.lines[0].points[::2] == [(x["0"], y["2"]), (x["100"], y["10"])]
    assert y["10"] < y["2"]


@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [-3.0, 1e-9], [1e-12, 1e12], [1e-9, 2e-9]])
def test_any_curve_stays_inside_its_frame(values):
    chart = charts.lay_out("a", [charts.Series(0, list(enumerate(values)))])
    assert all(charts.TOP <= y <= charts.BOTTOM for _, y in chart.lines[0].points)


PROBE = """<iframe src="report.html" width="360"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  document.title = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    widths: all("details[open] img").map((image) => image.naturalWidth > 0),
    injected: all("b, [onerror]").length,
    captions: all(".sample figcaption").map((each) => encodeURIComponent(each.textContent)),
  });
};
</script>"""


def test_in_a_browser_at_phone_width(run, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    save_samples(run / "samples" / "step-000000009", noise_samples(seconds=1))
    dalsegno.report(run, out=tmp_path / "report.html")
    (tmp_path / "probe.html").write_text(PROBE)
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [chromium, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(re.search("<title>(.*?)</title>", document)[1])
    assert (seen["overflow"], seen["injected"], seen["widths"]) == (0, 0, [True] * 3)
    assert unquote(seen["captions"][0]) == MARKUP
