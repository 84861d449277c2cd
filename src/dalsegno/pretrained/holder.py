"""A transformers network as a model of ours: one that is loaded, trained and exported."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from dalsegno.config.presets import preset_layer
from dalsegno.engine.contract.model import Model, Provenance
from dalsegno.engine.contract.recipe import Facts
from dalsegno.pretrained import networks
from dalsegno.pretrained.library import quiet_transformers, reading, without_initial_weights
from dalsegno.pretrained.networks import HuggingFaceConfig
from dalsegno.runs.record import Origin, Timeline

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class HuggingFaceModel(Model):
    """A transformers model, held unchanged as `network`. Subclasses add their family's methods."""

    config: HuggingFaceConfig
    network: "PreTrainedModel"

    preset: ClassVar[str | None] = None
    """The preset whose task `evaluate` scores a public model on."""
    may_lack: ClassVar[str] = "masked_spec_embed"
    """A pattern for the names of weights that a checkpoint may leave out, as none is used."""
    sidecars: ClassVar[tuple[str, ...]] = (
        *networks.PREPROCESSOR_FILES,
        "added_tokens.json",
        "generation_config.json",
        "merges.txt",
        "normalizer.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "vocab.json",
    )
    """The files that are kept in `config.files`."""

    def __init__(self, config: HuggingFaceConfig, network: "PreTrainedModel | None" = None) -> None:
        """Without `network`, one is built with random weights. Nothing is downloaded."""
        super().__init__(config)
        self.network = networks.build_network(config) if network is None else network

    @classmethod
    def architecture_for(cls, settings: Mapping[str, Any]) -> str:
        """The class to read a checkpoint with. A subclass that needs no head names the bare one."""
        return settings["architectures"][0]

    @classmethod
    def from_transformers(cls, folder: Path, settings: Mapping[str, Any], name: str) -> Self:
        """Read a transformers folder, whose `config.json` holds `settings`."""
        with reading(name, networks.INCOMPLETE):
            config = HuggingFaceConfig(
                architecture=cls.architecture_for(settings),
                settings=networks.architecture_settings(settings),
                files=networks.read_files(folder, cls.sidecars),
            )
            model = cls(config, networks.read_network(folder, config, name, may_lack=cls.may_lack))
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
        self.write_sidecars(folder)

    def write_sidecars(self, folder: Path) -> None:
        for name in self.sidecars:
            if name in self.config.files:
                (folder / name).write_text(self.config.files[name], "utf-8")

    @contextmanager
    def sidecar_folder(self) -> Iterator[Path]:
        """`config.files` on disk for a moment, for a tokenizer's `from_pretrained`."""
        with tempfile.TemporaryDirectory() as folder:
            self.write_sidecars(Path(folder))
            yield Path(folder)


def public_provenance(
    model: Model, preset: str, name: str, facts: Facts | None = None
) -> Provenance:
    """Gives a public model the task of `preset`, for `evaluate` to score it on."""
    keys = preset_layer(preset, "small").values
    return Provenance(
        config={key: keys[key] for key in keys if key != "lora"},  # it comes with no adapters
        facts=facts or {"model": model.config.model_dump(mode="json")},
        step=0,
        epochs=0,
        timeline=Timeline(steps_per_epoch=1, total_steps=1, horizon=1),
        metrics={},
        data={},
        frozen={},
        origin=Origin(kind="import", path=Path(name).name if Path(name).exists() else name),
    )
