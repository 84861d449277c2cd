"""What a tool's importer is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dalsegno.config.layers import Layer, Overrides, build_config, nest, override_layer
from dalsegno.config.presets import preset_layer
from dalsegno.config.schema import RunConfig
from dalsegno.engine import building
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.recipe import Facts, Recipe
from dalsegno.importing.moments import AdamState
from dalsegno.importing.stated import Stated


@dataclass(frozen=True)
class Request:
    """What to import, and where to: the arguments of `dalsegno.import_weights`.

    >>> request = Request(
    ...     Path("last.ckpt"), Path("models/vqgan"), overrides=(), config=Path("model.yaml"),
    ...     tokenizer=None, statistics=None, actions=None,
    ... )
    >>> request.extra_files
    {'config'}
    """

    file: Path
    out: Path
    overrides: Overrides
    config: Path | None
    tokenizer: Path | None
    statistics: Path | None
    actions: Path | None

    @property
    def extra_files(self) -> set[str]:
        """The options that name another file, as far as they were given."""
        return {name for name in _FILE_OPTIONS if getattr(self, name) is not None}

    def configure(self, preset: str, settings: Mapping[str, Any]) -> Any:
        """The preset's config, under what the file implies and then the user's overrides."""
        base = preset_layer(preset, "full")
        schema = building.config_class(_recipe_class(base.values["recipe"]))
        implied = Layer(nest(settings), self.file)
        return build_config(schema, [base, implied, override_layer(self.overrides, schema)])


class Conversion(NamedTuple):
    model: Model
    config: RunConfig
    facts: Facts
    """What the recipe's survey would find. If empty, `evaluate` surveys when it is run."""
    step: int = 0
    epochs: float = 0
    notes: Sequence[str] = ()
    """What the file left open, and what was assumed for it."""
    optimizer: Callable[[], AdamState] | None = None
    """Reads the optimizer's state, for a run that takes the training over."""


class Format(NamedTuple):
    name: str
    description: str
    recognizes: Callable[[Stated], bool]
    convert: Callable[[Stated, Request], Conversion]
    extra_files: Set[str] = frozenset()


_FILE_OPTIONS = ("config", "tokenizer", "statistics", "actions")


def build_recipe(config: RunConfig, facts: Facts) -> Any:
    return building.build_recipe(_recipe_class(config.recipe), config, facts)


def _recipe_class(name: str) -> type[Recipe]:
    return building.find_recipe(name, trust_code=False)
