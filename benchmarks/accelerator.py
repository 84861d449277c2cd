"""What only a GPU shows: `python -m benchmarks.accelerator`, which `--device cuda` also runs.

In bf16: the share of the matrix rate that the two largest models reach, what deterministic kernels
cost, what compiling gains, and whether every preset resumes exactly.
`--device cpu --size tiny` is a rehearsal.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch

import dalsegno
from benchmarks import limits
from benchmarks.work import Bench, our_training, write_noise

LARGEST = {
    "image/dalle": {"data.mode": "generated", "train.batch_size": 64},
    "speech/mockingjay-large": {"train.batch_size": 32},
}
VARIANTS = {
    "deterministic": {},
    "nondeterministic": {"train.deterministic": False},
    "compiled": {"train.compile": True},
}
_WARM_UP_STEPS = 3
_TIMED_STEPS = 10
_RESUMED_STEPS = 12


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--size", choices=["full", "tiny"], default="full")
    options = parser.parse_args()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # before the first product
    device = torch.device(options.device)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        noise = folder / "noise"
        write_noise(noise, 64, seconds=5)
        result: dict[str, Any] = {}
        for preset, overrides in LARGEST.items():
            result[preset] = speeds(device, noise, preset, options.size, overrides)
            result[preset]["resumes_exactly"] = resumes_exactly(
                device, folder / preset, preset, options.size, noise, overrides
            )
        result["tiny_presets_that_do_not_resume_exactly"] = [
            preset
            for preset in dalsegno.presets()["presets"]
            if not resumes_exactly(device, folder / "tiny" / preset, preset, "tiny", None, {})
        ]
    print(json.dumps(result, indent=2))


def speeds(
    device: torch.device, data: Path, preset: str, size: str, overrides: dict[str, Any]
) -> dict[str, Any]:
    seconds = {}
    for name, variant in VARIANTS.items():
        bench = Bench(device, torch.get_num_threads(), data)
        with bench.resources:
            settings = {**overrides, **variant, "train.precision": "bf16"}
            work = our_training(bench, preset, settings, size=size)
            times = [work.measure() for _ in range(_WARM_UP_STEPS + _TIMED_STEPS)]
            seconds[name] = statistics.median(times[_WARM_UP_STEPS:])
            if not variant:
                operations = limits.count_operations(work.step)
    rate = limits.matrix_rate(bench, torch.bfloat16)
    return {
        "seconds": seconds,
        "share_of_bf16_matrix_rate": {name: operations / seconds[name] / rate for name in seconds},
        "cost_of_determinism": seconds["deterministic"] / seconds["nondeterministic"] - 1,
    }


def resumes_exactly(
    device: torch.device,
    folder: Path,
    preset: str,
    size: str,
    data: Path | None,
    overrides: dict[str, Any],
) -> bool:
    """Whether a run that goes on from the middle checkpoint of another ends with the same model."""
    middle = _RESUMED_STEPS // 2
    settings = {
        **overrides,
        "train": {"steps": _RESUMED_STEPS, "device": device.type, "precision": "bf16"},
        "checkpoint.keep_every": middle,
        "validate.samples_every": None,
        "log.level": "error",
    }
    data = data or dalsegno.sample_data(preset, out=folder / "data")
    whole, resumed = folder / "whole", folder / "resumed"
    dalsegno.train(preset, size=size, data=data, out=whole, overrides=settings)
    dalsegno.train(out=resumed, branch=whole / "checkpoints" / f"step-{middle:09d}")
    first, second = (dalsegno.load(run).state_dict() for run in (whole, resumed))
    return all(torch.equal(first[name], second[name]) for name in first)


if __name__ == "__main__":
    main()
