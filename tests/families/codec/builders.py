"""Untrained codecs and audio for the tests."""

import numpy as np
import torch

from dalsegno.config.layers import build_config, override_layer
from dalsegno.config.presets import preset_layer
from dalsegno.engine.building import build_recipe, config_class, find_recipe
from dalsegno.engine.randomness import seeded
from dalsegno.families.codec.models.public import PublicCodec
from dalsegno.media.audio.synthetic_speech import Voice, random_vowels, speak
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.pretrained.teachers import describe_teacher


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


_SEANET = {"sampling_rate": 8000, "num_filters": 4, "hidden_size": 16, "codebook_size": 32}
_ENCODEC = {
    **_SEANET,
    "upsampling_ratios": [5, 4],
    "num_lstm_layers": 1,
    "target_bandwidths": [8.0],
}
PUBLIC_CODECS = {
    "mimi": (
        "Mimi",
        {
            **_SEANET,
            "upsampling_ratios": [5, 4],
            "upsample_groups": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "intermediate_size": 32,
            "layer_scale_initial_scale": 1.0,
            "initializer_range": 0.2,
            "sliding_window": 12,
            "num_quantizers": 4,
            "codebook_dim": 8,
            "vector_quantization_hidden_dimension": 8,
        },
    ),
    "encodec": ("Encodec", _ENCODEC),
    "encodec-not-causal": ("Encodec", {**_ENCODEC, "use_causal_conv": False}),
    "dac": (
        "Dac",
        {
            "sampling_rate": 8000,
            "encoder_hidden_size": 4,
            "decoder_hidden_size": 16,
            "downsampling_ratios": [4, 5],
            "n_codebooks": 4,
            "codebook_size": 32,
        },
    ),
}


@torch.no_grad()
def transformers_codec(name, **changes):
    """Random, but scaled so that its codes follow the audio."""
    import transformers

    kind, settings = PUBLIC_CODECS[name]
    config = getattr(transformers, f"{kind}Config")(**{**settings, **changes})
    with seeded(name):
        network = getattr(transformers, f"{kind}Model")(config)
        for key, tensor in network.state_dict().items():
            if key.endswith((".embed", ".embed_sum")):
                tensor.normal_(std=0.3)
            elif key.endswith("cluster_usage"):
                tensor.uniform_(0.5, 2)
            elif key.endswith("original0"):  # the gain of a weight norm
                tensor.fill_(1.1)
            elif "bias" in key:
                tensor.mul_(0.05)
            elif kind == "Dac" and tensor.ndim == 3 and key.endswith("weight"):
                tensor.normal_(std=0.7 / tensor[0].numel() ** 0.5)
    return network.eval()


def public_codec(name):
    network = transformers_codec(name)
    config = HuggingFaceConfig(
        architecture=type(network).__name__, settings=network.config.to_dict()
    )
    return PublicCodec(config, network).eval()


_SPECTRAL = {"model.backbone": "spectral", "model.layers": 2, "model.inner_width": 16}
_STRIDED = {"model.strides": [4, 5], "model.decoder_width": 16, "model.lstm_layers": 1}
OWN_CODECS = {
    "own-dac": ("dac", _STRIDED),
    "own-spectral-dac": ("dac", _SPECTRAL),
    "own-facodec": ("facodec", _STRIDED),
    "own-spectral-facodec": ("facodec", _SPECTRAL),
}


def waveform_codec(name):
    return public_codec(name) if name in PUBLIC_CODECS else model_of(*OWN_CODECS[name])
