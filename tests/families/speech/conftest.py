import numpy as np
import pytest
import torch

import dalsegno
from dalsegno.engine import building
from dalsegno.engine.job import resolve_settings
from dalsegno.families.speech.data import Example

METHODS = [
    name.removeprefix("speech/")
    for name in dalsegno.presets()["presets"]
    if name.startswith("speech/")
]


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture(params=["tera", "apc", "npc", "best-rq", "distiller"])
def architecture(request):
    """One method for each kind of encoder."""
    return request.param


@pytest.fixture(scope="session")
def speech_data(sample_data):
    return sample_data("speech/tera")


@pytest.fixture(scope="session")
def settings():
    def resolve(method, *overrides, size="tiny", data=None):
        return resolve_settings(f"speech/{method}", size=size, data=data, overrides=overrides)

    return resolve


@pytest.fixture(scope="session")
def recipe(settings, speech_data):
    """`recipe("tera", "task.loss=mse")` is that recipe untrained, in evaluation mode."""

    def build(method, *overrides, size="tiny", data=speech_data):
        resolved = settings(method, *overrides, size=size, data=data)
        facts = building.survey(resolved.recipe_class, resolved.config, None)
        built = building.build_recipe(resolved.recipe_class, resolved.config, facts)
        building.load_frozen(built)
        return built.eval()

    return build


@pytest.fixture(scope="session")
def batch_of():
    """`batch_of(recipe, [9000, 4000])` is a batch of noise with these sample counts."""

    def make(recipe, sample_counts):
        source, rng = recipe.data("train"), np.random.default_rng(0)
        examples = []
        for count in sample_counts:
            inputs = source.front_end(torch.from_numpy(rng.normal(0, 0.1, count)).float())
            corrupted, selected = (source.corruption or (lambda x, _: (x, None)))(inputs, rng)
            examples.append(Example(corrupted, inputs, selected))
        return source.collate(examples, rng)

    return make
