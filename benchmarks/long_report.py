"""The time and memory of `dalsegno report` on a very long log: `python -m benchmarks.long_report`.

A tiny run of the preset gives the shape of the rows. Their values are noise.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from dalsegno.runs.status import read_rows

DALSEGNO = [sys.executable, "-m", "dalsegno"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_report", description=__doc__)
    parser.add_argument("presets", nargs="*", default=["speech/tera", "codec/dac"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    for preset in options.presets:
        with tempfile.TemporaryDirectory() as temporary:
            print(json.dumps(measure(Path(temporary), preset, options.rows)))


def measure(folder: Path, preset: str, rows: int) -> dict[str, Any]:
    data, run, page = folder / "data", folder / "run", folder / "report.html"
    for command in (
        ["sample-data", preset, "--out", str(data)],
        ["train", preset, "--size", "tiny", "--data", str(data), "--out", str(run)],
    ):
        subprocess.run([*DALSEGNO, *command], check=True, capture_output=True)
    logs = [run / "metrics.jsonl", run / "timing.jsonl"]
    for log, key in zip(logs, ["loss", "data_wait"], strict=True):
        lengthen(log, next(row for row in reversed(read_rows(log)) if key in row), rows)

    began = time.perf_counter()
    command = [*DALSEGNO, "report", str(run), "--out", str(page)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, "the report failed"
    return {
        "preset": preset,
        "logs_megabytes": round(sum(log.stat().st_size for log in logs) / 1e6),
        "seconds": round(time.perf_counter() - began, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "peak_megabytes": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
        "page_megabytes": round(page.stat().st_size / 1e6, 1),
    }


def lengthen(log: Path, row: dict[str, Any], rows: int) -> None:
    """Replace the log with so many rows like this one."""
    rng = random.Random(0)
    names = [name for name in row if name != "step"]
    noise = [json.dumps({name: rng.random() for name in names})[1:] for _ in range(1009)]
    with log.open("w") as file:
        for step in range(1, rows + 1):
            file.write(f'{{"step": {step}, {noise[step % len(noise)]}\n')


if __name__ == "__main__":
    main()
