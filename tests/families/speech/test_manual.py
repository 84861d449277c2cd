from tests.test_docs import code_blocks, commands


def test_the_manuals_commands_and_code_work_in_order(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("speech.md"):
        result = cli(*command)
        assert result.status == 0, (command, result.err)
    assert len(list((tmp_path / "features").rglob("*.npy"))) == 16
    names = {}
    exec(code_blocks("speech.md", "python")[0], names)
    assert names["lengths"].tolist() == [100, 75]
