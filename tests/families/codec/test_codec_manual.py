import numpy as np
import pytest
import soundfile

from tests.test_docs import code_blocks, commands


@pytest.mark.slow
def test_the_manual_works_from_top_to_bottom(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("codec.md"):
        result = cli(*("tiny" if word == "small" else word for word in command))
        assert result.status == 0, (command, result.err)
    names = {}
    exec(code_blocks("codec.md", "python")[0], names)
    original = soundfile.info("voices/test/voice0/test-0-0.wav")
    assert len(names["audio"]) == len(names["converted"]) == original.frames


@pytest.mark.slow
def test_the_page_on_public_codecs_works_from_top_to_bottom(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("codec-mimi.md"):
        result = cli(*("tiny" if word == "small" else word for word in command))
        assert result.status == 0, (command, result.err)
    names = {}
    exec("".join(code_blocks("codec-mimi.md", "python")), names)
    expected = names["codec"].decode(names["first"])
    np.testing.assert_allclose(names["audio"][: len(expected) - 400], expected[:-400], atol=1e-4)
