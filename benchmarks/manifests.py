"""What a large list costs at the start and at a resume: `python -m benchmarks.manifests`.

Each figure is a whole `dalsegno train` command's CPU seconds and peak memory, less those of the
same command on a tiny list. The 10M rows need about 6 GB of free disk.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

RATE = 8000
SEGMENTS_IN_A_FILE = 1000
SEGMENT_SECONDS = 0.25
ROWS_OF_A_SPEAKER = 1000
TINY_ROWS = 5000
# Validation is no part of starting, and with the default holdout would outweigh it.
SETTINGS = ["train.threads=1", "validate.max_examples=16", "validate.samples_every=null"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.manifests", description=__doc__)
    parser.add_argument("--segments", type=int, default=1_000_000)
    parser.add_argument("--rows", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(measure(Path(temporary), options.segments, options.rows), indent=2))


def measure(folder: Path, segments: int, rows: int) -> dict[str, Any]:
    tiny = _start_and_resume(write_segments(folder / "tiny", TINY_ROWS))
    results = {"tiny": tiny}
    cases = {
        "segments": (write_segments, segments, []),
        "lazy": (write_rows, rows, ["data.lazy=true"]),
    }
    for name, (write, count, settings) in cases.items():
        if count:
            costs = _start_and_resume(write(folder / name, count), settings)
            results[f"{name}, {count:,} rows, above tiny"] = {
                key: round(costs[key] - tiny[key], 1) for key in costs
            }
    return results


def write_segments(folder: Path, count: int) -> Path:
    """A NeMo manifest of segments of long recordings, which differ in their last samples."""
    folder.mkdir(parents=True)
    content = _noise(SEGMENTS_IN_A_FILE * SEGMENT_SECONDS, rate=1000)
    for file in range(-(-count // SEGMENTS_IN_A_FILE)):
        (folder / f"{file}.wav").write_bytes(content[:-8] + file.to_bytes(8))

    def line(row: int) -> str:
        file, segment = divmod(row, SEGMENTS_IN_A_FILE)
        times = {"offset": segment * SEGMENT_SECONDS, "duration": SEGMENT_SECONDS}
        labels = {"speaker": f"speaker{row // 100}", "text": f"the words of segment {row}"}
        return json.dumps({"audio_filepath": f"{file}.wav", **times, **labels})

    return _write_lines(folder / "manifest.jsonl", map(line, range(count)))


def write_rows(folder: Path, count: int) -> Path:
    """A table of different paths. Each speaker's folder is a link to the same recordings."""
    (takes := folder / "takes").mkdir(parents=True)
    content = _noise(1, RATE)
    for take in range(ROWS_OF_A_SPEAKER):
        (takes / f"{take}.wav").write_bytes(content)
    (folder / "audio").mkdir()
    for speaker in range(-(-count // ROWS_OF_A_SPEAKER)):
        (folder / "audio" / f"speaker{speaker}").symlink_to(takes)

    def line(row: int) -> str:
        speaker, take = divmod(row - 1, ROWS_OF_A_SPEAKER)
        return (
            f"audio/speaker{speaker}/{take}.wav,speaker{speaker},1.0"
            if row
            else "path,speaker,duration"
        )

    return _write_lines(folder / "list.csv", map(line, range(count + 1)))


def _noise(seconds: float, rate: int) -> bytes:
    samples = np.random.default_rng(0).uniform(-0.1, 0.1, round(rate * seconds))
    soundfile.write(content := io.BytesIO(), samples, rate, format="WAV")
    return content.getvalue()


def _write_lines(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def _start_and_resume(data: Path, settings: Iterable[str] = ()) -> dict[str, float]:
    command = [sys.executable, "-m", "dalsegno", "train", "speech/tera", "--size", "tiny"]
    command += ["--data", str(data), "--out", str(data.parent / "run"), *SETTINGS, *settings]
    environment = {**os.environ, "DALSEGNO_CACHE": str(data.parent / "cache")}
    costs = {}
    for name, more in [("start", ["train.steps=1"]), ("resume", ["train.steps=2", "--amend"])]:
        process = subprocess.Popen(
            [*command, *more, "log.level=error"], env=environment, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"the {name} on {data} failed")
        costs[f"{name}_cpu_seconds"] = round(usage.ru_utime + usage.ru_stime, 1)
        kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
        costs[f"{name}_megabytes"] = round(kilobytes * 1024 / 1e6)
    return costs


if __name__ == "__main__":
    main()
