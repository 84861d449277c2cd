"""The manual's commands run, its links lead somewhere, and its key reference is current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import soundfile

import dalsegno

REPOSITORY = Path(__file__).parent.parent
PAGES = [*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").glob("*.md")]


def code_blocks(page, language):
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    lines = "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dalsegno ")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["resuming.md", "reports.md", "evaluating.md", "scaling.md", "performance.md"]
)
def test_the_commands_of_a_page_work_in_order(cli, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert commands(page)
    for command in commands(page):
        result = cli(*command)
        assert result.status == 0, (command, result.err)


def test_the_readmes_commands_work(cli, sample_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(sample_data("speech/ctc"), "my-recordings")
    soundfile.write("talk.wav", *soundfile.read(next(Path("my-recordings").rglob("*.flac"))))
    offline = {"small": "tiny", "nvidia/parakeet-ctc-0.6b": "runs/mine"}
    for command in commands("../README.md"):
        result = cli(*(offline.get(word, word) for word in command))
        assert result.status == 0, (command, result.err)
    assert Path("runs/mine/report.html").exists()
    assert Path("transcripts/talk.srt").exists()


@pytest.mark.slow
def test_the_worked_example_learns_its_curve(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(REPOSITORY / "examples", tmp_path / "examples"))
    assert [cli(*command).status for command in commands("own-recipe.md")] == [0, 0]
    names = {}
    exec(code_blocks("own-recipe.md", "python")[0], names)
    assert names["status"]["metrics"]["loss"] < 0.01
    assert dalsegno.evaluate("runs/curve", trust_code=True)["examples"] == 50


def test_the_examples_of_fit_learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}  # with no file, as in a notebook
    exec("".join(code_blocks("fit.md", "python")), names)
    assert names["status"]["metrics"]["accuracy"] > 0.95
    assert '"loss": "' in (tmp_path / "runs" / "mine" / "run.json").read_text(), "no hash of it"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_key_reference_is_current():
    reference = runpy.run_path(str(REPOSITORY / "docs" / "write_keys.py"))["reference"]()
    assert (REPOSITORY / "docs" / "keys.md").read_text() == reference, "run `make docs`"
