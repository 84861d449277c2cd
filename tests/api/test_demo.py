import pytest

from dalsegno import catalog
from dalsegno.api import demonstration
from dalsegno.runs.status import read_rows


@pytest.mark.slow
def test_the_demo_shows_every_family_and_really_resumes(cli, tmp_path, monkeypatch):
    brief = {**dict.fromkeys(demonstration.STEPS, 4), "speech/tera": 60}
    monkeypatch.setattr(demonstration, "STEPS", brief)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs" / "demo").mkdir(parents=True)

    finished = cli("demo", "--json")
    warnings = [line for line in finished.err.splitlines() if line.startswith("warning")]
    assert all("discriminator" in each for each in warnings), "four steps do not reach its start"
    result = finished.json
    assert {run["preset"].partition("/")[0] for run in result["runs"]} == set(catalog.families())
    timings = read_rows(tmp_path / result["runs"][1]["run"] / "timing.jsonl")
    first_start, restart = (row["step"] for row in timings if "event" in row)
    assert first_start == 0 < restart <= result["killed"]["step"] < 60

    assert result["report"] == "runs/demo-2/report.html"
    page = (tmp_path / result["report"]).read_text()
    assert all(kind in page for kind in ("data:audio/flac", "data:image/png", "data:image/gif"))
