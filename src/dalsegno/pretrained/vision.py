"""Pretrained vision networks from `transformers`, for the perceptual loss and for metrics."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dalsegno.errors import InputError
from dalsegno.pretrained import networks
from dalsegno.pretrained.library import reading

_METRIC_SIZE = 224
_MOST_COMPARED_LAYERS = 5
_REMEDY = "Name a vision model on Hugging Face, such as microsoft/resnet-50, or its folder."


def network_layout(name: str) -> dict[str, Any]:
    """What `FeatureNetwork` is built from, as JSON. It needs no weights."""
    folder, settings = networks.locate(name, _REMEDY)
    with reading(name, _REMEDY):
        files = networks.read_files(folder, networks.PREPROCESSOR_FILES)
        config = networks.bare_config(settings).model_copy(update={"files": files})
        if "image_mean" not in (stated := config.preprocessing):
            raise ValueError("it has no preprocessor_config.json with an image_mean")
        return {"config": config.settings, "mean": stated["image_mean"], "std": stated["image_std"]}


def load_network(name: str) -> Any:
    folder, settings = networks.locate(name, _REMEDY, weights=True)
    with reading(name, _REMEDY):  # a classifier's file has no pooler
        config = networks.bare_config(settings)
        return networks.read_network(folder, config, name, may_lack=r"pooler\.")


class FeatureNetwork(nn.Module):
    """A convolutional network or a vision transformer. Its inputs are in [-1, 1]."""

    mean: Tensor
    std: Tensor

    def __init__(self, layout: dict[str, Any], network: nn.Module | None = None) -> None:
        super().__init__()
        if network is None:
            network = networks.build_network(networks.bare_config(layout["config"]))
        self.pretrained: Any = network
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(layout[name]).view(-1, 1, 1), persistent=False)

    @classmethod
    def named(cls, name: str) -> "FeatureNetwork":
        return cls(network_layout(name), load_network(name))

    def forward(self, pictures: Tensor, targets: Tensor) -> Tensor:
        """(batch,) perceptual distances: between unit-length features, at up to five depths."""
        with torch.no_grad():
            wanted = self._layers(targets)
        distances = [
            (found - target).square().sum(1).mean(1)
            for found, target in zip(self._layers(pictures), wanted, strict=True)
        ]
        return torch.stack(distances).mean(0)

    def embed(self, pictures: Tensor) -> Tensor:
        """(batch, width): the class token, or else the mean of the last feature map."""
        last = self._run(_resized(pictures, _METRIC_SIZE)).last_hidden_state
        return last[:, 0] if last.ndim == 3 else last.mean((2, 3))

    def normalized(self, pictures: Tensor) -> Tensor:
        return ((pictures + 1) / 2 - self.mean) / self.std

    def _layers(self, pictures: Tensor) -> list[Tensor]:
        """Each is (batch, channels, positions)."""
        states = self._run(pictures, output_hidden_states=True).hidden_states
        chosen = np.linspace(0, len(states) - 1, min(len(states), _MOST_COMPARED_LAYERS))
        layers = [states[round(depth)].float() for depth in chosen]
        layers = [each.mT if each.ndim == 3 else each.flatten(2) for each in layers]
        return [functional.normalize(each, dim=1, eps=1e-6) for each in layers]

    def _run(self, pictures: Tensor, **options: bool) -> Any:
        network = getattr(self.pretrained, "vision_model", self.pretrained)
        if "interpolate_pos_encoding" in inspect.signature(network.forward).parameters:
            options["interpolate_pos_encoding"] = True
        return network(pixel_values=self.normalized(pictures), **options)


class Clip(nn.Module):
    """Says how well pictures fit captions."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.features = FeatureNetwork.named(name)
        if not hasattr(self.features.pretrained, "get_text_features"):
            raise InputError(
                f"{name} is not a CLIP model: it reads no text",
                remedy="Name one such as openai/clip-vit-base-patch32.",
            )
        self.tokenizer = networks.read_tokenizer(name, _REMEDY)

    @torch.no_grad()
    def forward(self, pictures: Tensor, captions: list[str]) -> Tensor:
        """(batch,) cosines, each of one picture in [-1, 1] with its own caption."""
        network = self.features.pretrained
        text = self.tokenizer(
            captions,
            padding="max_length",
            truncation=True,
            max_length=network.config.text_config.max_position_embeddings,
            return_tensors="pt",
        ).to(pictures.device)
        resized = _resized(pictures, network.config.vision_config.image_size)
        output = network(
            input_ids=text["input_ids"],
            attention_mask=text.get("attention_mask"),
            pixel_values=self.features.normalized(resized),
        )
        return functional.cosine_similarity(output.image_embeds, output.text_embeds)


def _resized(pictures: Tensor, size: int) -> Tensor:
    return functional.interpolate(pictures, size, mode="bicubic", antialias=True).clamp(-1, 1)
