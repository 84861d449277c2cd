"""The examples of docs/python.md run in order, and give what their comments say."""

from pathlib import Path

import pytest
import soundfile

from tests.test_docs import code_blocks


@pytest.mark.slow
def test_the_examples_of_the_python_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in code_blocks("python.md", "python"):
        exec(block, names)
    assert names["scores"]["split"] == "test"
    assert names["logits"].shape[:2] == (2, names["recognizer"].frames(16_000))
    assert len(names["features"]) == len(names["states"])
    assert names["tokens"].shape[:2] == (2, 10)
    assert names["decoded"].shape == (2, 10 * names["codec"].hop)
    assert len(names["samples"]) == soundfile.info(names["recording"]).frames
    assert names["activity"].ndim == 3
    assert names["pixels"].shape == (*names["batch"].shape[2:], 3)
    assert len(list(Path("motions").glob("*.bvh"))) == 2
    assert Path(names["result"]["report"]).is_file()
    assert names["remedy"] == "Did you mean train.steps?"
