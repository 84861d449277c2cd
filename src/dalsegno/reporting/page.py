"""Gathers what runs have stored, and fills the template with it."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from dalsegno.config.keys import flatten
from dalsegno.errors import InputError
from dalsegno.reporting import charts
from dalsegno.reporting.curves import Curves, curves_of, read_log, steps_with
from dalsegno.reporting.gallery import Moment, gather_moments
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import RunRecord
from dalsegno.runs.status import run_status
from dalsegno.storage import write_atomically

_SAMPLE_BUDGET_BYTES = 6_000_000
_TIMING_TITLES = {
    "examples_per_second": "examples per second",
    "data_wait": "share of a step spent waiting for data",
}


@dataclass(frozen=True)
class Run:
    number: int
    name: str
    record: RunRecord
    status: dict[str, Any]
    curves: Curves
    restarts: list[int]
    skipped: int
    moments: list[Moment]

    @property
    def best(self) -> dict[str, Any] | None:
        return next(
            (each for each in self.status["checkpoints"] if each["score"] is not None), None
        )

    @property
    def changed_keys(self) -> dict[str, tuple[Any, Any]]:
        """The preset's value and the run's, where they differ."""
        preset, config = flatten(self.record.preset_config), flatten(self.record.config)
        return {
            key: (preset.get(key), config[key]) for key in config if preset.get(key) != config[key]
        }


@dataclass(frozen=True)
class Comparison:
    """Runs of one recipe, whose curves mean the same and so share charts."""

    runs: list[Run]

    @property
    def all_charts(self) -> list[charts.Chart]:
        names = dict.fromkeys(name for run in self.runs for name in run.curves)
        # A loss of one term would otherwise be drawn twice.
        distinct: dict[str, list[Any]] = {}
        for name in sorted(names, key=self._rank):
            curves = [run.curves.get(name) for run in self.runs]
            if name.startswith("lr") or not any(_are_same(curves, e) for e in distinct.values()):
                distinct[name] = curves
        return [self._chart(name) for name in distinct]

    @property
    def differences(self) -> dict[str, list[Any]]:
        configs = [flatten(run.record.config) for run in self.runs]
        keys = dict.fromkeys(key for config in configs for key in config)
        columns = {key: [config.get(key) for config in configs] for key in keys}
        return {key: row for key, row in columns.items() if row.count(row[0]) < len(row)}

    def _chart(self, name: str) -> charts.Chart:
        series = []
        for run in self.runs:
            if name in run.curves:
                best_step = run.best["step"] if run.best and name == self._monitored else None
                series.append(charts.Series(run.number, run.curves[name], run.restarts, best_step))
        title = _TIMING_TITLES.get(name, name)
        return charts.lay_out(title, series, from_zero=name in _TIMING_TITLES or name[:2] == "lr")

    @property
    def _monitored(self) -> str | None:
        monitor = self.runs[0].record.monitor
        return f"val/{monitor.metric}" if monitor else None

    def _rank(self, name: str) -> tuple[bool, bool, bool, bool, bool]:
        is_rate, is_score = name.partition("/")[0] == "lr", name.startswith("val/")
        return (
            name != "loss",
            name != self._monitored,
            not is_rate,
            not is_score,
            name in _TIMING_TITLES,
        )


def write_report(paths: Sequence[Path], out: Path) -> None:
    """Each path is a run, or a folder of runs such as a sweep."""
    folders = [folder for path in paths for folder in _run_folders(path)]
    shared = Path(os.path.commonpath([each.path.resolve().parent for each in folders]))
    runs = [
        _read_run(number, folder, shared, _SAMPLE_BUDGET_BYTES // len(folders))
        for number, folder in enumerate(folders)
    ]
    by_recipe: dict[str, list[Run]] = {}
    for run in runs:
        by_recipe.setdefault(run.status["recipe"], []).append(run)

    page = _template().render(
        title=runs[0].name if len(runs) == 1 else shared.name,
        runs=runs,
        comparisons=[Comparison(group) for group in by_recipe.values()],
        frame=charts,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, page.encode(errors="backslashreplace"))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dalsegno.reporting", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(value=_format_value, flatten=flatten)
    return environment.get_template("template.html")


def _run_folders(path: Path) -> list[RunFolder]:
    if RunFolder(path).is_run():
        return [RunFolder(path)]
    inside = [RunFolder(child) for child in sorted(path.glob("*")) if RunFolder(child).is_run()]
    if not inside:
        raise InputError(
            "it is neither a run nor a folder of runs",
            path=path,
            remedy="Name the --out folder of `dalsegno train` or `dalsegno sweep`.",
        )
    return inside


def _read_run(number: int, folder: RunFolder, shared: Path, sample_budget: int) -> Run:
    metrics, timings = read_log(folder.metrics_file), read_log(folder.timing_file)
    timed = {name: curve for name, curve in curves_of(timings).items() if name in _TIMING_TITLES}
    return Run(
        number=number,
        name=str(folder.path.resolve().relative_to(shared)),
        record=folder.read_record(),
        status=run_status(folder),
        curves={**curves_of(metrics), **timed},
        restarts=steps_with(timings, "event")[1:],
        skipped=len(steps_with(metrics, "skipped")),
        moments=gather_moments(folder.samples, sample_budget),
    )


def _are_same(curves: Sequence[Any], others: Sequence[Any]) -> bool:
    return all(map(np.array_equal, curves, others))


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if value is None:
        return "–"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
