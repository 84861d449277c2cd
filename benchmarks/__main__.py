"""Times Dalsegno and its peers in turn, on the same model, batch and threads."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.cases import CASES
from benchmarks.comparison import BenchmarkError, Comparison
from benchmarks.peer_environment import peer_python

_COLUMNS = ("case", "peer", "peer's time", "our time", "ratio", "target", "peak MB", "MFU")
_ROW = "{:<12} {:<15} {:>15} {:>15} {:>6} {:>6} {:>12} {:>5}"


def main() -> None:
    options = _parse()
    python = options.python or peer_python()
    comparison = Comparison(
        python, options.device, options.threads, options.rounds, options.profile
    )
    table = sys.stderr if options.json else sys.stdout
    print(_ROW.format(*_COLUMNS), file=table, flush=True)
    results = {}
    for case in options.cases or CASES:
        results[case] = comparison.run(case)
        print(_describe(case, results[case]), file=table, flush=True)
    report = {"ratios": {case: each["ratio"] for case, each in results.items()}, "cases": results}
    if steps := [each["ours"] for each in results.values() if "matrix_rate" in each["ours"]]:
        rates = sorted(round(each["matrix_rate"] / 1e9) for each in steps)
        print(
            f"{steps[0]['hardware']}, {options.threads} thread(s), torch {steps[0]['torch']}. "
            f"MFU is against the fp32 matrix rate: {rates[0]} to {rates[-1]} GFLOP/s.",
            file=table,
        )
    if options.json:
        print(json.dumps(report))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=Comparison.rounds)
    parser.add_argument("--profile", action="store_true", help="list the slowest operators")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--python", type=Path, help="an interpreter with the peers; by default one is installed"
    )
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if options.rounds < 2 or options.threads < 1:
        parser.error("it takes at least two rounds and one thread")
    return options


def _describe(case: str, result: dict[str, Any]) -> str:
    peer, ours = result["peer"], result["ours"]
    times = (f"{_milliseconds(side['seconds'])} ±{side['spread']:.0%}" for side in (peer, ours))
    memory = f"{peer['peak_megabytes']:.0f} / {ours['peak_megabytes']:.0f}"
    share = ""
    if "operations" in ours:
        share = f"{ours['operations'] / ours['seconds'] / ours['matrix_rate']:.0%}"
    ratio, target = f"{result['ratio']:.2f}", str(CASES[case].target or "")
    lines = [_ROW.format(case, CASES[case].peer, *times, ratio, target, memory, share)]
    for name, score in ours["scores"].items():
        lines.append(f"  {name}: {peer['scores'][name]:.4f} / {score:.4f}")
    for side in ("peer", "ours"):
        if shares := result[side].get("profile"):
            listed = (f"{name.removeprefix('aten::')} {each:.0%}" for name, each in shares.items())
            lines.append(f"  {side}: {', '.join(listed)}")
    return "\n".join(lines)


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{2 if seconds < 0.01 else 0}f} ms"


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
