"""A transformers model, with or without a peft adapter, as the model of `fit`."""

import json
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dalsegno.config.networks import absolute_if_folder
from dalsegno.config.section import Section
from dalsegno.errors import InputError, import_extra
from dalsegno.fitting.counting import Counted
from dalsegno.pretrained.library import quiet_transformers, reading
from dalsegno.pretrained.networks import (
    HuggingFaceConfig,
    architecture_settings,
    build_network,
    locate,
    read_tokenizer,
)
from dalsegno.storage import digest_json

logger = logging.getLogger(__name__)

# The first two would draw weights from data or from the base. The others name code to import.
_NOT_FOR_REBUILDING = ("init_lora_weights", "loftq_config", "megatron_config", "megatron_core")
_SAVE_IT_YOURSELF = "Call fit again, which loads the weights, and then the model's save_pretrained."


class PublicModel(Section):
    """All that is needed to build it again without the user's script."""

    network: HuggingFaceConfig
    generation: dict[str, Any] | None
    adapters: dict[str, dict[str, Any]]
    started_from: str
    layers: str
    """A digest of the kinds of its layers, as a script may have replaced some."""


def is_pretrained(model: nn.Module) -> bool:
    return any(network.name_or_path for network in _networks_in(model))


def usual_count(model: nn.Module) -> Counted:
    """What such a model's own loss is a mean over."""
    if not (networks := _networks_in(model)):
        return "examples"
    is_causal = networks[0].can_generate() and not networks[0].config.is_encoder_decoder
    return "next labels" if is_causal else "labels"


def describe_public(model: nn.Module) -> PublicModel | None:
    """None unless the model is the library's own, or a peft model around one."""
    network = next(iter(_networks_in(model)), None)
    is_wrapped = type(model).__module__.startswith("peft.")
    if network is None or not type(network).__module__.startswith("transformers."):
        return None
    if network is not model and not is_wrapped:
        return None
    settings = architecture_settings(json.loads(network.config.to_json_string(use_diff=False)))
    generation = getattr(network, "generation_config", None)
    adapters = {
        name: json.loads(json.dumps(config.to_dict(), default=_as_json))
        for name, config in getattr(model, "peft_config", {}).items()
    }
    return PublicModel(
        network=HuggingFaceConfig(architecture=type(network).__name__, settings=settings),
        generation=json.loads(generation.to_json_string()) if generation else None,
        adapters=adapters,
        started_from=network.name_or_path and absolute_if_folder(network.name_or_path),
        layers=_layers(network),
    )


def save_public(public: PublicModel, weights: Mapping[str, Tensor], folder: Path) -> None:
    """An adapter is merged in, so that transformers alone opens the folder."""
    network = model = build_network(public.network)
    if public.adapters:
        model = _with_adapter(network, public.adapters)
    if _layers(network) != public.layers:
        raise InputError(
            f"the model has other layers than a {public.network.architecture} of its config",
            remedy=f"The script replaced some, or transformers has changed. {_SAVE_IT_YOURSELF}",
        )
    is_wrapped = any(name.startswith("base_model.model.") for name in weights)
    with reading("The run's model", _SAVE_IT_YOURSELF) as transformers:
        (model if is_wrapped else network).load_state_dict(weights)
        if public.adapters:
            network = model.merge_and_unload()
        if public.generation is not None:
            network.generation_config = transformers.GenerationConfig.from_dict(public.generation)
    with quiet_transformers():
        network.save_pretrained(folder)
    if public.started_from:
        _save_preprocessing(public, folder)


def _with_adapter(network: Any, adapters: Mapping[str, Mapping[str, Any]]) -> Any:
    peft = import_extra("peft", extra="pretrained", purpose="An adapter")
    (name, settings), *others = adapters.items()
    with reading("The run's adapter", _SAVE_IT_YOURSELF):
        config = peft.get_peft_config(
            {key: value for key, value in settings.items() if key not in _NOT_FOR_REBUILDING}
        )
        if others or config.is_prompt_learning:
            cause = "several adapters" if others else "a learned prompt"
            raise InputError(f"{cause} cannot be merged into the model", remedy=_SAVE_IT_YOURSELF)
        config.base_model_name_or_path = None
        return peft.get_peft_model(network, config, adapter_name=name)


def _save_preprocessing(public: PublicModel, folder: Path) -> None:
    """`fit` never sees the tokenizer. The starting model's holds unless tokens were added."""
    name = public.started_from
    try:
        source, settings = locate(name, "")
        if settings.get("vocab_size") not in (None, public.network.settings.get("vocab_size")):
            raise InputError("the vocabulary has another size")
        for file in source.glob("*processor_config.json"):
            (folder / file.name).write_bytes(file.read_bytes())
        if "vocab_size" in settings:
            read_tokenizer(name, "").save_pretrained(folder)
    except InputError as error:
        logger.warning(
            "The tokenizer of %s is left out (%s). Save your own into the folder.",
            name,
            error.cause,
        )


def _networks_in(model: nn.Module) -> list[Any]:
    """Outermost first. A script that has one has imported the library."""
    library = sys.modules.get("transformers.modeling_utils")
    return [
        each for each in model.modules() if library and isinstance(each, library.PreTrainedModel)
    ]


def _layers(network: nn.Module) -> str:
    return digest_json([(name, type(each).__name__) for name, each in network.named_modules()])[:16]


def _as_json(value: Any) -> Any:
    return sorted(value) if isinstance(value, set) else None
