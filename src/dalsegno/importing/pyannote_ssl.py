"""SSeRiouSS's encoder: torchaudio's wav2vec 2.0, HuBERT or WavLM, as transformers builds them."""

from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Made, Rules, Weights, under
from dalsegno.pretrained.teachers import Layout

_USUAL_STRIDES = [5, 2, 2, 2, 2, 2, 2]
_BASE_WIDTH = 768

_NETWORK: Rules = {
    "feature_extractor": "feature_extractor",
    "feature_projection": "encoder.feature_projection",
    "encoder": "encoder.transformer",
}


class SslEncoder(NamedTuple):
    layout: Layout
    layer: int | None
    rules: Rules
    unused: list[str]


def describe(options: Stated, weights: Weights) -> SslEncoder:
    """`wav2vec` is the arguments of torchaudio's network, or the name of one of its bundles."""
    # A bundle that standardises its input wraps the network in one more module.
    standardizes = "wav2vec.model" in weights
    root = "wav2vec.model" if standardizes else "wav2vec"
    config = _config(options["wav2vec"], weights, root)
    layers = config["num_hidden_layers"]
    layer = options.get("wav2vec_layer", int, -1)
    if layer == 0 or layer > layers:
        raise options.unsupported("wav2vec_layer", f"is {layer}, which is no layer")
    last = layer if layer > 0 else layers
    transformer = f"{root}.encoder.transformer"
    unused = [f"{transformer}.layers.{depth}" for depth in range(last, layers)]
    if config["do_stable_layer_norm"]:
        # torchaudio's states leave out the norm after the last layer. So do ours, if told that
        # another layer follows.
        layers += 1
        unused.append(f"{transformer}.layer_norm")
    layout = {
        "kind": config["model_type"],
        "config": config,
        "layers": layers,
        "last_state": last,
        "sample_rate": 16_000,
        "standardizes": standardizes,
        "has_ctc_head": False,
        "logits": False,
    }
    network = {**_NETWORK, **(_wavlm_attention() if layout["kind"] == "wavlm" else {})}
    rules = under("encoder.network.encoder", root, network)
    rules["encoder.layer_weights"] = "wav2vec_weights"
    return SslEncoder(layout, layer if layer > 0 else None, rules, [*unused, f"{root}.aux"])


def _config(stated: Stated, weights: Weights, root: str) -> dict[str, Any]:
    convolutions, transformer = (
        f"{root}.feature_extractor.conv_layers",
        f"{root}.encoder.transformer",
    )
    first_layer = f"{transformer}.layers.0"
    depth = max(weights.count(f"{convolutions}.*"), 1)
    shapes = [weights.sizes(f"{convolutions}.{at}.conv.weight", 3) for at in range(depth)]
    layout = stated.get("extractor_conv_layer_config", list[tuple[int, int, int]], [])
    strides = [stride for _, _, stride in layout] or _USUAL_STRIDES
    if len(strides) != depth:
        raise stated.unsupported("extractor_conv_layer_config", "does not describe the weights")
    width, group_width, kernel = weights.sizes(f"{transformer}.pos_conv_embed.conv.weight_v", 3)
    heads = stated.get("encoder_num_heads", int, 12 if width == _BASE_WIDTH else 16)
    if heads < 1 or width % heads:
        raise stated.unsupported("encoder_num_heads", "does not describe the weights")
    norms_every_convolution = f"{convolutions}.1.layer_norm" in weights
    config = {
        "model_type": "wav2vec2",
        "conv_dim": [shape[0] for shape in shapes],
        "conv_kernel": [shape[2] for shape in shapes],
        "conv_stride": strides,
        "conv_bias": f"{convolutions}.0.conv.bias" in weights,
        "feat_extract_norm": "layer" if norms_every_convolution else "group",
        "do_stable_layer_norm": stated.get(
            "encoder_layer_norm_first", bool, norms_every_convolution
        ),
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": weights.count(f"{transformer}.layers.*"),
        "intermediate_size": weights.sizes(
            f"{first_layer}.feed_forward.intermediate_dense.weight", 2
        )[0],
        "num_conv_pos_embeddings": kernel,
        "num_conv_pos_embedding_groups": width // group_width,
    }
    if f"{first_layer}.attention.rel_attn_embed" in weights:
        buckets, heads = weights.sizes(f"{first_layer}.attention.rel_attn_embed.weight", 2)
        config |= {"model_type": "wavlm", "num_buckets": buckets, "num_attention_heads": heads}
    return config


def _wavlm_attention() -> Rules:
    """torchaudio's holds a `MultiheadAttention`, whose three projections are one."""
    rules: dict[str, str | Made] = {"out_proj": "out_proj"}
    for position, name in enumerate(("q_proj", "k_proj", "v_proj")):
        for kind in ("weight", "bias"):
            rules[f"{name}.{kind}"] = Made(partial(_third, position), [f"in_proj_{kind}"])
    return under(
        "encoder.layers.*.attention", "encoder.transformer.layers.*.attention.attention", rules
    )


def _third(position: int, tensor: Tensor) -> Tensor:
    return tensor.chunk(3)[position]
