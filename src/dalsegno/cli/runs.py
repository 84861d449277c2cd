"""The commands that every family shares."""

import shlex
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import dalsegno
from dalsegno import catalog
from dalsegno.cli.common import (
    Json,
    Overwrite,
    Size,
    Split,
    TrustCode,
    format_value,
    print_json,
    print_result,
    print_table,
)
from dalsegno.errors import InputError
from dalsegno.runs.comparison import RETAINED


def train(
    *target_and_settings: str,
    out: Path,
    data: str | None = None,
    size: Size | None = None,
    from_model: Annotated[Path | None, Parameter(name="--from")] = None,
    branch: Path | None = None,
    amend: bool = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Start a run, or continue the one in --out.

    Example: dalsegno train speech/ctc --size small --data audio --out runs/ctc train.seed=1

    `dalsegno presets` lists the presets, and `dalsegno presets NAME` the keys of one.

    Args:
        target_and_settings: A preset or a config file, then any key=value.
        out: The run's folder. To continue a run, it alone is enough.
        data: A folder, a list file, shards or a URL.
        size: The preset's size; full by default.
        from_model: Fine-tune: start from a run, a model or transformers folder, or a Hub name.
        branch: Start a new run with the whole state of this checkpoint.
        amend: Apply changed settings or data from the current step on.
    """
    target, overrides = split_target(target_and_settings)
    result = dalsegno.train(
        target,
        out=out,
        data=data,
        size=size,
        overrides=overrides,
        from_model=from_model,
        branch=branch,
        amend=amend,
        trust_code=trust_code,
    )
    from dalsegno.engine.parallel.cluster import is_main_process

    if not is_main_process():
        return
    if as_json:
        print_json(result)
    else:
        print_summary(result)


def check(
    target: str,
    /,
    *settings: str,
    data: str | None = None,
    size: Size | None = None,
    from_model: Annotated[Path | None, Parameter(name="--from")] = None,
    rehearse: bool = False,
    manifest: Path | None = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Read all the data, build the model and estimate the run, without writing one.

    Example: dalsegno check speech/tera --size small --data audio

    Args:
        target: A preset or a config file.
        settings: Any key=value.
        data: A folder, a list file, shards or a URL.
        size: The preset's size; full by default.
        from_model: The model that the run would start from.
        rehearse: Also save, and resume in a fresh process. Your own recipes always do.
        manifest: A CSV file to write, with a row for each item of every split. --data reads it.
    """
    result = dalsegno.check(
        target,
        data=data,
        size=size,
        overrides=settings,
        from_model=from_model,
        rehearse=rehearse,
        manifest=manifest,
        overwrite=overwrite,
    )
    problems = result["problems"]
    if as_json:
        print_json(result)
    else:
        shown = {**result, "problems": len(problems)}
        if (seconds := shown.pop("estimated_seconds", None)) is not None:
            shown["estimated_time"] = str(timedelta(seconds=round(seconds)))
        print_result(shown, as_json=False)
        for problem in problems:
            path, line, remedy = problem["file"], problem["line"], problem["remedy"]
            print(f"\n{InputError(problem['cause'], path=path, line=line, remedy=remedy)}")
    if not result["ready"]:
        raise InputError(
            f"the data has {len(problems)} problem{'s' if len(problems) > 1 else ''}, "
            f"the first in {problems[0]['file']}",
            remedy="Fix what is listed, or pass data.skip_bad=true to leave those files out.",
        )


def status(run: Path, /, *, as_json: Json = False) -> None:
    """Show a run's step and state, and its checkpoints ranked by score.

    Example: dalsegno status runs/tera

    Args:
        run: The run's folder.
    """
    result = dalsegno.status(run)
    if as_json:
        print_json(result)
        return
    name = result["preset"] or result["recipe"]
    print(f"{name}: {result['state']} at step {result['step']:,} of {result['total_steps']:,}")
    for amendment in result["amendments"]:
        print(f"amended at step {amendment['step']:,}: {', '.join(amendment['changes'])}")
    for restart in result["restarts"]:
        if restart["exact"] is False or restart is result["restarts"][-1]:
            print(f"restarted from step {restart['step']:,}: {restart['verdict']}")
    metric = result["monitor"]["metric"] if result["monitor"] else "score"
    rows = [[each["step"], each["score"], each["path"]] for each in result["checkpoints"]]
    print_table(["step", metric, "checkpoint"], rows)
    if result["state"] == "stopped" and result["recipe"] == catalog.FIT:
        print("Continue by running its script again.")
    elif result["state"] == "stopped":
        print(f"Continue with: {shlex.join(['dalsegno', 'train', '--out', str(run)])}")


def evaluate(
    model: Path,
    /,
    *settings: str,
    data: str | None = None,
    split: Split | None = None,
    against: Path | None = None,
    out: Path | None = None,
    overwrite: Overwrite = False,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Score a model with its family's metrics.

    Example: dalsegno evaluate runs/mine --against openai/whisper-tiny --data audio --out scores

    Args:
        model: A run, a model or transformers folder, or a Hub name.
        settings: Any key=value.
        data: A folder, a list file, shards or a URL. For a run, its own data by default.
        split: By default test. With no test split: val for the run's own data, otherwise all.
        against: Another model to score on the same examples, for the paired change from it.
        out: A folder for clips.csv and speakers.csv, which have a row for each.
    """
    result = dalsegno.evaluate(
        model,
        data=data,
        split=split,
        against=against,
        out=out,
        overwrite=overwrite,
        overrides=settings,
        trust_code=trust_code,
    )
    print_result(result, as_json=as_json)


def export(
    run: Path,
    /,
    *,
    out: Path,
    step: int | None = None,
    best: bool = False,
    format: Literal[
        "dalsegno", "transformers", "onnx", "faster-whisper", "whisper.cpp"
    ] = "dalsegno",
    trust_code: TrustCode = False,
) -> None:
    """Write a model folder: all that is needed to use the model.

    Example: dalsegno export runs/tera --best --out models/tera

    Args:
        run: A run, a model or transformers folder, or a Hub name.
        out: A new folder.
        step: Take this step's checkpoint.
        best: Take the checkpoint with the best validation score.
        format: Our own model folder, or one for another tool. The last two are for Whisper.
    """
    folder = dalsegno.export(
        run, out=out, step=step, best=best, format=format, trust_code=trust_code
    )
    print(f"Wrote {folder}")


def presets(name: str | None = None, /, *, size: Size = "full", as_json: Json = False) -> None:
    """List the presets, or print every key of one.

    Example: dalsegno presets speech/tera --size small

    Args:
        name: The preset to print.
        size: The size to print it at.
    """
    from dalsegno.config.yaml_files import dump_yaml

    result = dalsegno.presets(name, size=size)
    if as_json:
        print_json(result)
    elif name is None:
        print_table(["preset", "description"], list(result["descriptions"].items()))
    else:
        print(dump_yaml(result), end="")


def sample_data(preset: str, /, *, out: Path) -> None:
    """Write a small generated data set in the layout that a preset reads.

    Example: dalsegno sample-data speech/tera --out audio

    Args:
        preset: The preset's name.
        out: A new folder.
    """
    folder = dalsegno.sample_data(preset, out=out)
    command = ["dalsegno", "train", preset, "--size", "tiny", "--data", str(folder)]
    print(f"Wrote {folder}\nNext: {shlex.join(command)} --out runs/first")


def report(*runs: Path, out: Path) -> None:
    """Write one HTML page with the curves and samples of runs. It needs no network.

    Example: dalsegno report runs/tera runs/apc --out report.html

    Args:
        runs: Run folders, finished or not, or folders of runs such as a sweep.
        out: The page to write.
    """
    print(f"Wrote {dalsegno.report(*runs, out=out)}")


def demo(*, out: Path | None = None, as_json: Json = False) -> None:
    """Train on generated data, kill a run, resume it and compare it with an unbroken one.

    Example: dalsegno demo --out runs/demo

    Args:
        out: A new folder. By default the first free one of runs/demo, runs/demo-2 and so on.
    """
    result = dalsegno.demo(out=out)
    if as_json:
        print_json(result)
        return
    print_table(
        ["preset", "steps", "first loss", "last loss", "run"],
        [list(run.values()) for run in result["runs"]],
    )
    print(
        f"\n{result['killed']['preset']} was killed after step {result['killed']['step']} and "
        "resumed. Its weights and metrics equal an unbroken run's, bit for bit."
    )
    print(f"Report: {result['report']}")


COMMANDS: list[Callable[..., None]] = [
    demo,
    presets,
    sample_data,
    check,
    train,
    status,
    evaluate,
    export,
    report,
]


def split_target(arguments: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """The preset or file, if the arguments start with one, and the key=value settings."""
    if arguments and ("=" not in arguments[0] or Path(arguments[0]).is_file()):
        return arguments[0], arguments[1:]
    return None, arguments


def print_summary(result: Mapping[str, Any]) -> None:
    ending = "Stopped early" if result["stopped_early"] else "Finished"
    line = f"{ending} at step {result['step']:,}"
    if result["examples_per_second"]:
        line += f", at {format_value(result['examples_per_second'])} examples/s"
    print(f"{line}.")
    before = result["initial_metrics"] or {}
    kept_start = result["exported_step"] == 0 < result["step"]
    for name, value in (result["exported_metrics"] or {}).items():
        start = (
            f"{format_value(before[name])} before, " if name in before and not kept_start else ""
        )
        scores = f"{start}{format_value(value)}{' after' if start else ''}"
        if change := result["changes"].get(name):
            scores = change["summary"]
        data = "retain.data" if name.startswith(RETAINED) else "validation"
        print(f"  {data} {name.removeprefix(RETAINED)}: {scores}")
    if result["retention"] and not kept_start:
        print(result["retention"])
    if kept_start:
        metric = result["monitor"]["metric"]
        last = format_value(result["metrics"].get(metric))
        print("The start was not clearly beaten, so the model has the starting weights.")
        print(f"  validation {metric} at the last step: {last}")
    if result["exact"] is False:
        print("A restart was not exact; `dalsegno status` gives the cause.")
    print(f"Model: {result['model']} (step {result['exported_step']:,})")
    print(f"Report: {result['report']}")
    evaluation = ["dalsegno", "evaluate", result["run"]]
    if result["start_has_same_recipe"] and result["changes"]:
        evaluation += ["--against", result["started_from"]]
    if ":" in result["recipe"]:
        evaluation.append("--trust-code")
    print(f"Next: {shlex.join(evaluation)}")
    if result["usage"]:
        usage = [result["run"] if word == "MODEL" else word for word in result["usage"]]
        print(f"  or: {shlex.join(['dalsegno', *usage])}")
