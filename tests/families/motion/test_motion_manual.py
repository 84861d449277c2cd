import pytest

from tests.test_docs import code_blocks, commands


@pytest.mark.slow
def test_the_manual_leads_from_clips_to_an_animation(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("motion.md"):
        result = cli(*("tiny" if word == "small" else word for word in command))
        assert result.status == 0, (command, result.err)
    assert (tmp_path / "kick.gif").read_bytes().startswith(b"GIF")

    names = {}
    exec(code_blocks("motion.md", "python")[0], names)
    assert len(names["between"]) == 60
    assert len(list((tmp_path / "motions").glob("kick-*.bvh"))) == 8
