import shutil

import pytest

import dalsegno


@pytest.fixture(scope="session")
def trained_actor(sample_data, tmp_path_factory):
    """A run that is just long enough to learn the sample data. Tests must not change it."""
    out = tmp_path_factory.mktemp("actor")
    overrides = {
        "train.steps": 150,
        "model.dropout": 0,
        "model.standardize": True,
        "model.cosines": 24,
        "optim.model.lr": 5e-3,
        "task.kl_warmup": 50,
        "checkpoint.every": None,
        "validate.every": None,
        "validate.samples_every": None,
        "log.every": 50,
        "evaluate.recognizer_steps": 40,
    }
    data = tmp_path_factory.mktemp("clips")
    for split in ("train", "test"):  # as in most folders of clips, validation is held out
        shutil.copytree(sample_data("motion/actor") / split, data / split)
    dalsegno.train("motion/actor", size="tiny", data=data, out=out, overrides=overrides)
    return out
