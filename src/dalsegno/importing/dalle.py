"""Graphcore's `dalle_N.pt`. It holds its VQGAN, but not its tokenizer."""

from functools import partial

from tokenizers import Tokenizer

from dalsegno.config.layers import Layer, build_config
from dalsegno.errors import InputError
from dalsegno.families.image.config.vqgan import VqganConfig
from dalsegno.families.image.data.text import id_limit
from dalsegno.families.image.data.tokenizer_files import read_tokenizer
from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.moments import read_adam_state
from dalsegno.importing.stated import Stated
from dalsegno.importing.taming import TamingVqgan
from dalsegno.importing.weights import Made, Rules, Weights, joined, under

_VQGAN = "model.vae.model"
_RESIDUAL: Rules = {"scale": "scale", "norm": "fn.norm", "output_norm": "fn.norm_out"}
_LAYER: Rules = {
    **under("attention", "0", _RESIDUAL),
    "attention.block.query_key_value": "0.fn.fn.to_qkv",
    "attention.block.output": "0.fn.fn.to_out.0",
    **under("feed_forward", "1", _RESIDUAL),
    "feed_forward.block.expand": "1.fn.fn.net.0",
    "feed_forward.block.contract": "1.fn.fn.net.3",
}


def _recognizes(content: Stated) -> bool:
    return "hparams" in content and "weights" in content


def _convert(content: Stated, request: Request) -> Conversion:
    content.require(vae_params=None)
    stated = content["hparams"]
    weights = Weights.of(content["weights"]).renamed(_with_one_spelling)
    vocabulary_size, text_length = (
        stated.get(key, int) for key in ("num_text_tokens", "text_seq_len")
    )
    settings = {
        "model": {
            "text_length": text_length,
            "width": stated.get("dim", int),
            "layers": stated.get("depth", int),
            "heads": stated.get("heads", int),
            "head_width": stated.get("dim_head", int),
            "attention": stated.get("attn_types", list[str], ["full"]),
            "sandwich_norm": stated.get("sandwich_norm", bool, False),
            "dropout": max(stated.get(key, float, 0.0) for key in ("ff_dropout", "attn_dropout")),
        },
        # It has never seen the empty caption, so guidance must be off by default.
        "task": {"image_weight": stated.get("loss_img_weight", float, 7.0), "caption_dropout": 0},
    }
    config = request.configure("image/dalle", settings)
    vqgan = TamingVqgan(weights, f"{_VQGAN}.")
    grid_size = weights.sizes("model.image_pos_emb.weights_0", 4)[1]
    shape = Layer(vqgan.settings(grid_size << (vqgan.levels - 1)), request.file)
    facts = {
        "vqgan": build_config(VqganConfig, [shape]).model_dump(mode="json"),
        "vqgan_path": str(request.out.absolute()),  # for `--from`: the model holds the only copy
        "tokenizer": _tokenizer(request, vocabulary_size).to_str(),
        "vocabulary_size": vocabulary_size,
    }
    model = build_recipe(config, facts).model
    rules = {
        **under("transformer", "model", _transformer(weights, vocabulary_size + text_length)),
        **under("vqgan.network", _VQGAN, vqgan.rules()),
    }
    weights.fill(model, rules, unused=[f"{_VQGAN}.loss"])
    optimizer = partial(
        read_adam_state,
        weights,
        {"": content["opt_state"]},
        is_undecayed=lambda name: len(weights.shape(name)) == 1,
    )
    epochs = content.get("epoch", int, 0)
    return Conversion(model, config, facts, epochs=epochs, optimizer=optimizer)


def _with_one_spelling(name: str) -> str:
    """The positions' names depend on the version of axial_positional_embedding."""
    return name.replace("image_pos_emb.weights.", "image_pos_emb.weights_")


def _transformer(weights: Weights, text_tokens: int) -> Rules:
    # `embedding_serialization_factor` cuts the table of text tokens into pieces.
    pieces = range(weights.count("model.text_emb.split_embeddings.*"))
    tables = [f"text_emb.split_embeddings.{piece}.weight" for piece in pieces]
    return {
        "embedding.text": joined(*tables) if tables else "text_emb.weight",
        "embedding.text_positions": "text_pos_emb.weight",
        "embedding.codes": "image_emb.weight",
        "embedding.rows": "image_pos_emb.weights_0",
        "embedding.columns": "image_pos_emb.weights_1",
        **under("layers.*", "transformer.layers.*", _LAYER),
        "heads.norm": "to_logits.0",
        "heads.text": Made(lambda head: head[:text_tokens], ["to_logits.1"]),
        "heads.codes": Made(lambda head: head[text_tokens:], ["to_logits.1"]),
    }


def _tokenizer(request: Request, vocabulary_size: int) -> Tokenizer:
    remedy = "Pass --tokenizer with the --bpe-path that it was trained with, or CLIP's merges file."
    path = request.tokenizer
    if path is None:
        cause = f"it does not hold its tokenizer, which has {vocabulary_size:,} tokens"
        raise InputError(cause, path=request.file, remedy=remedy)
    tokenizer = read_tokenizer(path)
    if id_limit(tokenizer) != vocabulary_size:
        cause = f"it has {id_limit(tokenizer):,} tokens, and the model {vocabulary_size:,}"
        raise InputError(cause, path=path, remedy=remedy)
    return tokenizer


FORMAT = Format("dalle", "Graphcore's dalle_N.pt", _recognizes, _convert, {"tokenizer"})
