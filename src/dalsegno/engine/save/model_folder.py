"""The model folder: `config.json`, `model.safetensors`, the model's extra files and a card."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import Field, ValidationError, model_validator

from dalsegno import catalog
from dalsegno.config.keys import declared_config_class
from dalsegno.config.layers import Layer, build_config
from dalsegno.engine.building import require_same_shapes
from dalsegno.engine.contract.model import Model, Provenance
from dalsegno.engine.contract.state import as_state_dict, make_room, tensor_state
from dalsegno.engine.randomness import seeded
from dalsegno.engine.save.model_card import model_card
from dalsegno.engine.save.publishing import without_places
from dalsegno.engine.save.tensor_files import safetensors_chunks
from dalsegno.errors import InputError
from dalsegno.runs.migrate import FORMAT_VERSION, ModelStep, migrate_description, migrate_weights
from dalsegno.runs.record import Stored
from dalsegno.storage import (
    Bytes,
    Damaged,
    Digesting,
    building_folder,
    digest_file,
    read_versioned_json,
    versioned_json,
    write_synced,
)

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


class Description(Stored):
    kind: str
    config: dict[str, Any]
    checksums: dict[str, str]
    provenance: Provenance | None
    format_version: int = Field(default=FORMAT_VERSION, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, content: dict[str, Any]) -> dict[str, Any]:
        return migrate_description(content, content.get("format_version", FORMAT_VERSION))


def save_model(model: Model, folder: Path) -> None:
    """Write the folder whole or not at all, replacing what is there."""
    kind, checksums = catalog.name_of("MODELS", type(model)), {}
    files: dict[str, Iterable[Bytes]] = {WEIGHTS_FILE: safetensors_chunks(tensor_state(model))}
    files |= {name: [content] for name, content in model.extra_files().items()}
    with building_folder(folder) as partial:
        for name, chunks in files.items():
            write_synced(partial / name, content := Digesting(chunks))
            checksums[name] = content.hexdigest()
        description = Description(
            kind=kind,
            config=model.config.model_dump(mode="json"),
            checksums=checksums,
            provenance=model.provenance and without_places(model.provenance),
        )
        stored = versioned_json(description.model_dump(mode="json"), FORMAT_VERSION)
        write_synced(partial / CONFIG_FILE, stored)
        write_synced(
            partial / "README.md", model_card(model, kind, description.provenance).encode()
        )


def read_description(folder: Path) -> Description:
    try:
        return Description.model_validate(read_versioned_json(folder / CONFIG_FILE, FORMAT_VERSION))
    except ValidationError as error:
        raise Damaged(
            "it does not describe a Dalsegno model",
            path=folder / CONFIG_FILE,
            remedy="Export the model again.",
        ) from error


def read_model(folder: Path, *, trust_code: bool) -> Model:
    description = read_description(folder)
    model_class = catalog.find_class("MODELS", description.kind, trust_code=trust_code)
    if not issubclass(model_class, Model):
        raise InputError(f"{description.kind} is not a model", path=folder / CONFIG_FILE)
    layer = Layer(description.config, folder / CONFIG_FILE)
    config = build_config(declared_config_class(model_class), [layer])
    names = dict.fromkeys([WEIGHTS_FILE, *description.checksums])
    paths = {name: _verified(folder, name, description) for name in names}
    weights = safetensors.torch.load_file(paths.pop(WEIGHTS_FILE))  # mapped, not copied
    files = {name: path.read_bytes() for name, path in paths.items()}
    weights = migrate_weights(weights, description.format_version, ModelStep, description.kind)
    with seeded("load"):
        model = model_class.rebuild(config, files)
    make_room(model, weights)
    require_same_shapes(tensor_state(model), weights, folder / WEIGHTS_FILE)
    model.load_state_dict(as_state_dict(weights))
    model.provenance = description.provenance
    return model.eval()


def verify_model(folder: Path) -> None:
    description = read_description(folder)
    for name in description.checksums:
        _verified(folder, name, description)


def _verified(folder: Path, name: str, description: Description) -> Path:
    path = folder / Path(name).name
    remedy = "Copy or export the model again."
    if not path.is_file():
        raise Damaged("it is missing", path=path, remedy=remedy)
    if digest_file(path) != description.checksums.get(name):
        raise Damaged("it does not match its checksum", path=path, remedy=remedy)
    return path
