"""Amphion's `dataset`: a path, or the names of data sets with their ratios."""

from collections.abc import Sequence

from dalsegno.compat.foreign import Foreign, Number, Text, Whole
from dalsegno.compat.translation import Translation
from dalsegno.config.layers import COMMAND_LINE
from dalsegno.errors import InputError, suggest

_PLACES = ("dataset", "dataset.*", "dataset_path.*", "singnet_path")
_OWN_LISTS = (
    *("train.use_emilia_dataset", "preprocess.processed_dir"),
    *("preprocess.train_file", "preprocess.valid_file"),
)
_PLACEHOLDER = "[Please"  # how the paths in Amphion's own recipes begin


def translate_data(translation: Translation, flags: Sequence[str]) -> None:
    """`flags` are the values of `--dataset NAME=PATH`."""
    foreign, options = translation.foreign, translation.options
    translation.copy("train.dataloader", {"num_worker": "data.workers"}, Whole)
    translation.require_data('Pass --data with a folder or a list, or set "dataset" to its path.')
    foreign.ignore("the data is read where it lies, and split as docs/data.md says", *_OWN_LISTS)
    keys = {each.partition("=")[0].strip() for each in options.overrides}
    if options.data is not None or keys & {"data.path", "data.mix"}:
        if flags:
            raise InputError("--dataset and --data exclude each other", remedy="Pass one of them.")
        foreign.ignore("--data names the data", *_PLACES)
        return
    foreign.ignore("no data set of that name is used", *_PLACES)
    if "dataset" in foreign.entries and isinstance(foreign.entries["dataset"].value, str):
        translation.copy("", {"dataset": "data.path"}, Text)

    ratios = _ratios(foreign)
    places = {name: _stated_place(foreign, name) for name in ratios} | _typed_places(flags, ratios)
    used = {name: ratio for name, ratio in ratios.items() if ratio}
    if lost := [name for name in used if places[name] is None]:
        wanted = " ".join(f"--dataset {name}=PATH" for name in lost)
        error = InputError(
            f"it is not said where {' and '.join(lost)} can be found",
            remedy=f"Pass {wanted}, or one folder or list for all as --data.",
        )
        translation.needs["data.path", "data.mix"] = error
        translation.notes.append(f"The config names no data yet. {error.remedy}")
    elif len(used) > 1:
        mix = [{"name": name, "path": places[name], "weight": used[name]} for name in used]
        translation.set("data.mix", mix, "dataset")
        translation.set("data.mix_weights", "repeats")
    elif used:
        ((name, ratio),) = used.items()
        translation.set("data.path", places[name])
        if ratio != 1:
            foreign.discard(f"dataset.{name}", "it is the only data set, and is used whole")


def _ratios(foreign: Foreign) -> dict[str, float]:
    if "dataset" in foreign.entries and isinstance(foreign.entries["dataset"].value, list):
        return dict.fromkeys(foreign.get("dataset", list[Text]), 1)
    keys = [key for key in foreign.keys_in("dataset") if key != "dataset"]
    return {key.removeprefix("dataset."): foreign.get(key, Number, 0) for key in keys}


def _stated_place(foreign: Foreign, name: str) -> str | None:
    paths = [foreign.get(key, Text) for key in (f"dataset_path.{name}", f"{name}_path")]
    return next((path for path in paths if path and not path.startswith(_PLACEHOLDER)), None)


def _typed_places(flags: Sequence[str], ratios: dict[str, float]) -> dict[str, str]:
    places = {}
    for flag in flags:
        name, _, path = flag.partition("=")
        if name not in ratios or not path:
            raise InputError(
                f"--dataset {flag} is not NAME=PATH for one of the config's data sets",
                path=COMMAND_LINE,
                remedy=suggest(name, ratios),
            )
        places[name] = path
    return places
