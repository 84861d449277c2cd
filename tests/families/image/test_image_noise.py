import pickle

import numpy as np
import pytest
import torch

from dalsegno.engine.building import build_recipe, survey
from dalsegno.engine.prepare.job import resolve_settings


@pytest.mark.parametrize("preset", ["image/dalle", "image/vqgan"])
def test_a_spawned_worker_gets_the_noise_source_without_the_networks(preset):
    settings = resolve_settings(preset, size="tiny", overrides=["data.mode=generated"])
    facts = survey(settings.recipe_class, settings.config, None)
    source = build_recipe(settings.recipe_class, settings.config, facts).data("train")
    sent = pickle.dumps(source)
    assert len(sent) < 5000
    batches = [
        each.collate([None] * 2, np.random.default_rng(0)) for each in (source, pickle.loads(sent))
    ]
    torch.testing.assert_close(*batches, rtol=0, atol=0)
