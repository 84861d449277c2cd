"""Fills the template with the runs, and with the scripts that draw their charts."""

import base64
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from dalsegno.config.keys import flatten
from dalsegno.errors import InputError
from dalsegno.outputs import Outputs
from dalsegno.reporting.charts import Chart, charts_of
from dalsegno.reporting.run import Run, read_run
from dalsegno.runs.folder import RunFolder
from dalsegno.storage import write_atomically
from dalsegno.urls import redact


@dataclass(frozen=True)
class Comparison:
    """Runs of one recipe, whose curves mean the same and so share charts."""

    runs: list[Run]

    @property
    def charts(self) -> list[Chart]:
        return charts_of(self.runs)

    @property
    def legend(self) -> dict[int, dict[str, Any]]:
        """What every chart needs to know of the runs."""
        return {run.number: {"name": run.name, "restarts": run.restarts} for run in self.runs}

    @property
    def differences(self) -> dict[str, list[Any]]:
        configs = [flatten(run.record.config) for run in self.runs]
        keys = dict.fromkeys(key for config in configs for key in config)
        columns = {key: [config.get(key) for config in configs] for key in keys}
        return {key: row for key, row in columns.items() if row.count(row[0]) < len(row)}


def write_report(paths: Sequence[Path], out: Path, *, overwrite: bool = False) -> None:
    """Write the page that `dalsegno.report` writes. Each path is a run, or a folder of runs.

    >>> write_report([Path("runs/apc")], Path("apc.html"))
    """
    if not _is_report(out):
        Outputs("report", overwrite=overwrite).claim(out)
    folders = [folder for path in paths for folder in _run_folders(path)]
    root = Path(os.path.commonpath([each.path.resolve().parent for each in folders]))
    runs = [
        read_run(folder, number=number, count=len(folders), root=root)
        for number, folder in enumerate(folders)
    ]
    by_recipe: dict[str, list[Run]] = {}
    for run in runs:
        by_recipe.setdefault(run.status["recipe"], []).append(run)

    page = _template().render(
        title=runs[0].name if len(runs) == 1 else root.name,
        runs=runs,
        comparisons=[Comparison(group) for group in by_recipe.values()],
        scripts=_scripts(),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, page.encode(errors="backslashreplace"))


def _is_report(path: Path) -> bool:
    """A report may replace a report. Its title tells it, wherever it was copied to."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return " · Dalsegno</title>\n<style>".encode() in file.read(1 << 14)


@cache
def _scripts() -> dict[str, str]:
    """By their hashes: the page's content security policy lets no other script run."""
    # Read as a file, because importing `plotly.offline` would add to the end of every run.
    paths = [files("plotly") / "package_data/plotly.min.js", files(__package__) / "charts.js"]
    scripts = [path.read_text(encoding="utf-8") for path in paths]
    return {
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(): script
        for script in scripts
    }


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
    environment.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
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


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if value is None:
        return "–"
    return redact(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
