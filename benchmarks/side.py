"""One side of a case in a process of its own, so that no setting or memory is shared.

It reads one request from each line of its input, and answers with a line of JSON.
"""

import json
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from benchmarks import limits
from benchmarks.cases import CASES
from benchmarks.work import Bench, Work

_OPERATORS_SHOWN = 12


def serve(case: str, side: str, device: str, threads: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # the peers print as they please
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["DALSEGNO_CACHE"] = str(Path(temporary, "cache"))
        bench = Bench(torch.device(device), int(threads), Path(temporary, "data"))
        bench.folder.mkdir()
        with bench.resources:
            module = import_module(f"benchmarks.cases.{CASES[case].module}")
            work = getattr(module, f"{case}_{side}")(bench)
            for request in sys.stdin:
                print(json.dumps(_answer(request.strip(), bench, work)), file=answers)


def _answer(request: str, bench: Bench, work: Work) -> Any:
    if request == "seconds":
        return work.measure()
    if request == "profile":
        return _shares_by_operator(bench, work)
    facts = {
        "parameters": work.parameters,
        "peak_megabytes": limits.peak_megabytes(bench.device),
        "torch": torch.__version__,
        "scores": work.scores,
    }
    if work.step is not None:
        from dalsegno.engine.environment import describe_environment

        facts["hardware"] = describe_environment(bench.device)["hardware"]
        facts["matrix_rate"] = limits.matrix_rate(bench)
        facts["operations"] = limits.count_operations(work.step)
    return facts


def _shares_by_operator(bench: Bench, work: Work) -> dict[str, float]:
    with torch.profiler.profile() as profile:
        work.measure()
    clock = "self_cpu_time_total" if bench.device.type == "cpu" else "self_device_time_total"
    times = {each.key: getattr(each, clock) for each in profile.key_averages()}
    slowest = sorted(times, key=times.__getitem__, reverse=True)[:_OPERATORS_SHOWN]
    return {name: times[name] / sum(times.values()) for name in slowest}


if __name__ == "__main__":
    serve(*sys.argv[1:])
