"""Amphion's tokenizers: VQVAE in both its forms, and RepCoco."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.building import load_frozen
from dalsegno.errors import InputError
from dalsegno.families.codec.models.tokenizer import Tokenizer
from dalsegno.importing.amphion_configs import config_note, find_configs, vevo_layout, vevo_settings
from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.json5_files import find_named_file
from dalsegno.importing.moments import AdamState, read_adam_state
from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import open_weights_file, reporting_damage
from dalsegno.importing.weights import Made, Rules, Weights, under
from dalsegno.pretrained.teachers import describe_teacher

_FEATURES = {"speech": "whisper", "chroma": "chromagram"}
_REPCOCO_PRESETS = {
    ("speech", "chroma"): "codec/repcoco",
    ("speech",): "codec/repcoco-content",
    ("chroma",): "codec/repcoco-style",
}

_CONVNEXT: Rules = {
    "embed": "0.embed",
    "first_norm": "0.norm",
    "blocks.*.depthwise": "0.convnext.*.dwconv",
    "blocks.*.norm": "0.convnext.*.norm",
    "blocks.*.expand": "0.convnext.*.pwconv1",
    "blocks.*.contract": "0.convnext.*.pwconv2",
    "blocks.*.scale": "0.convnext.*.gamma",
    "last_norm": "0.final_layer_norm",
    "output": "1",
}
_FACTORISED: Rules = {
    **under("encoder", "encoder", _CONVNEXT),
    **under("decoder", "decoder", _CONVNEXT),
    "quantizer.stages.*.project_in": "quantizer.quantizers.*.in_project",
    "quantizer.stages.*.project_out": "quantizer.quantizers.*.out_project",
    "quantizer.stages.*.codebook.vectors": "quantizer.quantizers.*.codebook.weight",
    **{f"inputs.{ours}": f"{theirs}_input_layer" for ours, theirs in _FEATURES.items()},
    **{f"outputs.{ours}": f"{theirs}_output_layer" for ours, theirs in _FEATURES.items()},
}
_RESIDUAL_BLOCK: Rules = {
    "conv": "conv.conv",
    "units.*.1": "res_units.*.conv1.conv",
    "units.*.3": "res_units.*.conv2",
}
_RESIDUAL: Rules = {
    "encoder.first": "encoder.conv.conv",
    **under("encoder.blocks.*", "encoder.conv_blocks.*", _RESIDUAL_BLOCK),
    "encoder.last": "projector.project.conv",
    "quantizer.stages.*.codebook.vectors": Made(torch.t, ["quantizer.codebook.layers.*.embed"]),
    "quantizer.stages.*.codebook.counts": "quantizer.codebook.layers.*.cluster_size",
    "decoder.first": "decoder.conv1.conv",
    **under("decoder.blocks.*", "decoder.conv_blocks.*", _RESIDUAL_BLOCK),
    "decoder.last": "decoder.conv2.conv",
}


# safetensors sorts its names, and the optimizer counts in the order that Amphion's networks are
# built in. These give that order, for each part of a name.
_VQVAE_ORDER = ("encoder", "decoder", "projector", "quantizer")
_REPCOCO_ORDER = (
    *("whisper_input_layer", "chromagram_input_layer", "downsample_layers", "upsample_layers"),
    *("encoder", "quantizer", "decoder", "whisper_output_layer", "chromagram_output_layer"),
)
_INNER_ORDER = (
    *("embed", "gamma", "dwconv", "norm", "pwconv1", "pwconv2", "convnext", "final_layer_norm"),
    *("project", "quantizers", "in_project", "out_project", "codebook"),
    *("conv1", "res_units", "conv", "conv_blocks", "conv2"),
    *("weight", "bias", "weight_g", "weight_v"),
)
_VEVO_MARKS = ("_block_dilations", "enc_strides", "dec_strides")
_CHECKPOINT_FOLDER = re.compile(r"epoch-(\d{1,9})_step-(\d{1,9})_loss-.*", re.ASCII)


def _weights(content: Stated) -> Weights:
    if "repcodec" in content["model"]:  # as RepCodec's own trainer saves
        return Weights.of(content["model"]["repcodec"])
    return Weights.of(content)


def _recognizes(content: Stated) -> bool:
    weights = _weights(content)
    return "encoder.0.convnext" in weights or "encoder.conv_blocks" in weights


def _convert(content: Stated, request: Request) -> Conversion:
    weights = _weights(content)
    is_vevo = "encoder.conv_blocks" in weights
    configs = find_configs(request, "repcodec", *(_VEVO_MARKS if is_vevo else ["coco"]))
    if is_vevo:
        preset, network, rules = _residual(weights, request)
        heard = weights.sizes("encoder.conv.conv.weight", 3)[1]
    else:
        preset, network, rules = _factorised(weights)
        heard = weights.sizes("encoder.0.embed.weight", 3)[1]
        if "whisper_input_layer" in weights:
            heard = weights.sizes("whisper_input_layer.weight", 2)[1]
    for stated in configs:
        network |= _stated_settings(stated, preset)
    config = request.configure(preset, {"model": network})
    has_teacher = "speech" in config.model.features
    is_standardized = has_teacher and config.model.standardize
    file = request.statistics or (_stated_statistics(configs) if is_standardized else None)
    statistics = _statistics(file, request, heard, is_needed=is_standardized)

    name, layer = config.teacher.name, config.teacher.layer
    facts = {"teacher": describe_teacher(name, last_state=layer) if has_teacher else None}
    recipe = build_recipe(config, facts)
    model: Tokenizer = recipe.model
    if model.teacher is not None and (width := model.teacher.network.state_widths[-1]) != heard:
        raise InputError(
            f"it tokenizes {heard} features a frame, and {name} gives {width}",
            path=request.file,
            remedy="Add teacher.name=NAME teacher.layer=N for the network that it was trained on.",
        )
    weights.fill(
        model,
        under("network", "", rules),
        # Amphion builds `down` and `up` for a downsample_scale, and never calls them.
        unused=["quantizer.codebook.layers.*.embed_avg", "down", "up"],
        kept=["teacher", "mean", "deviation"],
    )
    if statistics is not None:
        model.mean[model.columns["speech"]], model.deviation[model.columns["speech"]] = statistics
    load_frozen(recipe)
    source = f"{'the last layer' if layer is None else f'layer {layer}'} of {name}"
    notes = [f"The file does not name its features. They are taken to be {source}."] * has_teacher
    if is_vevo:
        notes.append(config_note(configs, "have no dilations and no strides"))
    elif "chroma" in config.model.features:
        notes.append(config_note(configs, "hear chroma of 1,920 samples every 480, at 24 kHz"))
    counts = _CHECKPOINT_FOLDER.fullmatch(request.file.absolute().parent.name)
    epochs, step = map(int, counts.groups()) if counts else (0, content.get("steps", int, 0))
    optimizer = partial(_optimizer, weights, is_repcoco="repcoco" in preset)
    return Conversion(model, config, facts, step, epochs, notes, optimizer)


def _stated_settings(config: Stated, preset: str) -> dict[str, Any]:
    """The `model` keys that only a config shows. One that asks for another network is refused."""
    model = config["model"]
    if "repcoco" in preset:
        model["coco"].require(quantizer_type="fvq")
        if preset != "codec/repcoco-content":
            config["preprocess"].require(
                sample_rate=24_000, hop_size=480, n_fft=1920, win_size=1920
            )
        section, key = model["coco"], "use_normed_whisper"
    else:
        if preset == "codec/vqvae-ema" and (layout := vevo_layout(config)) is not None:
            vevo_settings(layout)
        section, key = model, "use_norm_feat"
    return {"standardize": section.get(key, bool)} if key in section else {}


def _stated_statistics(configs: list[Stated]) -> Path | None:
    for config in configs:
        model = config["model"]
        name = model["coco"].get("whisper_stats_path", str, "")
        name = name or model.get("representation_stat_mean_var_path", str, "")
        if found := find_named_file(name, config.path):
            return found
    return None


def _optimizer(weights: Weights, *, is_repcoco: bool) -> AdamState:
    """Accelerate saves it in a file of its own."""

    def order(name: str) -> list[float]:
        first, *parts = name.split(".")
        ranks: dict[str, float] = {part: rank for rank, part in enumerate(_INNER_ORDER)}
        if first == "decoder":  # its blocks begin with their convolution
            ranks["conv"] = ranks["res_units"] - 0.5
        place = (_REPCOCO_ORDER if is_repcoco else _VQVAE_ORDER).index(first)
        return [place, *(int(part) if part.isdecimal() else ranks[part] for part in parts)]

    path = weights.path.with_name("optimizer.bin")
    if not path.is_file():
        return AdamState({}, None)
    with open_weights_file(path) as content:
        return read_adam_state(weights, {"": Stated(content, path)}, order=order)


def _factorised(weights: Weights) -> tuple[str, dict[str, Any], Rules]:
    width, outer_width, _ = weights.sizes("encoder.0.embed.weight", 3)
    codebook_size, code_width = weights.sizes("quantizer.quantizers.0.codebook.weight", 2)
    halvings = (weights.count("downsample_layers.*") + 1) // 2  # every other layer is a GELU
    network = {
        "layers": weights.count("encoder.0.convnext.*"),
        "width": width,
        "inner_width": weights.sizes("encoder.0.convnext.0.pwconv1.weight", 2)[0],
        "stages": weights.count("quantizer.quantizers.*"),
        "codebook_size": codebook_size,
        "code_width": code_width,
        "downsample": 2**halvings,
    }
    rules = dict(_FACTORISED)
    for side in ("down", "up"):
        rules |= {f"{side}.{at}": f"{side}sample_layers.{2 * at}" for at in range(halvings)}
    features = tuple(ours for ours in _FEATURES if f"{_FEATURES[ours]}_input_layer" in weights)
    if not features:
        return "codec/vqvae", network, rules
    return _REPCOCO_PRESETS[features], {**network, "latent_width": outer_width}, rules


def _residual(weights: Weights, request: Request) -> tuple[str, dict[str, Any], Rules]:
    network = {
        "layers": weights.count("encoder.conv_blocks.*"),
        "stages": weights.count("quantizer.codebook.layers.*"),
        "codebook_size": weights.sizes("quantizer.codebook.layers.0.embed", 2)[1],
        "standardize": request.statistics is not None,  # the released one is used without
    }
    return "codec/vqvae-ema", network, _RESIDUAL


def _statistics(
    path: Path | None, request: Request, width: int, *, is_needed: bool
) -> tuple[Tensor, Tensor] | None:
    """The mean and the deviation that the speech features were standardised with."""
    if is_needed and path is None:
        raise InputError(
            "it does not hold the mean and the deviation of its features",
            path=request.file,
            remedy="Pass --statistics with its config's representation_stat_mean_var_path or "
            "whisper_stats_path. If it was trained without, add model.standardize=false.",
        )
    if path is None:
        return None
    if not is_needed:
        raise InputError("the model standardises nothing", remedy="Leave --statistics out.")
    found = _read_vectors(path)
    mean, deviation = (found.get(name, torch.zeros(0)).flatten() for name in ("mean", "std"))
    if not len(mean) == len(deviation) == width or not (mean + deviation.log()).isfinite().all():
        raise InputError(
            f"it does not hold a mean and a positive std of {width} values each",
            path=path,
            remedy="Name the statistics that the model was trained with.",
        )
    return mean, deviation


def _read_vectors(path: Path) -> dict[str, Tensor]:
    names = ("mean", "std")
    if path.suffix.lower() == ".npz" and path.is_file():
        with reporting_damage(path), np.load(path, allow_pickle=False) as archive:
            return {name: torch.tensor(archive[name]).float() for name in names if name in archive}
    with open_weights_file(path) as content:
        weights = Weights.of(Stated(content, path))
        with reporting_damage(path):
            return {name: weights.read(name) for name in names if name in weights}


FORMAT = Format(
    "amphion", "Amphion's VQVAE or RepCoco", _recognizes, _convert, {"statistics", "config"}
)
