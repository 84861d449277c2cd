"""A model folder can be shared as it is: it names no place, and holds no unlisted text."""

import json
import shutil
from typing import Annotated

import pytest

import dalsegno
from dalsegno.config import FREE, Section
from dalsegno.engine.save.publishing import published_config


def test_free_text_is_withheld_unless_it_is_on_the_list():
    class Service(Section):
        account: Annotated[str, FREE]
        key: Annotated[str | None, FREE] = None
        retries: Annotated[int, FREE] = 1
        activation: str = "relu"

    class Config(Section):
        service: Service

    service = Service(account="anna", key="hunter2", retries=3, activation="gelu")
    expected = {"key": None, "retries": 3, "activation": "gelu"}
    assert published_config(Config(service=service)) == {"service": expected}


@pytest.mark.slow
def test_a_model_folder_names_no_place(tiny_run, sample_data, tmp_path):
    private = tmp_path / "private"
    data = shutil.copytree(sample_data("speech/apc"), private / "patients")
    teacher = shutil.copytree(tiny_run("speech/apc") / "model", private / "teacher")
    places = {
        "data.audio_root": data,
        "augment.noises": data / "test",
        "checkpoint.mirror": private / "kept",
        "teacher.name": teacher,
    }
    keys = {"teacher.layers": [1], "augment.transforms": [{"name": "background_noise"}]}
    overrides = {"train.steps": 2, **keys, **{name: str(each) for name, each in places.items()}}
    run = tmp_path / "run"
    dalsegno.train("speech/distiller", size="tiny", data=data, out=run, overrides=overrides)
    exported = dalsegno.export(run, out=tmp_path / "exported", step=2)
    for path in [*(run / "model").iterdir(), *exported.iterdir()]:
        for word in (str(tmp_path.parent), "private", "patients", "kept"):
            assert word.encode() not in path.read_bytes(), (path, word)
    config = json.loads((exported / "config.json").read_text())["provenance"]["config"]
    assert (config["teacher"]["name"], config["train"]["steps"]) == ("/…/teacher", 2)

    scores = dalsegno.evaluate(run)
    with pytest.raises(dalsegno.InputError, match="/…/teacher"):
        dalsegno.evaluate(exported, data=data)
    again = dalsegno.evaluate(exported, data=data, overrides={"teacher.name": str(teacher)})
    assert again["loss"] == scores["loss"]
