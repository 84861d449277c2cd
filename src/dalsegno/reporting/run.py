"""What the page shows of one run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dalsegno.config.keys import flatten
from dalsegno.reporting.curves import Curve, read_log
from dalsegno.reporting.gallery import Moment, gather_moments
from dalsegno.runs.folder import RunFolder
from dalsegno.runs.record import RunRecord
from dalsegno.runs.status import run_status

TIMING_TITLES = {
    "examples_per_second": "examples per second",
    "data_wait": "share of a step spent waiting for data",
}

# The runs of a page share these, so that it stays small enough to send and quick to draw.
_SAMPLE_BYTES = 4_500_000
_POINTS_IN_A_CHART = 3000
_FEWEST_POINTS, _MOST_POINTS = 100, 1000


@dataclass(frozen=True)
class Run:
    number: int
    name: str
    record: RunRecord
    status: dict[str, Any]
    curves: dict[str, Curve]
    restarts: list[int]
    skipped: int
    moments: list[Moment]

    @property
    def best(self) -> dict[str, Any] | None:
        return next(
            (each for each in self.status["checkpoints"] if each["score"] is not None), None
        )

    @property
    def monitored(self) -> str | None:
        """The name of the curve that ranks its checkpoints."""
        return f"val/{self.record.monitor.metric}" if self.record.monitor else None

    @property
    def set_keys(self) -> dict[str, Any]:
        config = flatten(self.record.config)
        return {key: value for key, value in config.items() if value not in (None, [], {})}

    @property
    def changed_keys(self) -> dict[str, tuple[Any, Any]]:
        """The preset's value and the run's, where they differ."""
        preset, config = flatten(self.record.preset_config), flatten(self.record.config)
        return {
            key: (preset.get(key), config[key]) for key in config if preset.get(key) != config[key]
        }


def read_run(folder: RunFolder, *, number: int, count: int, root: Path) -> Run:
    """Run `number` of the `count` on a page, named by its path under `root`."""
    most_points = min(max(_POINTS_IN_A_CHART // count, _FEWEST_POINTS), _MOST_POINTS)
    record = folder.read_record()
    metrics = read_log(folder.metrics_file, most_points)
    timings = read_log(folder.timing_file, most_points)
    timed = {name: curve for name, curve in timings.curves.items() if name in TIMING_TITLES}
    # Either may lack some: a run that was fetched from a mirror has no timings.
    recorded, started = [each.step for each in record.restarts], timings.events.get("event", [])
    return Run(
        number=number,
        name=str(folder.path.resolve().relative_to(root)),
        record=record,
        status=run_status(folder),
        curves={**metrics.curves, **timed},
        restarts=max(recorded, started[1:], key=len),
        skipped=len(metrics.events.get("skipped", [])),
        moments=gather_moments(folder.samples, _SAMPLE_BYTES // count),
    )
