import itertools

import pytest
import torch

import dalsegno


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def golden(real_data):
    """`golden(name)` is a folder that the original's own code wrote, beside the real data sets."""
    return lambda name: real_data(f"../golden/{name}")


@pytest.fixture
def imported(tmp_path):
    """`imported(file, **options)` is the model as it loads from `imported.folder`."""
    numbers = itertools.count()

    def load(file, **options):
        load.folder = tmp_path / f"model-{next(numbers)}"
        load.result = dalsegno.import_weights(file, out=load.folder, **options)
        return dalsegno.load(load.folder).requires_grad_(False)

    return load


@pytest.fixture
def fine_tuned(imported, sample_data, tmp_path):
    """Trains the last imported model for two tiny steps, which must leave it nearly as it was."""

    def train(data=None, **overrides):
        preset, run = imported.result["preset"], tmp_path / "run"
        settings = {**imported.result["fine_tuning_settings"], "train.steps": 2, **overrides}
        for group in dalsegno.presets(preset, size="tiny")["optim"]:
            settings[f"optim.{group}.lr"] = 1e-5
        data = data or sample_data(preset)
        dalsegno.train(
            preset, size="tiny", data=data, out=run, from_model=imported.folder, overrides=settings
        )
        before, after = (dalsegno.load(each) for each in (imported.folder, run))
        torch.testing.assert_close(
            dict(after.named_parameters()), dict(before.named_parameters()), atol=1e-3, rtol=0
        )

    return train
