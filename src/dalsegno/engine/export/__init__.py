"""Writes a model in a format that other tools open. A model offers each through one method."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

from dalsegno import catalog
from dalsegno.engine.contract.model import Model
from dalsegno.engine.export.graphs import ExportsOnnx, OnnxGraph, write_graph
from dalsegno.engine.save.model_folder import save_model
from dalsegno.errors import InputError, suggest
from dalsegno.storage import building_folder

__all__ = ["ExportsOnnx", "ExportsTransformers", "OnnxGraph", "export_model"]


@runtime_checkable
class ExportsTransformers(Protocol):
    def save_pretrained(self, folder: Path) -> None:
        """Fill an empty folder with all that `from_pretrained` and `pipeline` need."""


@runtime_checkable
class ExportsToRuntimes(Protocol):
    def runtime_exports(self) -> Mapping[str, Callable[[Path], None]]:
        """By format: what fills an empty folder for a runtime that is made for this model."""


def export_model(model: Model, folder: Path, file_format: str = "dalsegno") -> None:
    """Write the folder whole or not at all."""
    if file_format == "dalsegno":
        save_model(model, folder)
    elif file_format == "transformers" and isinstance(model, ExportsTransformers):
        with building_folder(folder) as partial:
            model.save_pretrained(partial)
    elif file_format == "onnx" and isinstance(model, ExportsOnnx):
        with building_folder(folder) as partial:
            for name, graph in model.eval().onnx_graphs().items():
                write_graph(model, graph, partial / f"{name}.onnx")
    elif isinstance(model, ExportsToRuntimes) and file_format in model.runtime_exports():
        with building_folder(folder) as partial:
            model.runtime_exports()[file_format](partial)
    else:
        raise InputError(
            f"a {catalog.name_of('MODELS', type(model))} model has no format {file_format!r}",
            remedy=suggest(file_format, _formats_of(model)),
        )


def _formats_of(model: Model) -> list[str]:
    offers = {"dalsegno": Model, "transformers": ExportsTransformers, "onnx": ExportsOnnx}
    runtimes = model.runtime_exports() if isinstance(model, ExportsToRuntimes) else {}
    return [*(name for name, kind in offers.items() if isinstance(model, kind)), *runtimes]
