"""Opens a diarization model in whatever form its makers released it, with no `import` first."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dalsegno import catalog, hub
from dalsegno.config.layers import Layer, build_config, override_layer
from dalsegno.config.section import Section
from dalsegno.engine.contract.model import Model
from dalsegno.engine.load.loading import is_stored_model, load_model
from dalsegno.engine.randomness import seeded
from dalsegno.engine.save.model_folder import CONFIG_FILE, save_model
from dalsegno.errors import InputError
from dalsegno.families.diarization.models.foreign import OnnxEmbedder, OnnxEncoder
from dalsegno.families.diarization.models.pipeline import Pipeline
from dalsegno.importing import campplus, pyannote, pyannote_pipeline, wespeaker
from dalsegno.importing.conversion import Conversion, Request
from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import open_weights_file

logger = logging.getLogger(__name__)

FORMATS = (pyannote.FORMAT, wespeaker.FORMAT, campplus.FORMAT)
_CAMPPLUS_FILES = ("campplus*.pt", "campplus*.bin")
# In order of preference: weights that we convert run on a GPU, and can be fine-tuned.
_RELEASED_FILES = ("pytorch_model.bin", "avg_model*", *_CAMPPLUS_FILES, "*.onnx")


class _OnnxModel(Section):
    encoder: OnnxEncoder | None = None
    """The filterbank that the graph was trained on."""


class _OnnxImport(Section):
    model: _OnnxModel = _OnnxModel()


def open_model(name: Path, subfolder: str = "", revision: str | None = None) -> Model:
    """A model of ours or of transformers, a released file or its folder, or a Hub name."""
    if name.is_file():
        return _open_file(name, name.parent)
    if hub.is_hub_name(name):
        fetch = partial(hub.download_files, str(name), revision=revision)
        return _open_folder(
            name, lambda files: fetch([str(Path(subfolder, f)) for f in files]) / subfolder
        )
    if is_stored_model(name) or not name.exists():
        return load_model(name)
    return _open_folder(name, lambda files: name / subfolder)


def find_released_file(folder: Path) -> Path | None:
    """What a folder stands for, if it is a pipeline's, or 3D-Speaker's of one CAM++."""
    if pyannote_pipeline.recognizes(config := folder / pyannote_pipeline.CONFIG_FILE):
        return config
    found = [file for pattern in _CAMPPLUS_FILES for file in folder.glob(pattern)]
    return found[0] if len(found) == 1 else None


def is_whole_model(file: Path) -> bool:
    """An ONNX file or a pipeline's `config.yaml`: what `import` takes beside files of weights."""
    return file.suffix.lower() == ".onnx" or pyannote_pipeline.recognizes(file)


def import_whole_model(request: Request) -> dict[str, Any]:
    """Like `import_file`. No preset trains such a model."""
    if request.extra_files:
        cause = f"it has no use for --{min(request.extra_files)}"
        raise InputError(cause, path=request.file, remedy="Leave that option out.")
    model: Model
    if request.file.suffix.lower() == ".onnx":
        settings = build_config(
            _OnnxImport, [Layer({}), override_layer(request.overrides, _OnnxImport)]
        )
        model = OnnxEmbedder.read(request.file, settings.model.encoder)
        kind, notes = "onnx", [_input_note(model)]
    else:
        model, notes = _convert_pipeline(request.file, request.file.parent)
        model.set_thresholds(request.overrides)
        kind = "pyannote pipeline"
    save_model(model, request.out)
    return {
        "model": str(request.out),
        "format": kind,
        "kind": catalog.name_of("MODELS", type(model)),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "preset": None,
        "fine_tuning_settings": {},
        "usage": list(model.usage()),
        "notes": notes,
    }


def _open_folder(name: Path, folder_with: Callable[[Sequence[str]], Path]) -> Model:
    """`folder_with(patterns)` fetches such files, if they are not here yet."""
    folder = folder_with([CONFIG_FILE, pyannote_pipeline.CONFIG_FILE])
    if pyannote_pipeline.recognizes(folder / pyannote_pipeline.CONFIG_FILE):
        return _open_file(folder / pyannote_pipeline.CONFIG_FILE, name)
    description = (folder / CONFIG_FILE).read_bytes() if (folder / CONFIG_FILE).is_file() else b""
    if b'"format_version"' in description or b'"architectures"' in description:
        return load_model(name)
    for pattern in _RELEASED_FILES:
        found = sorted(folder_with([pattern]).glob(pattern))
        if len(found) == 1:
            return _open_file(found[0], name)
        if found:
            cause = f"it holds several models, such as {found[0].name} and {found[1].name}"
            raise InputError(cause, path=name, remedy="Name the file of one, on this machine.")
    raise InputError(
        f"it is not a run or a model folder, and holds none of {', '.join(_RELEASED_FILES)}",
        path=name,
        remedy="Name the file that holds the weights.",
    )


def _open_file(file: Path, home: Path) -> Model:
    """`home` is the folder or the Hub name that the file came from."""
    model: Model
    notes: Sequence[str]
    if file.suffix.lower() == ".onnx":
        embedder = OnnxEmbedder.read(file)
        model, notes = embedder, [_input_note(embedder)]
    elif pyannote_pipeline.recognizes(file):
        model, notes = _convert_pipeline(file, home)
    else:
        conversion = _convert_weights(file)
        model, notes = conversion.model, conversion.notes
    for note in notes:
        logger.info("%s: %s", file.name, note)
    model.location = str(file)
    return model.eval()


def _input_note(model: OnnxEmbedder) -> str:
    return f"It is given the input of model.encoder={model.config.encoder}."


def _convert_pipeline(file: Path, home: Path) -> tuple[Pipeline, list[str]]:
    return pyannote_pipeline.convert(file, home, open_model)


def _convert_weights(file: Path) -> Conversion:
    with open_weights_file(file) as content, seeded("import"):
        stated = Stated(content, file)
        for each in FORMATS:
            if each.recognizes(stated):
                return each.convert(stated, Request(file, file, (), None, None, None, None))
    raise InputError(
        "it is not a segmentation or speaker embedding model that can be read",
        path=file,
        remedy="Name an ONNX embedding, or one of these:"
        + "".join(f"\n  {each.description}" for each in FORMATS),
    )
