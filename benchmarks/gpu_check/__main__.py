"""Checks exact resume in bf16 for every preset, and times five at their full shapes.

It needs no network. `--device cpu --size tiny` is a rehearsal.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import dalsegno
from benchmarks.gpu_check import resume, speed
from benchmarks.gpu_check.isolation import Check, run_checks
from dalsegno.engine.environment import available_cores
from dalsegno.storage import write_atomically

_SHARE_FOR_A_RESUME_PASS = 0.2
_MOST_AT_ONCE = 8


def main() -> int:
    options = _parse()
    began = time.monotonic()
    deadline = began + 60 * options.minutes
    report: dict[str, Any] = {
        "format_version": 1,
        "finished": False,
        "machine": {},
        "resume": {preset: {} for preset in options.resume},
        "speed": {preset: {} for preset in options.speed},
    }

    def save() -> None:
        report["seconds"] = round(time.monotonic() - began, 1)
        write_atomically(options.out, json.dumps(report, indent=2).encode())

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ.update(
            DALSEGNO_CACHE=str(folder / "cache"),
            HF_HUB_OFFLINE="1",
            CUBLAS_WORKSPACE_CONFIG=":4096:8",
            PYTORCH_NVML_BASED_CUDA_CHECK="1",  # asking for a GPU in another way spoils a fork
        )
        describe = partial(speed.describe_machine, options.device)
        run_checks([Check(describe, report["machine"])], 1, deadline - began, save)
        if "error" in report["machine"]:
            sys.exit(report["machine"]["error"])

        for stage in (resume.train_unbroken, resume.continue_from_middle):
            checks = [
                Check(partial(stage, preset, options.device, folder / "resume" / preset), result)
                for preset, result in report["resume"].items()
                if "error" not in result
            ]
            at_once = min(available_cores(), _MOST_AT_ONCE)
            run_checks(checks, at_once, _SHARE_FOR_A_RESUME_PASS * 60 * options.minutes, save)

        peak = report["machine"]["peak_flops"]
        for done, (preset, result) in enumerate(report["speed"].items()):
            place = folder / "speed" / preset
            measure = partial(speed.measure, preset, options.size, options.device, place, peak)
            seconds = (deadline - time.monotonic()) / (len(report["speed"]) - done)
            run_checks([Check(measure, result)], 1, seconds, save)
    report["finished"] = True
    save()
    return _print_summary(report, options.out)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--size", choices=["full", "tiny"], default="full", help="of the timed ones"
    )
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--minutes", type=float, default=7.5, help="what is left then is cut off")
    everything = dalsegno.presets()["presets"]
    parser.add_argument("--resume", nargs="*", metavar="PRESET", default=everything)
    parser.add_argument("--speed", nargs="*", choices=speed.PRESETS, default=list(speed.PRESETS))
    return parser.parse_args()


def _print_summary(report: dict[str, Any], out: Path) -> int:
    """Returns the exit status."""
    faults = [
        f"{part} of {preset}: {result.get('error', 'not exact')}"
        for part in ("resume", "speed")
        for preset, result in report[part].items()
        if "error" in result or result.get("exact") is False
    ]
    exact = sum(result.get("exact", False) for result in report["resume"].values())
    print(f"{exact} of {len(report['resume'])} presets resume exactly in bf16.")
    for preset, result in report["speed"].items():
        if "mfu" in result:
            print(f"{preset}: {result['mfu']:.0%} MFU, {result['peak_megabytes']:,.0f} MB")
    print(*faults, f"The figures are in {out}.", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
