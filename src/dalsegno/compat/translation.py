"""What a launcher's command line comes to: a native config, a folder, and where to start from."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from dalsegno.compat.foreign import Foreign
from dalsegno.config.keys import flatten
from dalsegno.config.layers import COMMAND_LINE, Layer, merge, nest, override_layer
from dalsegno.config.presets import preset_layer
from dalsegno.config.schema import RunConfig
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.errors import InputError

_preset = cache(preset_layer)


@dataclass(frozen=True)
class Options:
    """Our own flags, which every launcher takes beside its own. They have the last word."""

    out: Path | None = None
    data: str | None = None
    size: str | None = None
    overrides: Sequence[str] = ()
    amend: bool = False


@dataclass(frozen=True)
class Weights:
    """What a flag names: a run, checkpoint or model of ours, or else the other tool's file."""

    path: Path
    import_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Translation:
    foreign: Foreign
    options: Options
    start: dict[str, Any]
    """What the keys are laid over: a preset's name, or the config of a run that goes on."""
    out: Path = Path()
    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """The foreign key behind each native one, for errors."""
    origin: Weights | None = None
    resumes: bool = False
    """Go on with the whole state of `origin`, or without one, with a run that must exist."""
    models: dict[str, Weights] = field(default_factory=dict)
    """Native keys that name a model."""
    needs: dict[tuple[str, ...], InputError] = field(default_factory=dict)
    """What to raise, when training starts, if none of these native keys is set."""
    search: list[str] = field(default_factory=list)
    """The keys that a sweep varies, as `dalsegno sweep` takes them."""
    trials: int | None = None
    only_checks: bool = False
    notes: list[str] = field(default_factory=list)
    """What the user should be told about it."""
    after: Callable[[Path], None] | None = None
    """Called with the folder of the finished run."""

    def set(self, native: str, value: Any, source: str | None = None) -> None:
        self.values[native] = value
        if source is not None:
            self.sources[native] = source

    def set_all(self, section: str, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.set(f"{section}.{name}", value)

    def copy(self, section: str, natives: Mapping[str, str], kind: Any = Any) -> None:
        """Carry over the keys of a foreign section that only change their name."""
        for name, native in natives.items():
            key = f"{section}.{name}" if section else name
            if (value := self.foreign.get(key, kind)) is not None:
                self.set(native, value, key)

    def choose(self, key: str, native: str, choices: Mapping[str, Any]) -> None:
        if (value := self.foreign.choice(key, choices, None)) is not None:
            self.set(native, value, key)

    def set_batch(self, micro_batch: int, count: int, source: str) -> None:
        """Launchers count one pass on one device; our batch is the whole step's."""
        self.set("train.batch_size", micro_batch * count, source)
        self.set("train.micro_batch_size", micro_batch if count > 1 else None, source)

    def require_data(self, remedy: str) -> None:
        self.needs["data.path", "data.mix"] = InputError("no data was given", remedy=remedy)

    def current(self, native: str) -> Any:
        """A key's value so far, or None if nothing has set it."""
        config = self._translated()
        preset = _preset(config["preset"], config.get("size", "full"))
        return flatten(merge([preset, Layer(config)])).get(native)

    def native(self) -> tuple[dict[str, Any], RunConfig]:
        """The config as a user would write it, and the same validated with every key filled in."""
        config = self._translated()
        try:
            full = resolve_settings(config, overrides=self.options.overrides).config
        except InputError as error:
            raise self._located(error) from None
        overrides = override_layer(self.options.overrides, type(full))
        return merge([Layer(config), overrides]), full

    def _translated(self) -> dict[str, Any]:
        flags = {"size": self.options.size, "data.path": self.options.data}
        given = {key: value for key, value in flags.items() if value is not None}
        return merge([Layer(self.start), Layer(nest(self.values)), Layer(nest(given))])

    def _located(self, error: InputError) -> InputError:
        """Point at the line that the user wrote, rather than at our config."""
        if error.path == COMMAND_LINE:
            return error
        key = re.split(r"[ :]", error.cause, maxsplit=1)[0]
        for native, source in self.sources.items():
            if f"{key}.".startswith(f"{native}."):
                cause = f"{source} becomes {native} here, and {error.cause}"
                return self.foreign.error(source, cause, error.remedy or "Choose another value.")
        inside = [source for native, source in self.sources.items() if native.startswith(f"{key}.")]
        remedy = f"These keys set it: {', '.join(dict.fromkeys(inside))}." if inside else None
        return InputError(f"in our terms, {error.cause}", remedy=remedy or error.remedy)
