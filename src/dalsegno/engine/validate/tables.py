"""What `evaluate` gives: scores with their intervals, and a row for each clip and speaker."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dalsegno.engine.validate.intervals import interval, paired_changes
from dalsegno.engine.validate.scored import Scored
from dalsegno.outputs import Outputs, format_csv
from dalsegno.runs.record import Metrics

TABLE_FILES = ("clips.csv", "speakers.csv")


def with_intervals(scored: Scored, baseline: Scored | None) -> Metrics:
    """Each score, followed by its interval and by its change from the baseline's."""
    estimates = scored.estimates()
    changes = paired_changes(baseline.estimates(), estimates) if baseline else {}
    result: Metrics = {}
    for name, value in scored.metrics.items():
        result[name] = value
        if name in estimates:
            bounds = interval(estimates[name])
            result[f"{name}_interval"] = bounds and list(bounds)
        if change := changes.get(name):
            result[f"{name}_against"] = change.before
            result[f"{name}_change"] = change.after - change.before
            result[f"{name}_change_interval"] = change.interval and list(change.interval)
            result[f"{name}_verdict"] = change.verdict
    if first := next(iter(estimates.values()), None):
        result["intervals_over"] = f"{first.units:,} {first.unit}{'s' * (first.units > 1)}"
    return result


def write_tables(outputs: Outputs, out: Path, scored: Scored, baseline: Scored | None) -> None:
    """The baseline's columns end in `_against`."""
    sides = {"": scored} if baseline is None else {"": scored, "_against": baseline}
    clips: list[dict[str, Any]] = []
    by_speaker = defaultdict(list)
    for row, example in enumerate(scored.examples):
        by_speaker[example.speaker].append(row)
        clip = {"path": example.name, "start": example.start, "end": example.end}
        clip |= {"channel": example.channel, "speaker": example.speaker}
        for suffix, side in sides.items():
            for name, cells in side.tally.columns.items():
                if not suffix or name not in side.tally.target_columns:
                    clip[name + suffix] = cells[row]
        clips.append(clip | dict(_scores(sides, [row])))
    speakers = [
        {"speaker": speaker, "clips": len(rows), **dict(_scores(sides, rows))}
        for speaker, rows in by_speaker.items()
    ]
    for name, rows in zip(TABLE_FILES, (clips, speakers), strict=True):
        outputs.write(out / name, format_csv(list(rows[0]), [list(row.values()) for row in rows]))


def _scores(sides: dict[str, Scored], rows: Sequence[int]) -> Iterator[tuple[str, float | None]]:
    for suffix, side in sides.items():
        for name, scores in side.tally.scores.items():
            if name in side.metrics:
                total, count = (sum(each[row] for row in rows) for each in scores[:2])
                yield name + suffix, round(total / count, 6) if count else None
