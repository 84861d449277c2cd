"""The built-in presets: one YAML file each, in their family's `presets` folder.

A file holds the `full` settings, a `description`, and under `sizes` what `small` and `tiny`
change. With `base: family/name` it holds only its differences from that preset.
"""

from pathlib import Path

from dalsegno import catalog
from dalsegno.config.layers import Layer, file_layer, merge
from dalsegno.errors import InputError, suggest

SIZES = ("full", "small", "tiny")
_NOT_SETTINGS = ("base", "description", "sizes")


def preset_files() -> dict[str, Path]:
    paths = sorted(catalog.FAMILIES_FOLDER.glob("*/presets/*.yaml"))
    return {f"{path.parent.parent.name}/{path.stem}": path for path in paths}


def preset_file(name: str) -> Path:
    files = preset_files()
    if name not in files:
        raise InputError(f"there is no preset {name!r}", remedy=suggest(name, files))
    return files[name]


def preset_description(name: str) -> str:
    return file_layer(preset_file(name)).values["description"]


def preset_layer(name: str, size: str) -> Layer:
    if size not in SIZES:
        raise InputError(f"there is no size {size!r}", remedy=suggest(str(size), SIZES))
    chain = [file_layer(preset_file(name)).values]
    while "base" in chain[0]:
        chain.insert(0, file_layer(preset_file(chain[0]["base"])).values)
    # Sizes come last, so that a variant's `full` widths do not leak into its base's `tiny`.
    full = [{key: file[key] for key in file if key not in _NOT_SETTINGS} for file in chain]
    sized = [file.get("sizes", {}).get(size, {}) for file in chain]
    layers = [Layer(values) for values in [{"preset": name, "size": size}, *full, *sized]]
    return Layer(merge(layers), f"preset {name}")
