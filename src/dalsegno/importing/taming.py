"""The VQGAN of taming-transformers: a Lightning checkpoint with its YAML."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.families.image.models.vqgan import Vqgan
from dalsegno.importing.conversion import Conversion, Format, Request
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Made, Rules, Weights

_GUMBEL_NOTE = (
    "Its Gumbel quantizer became a codebook that always gives the likeliest code. That suits "
    "encoding, decoding and DALL-E, but fine-tuning the VQGAN itself has to relearn the codes."
)


class TamingVqgan:
    """A VQGAN's tensors under `prefix`. Their shapes give all but the size of its pictures."""

    def __init__(self, weights: Weights, prefix: str) -> None:
        self._weights, self._prefix = weights, prefix
        self.levels = max(weights.count(f"{prefix}encoder.down.*"), 1)
        self.is_gumbel = f"{prefix}quantize.proj" in weights

    def settings(self, picture_size: int) -> dict[str, Any]:
        width = self._channels("encoder.conv_in")
        levels = [f"encoder.down.{level}" for level in range(self.levels)]
        codebook = "quantize.embed.weight" if self.is_gumbel else "quantize.embedding.weight"
        codebook_size, code_width = self._weights.sizes(self._prefix + codebook, 2)
        return {
            "picture_size": picture_size,
            "width": width,
            "width_multipliers": [
                self._channels(f"{level}.block.0.conv2") // width for level in levels
            ],
            "blocks_per_level": self._weights.count(f"{self._prefix}encoder.down.0.block.*"),
            "attention_sizes": [
                picture_size >> number
                for number, level in enumerate(levels)
                if f"{self._prefix}{level}.attn" in self._weights
            ],
            "latent_width": self._channels("encoder.conv_out"),
            "codebook_size": codebook_size,
            "code_width": 2 * code_width + 1 if self.is_gumbel else code_width,
        }

    def rules(self) -> Rules:
        """Without the prefix."""
        rules = {name: name for name in ("encoder", "quant_conv", "post_quant_conv", "decoder")}
        if not self.is_gumbel:
            return {**rules, "quantizer.codebook.vectors": "quantize.embedding.weight"}
        quantizer = ["quantize.proj.weight", "quantize.proj.bias", "quantize.embed.weight"]
        return {
            **rules,
            "quantizer.codebook.vectors": Made(_nearest_is_likeliest, quantizer),
            "quant_conv": Made(_onto_the_first_part, ["quant_conv"]),
            "post_quant_conv.weight": Made(_from_the_second_part, ["post_quant_conv.weight"]),
        }

    def _channels(self, convolution: str) -> int:
        return self._weights.sizes(f"{self._prefix}{convolution}.weight", 4)[0]


def _nearest_is_likeliest(scores: Tensor, bias: Tensor, vectors: Tensor) -> Tensor:
    """Codes (w, e, p) for a quantizer that picks by z.w + b and then gives e.

    The code nearest to (z, 0, 0) has the highest z.w - |code|^2 / 2. So p is chosen to make
    |code|^2 a constant less 2 b.
    """
    codes = torch.cat([scores.flatten(1), vectors], dim=1).double()
    taken = codes.square().sum(1) + 2 * bias
    return torch.cat([codes, (taken.max() - taken).sqrt()[:, None]], dim=1)


def _onto_the_first_part(tensor: Tensor) -> Tensor:
    return torch.cat([tensor, tensor.new_zeros(len(tensor) + 1, *tensor.shape[1:])])


def _from_the_second_part(weight: Tensor) -> Tensor:
    return nn.functional.pad(weight.flatten(1), (weight.shape[1], 1))


def _weights(content: Stated) -> Weights:
    return Weights.of(content.opened("state_dict"))


def _recognizes(content: Stated) -> bool:
    return "encoder.down" in _weights(content) and "quantize" in _weights(content)


def _convert(content: Stated, request: Request) -> Conversion:
    weights = _weights(content)
    vqgan = TamingVqgan(weights, "")
    stated = Stated.from_yaml(request.config or _yaml_beside(request.file))["model"]["params"]
    shape = stated["ddconfig"]
    settings = vqgan.settings(shape.get("resolution", int))
    levels = [settings["picture_size"] >> level for level in range(vqgan.levels)]
    attended = shape.get("attn_resolutions", list[int])
    agreements = {
        "n_embed": stated.get("n_embed", int) == settings["codebook_size"],
        "ch_mult": shape.get("ch_mult", list[int]) == settings["width_multipliers"],
        "attn_resolutions": [at for at in levels if at in attended] == settings["attention_sizes"],
    }
    if wrong := [key for key, agrees in agreements.items() if not agrees]:
        raise InputError(
            f"{request.file.name} does not have its {' and '.join(wrong)}",
            path=stated.path,
            remedy="Name the YAML of these weights with --config.",
        )
    stated.require(remap=None)
    settings["dropout"] = shape.get("dropout", float, 0.0)
    # The preset's discriminator must leave a small picture at least three cells a side.
    halvings = min((settings["picture_size"] // 3).bit_length() - 1, 3)
    config = request.configure("image/vqgan", {"model": settings, "discriminator.layers": halvings})
    model = Vqgan(config.model)  # the whole recipe would look up its perceptual network
    weights.fill(model, vqgan.rules(), unused=["loss"])
    step, epochs = (content.get(key, int, 0) for key in ("global_step", "epoch"))
    return Conversion(model, config, {}, step, epochs, [_GUMBEL_NOTE] if vqgan.is_gumbel else [])


def _yaml_beside(file: Path) -> Path:
    """Downloads have it beside the weights, or like a run in `configs` beside their folder."""
    configs = file.absolute().parent.parent / "configs"
    choices = [
        [path for suffix in (".yaml", ".yml") if (path := file.with_suffix(suffix)).is_file()],
        [*file.parent.glob("*.yaml"), *file.parent.glob("*.yml")],
        [*configs.glob("model.yaml")],
        sorted(configs.glob("*project.yaml"))[-1:],
    ]
    for found in choices:
        if len(found) == 1:
            return found[0]
    raise InputError(
        "it is a VQGAN, and it is not clear which YAML belongs to it",
        path=file,
        remedy="Name it with --config.",
    )


FORMAT = Format("taming", "taming's VQGAN checkpoint", _recognizes, _convert, {"config"})
