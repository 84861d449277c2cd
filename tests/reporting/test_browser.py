"""The report in Chromium, with a real mouse. What is checked is what is on the screen."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

import dalsegno
from dalsegno.media.samples import Animation, Audio, Picture, Table, save_samples

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

MARKUP = "</script><img src=x onerror=alert(1)> & {{ 7 }}"
QUIET = ["background-networking", "component-update", "sync", "gpu", "quic"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@contextmanager
def opened(browser, report, **device):
    """The page, which must ask for nothing but itself, and must log no error."""
    page, requests, errors = browser.new_page(offline=True, **device), [], []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(report.as_uri())
    yield page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert errors == []


def ticks(chart, axis):
    """The place of each labelled grid line on the screen, by its label."""
    return chart.evaluate(
        """(chart, axis) => Object.fromEntries([...chart.querySelectorAll(`.${axis}tick text`)]
             .map((text) => [text.textContent, text.getBoundingClientRect()])
             .map(([label, box]) => [label, box[axis] + box[axis == "x" ? "width" : "height"] / 2]))
        """,
        axis,
    )


def hover(page, x, y, expected):
    page.mouse.move(x, y)
    label = page.locator(".hovertext", has_text=expected)
    label.wait_for()
    return label.locator("tspan.line").all_text_contents()


def test_hover_zoom_and_log_scale(browser, run, tmp_path):
    rows = [{"step": s, "loss": 90.0 if s == 6000 else 10.0} for s in range(1, 10_001)]
    rows += [{"step": 2000, "val/loss": 40.0}, {"step": 8000, "val/loss": 20.0}]
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    report = dalsegno.report(run, out=tmp_path / "report.html")
    with opened(browser, report, viewport={"width": 1400, "height": 900}) as page:
        chart = page.locator(".chart").first
        x, y = ticks(chart, "x"), ticks(chart, "y")
        assert hover(page, x["2k"], y["40"], "validation") == ["validation", "40 at step 2,000"]
        assert hover(page, x["6k"], y["80"] - 20, "90") == ["training", "90 at step 6,000"]
        nearest = hover(page, x["8k"], y["40"], "8,000")
        assert nearest == ["validation", "20 at step 8,000"]

        page.mouse.move(x["4k"], y["60"])
        page.mouse.down()
        page.mouse.move(x["8k"], y["60"], steps=3)
        page.mouse.up()
        chart.locator(".xtick", has_text="7000").wait_for()
        zoomed = ticks(chart, "x")
        assert zoomed["7000"] - zoomed["5000"] > 2 * (x["6k"] - x["4k"])

        chart.get_by_label("log scale").check()
        y = ticks(chart, "y")
        assert y["20"] - y["40"] == pytest.approx(y["40"] - y["80"], abs=1)
        assert ticks(chart, "x").keys() == zoomed.keys(), "the zoom stays"

        page.mouse.move(x["6k"], y["40"])
        chart.locator('[data-title="Autoscale"]').click()
        chart.locator(".xtick", has_text="2k").wait_for()
        assert chart.locator(".point").count() == 3
        page.get_by_label("validation").uncheck()
        assert chart.locator(".point").count() == 0


def test_users_text_stays_text_on_a_phone(browser, run, tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 255, (32, 48, 3), np.uint8)
    samples = [
        Audio(MARKUP, rng.uniform(-1, 1, 16_000), 16_000),
        Picture("a picture", pixels),
        Animation("a film", [pixels, pixels[::-1]], 30),
        Table("a table", [MARKUP] * 9, [[MARKUP] * 9]),
    ]
    save_samples(run / "samples" / "step-000000009", samples)
    (run / "metrics.jsonl").write_text(json.dumps({"step": 2, f"val/{MARKUP}": 3.0}) + "\n")
    other = shutil.copytree(run, run.parent / "other")
    report = dalsegno.report(run, other, out=tmp_path / "report.html")
    phone = {"viewport": {"width": 360, "height": 800}, "is_mobile": True, "has_touch": True}
    with opened(browser, report, **phone) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.locator("b, [onerror]").count() == 0
        for selector in (".chart .title", ".sample figcaption", ".sample td"):
            assert page.locator(selector).first.text_content() == MARKUP
        images = page.locator("details[open] img")
        widths = images.evaluate_all("all => all.map(each => each.naturalWidth && each.width)")
        assert len(widths) == 6
        assert min(widths) > 330
        assert page.locator("audio").first.evaluate("audio => audio.duration") == 1

        page.get_by_label("other").uncheck()
        point = page.locator(".point").first
        point.scroll_into_view_if_needed()
        box = point.bounding_box()
        assert hover(page, box["x"], box["y"], "step")[0] == f"{run.name}, validation"
