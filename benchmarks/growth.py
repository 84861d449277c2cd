"""How cost grows with the data and with the run: `python -m benchmarks.growth`.

Each measurement has a process of its own, and so starts from what a user's command would.
"""

import argparse
import io
import json
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile

import dalsegno
from dalsegno.runs.status import read_rows

PRESET = "speech/tera"
FILE_SECONDS = 0.25
FILES_OF_A_SPEAKER = 100
SHORT_RUN_STEPS = 300


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(measure(Path(temporary), options.files, options.steps), indent=2))


def measure(folder: Path, files: int, steps: int) -> dict[str, Any]:
    os.environ["DALSEGNO_CACHE"] = str(folder / "cache")
    small, large = (_write_files(folder / str(count), count) for count in (files // 10, files))
    short = min(SHORT_RUN_STEPS, steps)
    _apart(open_data, small)
    return {
        "index_seconds": _apart(open_data, large),
        "reopen_seconds": statistics.median(_apart(open_data, large) for _ in range(3)),
        "by_files": {
            data.name: _apart(train, data, folder / f"run-{data.name}", short)
            for data in (small, large)
        },
        "long_run": _apart(train, small, folder / "long-run", steps),
    }


def open_data(data: Path) -> float:
    """The seconds in which a run opens its training and validation data, and fingerprints them."""
    from dalsegno.engine import building
    from dalsegno.engine.prepare.job import resolve_settings
    from dalsegno.engine.prepare.preparation import describe_source

    settings = resolve_settings(PRESET, data=data, size="tiny")
    recipe = building.build_recipe(settings.recipe_class, settings.config, {})
    began = time.perf_counter()
    for source in building.open_training_data(recipe):
        describe_source(source)
    return time.perf_counter() - began


def train(data: Path, out: Path, steps: int) -> dict[str, Any]:
    """The median step, and the resident memory in each fifth of the run."""
    readings: list[tuple[float, float]] = []
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.05):
            readings.append((time.time(), psutil.Process().memory_info().rss / 1e6))

    overrides = {
        "train": {"steps": steps, "threads": 1},
        "checkpoint.every": "10%",
        "validate": {"every": None, "samples_every": None},
        "log": {"every": "2%", "level": "error"},
    }
    threading.Thread(target=watch, daemon=True).start()
    dalsegno.train(PRESET, size="tiny", data=data, out=out, overrides=overrides)
    finished.set()
    rows = [row for row in read_rows(out / "timing.jsonl") if "seconds_per_step" in row]
    fifths = np.linspace(rows[0]["time"], rows[-1]["time"], 6)[1:]
    return {
        "step_milliseconds": 1000 * statistics.median(row["seconds_per_step"] for row in rows),
        "megabytes": np.interp(fifths, *zip(*readings, strict=True)).round().tolist(),
    }


def _write_files(folder: Path, count: int) -> Path:
    rng, content = np.random.default_rng(0), io.BytesIO()
    noise = rng.uniform(-0.1, 0.1, round(16_000 * FILE_SECONDS))
    soundfile.write(content, noise, 16_000, format="WAV")
    for number in range(count):
        speaker = folder / f"speaker{number // FILES_OF_A_SPEAKER}"
        speaker.mkdir(parents=True, exist_ok=True)
        (speaker / f"{number}.wav").write_bytes(content.getvalue()[:-8] + rng.bytes(8))
    return folder


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    main()
