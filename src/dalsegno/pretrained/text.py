"""A public text model from `transformers`, whose last states stand for a caption."""

from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.pretrained import networks
from dalsegno.pretrained.library import reading
from dalsegno.pretrained.networks import HuggingFaceConfig

_REMEDY = (
    "Name a text model on Hugging Face, such as sentence-transformers/all-MiniLM-L6-v2 or "
    "google-t5/t5-small, or its folder."
)
_WITHOUT_DECODER = "MODEL_FOR_TEXT_ENCODING_MAPPING"


class TextEncoder(nn.Module):
    def __init__(self, layout: dict[str, Any], network: nn.Module | None = None) -> None:
        """Without a `network`, the weights are random."""
        super().__init__()
        if network is None:
            network = networks.build_network(networks.bare_config(layout, _WITHOUT_DECODER))
        self.pretrained: Any = network

    @classmethod
    def named(cls, name: str) -> "TextEncoder":
        folder, _ = networks.locate(name, _REMEDY, weights=True)
        # A masked language model's file has no pooler.
        return cls(
            {}, networks.read_network(folder, _text_config(name), name, may_lack=r"pooler\.")
        )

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
    config = _text_config(name)
    with reading(name, _REMEDY):
        return {"layout": config.settings, "width": networks.network_settings(config).hidden_size}


def read_encoder_tokenizer(name: str) -> Tokenizer:
    loaded = networks.read_tokenizer(name, _REMEDY)
    with reading(name, _REMEDY):
        if not loaded.is_fast:
            raise ValueError("its tokenizer cannot be saved as a tokenizer.json")
    tokenizer = loaded.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _text_config(name: str) -> HuggingFaceConfig:
    _, settings = networks.locate(name, _REMEDY)
    with reading(name, _REMEDY):
        whole = networks.network_settings(networks.bare_config(settings))
        text = getattr(whole, "text_config", whole)  # CLIP has a tower for each kind of input
        config = networks.bare_config(text.to_dict(), _WITHOUT_DECODER)
        if networks.network_class(config.architecture).main_input_name != "input_ids":
            raise ValueError(f"a {text.model_type} model does not read text")
    return config
