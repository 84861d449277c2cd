"""Untrained codecs and audio for the tests."""

import numpy as np

from dalsegno.config.layers import build_config, override_layer
from dalsegno.config.presets import preset_layer
from dalsegno.engine.building import build_recipe, config_class, find_recipe
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak
from dalsegno.nn.teachers import describe_teacher


def config_of(preset, size="tiny", overrides=()):
    layer = preset_layer(f"codec/{preset}", size)
    schema = config_class(find_recipe(layer.values["recipe"], trust_code=False))
    return build_config(schema, [layer, override_layer(overrides, schema)])


def recipe_of(preset, size="tiny", overrides=()):
    config = config_of(preset, size, overrides)
    teacher = None if preset == "repcoco-style" else describe_teacher("untrained", logits=True)
    facts = {"teacher": teacher, "speakers": ["voice0", "voice1"]}
    return build_recipe(find_recipe(config.recipe, trust_code=False), config, facts)


def model_of(preset, overrides=()):
    return recipe_of(preset, overrides=overrides).model.eval()


def speech(samples, rate, seed=0):
    rng = np.random.default_rng(seed)
    return speak(random_vowels(6 * samples // rate + 1, rng), Voice.draw(rng), rate, rng)[:samples]


def parameter_count(*modules):
    return sum(each.numel() for module in modules for each in module.parameters())
