"""s3prl's `states-N.ckpt`: the transformers, APC, VQ-APC, NPC and the distiller."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dalsegno.families.speech.config.networks import EncoderConfig
from dalsegno.families.speech.models.encoder import SpeechEncoder
from dalsegno.importing import s3prl_features
from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.moments import AdamState, count_updates, read_adam_state
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Made, Rules, Weights, joined, under

_TRANSFORMER_PRESETS = ("mockingjay", "tera", "audio_albert", "spec_augment")
_MOST_FRAMES = 24_000  # the rows of s3prl's table of positions
_FRAMES_PER_SECOND = 100
_KERNELS_AND_STRIDES = [(10, 5), *[(3, 2)] * 4, *[(2, 2)] * 2]
_TEACHERS = {
    "hubert": "facebook/hubert-base-ls960",
    "hubert_base": "facebook/hubert-base-ls960",
    "wav2vec2": "facebook/wav2vec2-base",
    "wav2vec2_base_960": "facebook/wav2vec2-base",
    "wavlm_base": "microsoft/wavlm-base",
    "wavlm_base_plus": "microsoft/wavlm-base-plus",
}

_TRANSFORMER_LAYER: Rules = {
    "attention.query_key_value": joined(
        "attention.self.query", "attention.self.key", "attention.self.value"
    ),
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "feed_forward.expand": "intermediate.dense",
    "feed_forward.contract": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
_TRANSFORMER: Rules = {
    "encoder.embedding": "Transformer.input_representations.spec_transform",
    "encoder.embedding_norm": "Transformer.input_representations.LayerNorm",
    **under("encoder.layers.*", "Transformer.encoder.layer.*", _TRANSFORMER_LAYER),
    "encoder.state_norms": "Transformer.encoder.LayerNorm",
    "head.hidden": "SpecHead.dense",
    "head.norm": "SpecHead.LayerNorm",
    "head.output": "SpecHead.output",
}
_PREDICTIVE: Rules = {
    "encoder.layers.*.gru": "rnn_layers.*",
    "encoder.layers.*.local": "blocks.*.conv",
    "encoder.layers.*.local_norm": "blocks.*.bn1",
    "encoder.layers.*.pointwise": "blocks.*.linear",
    "encoder.layers.*.pointwise_norm": "blocks.*.bn2",
    "encoder.layers.*.branch": "masked_convs.*.conv",
    "head.quantizers.*.scores": "vq_layers.*.vq_logits",
    "head.quantizers.*.codebook": "vq_layers.*.codebook_CxE",
    "head.output": "postnet",
}
_STUDENT_LAYER: Rules = {
    "attention.query_key_value": joined("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attention.output": "self_attn.out_proj",
    "attention_norm": "self_attn_layer_norm",
    "feed_forward.expand": "fc1",
    "feed_forward.contract": "fc2",
    "feed_forward_norm": "final_layer_norm",
}
_STUDENT: Rules = {
    "encoder.convolutions.layers.*": "feature_extractor.conv_layers.*.0",
    "encoder.convolutions.norm": "feature_extractor.conv_layers.0.2",
    "encoder.projection": "post_extract_proj",
    "encoder.positions.direction": "encoder.pos_conv.0.weight_v",
    "encoder.positions.gain": "encoder.pos_conv.0.weight_g",
    "encoder.positions.bias": "encoder.pos_conv.0.bias",
    "encoder.embedding_norm": "encoder.layer_norm",
    **under("encoder.layers.*", "encoder.layers.*", _STUDENT_LAYER),
}


def _recognizes(content: Stated) -> bool:
    is_predictive = "model" in content and "paras" in _model_config(content, "model")["model"]
    return is_predictive or "Transformer" in content or "Distiller" in content


def _convert(content: Stated, request: Request) -> Conversion:
    if "Transformer" in content:
        conversion = _transformer(content, request)
    elif "Distiller" in content:
        conversion = _distiller(content, request)
    else:
        conversion = _predictive(content, request)
    # s3prl stores the step before the one that it has just taken.
    step = max(content.get("Step", int, 0), count_updates(content["Optimizer"]))
    return conversion._replace(step=step)


def _optimizer(content: Stated, weights: Weights) -> Callable[[], AdamState]:
    def is_undecayed(name: str) -> bool:
        return "bias" in name or "LayerNorm.weight" in name

    return partial(read_adam_state, weights, {"": content["Optimizer"]}, is_undecayed=is_undecayed)


def _model_config(content: Stated, section: str) -> Stated:
    """Where the model's config lies depends on the upstream and on s3prl's version."""
    places = [content[key] for key in ("Upstream_Config", "Config", "config")]
    return next((place for place in places if section in place), places[0])


def _transformer(content: Stated, request: Request) -> Conversion:
    stated = _model_config(content, "transformer")
    shape, task = stated["transformer"], stated["task"]
    shape.require(hidden_act="gelu", downsample_rate=1)
    weights = Weights.of(content, "Transformer", "SpecHead").renamed(_with_new_norm_names)
    features, target = s3prl_features.of_transformer(stated)
    frames = task.get("sequence_length", int) or _MOST_FRAMES
    upstream = content["Args"].get("upstream", str, "")
    preset = upstream if upstream in _TRANSFORMER_PRESETS else "mockingjay"
    settings = {
        "model": {
            "features": features,
            "width": shape.get("hidden_size", int),
            "layers": shape.get("num_hidden_layers", int),
            "heads": shape.get("num_attention_heads", int),
            "inner_width": shape.get("intermediate_size", int),
            "dropout": shape.get("hidden_dropout_prob", float),
            "attention_dropout": shape.get("attention_probs_dropout_prob", float),
            "share_layers": shape.get("share_layer", bool),
            "pre_norm": shape.get("pre_layer_norm", bool),
            "norm_eps": shape.get("layer_norm_eps", float),
        },
        "task": {"target": target, "loss": task.choice("loss", ["L1", "MSE"], "L1").lower()},
        "data.crop_seconds": frames / _FRAMES_PER_SECOND,
    }
    if target == "linear":
        preset = "mockingjay-large"
    config = request.configure(f"speech/{preset.replace('_', '-')}", settings)
    # The file repeats a shared layer at every depth, and a pre-norm under a second name.
    repeats = ["layer.*.LayerNorm", "layer.*.attention.LayerNorm"]
    if config.model.share_layers:
        repeats += [f"layer.{depth}" for depth in range(1, config.model.layers)]
    model = build_recipe(config, {}).model
    weights.fill(model, _TRANSFORMER, unused=[f"Transformer.encoder.{each}" for each in repeats])
    return Conversion(model, config, {}, optimizer=_optimizer(content, weights))


def _with_new_norm_names(name: str) -> str:
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _predictive(content: Stated, request: Request) -> Conversion:
    stated = _model_config(content, "model")
    shape = stated["model"]["paras"]
    network = {
        "features": s3prl_features.of_predictive(stated["data"]["audio"]),
        "width": shape.get("hidden_size", int),
        "dropout": shape.get("dropout", float),
        "residual": shape.get("residual", bool),
        "quantizer": _quantizer(shape["vq"]) if "vq" in shape else None,
    }
    settings: dict[str, Any] = {"model": network}
    if "n_blocks" in shape:
        shape.require(batch_norm=True, activate="relu", dim_bottleneck=None)
        preset = "speech/npc"
        network |= {
            "layers": shape.get("n_blocks", int),
            "kernel": shape.get("kernel_size", int),
            "blind_frames": shape.get("mask_size", int),
            "all_branches": not shape.get("disable_cross_layer", bool, False),
        }
    else:
        preset = "speech/vq-apc" if "vq" in shape else "speech/apc"
        network["layers"] = shape.get("num_layers", int)
        if "n_future" in stated["task"]:
            settings["task.frames_ahead"] = stated["task"].get("n_future", int)
    config = request.configure(preset, settings)
    model = build_recipe(config, {}).model
    weights = Weights.of(content["model"])
    weights.fill(model, _PREDICTIVE, unused=["masked_convs.*.conv_mask"])
    return Conversion(model, config, {}, optimizer=_optimizer(content, weights))


def _quantizer(stated: Stated) -> dict[str, Any]:
    sizes, widths = (stated.get(key, list[int]) for key in ("codebook_size", "code_dim"))
    if len(set(sizes)) != 1 or len(set(widths)) != 1:
        raise stated.unsupported("codebook_size", "and code_dim must be equal for all groups")
    temperature = stated.get("gumbel_temperature", float)
    return {"groups": len(sizes), "codes": sizes[0], "temperature": temperature}


def _distiller(content: Stated, request: Request) -> Conversion:
    stated = _model_config(content, "distiller")
    shape, weights = stated["distiller"], Weights.of(content["Distiller"])
    shape.require(
        extractor_mode="default",
        activation_fn="gelu",
        layer_norm_first=False,
        attention_type="original",
        task_emb_type="expand-last",
        out_layer_type="expand-last",
    )
    _require_usual_convolutions(shape)
    predicted = shape.get("pred_layer_id", list[int], [*range(1, 13)])
    settings = {
        "model": {
            "channels": weights.sizes("feature_extractor.conv_layers.0.0.weight", 3)[0],
            "channel_gradient": shape.get("feature_grad_mult", float, 1.0),
            "position_kernel": shape.get("conv_pos", int, 128),
            "position_groups": shape.get("conv_pos_groups", int, 16),
            "width": shape.get("encoder_embed_dim", int, 768),
            "layers": shape.get("encoder_layers", int, 1),
            "heads": shape.get("encoder_attention_heads", int, 12),
            "inner_width": shape.get("encoder_ffn_embed_dim", int, 3072),
            "dropout": shape.get("dropout", float, 0.1),
            "attention_dropout": shape.get("attention_dropout", float, 0.1),
        },
        "teacher.layers": predicted,
        "task.cosine_weight": shape.get("cosine_loss", float, 0.0),
    }
    teacher, notes = stated["teacher"].get("model", str, "hubert"), []
    if teacher in _TEACHERS:
        settings["teacher.name"] = _TEACHERS[teacher]
    else:
        notes.append(
            f"Its teacher was {teacher}: name it as teacher.name to evaluate or fine-tune."
        )
    config = request.configure("speech/distiller", settings)
    # The recipe would need the teacher, which the student can do without.
    model = SpeechEncoder(
        EncoderConfig(
            network=config.model,
            target_width=shape.get("final_dim", int, 768),
            target_count=len(predicted),
            crop_seconds=config.data.crop_seconds,
        )
    )
    rules = {**_STUDENT, **_head_rules(len(predicted))}
    if (width := config.model.width) == config.model.channels:  # then s3prl has no projection
        rules["encoder.projection.weight"] = Made(lambda: torch.eye(width))
        rules["encoder.projection.bias"] = Made(lambda: torch.zeros(width))
    weights.fill(model, rules)
    return Conversion(model, config, {}, notes=notes, optimizer=_optimizer(content, weights))


def _require_usual_convolutions(shape: Stated) -> None:
    """s3prl evaluates this key as Python. It is a sum of lists of tuples, some repeated."""
    key = "extractor_conv_feature_layers"
    if key not in shape:
        return
    found = []
    text = re.sub(r"\s", "", shape.get(key, str))
    for tuples, times in re.findall(r"\[([^][]*)\](?:\*(\d{1,2}))?", text):
        pairs = re.findall(r"\(\d+,(\d{1,4}),(\d{1,4})\)", tuples)
        found += [(int(kernel), int(stride)) for kernel, stride in pairs] * int(times or 1)
    if found != _KERNELS_AND_STRIDES:
        raise shape.unsupported(key, "has other kernels or strides than HuBERT")


def _head_rules(count: int) -> Rules:
    """The file holds all heads in one layer after another. Ours are separate."""
    if count == 1:
        return {"head.0.0": "output_layer.0", "head.0.2": "output_layer.2.layer"}
    return {name: rule for head in range(count) for name, rule in _one_head(head, count).items()}


def _one_head(head: int, count: int) -> Rules:
    def own_rows(tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, (count, -1))[head]

    return {
        f"head.{head}.0": Made(own_rows, ["output_layer.0"]),
        f"head.{head}.2.weight": Made(lambda each: each[head].mT, ["output_layer.2.weight"]),
        f"head.{head}.2.bias": Made(lambda each: each[0, 0, head], ["output_layer.2.bias"]),
    }


FORMAT = Format("s3prl", "s3prl's states-N.ckpt", _recognizes, _convert)
