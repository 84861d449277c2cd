"""Whisper's exports, run in faster-whisper and in whisper.cpp at their own defaults."""

import shutil
import subprocess
from pathlib import Path

import pytest

import dalsegno
from dalsegno import DalsegnoError, InputError
from dalsegno.families.speech.evaluate.scoring import normalized
from dalsegno.families.speech.models.runtimes import whisper_cpp

pytestmark = pytest.mark.slow

CLIP = "test/1688/1688-142285-0002.flac"
SAID = "you don't mean that you thought me so silly"
needs_whisper_cpp = pytest.mark.skipif(
    not shutil.which("whisper-cli"), reason="whisper.cpp's whisper-cli is not on the PATH"
)


@pytest.fixture(params=["openai/whisper-tiny", "openai/whisper-tiny.en"])
def model(request, hub_model, tune):
    """A run with adapters, and a Hub name."""
    name = Path(hub_model(request.param))
    return name if name.suffix else tune("whisper", name, {"lora.rank": 1, "optim.model.lr": 1e-5})


def test_faster_whisper_transcribes_with_the_export(model, real_data, tmp_path):
    faster_whisper = pytest.importorskip("faster_whisper")
    out = dalsegno.export(model, out=tmp_path / "out", format="faster-whisper")
    runtime = faster_whisper.WhisperModel(str(out), "cpu", cpu_threads=1, local_files_only=True)
    segments, _ = runtime.transcribe(str(real_data("read-speech") / CLIP), word_timestamps=True)
    assert normalized("".join(word.word for each in segments for word in each.words)) == SAID


@needs_whisper_cpp
def test_whisper_cpp_transcribes_with_the_export(model, real_data, tmp_path):
    out = dalsegno.export(model, out=tmp_path / "out", format="whisper.cpp")
    command = ["whisper-cli", "-t", "1", "-m", out / "ggml-model.bin"]
    done = subprocess.run(
        [*command, real_data("read-speech") / CLIP], capture_output=True, text=True
    )
    said = " ".join(line.partition("]")[2] for line in done.stdout.splitlines())
    assert normalized(said) == SAID


@needs_whisper_cpp
def test_an_export_that_differs_is_not_written(hub_model, tmp_path, monkeypatch):
    monkeypatch.setitem(whisper_cpp._RENAMED, "q_proj", "value")
    monkeypatch.setitem(whisper_cpp._RENAMED, "v_proj", "query")
    with pytest.raises(DalsegnoError, match="unlike the model"):
        dalsegno.export(
            hub_model("openai/whisper-tiny"), out=tmp_path / "out", format="whisper.cpp"
        )
    assert not (tmp_path / "out").exists()


def test_a_whisper_with_tokens_of_its_own_is_refused(tiny_run, tmp_path):
    with pytest.raises(InputError, match="assumes OpenAI's tokens"):
        dalsegno.export(tiny_run("speech/whisper"), out=tmp_path / "out", format="whisper.cpp")
