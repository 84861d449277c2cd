"""A run of `fit` without the user's code: enough to export its weights and to say what it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from dalsegno.config.section import Section
from dalsegno.data.splits import Split
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.engine.contract.source import Source
from dalsegno.errors import InputError
from dalsegno.fitting.config import FitConfig
from dalsegno.fitting.public_models import PublicModel, describe_public, save_public


class WeightsConfig(Section):
    module: str
    """The class that the weights belong to."""
    parameters: int | None = None
    """How many it has. The weights alone do not say which are buffers, or tied."""
    public: PublicModel | None = None


def describe_model(model: nn.Module) -> Facts:
    config = WeightsConfig(
        module=type(model).__qualname__,
        parameters=sum(each.numel() for each in model.parameters()),
        public=describe_public(model),
    )
    return config.model_dump(mode="json")


class Weights(Model):
    """The `state_dict` of a user's module, under the module's own names."""

    config: WeightsConfig

    def __init__(self, config: WeightsConfig) -> None:
        super().__init__(config)
        self._weights: dict[str, Tensor] = {}

    def hold(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = dict(weights)

    def count_parameters(self) -> int:
        return self.config.parameters or sum(each.numel() for each in self._weights.values())

    def save_pretrained(self, folder: Path) -> None:
        if self.config.public is None:
            raise InputError(
                f"these are the weights of a {self.config.module}, and the run does not know it as "
                "a transformers or peft model",
                remedy="Leave out --format, and load model.safetensors into your module.",
            )
        save_public(self.config.public, self._weights, folder)

    def forward(self, *_inputs: Any) -> Any:
        raise InputError(
            f"these are the weights of a {self.config.module}, without its code",
            remedy="Build your module, and pass this object's state_dict() to its load_state_dict.",
        )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: tensor for name, tensor in self._weights.items()})

    def _load_from_state_dict(self, *_arguments: Any, **_options: Any) -> None:
        """`hold` has taken them already."""


class FittedRun(Recipe):
    config: FitConfig

    def __init__(self, config: FitConfig, facts: Facts) -> None:
        super().__init__(config, facts)
        self.model = Weights(WeightsConfig(**{k: v for k, v in facts.items() if k != "scoring"}))
        self.beside = Weights(WeightsConfig(module="loss"))

    def data(self, split: Split) -> Source | None:
        raise InputError(
            "this run was made by dalsegno.fit, and its model and data are in your script",
            remedy="Run that script again to continue it.",
        )
