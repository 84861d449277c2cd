"""Turns other tools' weight files into model folders. Each tool has a module with a `FORMAT`."""

from pathlib import Path
from typing import Any

from dalsegno import catalog
from dalsegno.config.keys import flatten
from dalsegno.engine.contract.model import Provenance
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.engine.prepare.takeover import save_moments
from dalsegno.engine.randomness import seeded
from dalsegno.engine.save.model_folder import save_model
from dalsegno.errors import InputError
from dalsegno.importing import actor, amphion, dalle, facodec, s3prl, speakers, taming, torch_files
from dalsegno.importing.conversion import Conversion, Format, Request
from dalsegno.importing.stated import Stated
from dalsegno.runs.record import Origin, Timeline
from dalsegno.storage import digest_file, require_unused

__all__ = ["Request", "find_weights_file", "import_file"]

_FORMATS = [
    s3prl.FORMAT,
    *speakers.FORMATS,
    *(tool.FORMAT for tool in (taming, dalle, actor, amphion, facodec)),
]


def find_weights_file(path: Path) -> Path:
    """`path`, or the file that a folder stands for.

    >>> Path("download").mkdir()
    >>> Path("download/pytorch_model.bin").touch()
    >>> print(find_weights_file(Path("download")))
    download/pytorch_model.bin
    """
    return speakers.find_released_file(path) or torch_files.find_weights_file(path)


def import_file(request: Request) -> dict[str, Any]:
    """Recognise a weights file and write its model folder. `dalsegno.import_weights` calls this.

    >>> request = Request(Path("states-1000000.ckpt"), Path("tera"), (), None, None, None, None)
    >>> model = dalsegno.load(import_file(request)["model"])
    """
    require_unused(request.out)
    if speakers.is_whole_model(request.file):
        return speakers.import_whole_model(request)
    with torch_files.open_weights_file(request.file) as content, seeded("import"):
        stated = Stated(content, request.file)
        found = _recognize(stated)
        if unused := request.extra_files - found.extra_files:
            raise InputError(
                f"it is {found.description}, which has no use for --{min(unused)}",
                path=request.file,
                remedy="Leave that option out.",
            )
        conversion = found.convert(stated, request)
        takes_over = conversion.config.train.take_over
        optimizer = conversion.optimizer() if takes_over and conversion.optimizer else None
    model = conversion.model
    model.provenance = _provenance(conversion, request.file)
    save_model(model, request.out)
    if optimizer is not None:
        save_moments(request.out, *optimizer)
    return {
        "model": str(request.out),
        "format": found.name,
        "kind": catalog.name_of("MODELS", type(model)),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "preset": conversion.config.preset,
        "fine_tuning_settings": _fine_tuning_settings(conversion),
        "usage": list(model.usage()),
        "notes": list(conversion.notes),
    }


def _recognize(content: Stated) -> Format:
    for each in _FORMATS:
        if each.recognizes(content):
            return each
    first_keys = ", ".join(name[:40] for name in content.names()[:5])
    raise InputError(
        "it is none of the files that can be imported"
        + (f"; its first keys are {first_keys}" if first_keys else ""),
        path=content.path,
        remedy="Name one of these:" + "".join(f"\n  {each.description}" for each in _FORMATS),
    )


def _provenance(conversion: Conversion, file: Path) -> Provenance:
    """The step and the epochs are those that the file states, and else 0."""
    steps = max(conversion.step, 1)
    return Provenance(
        config=conversion.config.model_dump(mode="json"),
        facts=dict(conversion.facts),
        step=conversion.step,
        epochs=conversion.epochs,
        timeline=Timeline(steps_per_epoch=steps, total_steps=steps, horizon=steps),
        metrics={},
        data={},
        frozen={},
        origin=Origin(kind="import", path=file.name, fingerprint=digest_file(file)),
    )


def _fine_tuning_settings(conversion: Conversion) -> dict[str, Any]:
    """What differs from the preset outside the `model` section, which `--from` brings itself."""
    usual, own = (
        flatten(config.model_dump(mode="json", exclude={"model"}))
        for config in (resolve_settings(conversion.config.preset).config, conversion.config)
    )
    return {key: value for key, value in own.items() if value != usual.get(key)}
