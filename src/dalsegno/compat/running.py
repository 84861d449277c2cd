"""Shows translations, or hands them to the API."""

import importlib
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dalsegno
from dalsegno.compat.origins import (
    needs_import,
    own_model,
    plan_takeover,
    run_folder,
    starting_point,
)
from dalsegno.compat.translation import Options, Translation, Weights
from dalsegno.config.keys import flatten
from dalsegno.config.layers import Layer, merge, nest
from dalsegno.config.yaml_files import dump_yaml
from dalsegno.engine.parallel.cluster import is_main_process
from dalsegno.runs.checkpoint import is_checkpoint

logger = logging.getLogger(__name__)


def translate(launcher: str, arguments: Sequence[str], options: Options) -> list[Translation]:
    """The runs that a command line asks for, validated. Keys without effect are listed."""
    module = importlib.import_module(f"dalsegno.compat.{launcher}")
    translations: list[Translation] = module.translate(arguments, options)
    for translation in translations:
        plan_takeover(translation)
        translation.native()
    unused: dict[str, str] = {}
    for translation in translations:
        unused |= translation.foreign.unused()
        for note in translation.notes if is_main_process() else ():
            logger.warning("%s", note)
    if unused and is_main_process():
        by_reason: dict[str, list[str]] = {}
        for key, reason in unused.items():
            by_reason.setdefault(reason, []).append(key)
        lines = (f"  {', '.join(keys)}: {reason}" for reason, keys in by_reason.items())
        logger.warning("These keys have no effect here:\n%s", "\n".join(lines))
    return translations


def as_yaml(translation: Translation) -> str:
    """The native config, under the commands that do the same. No data or weights are read."""
    commands: list[list[str]] = []

    def model_name(weights: Weights) -> str:
        if not needs_import(weights):
            return str(weights.path)
        name = f"imported/{weights.path.name.partition('.')[0]}"
        command = ["import", str(weights.path), "--out", name]
        for option, value in weights.import_options.items():
            command += value if option == "overrides" else [f"--{option}", str(value)]
        commands.extend([] if command in commands else [command])
        return name

    config = _with_models(translation, {k: model_name(v) for k, v in translation.models.items()})
    out = run_folder(translation.out)
    verb = "check" if translation.only_checks else "sweep" if translation.search else "train"
    command = [verb, "THIS_FILE", *translation.search]
    if translation.trials is not None:
        command += ["--trials", str(translation.trials)]
    if not translation.only_checks:
        command += ["--out", str(out)]
        origin = translation.origin
        if origin is not None and translation.resumes and is_checkpoint(origin.path):
            command += ["--branch", str(origin.path)]
        elif origin is not None and (not translation.resumes or needs_import(origin)):
            command += ["--from", model_name(origin)]
    shown = "\n".join(shlex.join(["dalsegno", *each]) for each in [*commands, command])
    return "".join(f"# {line}\n" for line in shown.splitlines()) + dump_yaml(config)


def run(translation: Translation) -> dict[str, Any]:
    """The result of `train`, `sweep` or `check`."""
    settings = flatten(translation.native()[1].model_dump())
    for keys, error in translation.needs.items():
        if not any(settings.get(key) or key in translation.models for key in keys):
            raise error
    models = {key: str(own_model(weights)) for key, weights in translation.models.items()}
    config = _with_models(translation, models)
    if translation.only_checks:
        return dalsegno.check(config)

    out = run_folder(translation.out)
    if out != translation.out and is_main_process():
        logger.info("%s holds other files, so the run is in %s.", translation.out, out)
    start: dict[str, Any] = starting_point(translation, out)
    if translation.search:
        search, trials = translation.search, translation.trials
        return dalsegno.sweep(config, out=out, overrides=search, trials=trials, **start)
    result = dalsegno.train(config, out=out, amend=translation.options.amend, **start)
    if translation.after is not None and is_main_process():
        translation.after(Path(result["run"]))
    return result


def _with_models(translation: Translation, models: dict[str, str]) -> dict[str, Any]:
    config = translation.native()[0]
    given = flatten(config)
    return merge([Layer(config), Layer(nest({k: v for k, v in models.items() if k not in given}))])
