"""What `train.reduction=ordered` costs on two processes: `python benchmarks/reduction.py`."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import dalsegno
from dalsegno.engine.parallel.cluster import is_main_process
from dalsegno.engine.parallel.launch import launch

PRESET = "speech/tera"
PROCESSES = 2
ROUNDS = 3
CASES = [("small", 4, 10), ("full", 1, 4)]
"""The size, the micro-batches of two examples in each process, and the steps."""


def seconds_per_step(folder, name, size, micro_batches, steps, reduction):
    batch_size = 2 * micro_batches * PROCESSES
    overrides = {
        "train": {"steps": steps, "batch_size": batch_size, "micro_batch_size": 2, "threads": 1},
        "train.reduction": reduction,
        "validate.samples_every": None,
        "log.level": "error",
    }
    data, out = folder / "data", folder / name
    status = dalsegno.train(PRESET, size=size, data=data, out=out, overrides=overrides)
    return batch_size / status["examples_per_second"]


def measure(folder):
    for number, case in enumerate(CASES):
        times = {"fast": [], "ordered": []}
        for turn in range(ROUNDS):
            for reduction, found in times.items():
                name = f"{number}-{turn}-{reduction}"
                found.append(seconds_per_step(folder, name, *case, reduction))
        if is_main_process():
            fast, ordered = (1000 * statistics.median(found) for found in times.values())
            print(
                f"{case[0]}, {case[1]} micro-batches in each process: "
                f"fast {fast:.0f} ms, ordered {ordered:.0f} ms ({ordered / fast - 1:+.0%})"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        dalsegno.sample_data(PRESET, out=Path(temporary, "data"))
        launch(partial(measure, Path(temporary)), PROCESSES)
