import pytest

from tests.test_docs import code_blocks, commands


@pytest.mark.slow
def test_the_manual_works_in_order_at_the_tiny_size(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("image.md"):
        # Compiling takes a minute, and the engine's tests cover it.
        words = [word for word in command if word != "train.compile=true"]
        result = cli(*("tiny" if word == "small" else word for word in words))
        assert result.status == 0, (command, result.err)
    assert (tmp_path / "generated" / "contact-sheet.png").is_file()
    names = {}
    exec(code_blocks("image.md", "python")[0], names)
    assert names["pixels"].shape == (16, 16, 3)
