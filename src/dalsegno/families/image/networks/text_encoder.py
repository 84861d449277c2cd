"""A public text model from `transformers`, whose last states stand for a caption."""

from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.nn.hugging_face import import_transformers, reading

_REMEDY = (
    "Name a text model on Hugging Face, such as sentence-transformers/all-MiniLM-L6-v2 or "
    "google-t5/t5-small, or its folder."
)


class TextEncoder(nn.Module):
    def __init__(self, layout: dict[str, Any], network: nn.Module | None = None) -> None:
        """Without a `network`, the weights are random."""
        super().__init__()
        if network is None:
            config = import_transformers().AutoConfig.for_model(**layout)
            network = _auto_class(config).from_config(
                config, dtype=torch.float32, trust_remote_code=False
            )
        self.pretrained: Any = network

    @classmethod
    def named(cls, name: str) -> "TextEncoder":
        with reading(name, _REMEDY):
            config = _text_config(name)
            network, report = _auto_class(config).from_pretrained(
                name,
                config=config,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
            # A masked language model's file has no pooler, which goes unused.
            if missing := sorted(key for key in report["missing_keys"] if "pooler." not in key):
                raise ValueError(f"it lacks {len(missing)} of its weights, such as {missing[0]}")
        return cls({}, network.eval())

    def forward(self, ids: Tensor, length: int) -> Tensor:
        """One caption's (tokens,) ids as (length, width) fp16 features. Padding is zeros.

        They are normalised because their scale differs widely from one model to the next.
        """
        config = self.pretrained.config
        features = torch.zeros(length, config.hidden_size, dtype=torch.float16, device=ids.device)
        if len(ids):
            states = self.pretrained(input_ids=ids[None]).last_hidden_state[0]
            features[: len(ids)] = functional.layer_norm(states, states.shape[1:])
        return features


def read_layout(name: str) -> dict[str, Any]:
    """What `TextEncoder` is built from, as JSON, and the width of its features."""
    with reading(name, _REMEDY):
        config = _text_config(name)
        return {"layout": {**config.to_dict(), "_name_or_path": ""}, "width": config.hidden_size}


def read_encoder_tokenizer(name: str) -> Tokenizer:
    with reading(name, _REMEDY) as transformers:
        loaded = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not loaded.is_fast:
            raise ValueError("its tokenizer cannot be saved as a tokenizer.json")
        # Where the files are missing, the library makes a tokenizer that knows no word.
        if len(loaded) <= len(loaded.all_special_tokens) + 1:
            raise ValueError("it has no tokenizer")
    tokenizer = loaded.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _text_config(name: str) -> Any:
    transformers = import_transformers()
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    config = getattr(config, "text_config", config)  # CLIP has a tower for each kind of input
    models = transformers.MODEL_MAPPING
    if type(config) not in models or models[type(config)].main_input_name != "input_ids":
        raise ValueError(f"a {config.model_type} model does not read text")
    return config


def _auto_class(config: Any) -> Any:
    """The first of these leaves out the decoder of a model such as T5, but knows fewer models."""
    transformers = import_transformers()
    if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
        return transformers.AutoModelForTextEncoding
    return transformers.AutoModel
