"""Low-rank adapters, through peft."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from dalsegno.errors import InputError, import_extra
from dalsegno.families.speech.config.tuning import LoraConfig

_ADAPTED = ".base_layer"


def add_adapters(network: nn.Module, config: LoraConfig) -> None:
    """In place. Every other weight is frozen."""
    peft = _import_peft()
    names = [name for name, _ in network.named_modules()]
    for wanted in config.modules:
        if not any(name.endswith(f".{wanted}") for name in names):
            raise InputError(
                f"lora.modules names {wanted!r}, and the model has no such layer",
                remedy="Choose from q_proj, k_proj, v_proj, out_proj, fc1 and fc2.",
            )
    settings = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha or 2 * (config.rank or 0),
        lora_dropout=config.dropout,
        target_modules=config.modules,
    )
    peft.inject_adapter_in_model(settings, network)


def merged_weights(model: nn.Module) -> dict[str, Tensor]:
    """The state of the same model without adapters, which computes the same."""
    weights = {
        name.replace(_ADAPTED, ""): each
        for name, each in model.state_dict().items()
        if ".lora_" not in name
    }
    for name, module in model.named_modules():
        if isinstance(module, _import_peft().tuners.lora.LoraLayer):
            change = module.get_delta_weight("default").detach()
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + change
    return weights


def under_adapters(weights: Mapping[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Plain weights, under the names that they have in a model that may have adapters."""
    plain_names = {name: name.replace(_ADAPTED, "") for name in model.state_dict()}
    return {name: weights[plain] for name, plain in plain_names.items() if plain in weights}


def _import_peft() -> Any:
    return import_extra("peft", extra="pretrained", purpose="LoRA")
