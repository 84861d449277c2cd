"""Times the two sides of a case in turn, so that a machine's changing pace affects both alike."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.cases import CASES
from benchmarks.peer_environment import ROOT

_WARM_UP_ROUNDS = 2


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Comparison:
    python: Path
    device: str = "cpu"
    threads: int = 1
    rounds: int = 7
    profile: bool = False

    def run(self, case: str) -> dict[str, Any]:
        warm_up, timed = CASES[case].rounds or (_WARM_UP_ROUNDS, self.rounds)
        with self._started(case, "ours") as ours, self._started(case, "peer") as peer:
            sides = {"ours": ours, "peer": peer}
            rounds = [
                {name: ask("seconds") for name, ask in sides.items()}
                for _ in range(warm_up + timed)
            ][warm_up:]
            result = {
                name: {**_summary([each[name] for each in rounds]), **ask("facts")}
                for name, ask in sides.items()
            }
            if self.profile:
                for name, ask in sides.items():
                    result[name]["profile"] = ask("profile")
        if len({side["parameters"] for side in result.values()}) > 1:
            sizes = " and ".join(f"{side['parameters']:,}" for side in result.values())
            raise BenchmarkError(f"{case}: the two models have {sizes} parameters")
        return {**result, "ratio": result["peer"]["seconds"] / result["ours"]["seconds"]}

    @contextmanager
    def _started(self, case: str, side: str) -> Iterator[Callable[[str], Any]]:
        arguments = [case, side, self.device, str(self.threads)]
        settings = {"OMP_NUM_THREADS": str(self.threads), "PYANNOTE_METRICS_ENABLED": "0"}
        if side == "ours":
            settings["THP_MEM_ALLOC_ENABLE"] = "1"  # as the command line sets it
        with (
            tempfile.TemporaryFile("w+") as messages,
            subprocess.Popen(
                [self.python, "-m", "benchmarks.side", *arguments],
                cwd=ROOT,
                env={**os.environ, **settings},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=messages,
                bufsize=0,
            ) as process,
        ):

            def ask(request: str) -> Any:
                if process.poll() is None:
                    process.stdin.write(f"{request}\n".encode())
                    if answer := process.stdout.readline():
                        return json.loads(answer)
                messages.seek(0)
                raise BenchmarkError(f"{case}, {side}, has failed:\n{messages.read()}")

            yield ask


def _summary(seconds: list[float]) -> dict[str, float]:
    """The median, and half the distance between the quartiles as a share of it."""
    if len(seconds) == 1:
        return {"seconds": seconds[0], "spread": 0.0}
    low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
    return {"seconds": median, "spread": (high - low) / 2 / median}
