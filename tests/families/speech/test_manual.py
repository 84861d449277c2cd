import pytest

from tests.test_docs import code_blocks, commands


@pytest.mark.slow
def test_the_page_on_pre_training_works_in_order(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("speech.md"):
        result = cli(*command)
        assert result.status == 0, (command, result.err)
    assert len(list((tmp_path / "features").rglob("*.npy"))) == 16
    names = {}
    exec(code_blocks("speech.md", "python")[0], names)
    assert names["lengths"].tolist() == [100, 75]


@pytest.mark.slow
def test_the_page_on_fine_tuning_works_in_order(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("fine-tuning-speech.md"):
        result = cli(*command)
        assert result.status == 0, (command, result.err)
    assert len(list((tmp_path / "transcripts").rglob("*.srt"))) == 16
    names = {}
    exec("".join(code_blocks("fine-tuning-speech.md", "python")), names)
    assert names["heard"].split() == names["text"].split()
    assert names["features"].shape == (3, 100, 32)
    assert sum(names["probabilities"].values()) == pytest.approx(1)
