"""`pyannote-audio-train`: Hydra's choices, overrides and `--multirun`."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dalsegno.compat.flags import Flags
from dalsegno.compat.foreign import Count, Text
from dalsegno.compat.pyannote.composition import NOW, Composer
from dalsegno.compat.pyannote.grammar import MAX_RUNS, Interval, Override, parse_override
from dalsegno.compat.pyannote.sections import translate_sections
from dalsegno.compat.translation import Options, Translation
from dalsegno.config import FREE, keys
from dalsegno.config.layers import COMMAND_LINE
from dalsegno.errors import InputError
from dalsegno.storage import digest_json

_EXTENDABLE = ("train.steps", "train.epochs")


def translate(arguments: Sequence[str], options: Options) -> list[Translation]:
    given = _flags().given(arguments)
    multirun = given.get("multirun", False)
    overrides = [parse_override(text, multirun=multirun) for text in given.get("overrides", [])]
    folders = [Path(given[flag]) for flag in ("config_path", "config_dir") if flag in given]
    for folder in folders:
        if not folder.is_dir():
            raise InputError("there is no such folder", path=folder, remedy="Check the path.")
    composer = Composer(folders, given.get("config_name"))

    def translate_one(values: Sequence[Any]) -> Translation:
        pairs = zip(overrides, values, strict=True)
        foreign = composer.compose([(each.sign, each.key, value) for each, value in pairs])
        translation = translate_sections(foreign, options)
        translation.set("train.seed", _seed())
        _refuse_mistyped(translation, overrides)
        return translation

    is_search = any(isinstance(each.values, Interval) for each in overrides)
    if is_search:
        translations = [_search(overrides, translate_one)]
    elif math.prod(len(_landmarks(each)) for each in overrides) > MAX_RUNS:
        raise InputError(f"that is more than {MAX_RUNS:,} runs", remedy="Give fewer values.")
    else:
        grid = itertools.product(*map(_landmarks, overrides))
        translations = [translate_one(values) for values in grid]

    name = digest_json([_identity(translation) for translation in translations])[:10]
    for number, translation in enumerate(translations):
        key = "hydra.sweep.dir" if multirun else "hydra.run.dir"
        usual = f"{translation.values['data.protocol']}/{NOW}"
        folder = options.out or Path(translation.foreign.get(key, Text, usual).replace(NOW, name))
        translation.out = folder / str(number) if multirun and not is_search else folder
    return translations


def _flags() -> Flags:
    flags = Flags("pyannote")
    flags.add_argument("overrides", nargs="*")
    flags.add_argument("-m", "--multirun", action="store_true")
    flags.add_argument("-cd", "--config-dir")
    flags.add_argument("-cp", "--config-path")
    flags.add_argument("-cn", "--config-name")
    return flags


def _seed() -> int:
    text = os.environ.get("PL_GLOBAL_SEED", "0").strip()
    if not text.isdecimal():
        raise InputError(f"PL_GLOBAL_SEED is {text!r}", remedy="Set it to a whole number.")
    return int(text)


def _refuse_mistyped(translation: Translation, overrides: Sequence[Override]) -> None:
    """As in Hydra, only `+key=value` may bring a key that nothing knows."""
    foreign = translation.foreign
    for override in overrides:
        key = override.key
        if not override.sign and key in foreign.entries and not foreign.is_understood(key):
            nearest = foreign.nearest(key)
            remedy = f"Did you mean {nearest}?" if nearest else "Give a native key with --set."
            raise InputError(f"unknown key {key}", path=COMMAND_LINE, remedy=remedy)


def _landmarks(override: Override) -> list[Any]:
    values = override.values
    return [values.low, values.high] if isinstance(values, Interval) else values


def _search(
    overrides: Sequence[Override], translate_one: Callable[[Sequence[Any]], Translation]
) -> Translation:
    """Find the native key that each varied one sets, by seeing what its values change."""
    first = [_landmarks(each)[0] for each in overrides]
    search = translate_one(first)
    for place, override in enumerate(overrides):
        landmarks = _landmarks(override)
        if len(landmarks) == 1:
            continue
        variants = [
            translate_one([*first[:place], value, *first[place + 1 :]]).values
            for value in landmarks
        ]
        changed = {
            key
            for variant in variants
            for key in variant.keys() | variants[0].keys()
            if variant.get(key) != variants[0].get(key)
        }
        native = changed.pop() if len(changed) == 1 else None
        if native is None or [variant.get(native) for variant in variants] != landmarks:
            raise InputError(
                f"{override.key} is not one of our keys under another name, so it cannot vary "
                "in a search with an interval",
                remedy="Give it one value, or give every key a list of values. The learning "
                "rate is scheduler.max_lr.",
            )
        values = override.values
        text = values if isinstance(values, Interval) else ",".join(map(str, values))
        search.search.append(f"{native}={text}")
    search.trials = search.foreign.get("hydra.sweeper.n_trials", Count)
    return search


def _identity(translation: Translation) -> dict[str, Any]:
    """What names a run: the settings that it could not continue without."""
    config, full = translation.native()
    settings = {
        key: str(value)
        for key, value in keys.flatten(config).items()
        if key not in _EXTENDABLE and not keys.is_marked(type(full), key, FREE)
    }
    origin = translation.origin and str(translation.origin.path)
    return {"settings": settings, "origin": origin, "search": translation.search}
