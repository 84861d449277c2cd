"""Amphion's configs, for what the shapes of its weights do not show."""

from pathlib import Path
from typing import Any

from dalsegno.config.layers import Layer, merge
from dalsegno.errors import InputError
from dalsegno.importing.conversion import Request
from dalsegno.importing.json5_files import MAX_BYTES, read_chain, require_named_file
from dalsegno.importing.stated import Stated

_YAML = (".yaml", ".yml")
_VEVO_WIDTHS = ("output_channels", "encode_channels", "decode_channels", "code_dim")


def find_configs(request: Request, *marks: str) -> list[Stated]:
    """That of `--config`, or else those near the weights in which one of the `marks` occurs."""
    if request.config is not None:
        config = _read(request.config)
        if not any(mark in repr(config.values) for mark in (*marks, "model_type")):
            raise InputError(
                f"it is not this model's config: it has no {' or '.join(marks)}",
                path=request.config,
                remedy="Name the config that the model was trained with.",
            )
        return [config]
    folder = request.file.absolute().parent
    # An experiment keeps its config as args.json, above its checkpoints.
    nearby = [*sorted(folder.iterdir()), *(each / "args.json" for each in folder.parents[:2])]
    found = [
        path
        for path in nearby
        if path.suffix.lower() in (".json", ".json5", *_YAML)
        and path.is_file()
        and path.stat().st_size <= MAX_BYTES
        and any(mark.encode() in path.read_bytes().replace(b"\0", b"") for mark in marks)
    ]
    return [_read(path) for path in [p for p in found if p.stem == request.file.stem] or found]


def config_note(configs: list[Stated], assumed: str) -> str:
    if configs:
        return f"Its settings were checked against {' and '.join(str(c.path) for c in configs)}."
    return f"No config was found, so it is taken to {assumed}. To check that, pass --config."


def vevo_layout(config: Stated) -> Stated | None:
    """The YAML that lays out Vevo's network: this one, or the one that it names."""
    if "model" not in config:
        return config.opened("model_params")  # as RepCodec's own trainer has it
    repcodec = config["model"]["repcodec"]
    if repcodec.choice("repcodec_type", ["amphion", "vevo"], "amphion") != "vevo":
        return None
    name = repcodec.get("config_path", str)
    return Stated.from_yaml(require_named_file("model.repcodec.config_path", name, config.path))


def vevo_settings(layout: Stated) -> dict[str, Any]:
    """Our `model` keys for that YAML. What our network has built in is refused by name."""
    layers = len(layout.get("enc_strides", list[int], [1, 1]))
    layout.require(bias=True, **dict.fromkeys(_VEVO_WIDTHS, layout.get("input_channels", int, 768)))
    for side in ("enc", "dec"):
        layout.require(**{f"{side}_kernel_size": 3, f"{side}_block_kernel_size": 3})
        for key, count in {"strides": layers, "ratios": layers, "block_dilations": 2}.items():
            found = layout.get(f"{side}_{key}", list[float], [1.0, 1.0])
            if found != [1] * count:
                shown = ", ".join(f"{each:g}" for each in found[:10])
                complaint = f"is [{shown}], and only {[1] * count} is supported"
                raise layout.unsupported(f"{side}_{key}", complaint)
    return {
        "layers": layers,
        "stages": layout.get("codebook_num", int, 1),
        "codebook_size": layout.get("codebook_size", int, 1024),
    }


def _read(path: Path) -> Stated:
    if path.suffix.lower() in _YAML:
        return Stated.from_yaml(path)
    return Stated(merge([Layer(values) for _, values, _ in read_chain(path)]), path)
