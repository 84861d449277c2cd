import soundfile

from tests.test_docs import code_blocks, commands


def test_the_manual_works_from_top_to_bottom(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands("codec.md"):
        result = cli(*("tiny" if word == "small" else word for word in command))
        assert result.status == 0, (command, result.err)
    names = {}
    exec(code_blocks("codec.md", "python")[0], names)
    original = soundfile.info("voices/test/voice0/test-0-0.wav")
    assert len(names["audio"]) == len(names["converted"]) == original.frames
