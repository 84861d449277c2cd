"""Each verb imports the engine when called, so that the light ones never load torch."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dalsegno import catalog
from dalsegno.api.search_space import parse_space
from dalsegno.config.presets import preset_description, preset_file, preset_files
from dalsegno.errors import InputError, import_extra
from dalsegno.messages import printing_messages
from dalsegno.runs.checkpoint import Checkpoint
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.status import run_status
from dalsegno.storage import building_folder, require_unused

if TYPE_CHECKING:
    from dalsegno.config.layers import Overrides
    from dalsegno.data.splits import Split
    from dalsegno.engine.prepare.job import Target

PathLike = str | os.PathLike[str]


def train(
    target: Target | None = None,
    *,
    out: PathLike,
    data: PathLike | None = None,
    size: str | None = None,
    overrides: Overrides = (),
    from_model: PathLike | None = None,
    branch: PathLike | None = None,
    amend: bool = False,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Start a run in `out`, or continue the one that is there. Returns its `status`.

    `target` is a preset's name, a config file, a config as a dict, or a `Recipe` class. After a
    signal, the step is saved and `Interrupted` is raised.

    >>> status = dalsegno.train(
    ...     "speech/apc", size="tiny", data="audio", out="runs/short", overrides={"train.steps": 4}
    ... )
    >>> status["state"], status["step"]
    ('finished', 4)
    """
    from dalsegno.engine.prepare.job import resolve_job

    with printing_messages():
        job = resolve_job(
            target,
            out=as_path(out),
            data=data_place(data),
            size=size,
            overrides=overrides,
            from_model=optional_path(from_model),
            branch=optional_path(branch),
            amend=amend,
            trust_code=trust_code,
        )
        from dalsegno.engine.training import run_job

        run_job(job)
        return finish_training(job.out)


def check(
    target: Target,
    *,
    data: PathLike | None = None,
    size: str | None = None,
    overrides: Overrides = (),
    from_model: PathLike | None = None,
    rehearse: bool = False,
    manifest: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Read all the data, build the model and time one micro-batch, without writing a run.

    For a recipe of your own, or with `rehearse`, it also saves and resumes in a fresh process.
    `manifest` names a CSV file to write, with a row for each item of every split.

    >>> dalsegno.check("speech/apc", size="tiny", data="audio")["ready"]
    True
    """
    from dalsegno.engine.prepare.job import resolve_settings

    origin = optional_path(from_model)
    settings = resolve_settings(
        target,
        data=data_place(data),
        size=size,
        overrides=overrides,
        from_model=origin,
        reads_data=True,
    )
    from dalsegno.engine.checking import check_settings

    with printing_messages(settings.config.log.level):
        return check_settings(
            settings,
            origin or settings.default_origin,
            rehearse=rehearse,
            manifest=optional_path(manifest),
            overwrite=overwrite,
        )


def sweep(
    target: Target,
    *,
    out: PathLike,
    overrides: Sequence[str],
    data: PathLike | None = None,
    size: str | None = None,
    trials: int | None = None,
    prune: bool = True,
    from_model: PathLike | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Start or continue a search. Overrides like `key=a,b` and `key=low..high:log` vary.

    >>> space = ["optim.model.lr=1e-3,1e-2", "train.steps=4"]
    >>> dalsegno.sweep("speech/apc", size="tiny", data="audio", out="lr", overrides=space)["report"]
    'lr/report.html'
    """
    import_extra("optuna", extra="sweep", purpose="a sweep")
    from dalsegno.api.sweeping import Trials, run_sweep

    if trials is not None and trials < 1:
        raise InputError(f"--trials is {trials}", remedy="Ask for at least one.")
    fixed, space = parse_space(overrides)
    origin = optional_path(from_model)
    runs = Trials(target, as_path(out), data_place(data), size, fixed, origin, trust_code)
    with printing_messages():
        result = run_sweep(runs, space, count=trials, prune=prune)
    return {**result, "report": str(report(runs.out, out=runs.out / "report.html"))}


def status(run: PathLike) -> dict[str, Any]:
    """A run's step and state, and its checkpoints ranked by score.

    >>> dalsegno.status("runs/apc")["state"]
    'finished'
    """
    return run_status(RunFolder(as_path(run)))


def evaluate(
    model: PathLike,
    *,
    data: PathLike | None = None,
    split: Split | None = None,
    against: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    overrides: Overrides = (),
    trust_code: bool = False,
) -> dict[str, Any]:
    """The family's metrics, by default on the data's test split.

    With `against`, also the paired change from that model. `out` gets a table of the clips.

    >>> dalsegno.evaluate("runs/apc", data="audio", split="val")["split"]
    'val'
    """
    from dalsegno.engine.prepare.job import require_keys_of

    if overrides:
        require_keys_of(as_path(model), overrides)
    from dalsegno.engine.evaluation import evaluate_model

    with printing_messages():
        return evaluate_model(
            as_path(model),
            data_place(data),
            split,
            overrides,
            against=optional_path(against),
            out=optional_path(out),
            overwrite=overwrite,
            trust_code=trust_code,
        )


def export(
    run: PathLike,
    *,
    out: PathLike,
    step: int | None = None,
    best: bool = False,
    format: str = "dalsegno",
    trust_code: bool = False,
) -> Path:
    """Write a model folder from a run: its own model, one step's, or the best-scoring one.

    `format` is `dalsegno`, `transformers` or `onnx`; for Whisper also `faster-whisper` or
    `whisper.cpp`.

    >>> print(dalsegno.export("runs/apc", best=True, out="models/apc"))
    models/apc
    """
    from dalsegno.engine.prepare.job import require_model

    destination, folder = as_path(out), RunFolder(as_path(run))
    require_unused(destination)
    require_model(folder.path)
    chosen = None if step is None and not best else _chosen_checkpoint(folder, step, best)
    from dalsegno.engine.export import export_model
    from dalsegno.engine.load.loading import load_model, model_of_run

    if chosen is None:
        model = load_model(folder.path, trust_code=trust_code)
    else:
        model = model_of_run(folder.read_record(), Checkpoint.open(chosen), trust_code=trust_code)
    with printing_messages():
        export_model(model, destination, format)
    return destination


def import_weights(
    file: PathLike,
    *,
    out: PathLike,
    config: PathLike | None = None,
    tokenizer: PathLike | None = None,
    statistics: PathLike | None = None,
    actions: PathLike | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """Write a model folder from another tool's weights. `dalsegno import --help` says more.

    >>> result = dalsegno.import_weights("states-1000000.ckpt", out="models/tera")
    >>> model = dalsegno.load(result["model"])
    """
    from dalsegno.importing import Request, find_weights_file, import_file

    extra_files = map(optional_path, (config, tokenizer, statistics, actions))
    request = Request(find_weights_file(as_path(file)), as_path(out), overrides, *extra_files)
    with printing_messages():
        return import_file(request)


def report(*runs: PathLike, out: PathLike) -> Path:
    """Write one self-contained HTML page about runs, or about a folder of runs such as a sweep.

    >>> print(dalsegno.report("runs/apc", out="apc.html"))
    apc.html
    """
    from dalsegno.reporting import write_report

    destination = as_path(out)
    if not runs:
        raise InputError("no run was named", remedy="Name one or more run folders.")
    if destination.suffix.lower() not in (".html", ".htm"):
        raise InputError("a report is HTML", path=destination, remedy="End its name in .html.")
    write_report([as_path(run) for run in runs], destination)
    return destination


def load(model: PathLike, *, device: str = "cpu", trust_code: bool = False) -> Any:
    """The model in a run, checkpoint or model folder: an `nn.Module` with its family's methods.

    Text like `owner/name` that is no folder here names a model on the Hugging Face Hub.

    >>> model = dalsegno.load("runs/apc")
    >>> model.sample_rate, model.training
    (16000, False)
    """
    from dalsegno.engine.environment import choose_device
    from dalsegno.engine.load.loading import load_model

    return load_model(as_path(model), trust_code=trust_code).to(choose_device(device))


def presets(name: str | None = None, *, size: str = "full") -> dict[str, Any]:
    """The presets with their descriptions, or every key of one.

    >>> "speech/apc" in dalsegno.presets()["presets"]
    True
    >>> dalsegno.presets("speech/apc", size="tiny")["recipe"]
    'speech/apc'
    """
    if name is None:
        names = list(preset_files())
        return {
            "presets": names,
            "descriptions": {each: preset_description(each) for each in names},
        }
    preset_file(name)
    from dalsegno.engine.prepare.job import resolve_settings

    return resolve_settings(name, size=size).config.model_dump(mode="json")


def sample_data(preset: str, *, out: PathLike) -> Path:
    """Write a small generated data set in the layout that the preset reads.

    >>> print(dalsegno.sample_data("image/vqgan", out="pictures"))
    pictures
    """
    preset_file(preset)
    destination = as_path(out)
    require_unused(destination)
    family = catalog.family_package(preset.partition("/")[0])
    with building_folder(destination) as folder:
        importlib.import_module(f"{family}.sample_data").write_sample_data(folder, preset)
    return destination


def as_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else as_path(path)


def data_place(data: PathLike | None) -> Path | str | None:
    """A URL stays text, because a `Path` would lose one of its slashes."""
    return data if isinstance(data, str) and "://" in data else optional_path(data)


def finish_training(run: Path) -> dict[str, Any]:
    """Write the report unless it is newer than the run's end, and return the run's status."""
    from dalsegno.engine.parallel.cluster import is_main_process

    folder = RunFolder(run)
    page = folder.report_file
    if is_main_process() and (
        not page.exists() or page.stat().st_mtime_ns < folder.record_file.stat().st_mtime_ns
    ):
        report(run, out=page)
    return status(run)


def _chosen_checkpoint(folder: RunFolder, step: int | None, best: bool) -> Path:
    if step is not None and best:
        raise InputError("--step and --best exclude each other", remedy="Pass one of them.")
    ranked = folder.ranked_checkpoints(folder.read_record())
    for checkpoint in ranked:
        if checkpoint.step == step or (best and checkpoint.score is not None):
            return checkpoint.path
    steps = ", ".join(str(step) for step in folder.checkpoint_steps())
    raise InputError(
        "no checkpoint has a validation score"
        if best
        else f"there is no checkpoint of step {step}",
        path=folder.path,
        remedy=f"Pass --step with one of: {steps}.",
    )
