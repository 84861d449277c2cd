import pytest

from dalsegno.config.yaml_files import parse_yaml
from dalsegno.engine.prepare.job import resolve_settings
from tests.test_docs import code_blocks, commands

PAGE = "diarization-training.md"


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs a page's commands and its Python example, whose names it returns."""
    monkeypatch.chdir(tmp_path)

    def run(page):
        for command in commands(page):
            result = cli(*command)
            assert result.status == 0, (command, result.err)
        exec(code_blocks(page, "python")[0], names := {})
        return names

    return run


@pytest.mark.slow
def test_the_page_on_training_works_in_order(follow, tmp_path):
    assert follow(PAGE)["speech"]
    assert len(list(tmp_path.glob("turns/*.png"))) == 3


@pytest.mark.slow
def test_the_page_on_running_works_in_order(follow, tmp_path):
    names = follow("diarization.md")
    assert list(names["vectors"]) == ["SPEAKER_00", "SPEAKER_01"]
    assert (tmp_path / "turns/test-0.npz").exists()


def test_its_augmentation_config_is_valid():
    config, _ = parse_yaml(code_blocks(PAGE, "yaml")[0], PAGE)
    assert len(resolve_settings(config).config.augment.names()) == 5
