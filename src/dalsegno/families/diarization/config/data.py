"""The `data` section."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from dalsegno.config import FREE, DataConfig, Location, Section
from dalsegno.config.layers import Layer, Overrides, build_config, override_layer

Scope = Literal["file", "database", "global"]
_Members = Annotated[list[str], Field(min_length=1)]


class CorpusConfig(DataConfig):
    protocol: Annotated[str | None, FREE] = None
    """`Database.Task.Protocol` in a `database.yml`. A registry's only protocol needs no name."""
    registries: Annotated[list[Location], FREE] = []
    """More `database.yml` files, beside the one that `--data` names or holds."""
    scope: Scope = "file"
    """Where equal labels mean one person: in a `file`, in one corpus of a mix, or `global`ly."""
    rename: dict[str, str] = {}
    """Labels to replace, as `{old: new}`."""
    resolution_seconds: PositiveFloat | None = None
    """Round the turns' boundaries to multiples of this."""
    unions: dict[str, _Members] = {}
    """New labels that are active where any of the listed ones is."""
    intersections: dict[str, _Members] = {}
    """New labels that are active where all of the listed ones are."""
    in_memory: bool = False
    """Keep decoded audio: 230 MB an hour. Opus and MP3 crops then differ."""


class _DataOnly(Section):
    data: CorpusConfig


def corpus_config(path: Path | str, overrides: Overrides = ()) -> CorpusConfig:
    """The section for a command that reads data but trains nothing."""
    layers = [Layer({"data": {"path": path}}), override_layer(overrides, _DataOnly)]
    return build_config(_DataOnly, layers).data
