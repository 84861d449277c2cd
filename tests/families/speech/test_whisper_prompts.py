"""A Whisper checkpoint gets the prompt that it was made for, however it states that."""

import json
import shutil
from pathlib import Path

import pytest

import dalsegno
from dalsegno import InputError
from dalsegno.families.speech.config.tuning import ScratchConfig
from dalsegno.families.speech.models.untrained import untrained_whisper
from dalsegno.families.speech.models.whisper import Whisper
from dalsegno.hub import download_transformers_model

transformers = pytest.importorskip("transformers")

SHAPE = ScratchConfig(width=16, layers=1, heads=1, inner_width=16)


def edit(path, *dropped, **values):
    settings = json.loads(path.read_text()) | values
    path.write_text(json.dumps({key: settings[key] for key in settings if key not in dropped}))


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_a_prompt_of_forced_tokens_is_read(tmp_path, file):
    model = Whisper(untrained_whisper(SHAPE))
    model.save_pretrained(tmp_path)
    edit(tmp_path / "generation_config.json", "task")
    forced = list(enumerate(model.text.prompt("fr", "translate")))[1:]
    edit(tmp_path / file, forced_decoder_ids=forced)
    loaded = dalsegno.load(tmp_path)
    assert (loaded.language, loaded.task) == ("fr", "translate")


def test_a_pruned_decoder_translates_only_once_it_has_learned_to():
    config = untrained_whisper(SHAPE).with_settings(encoder_layers=8)
    with pytest.raises(InputError, match="never trained to translate"):
        Whisper(config).set_prompt(task="translate")
    tuned = Whisper(config.with_generation({"task": "translate"}))
    tuned.set_prompt(task="translate")
    assert tuned.task == "translate"


@pytest.mark.slow
def test_an_english_whisper_is_known_by_its_tokens(hub_model, tmp_path):
    folder = download_transformers_model(hub_model("openai/whisper-tiny.en"))
    folder = shutil.copytree(folder, tmp_path / "model")
    edit(folder / "generation_config.json", "is_multilingual")
    assert dalsegno.load(folder).text.prompt(None, "transcribe") == [50_257, 50_362]


@pytest.mark.slow
def test_a_tuned_english_whisper_runs_in_the_pipeline(hub_model, tune, clips, tmp_path):
    run = tune("whisper", Path(hub_model("openai/whisper-tiny.en")), {"train.steps": 0})
    out = dalsegno.export(run, out=tmp_path / "exported", format="transformers")
    pipeline = transformers.pipeline("automatic-speech-recognition", str(out))
    assert isinstance(pipeline(next(iter(clips.values())), max_new_tokens=8)["text"], str)


@pytest.mark.slow
def test_a_name_may_end_in_a_revision(hub_model):
    name = hub_model("openai/whisper-tiny")
    assert dalsegno.load(f"{name}@main").location == f"{name}@main"
    with pytest.raises(InputError, match="no-such-branch"):
        dalsegno.load(f"{name}@no-such-branch")
