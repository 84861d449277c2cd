"""Amphion's tokenizers: VQVAE in both its forms, and RepCoco. The shapes give every setting."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.building import load_frozen
from dalsegno.errors import InputError
from dalsegno.families.codec.infer.tokenizer import Tokenizer
from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import open_weights_file, reporting_damage
from dalsegno.importing.weights import Made, Rules, Weights, under
from dalsegno.nn.teachers import describe_teacher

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


def _weights(content: Stated) -> Weights:
    if "repcodec" in content["model"]:  # as RepCodec's own trainer saves
        return Weights.of(content["model"]["repcodec"])
    return Weights.of(content)


def _recognizes(content: Stated) -> bool:
    weights = _weights(content)
    return "encoder.0.convnext" in weights or "encoder.conv_blocks" in weights


def _convert(content: Stated, request: Request) -> Conversion:
    weights = _weights(content)
    if "encoder.conv_blocks" in weights:
        preset, network, rules = _residual(weights, request)
        heard = weights.sizes("encoder.conv.conv.weight", 3)[1]
    else:
        preset, network, rules = _factorised(weights)
        heard = weights.sizes("encoder.0.embed.weight", 3)[1]
        if "whisper_input_layer" in weights:
            heard = weights.sizes("whisper_input_layer.weight", 2)[1]
    config = request.configure(preset, {"model": network})
    has_teacher = "speech" in config.model.features
    statistics = _statistics(request, heard, is_needed=has_teacher and config.model.standardize)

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
        unused=["quantizer.codebook.layers.*.embed_avg"],
        kept=["teacher", "mean", "deviation"],
    )
    if statistics is not None:
        model.mean[model.columns["speech"]], model.deviation[model.columns["speech"]] = statistics
    load_frozen(recipe)
    source = f"{'the last layer' if layer is None else f'layer {layer}'} of {name}"
    note = f"The file does not name its features. They are taken to be {source}."
    return Conversion(model, config, facts, notes=[note] if has_teacher else [])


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


def _statistics(request: Request, width: int, *, is_needed: bool) -> tuple[Tensor, Tensor] | None:
    """The mean and the deviation that the speech features were standardised with."""
    path = request.statistics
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


FORMAT = Format("amphion", "Amphion's VQVAE or RepCoco", _recognizes, _convert, {"statistics"})
