"""Amphion's trainable FAcodec at 24 kHz, without the networks that only its training needs."""

from functools import partial
from typing import Any

from dalsegno.families.codec.models.facodec import FaCodec
from dalsegno.importing.amphion_configs import config_note, find_configs
from dalsegno.importing.conversion import Conversion, Format, Request
from dalsegno.importing.moments import AdamState, read_adam_state
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Made, Rules, Weights, joined, under

_PARTS = ("encoder", "quantizer", "decoder")
_FACTORS = ("prosody", "content", "residual")

# What kind of layer stands at a place is the same on both sides, so one table serves for all.
_LAYER: Rules = {"alpha": "alpha", "conv": "conv.conv", "lstm": "lstm"}
_LAYER_OR_UNIT: Rules = {**_LAYER, **under("layers.*", "block.*", _LAYER)}
_STAGE: Rules = {
    "project_in": "in_proj",
    "project_out": "out_proj",
    "codebook.vectors": "codebook.weight",
}
_VOICE: Rules = {
    "prosody_encoder.embed": "melspec_linear.conv.conv",
    "prosody_encoder.gates.*.conv": "melspec_encoder.in_layers.*.conv.conv",
    "prosody_encoder.mixes.*.conv": "melspec_encoder.res_skip_layers.*.conv.conv",
    "prosody_encoder.output": "melspec_linear2.conv.conv",
    "timbre_encoder.spectral.0": "timbre_encoder.spectral.0",
    "timbre_encoder.spectral.1": "timbre_encoder.spectral.3",
    "timbre_encoder.temporal.*": "timbre_encoder.temporal.*.conv1",
    "timbre_encoder.attention.query_key_value": joined(
        *(f"timbre_encoder.slf_attn.conv_{part}" for part in "qkv")
    ),
    "timbre_encoder.attention.output": "timbre_encoder.slf_attn.conv_o",
    "timbre_encoder.output": "timbre_encoder.fc",
    "timbre_affine": "timbre_linear",
}
_LAYERS_PER_STRIDE = 5  # three residual units, a Snake, and the strided convolution


def _weights(content: Stated) -> Weights:
    return Weights.of(content.opened("net"), *_PARTS)


def _recognizes(content: Stated) -> bool:
    return "quantizer.content_quantizer" in _weights(content)


def _convert(content: Stated, request: Request) -> Conversion:
    weights, configs = _weights(content), find_configs(request, "model_params")
    for stated in configs:
        stated["model_params"].require(causal=True, separate_prosody_encoder=True, timbre_norm=True)
        # The front end of its quantizer is fixed at this rate.
        stated["model_params"]["DAC"].require(sr=24_000)
        stated["preprocess_params"].require(sr=24_000)
    config = request.configure("codec/facodec", {"model": _network(weights)})
    strides, has_lstm = len(config.model.strides), config.model.lstm_layers > 0
    rules = under("", "quantizer", _VOICE)
    for factor in _FACTORS:
        stages = f"{factor}_quantizer.stages.*", f"quantizer.{factor}_quantizer.quantizers.*"
        rules |= under(*stages, _STAGE)
    rules |= _chain("encoder", "encoder.block", 1, strides, 2 + has_lstm)
    rules |= _chain("decoder", "decoder.model", 1 + has_lstm, strides, 2)
    for stride in range(strides):
        block = 1 + has_lstm + stride
        upsampling = 1 + has_lstm + stride * _LAYERS_PER_STRIDE + 1
        rules[f"decoder.layers.{upsampling}.conv"] = f"decoder.model.{block}.block.1.convtr.convtr"
    model = FaCodec(config.model)  # the recipe would need a teacher, and build the predictors
    weights.fill(model, rules, unused=["quantizer.to_mel"])
    step, epochs = (content.get(key, int, 0) for key in ("iters", "epoch"))
    note = config_note(configs, "be causal and at 24 kHz")
    optimizer = partial(_optimizer, content, weights)
    return Conversion(model, config, {}, step, epochs, [note], optimizer)


def _optimizer(content: Stated, weights: Weights) -> AdamState:
    """Each part has an optimizer of its own."""
    parts = dict(content.get("optimizer", list[tuple[str, Any]], []))
    optimizers = {f"{part}.": Stated(parts.get(part), content.path) for part in _PARTS}
    return read_adam_state(weights, optimizers)


def _network(weights: Weights) -> dict[str, Any]:
    strides = [
        weights.sizes(f"encoder.block.{block}.block.4.conv.conv.weight_v", 3)[2] // 2
        for block in range(1, max(weights.count("encoder.block.*.block"), 2))
    ]
    decoder_width, width, _ = weights.sizes("decoder.model.0.conv.conv.weight_v", 3)
    codebook = "quantizer.content_quantizer.quantizers.0.codebook.weight"
    codebook_size, code_width = weights.sizes(codebook, 2)
    return {
        "strides": strides,
        "width": width,
        "encoder_width": weights.sizes("encoder.block.0.conv.conv.weight_v", 3)[0],
        "decoder_width": decoder_width,
        "lstm_layers": weights.count("decoder.model.1.lstm.weight_hh_l*"),
        "codebook_size": codebook_size,
        "code_width": code_width,
        **{
            f"{factor}_stages": max(weights.count(f"quantizer.{factor}_quantizer.quantizers.*"), 1)
            for factor in _FACTORS
        },
        "prosody_width": weights.sizes("quantizer.melspec_linear.conv.conv.weight", 3)[0],
        "prosody_layers": weights.count("quantizer.melspec_encoder.in_layers.*"),
        "timbre_width": weights.sizes("quantizer.timbre_encoder.fc.weight", 3)[1],
    }


def _chain(ours: str, theirs: str, before: int, strides: int, after: int) -> dict[str, str | Made]:
    """Ours is one flat list. The file's nests the layers of each stride in a block."""
    places = []
    for at in range(before + strides + after):
        if before <= at < before + strides:
            places += [f"{theirs}.{at}.block.{layer}" for layer in range(_LAYERS_PER_STRIDE)]
        else:
            places.append(f"{theirs}.{at}")
    rules: dict[str, str | Made] = {}
    for at, place in enumerate(places):
        rules |= under(f"{ours}.layers.{at}", place, _LAYER_OR_UNIT)
    return rules


FORMAT = Format("facodec", "Amphion's FAcodec", _recognizes, _convert, {"config"})
