"""Reads and holds networks of the transformers library. Code that comes with one is never run."""

import copy
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType
from typing import Any, ClassVar, Self

import torch
from safetensors import SafetensorError

from dalsegno.config.presets import preset_layer
from dalsegno.config.section import Section
from dalsegno.engine.contract.model import Model, Provenance
from dalsegno.engine.contract.recipe import Facts
from dalsegno.engine.randomness import seeded
from dalsegno.errors import InputError, import_extra
from dalsegno.runs.record import Origin, Timeline

# They say where the model lay, or how it was run. An attention kernel may be named as a download.
_NOT_ARCHITECTURE = (
    "_",
    "transformers_",
    "dtype",
    "torch_dtype",
    "attn_implementation",
    "experts_",
)
_LOADING_ERRORS = (OSError, ValueError, KeyError, ImportError, SafetensorError, UnpicklingError)


def absolute_if_folder(name: str) -> str:
    """For config keys that name a network, so that a run continues from any working folder."""
    folder = Path(name).expanduser()
    return str(folder.absolute()) if folder.is_dir() else name


def import_transformers() -> ModuleType:
    return import_extra("transformers", extra="pretrained", purpose="A pretrained network")


@contextmanager
def reading(name: str, remedy: str) -> Iterator[ModuleType]:
    """Yield the library, and turn its failures into errors that give the `remedy`."""
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise InputError("there is no such folder", path=name, remedy=remedy)
    try:
        # It draws the weights that the files lack, and a run pins even unused ones by hash.
        with quiet_transformers() as transformers, seeded("pretrained"):
            yield transformers
    except _LOADING_ERRORS as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{name} cannot be loaded: {reason}", remedy=remedy) from error


@contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    """Yield the library without its warnings, and without progress bars in a log."""
    transformers = import_transformers()
    verbosity = transformers.logging.get_verbosity()
    shows_progress = transformers.logging.is_progress_bar_enabled()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it lists the heads and decoders that we leave out
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)
        if shows_progress:
            transformers.logging.enable_progress_bar()


class HuggingFaceConfig(Section):
    """All of a transformers model but its weights."""

    architecture: str
    """The class in transformers, such as `Wav2Vec2ForCTC`."""
    settings: dict[str, Any]
    """Its `config.json`."""
    files: dict[str, str] = {}
    """The text of the files beside it, such as the preprocessor's and the tokenizer's."""

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The feature extractor's settings, from either place where transformers saves them."""
        processor = json.loads(self.files.get("processor_config.json", "{}"))
        own_file = json.loads(self.files.get("preprocessor_config.json", "{}"))
        return processor.get("feature_extractor") or processor.get("audio_processor") or own_file

    def with_settings(self, **settings: Any) -> Self:
        return self.model_copy(update={"settings": {**self.settings, **settings}})


class HuggingFaceModel(Model):
    """A transformers model, held unchanged as `network`. Subclasses add their family's methods."""

    config: HuggingFaceConfig
    network: Any

    preset: ClassVar[str | None] = None
    """The preset whose task `evaluate` scores a public model on."""
    may_lack: ClassVar[tuple[str, ...]] = ("masked_spec_embed",)
    """Endings of the names of weights that a checkpoint may leave out, as inference needs none."""
    companions: ClassVar[tuple[str, ...]] = (
        "added_tokens.json",
        "generation_config.json",
        "merges.txt",
        "normalizer.json",
        "preprocessor_config.json",
        "processor_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "vocab.json",
    )
    """The files that are kept in `config.files`."""

    def __init__(self, config: HuggingFaceConfig, network: Any = None) -> None:
        """Without `network`, one is built with random weights. Nothing is downloaded."""
        super().__init__(config)
        if network is None:
            with quiet_transformers():
                network_class, settings = self._transformers_parts(config)
                network = network_class(settings)
        self.network = network

    @classmethod
    def network_class(cls, architecture: str) -> Any:
        transformers = import_transformers()
        found = getattr(transformers, architecture, None)
        if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
            raise InputError(
                f"transformers has no model called {architecture}", remedy="Upgrade it."
            )
        return found

    @classmethod
    def architecture_for(cls, settings: Mapping[str, Any]) -> str:
        """The class to read a checkpoint with. A subclass that needs no head names the bare one."""
        return settings["architectures"][0]

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Self:
        """Read a transformers folder, whose `config.json` holds `settings`."""
        remedy = "Name a complete model, as `save_pretrained` writes it."
        with reading(str(folder.absolute()), remedy):
            paths = [folder / file for file in cls.companions]
            config = HuggingFaceConfig(
                architecture=cls.architecture_for(settings),
                settings=_architecture_settings(settings),
                files={path.name: path.read_text("utf-8") for path in paths if path.is_file()},
            )
            network_class, network_settings = cls._transformers_parts(config)
            network, report = network_class.from_pretrained(
                folder,
                config=network_settings,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
            # The library fills these with random values.
            lacking = [key for key in report["missing_keys"] if not key.endswith(cls.may_lack)]
            if lacking := sorted([*lacking, *(key for key, *_ in report["mismatched_keys"])]):
                raise InputError(
                    f"it lacks {len(lacking)} of the weights of a {config.architecture}, or has "
                    f"them in another shape, such as {lacking[0]}",
                    path=name,
                    remedy=remedy,
                )
            model = cls(config, network)
        if cls.preset is not None:
            model.provenance = public_provenance(model, cls.preset, name, model.facts())
        return model.eval()

    @classmethod
    def rebuild(cls, config: Any, files: Mapping[str, bytes]) -> Self:
        with without_initial_weights():
            model = cls(config)
        model.network.tie_weights()
        return model

    def facts(self) -> Facts:
        """What the recipe of `preset` needs to build this same model."""
        return {"model": self.config.model_dump(mode="json")}

    def save_pretrained(self, folder: Path) -> None:
        """Fill a folder that transformers opens."""
        with quiet_transformers():
            self.network.save_pretrained(folder)
        self.write_companions(folder)

    def write_companions(self, folder: Path) -> None:
        for name in self.companions:
            if name in self.config.files:
                (folder / name).write_text(self.config.files[name], "utf-8")

    @contextmanager
    def companion_folder(self) -> Iterator[Path]:
        """`config.files` on disk for a moment, for a tokenizer's `from_pretrained`."""
        with tempfile.TemporaryDirectory() as folder:
            self.write_companions(Path(folder))
            yield Path(folder)

    @classmethod
    def _transformers_parts(cls, config: HuggingFaceConfig) -> tuple[Any, Any]:
        """The network's class, and its config object."""
        network_class = cls.network_class(config.architecture)
        settings = copy.deepcopy(_architecture_settings(config.settings))
        settings.pop("model_type", None)
        return network_class, network_class.config_class(**settings)


def public_provenance(
    model: Model, preset: str, name: str, facts: Facts | None = None
) -> Provenance:
    """Gives a public model the task of `preset`, for `evaluate` to score it on."""
    return Provenance(
        config=preset_layer(preset, "small").values,
        facts=facts or {"model": model.config.model_dump(mode="json")},
        step=0,
        epochs=0,
        timeline=Timeline(steps_per_epoch=1, total_steps=1, horizon=1),
        metrics={},
        data={},
        frozen={},
        origin=Origin(kind="import", path=Path(name).name if Path(name).exists() else name),
    )


@contextmanager
def without_initial_weights() -> Iterator[None]:
    """Skip drawing weights that are about to be replaced, which takes seconds."""
    import_transformers()
    from transformers.initialization import no_init_weights

    with no_init_weights():
        yield


def _architecture_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith(_NOT_ARCHITECTURE)}
