"""Low-rank adapters in any network's linear layers, through peft."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from dalsegno.config.networks import LoraConfig
from dalsegno.errors import InputError, import_extra

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_ADAPTED = ".base_layer"
_USUAL_MODULES = ["q_proj", "v_proj"]


def add_adapters(network: nn.Module, config: LoraConfig, choices: Sequence[str]) -> None:
    """In place, in layers with names among `choices`. Every other weight is frozen."""
    peft = _import_peft()
    usual = [name for name in _USUAL_MODULES if name in choices]
    wanted = list(choices) if config.modules == "all" else config.modules or usual or list(choices)
    if not choices:
        raise InputError("the model has no linear layer to adapt", remedy="Set lora.rank=null.")
    for name in wanted:
        if name.rpartition(".")[2] not in choices:
            raise InputError(
                f"lora.modules names {name!r}, and the model has no such layer to adapt",
                remedy=f"Choose from {', '.join(choices)}.",
            )
    endings = tuple(f".{name}" for name in wanted)
    linear = [name for name, each in network.named_modules() if isinstance(each, nn.Linear)]
    settings = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha or 2 * (config.rank or 0),
        lora_dropout=config.dropout,
        target_modules=[name for name in linear if name.endswith(endings)] or wanted,
    )
    peft.inject_adapter_in_model(settings, network)
    # peft draws them through `nn.init`, which does nothing in `without_initial_weights`.
    for layer in _adapted(network).values():
        bound = layer.in_features**-0.5
        layer.lora_A["default"].weight.detach().uniform_(-bound, bound)
        layer.lora_B["default"].weight.detach().zero_()
        layer.cast_input_dtype_enabled = False  # under autocast it would only be cast back


def sharing_copy(model: ModuleT, shared: Callable[[nn.Parameter], bool]) -> ModuleT:
    """A copy that takes no memory for the `shared` parameters, which are the model's own."""
    return copy.deepcopy(model, {id(each): each for each in model.parameters() if shared(each)})


@torch.no_grad()
def merged(model: ModuleT) -> ModuleT:
    """A copy that computes the same without adapters. It shares every weight that had none."""
    plain = sharing_copy(model, lambda _: True)
    for name, layer in _adapted(plain).items():
        linear = layer.get_base_layer()
        linear.weight = nn.Parameter(linear.weight + layer.get_delta_weight("default"))
        plain.set_submodule(name, linear)
    vars(plain).pop("peft_config", None)
    return plain


def under_adapters(weights: Mapping[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Plain weights, under the names that they have in a model whose adapters stay as drawn."""
    own = model.state_dict()
    plain_names = {name: name.replace(_ADAPTED, "") for name in own}
    taken = {name: weights[plain] for name, plain in plain_names.items() if plain in weights}
    return {**taken, **{name: each for name, each in own.items() if ".lora_" in name}}


def _adapted(model: nn.Module) -> dict[str, Any]:
    return {name: each for name, each in model.named_modules() if hasattr(each, "lora_A")}


def _import_peft() -> Any:
    return import_extra("peft", extra="pretrained", purpose="LoRA")
