"""Decides, when a DALL-E run starts, which VQGAN and which tokenizer it is built on."""

import logging
import shlex
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Tokenizer

from dalsegno.data.item import Item
from dalsegno.engine.contract.modules import fingerprint_weights
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.load.loading import is_stored_model, own_provenance
from dalsegno.errors import InputError
from dalsegno.families.image.config.dalle import LARGEST_VOCABULARY, TrainDalleConfig
from dalsegno.families.image.config.vqgan import VqganConfig
from dalsegno.families.image.data.captions import captions_of, open_captioned
from dalsegno.families.image.data.text import id_limit, train_tokenizer, words_of
from dalsegno.families.image.data.tokenizer_files import read_tokenizer
from dalsegno.families.image.models.dalle import Dalle, encoder_holder, load_vqgan
from dalsegno.pretrained.text import read_encoder_tokenizer, read_layout

logger = logging.getLogger(__name__)

_MOST_LAZY_ITEMS = 100_000  # whose captions the tokenizer is trained on
_MOST_WORDS = 20_000


def survey_vqgan(config: TrainDalleConfig, origin: Dalle | None) -> Facts:
    path = config.vqgan.path or _vqgan_path_of(origin)
    if path is None:
        return {"vqgan": _untrained_shape(config).model_dump(), "vqgan_path": None}
    vqgan = load_vqgan(path)
    if origin is not None and fingerprint_weights(vqgan.state_dict()) != origin.vqgan.fingerprint:
        logger.warning("The --from model learned the codes of another VQGAN than %s.", path)
    return {"vqgan": vqgan.config.model_dump(), "vqgan_path": str(path)}


def survey_text(config: TrainDalleConfig, origin: Dalle | None) -> Facts:
    """A `--from` model keeps its tokenizer and its text encoder, unless others are named."""
    if name := config.text.encoder or _encoder_name_of(origin):
        return {**_survey_encoder(name, config), "text_encoder_name": name}
    path, size = config.text.tokenizer, config.text.vocabulary_size
    if path is not None:
        tokenizer = read_tokenizer(path / "tokenizer.json" if path.is_dir() else path)
        size = id_limit(tokenizer)
        if size > LARGEST_VOCABULARY:
            raise InputError(
                f"it has ids up to {size - 1:,}, and the limit is {LARGEST_VOCABULARY:,} tokens",
                path=path,
                remedy="Use a smaller tokenizer.",
            )
    elif origin is not None:
        tokenizer, size = origin.tokens.tokenizer, origin.config.vocabulary_size
    else:
        tokenizer = _trained_tokenizer(config)
    return {"tokenizer": tokenizer.to_str(), "vocabulary_size": size}


def survey_words(config: TrainDalleConfig, origin: Dalle | None) -> Facts:
    """The words that the model will have seen, so that it can tell a prompt's others."""
    earlier = "" if origin is None else origin.config.words
    if earlier is None or config.data.mode != "files":
        return {}
    corpus = open_captioned(config.data, "train")
    if corpus.is_lazy and len(corpus) > _MOST_LAZY_ITEMS:
        return {}
    words = set(earlier.split())
    for item in corpus:
        for caption in captions_of(item, config.data.caption_column):
            words.update(words_of(caption) or caption.split())
        if len(words) > _MOST_WORDS:
            return {}
    return {"words": " ".join(sorted(words))}


def _survey_encoder(name: str, config: TrainDalleConfig) -> Facts:
    if config.text.tokenizer is not None:
        raise InputError(
            "a text encoder brings its own tokenizer", remedy="Leave out text.tokenizer."
        )
    if (holder := encoder_holder(name)) is not None:
        tokenizer, encoder = holder.tokens.tokenizer, holder.config.model_dump()["text_encoder"]
    else:
        encoder, tokenizer = read_layout(name), read_encoder_tokenizer(name)
    longest = encoder["layout"].get("max_position_embeddings")
    if longest and config.model.text_length > longest:
        raise InputError(
            f"{name} reads at most {longest} tokens", remedy=f"Set model.text_length={longest}."
        )
    size = id_limit(tokenizer)
    return {"tokenizer": tokenizer.to_str(), "vocabulary_size": size, "text_encoder": encoder}


def _encoder_name_of(origin: Dalle | None) -> str | None:
    """The `--from` model's text encoder: where it was, or else the copy that the model holds."""
    if origin is None or origin.text_encoder is None or not (trained := own_provenance(origin)):
        return None
    name: str = trained.config["text"]["encoder"] or trained.facts["text_encoder_name"]
    return origin.location if Path(name).is_absolute() and not Path(name).is_dir() else name


def _trained_tokenizer(config: TrainDalleConfig) -> Tokenizer:
    items: Iterable[Item] = ()
    if config.data.mode == "files":
        items = corpus = open_captioned(config.data, "train")
        if corpus.is_lazy:
            stride = -(-len(corpus) // _MOST_LAZY_ITEMS)
            items = (corpus[row] for row in range(0, len(corpus), stride))
    column = config.data.caption_column
    captions = (caption for item in items for caption in captions_of(item, column))
    return train_tokenizer(captions, config.text.vocabulary_size)


def _vqgan_path_of(origin: Dalle | None) -> Path | None:
    """The `--from` model's trained VQGAN: where it was, or else the copy that the model holds."""
    if origin is None or origin.location is None:
        return None
    if (trained := own_provenance(origin)) is not None:
        path = trained.config["vqgan"]["path"] or trained.facts["vqgan_path"]
        if path is None:
            return None
        if is_stored_model(Path(path)):
            return Path(path)
    return Path(origin.location)


def _untrained_shape(config: TrainDalleConfig) -> VqganConfig:
    if config.vqgan.untrained is not None:
        return config.vqgan.untrained
    if config.data.mode != "files":  # the codes are noise, so only the grid matters
        return VqganConfig()
    command = ["dalsegno", "train", "image/vqgan", "--size", config.size]
    command += ["--data", str(config.data.path or "DATA"), "--out", "runs/vqgan"]
    raise InputError(
        "DALL-E learns the codes of a VQGAN, and none was given",
        remedy=f"Train one:\n  {shlex.join(command)}\n"
        "Then give this command again with vqgan.path=runs/vqgan.",
    )
