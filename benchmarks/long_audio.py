"""What a crop costs early and late in a long lossy file, and what an epoch of its cues costs.

python -m benchmarks.long_audio FOLDER
"""

import json
import sys
import time
from pathlib import Path

import av
import numpy as np

from dalsegno.media.audio.files import inspect_audio, read_crop

RATE = 16_000
CUE_SECONDS = 4
_CODECS = {"mp3": ("mp3", 44_100), "aac": ("aac", 44_100), "opus": ("libopus", 48_000)}


def write(path: Path, minutes: int) -> None:
    """A minute of noise, repeated as packets in one stream, or for Opus as whole files."""
    codec, rate = _CODECS[path.suffix[1:]]
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 60 * rate)).astype(np.float32)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, layout="mono", bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(noise, format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        packets, ticks = [*stream.encode(frame), *stream.encode()], 0
        for packet in packets * (1 if codec == "libopus" else minutes):
            copy = av.Packet(bytes(packet))
            copy.stream, copy.time_base, copy.duration = stream, packet.time_base, packet.duration
            copy.pts = copy.dts = packets[0].pts + ticks
            ticks += packet.duration
            container.mux(copy)
    if codec == "libopus":
        path.write_bytes(path.read_bytes() * minutes)


def cpu_seconds(path: Path, starts: list[int]) -> float:
    began = time.process_time()
    for start in starts:
        read_crop(path, RATE, start * RATE, CUE_SECONDS * RATE)
    return time.process_time() - began


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for suffix in _CODECS:
        if not (path := folder / f"hour.{suffix}").exists():
            write(path, 60)
        first = cpu_seconds(path, [3])
        crops = {f"ms at {at} s": cpu_seconds(path, [at] * 3) / 3e-3 for at in (3, 3500)}
        print(json.dumps({"file": path.name, "first crop, s": first, **crops}))
    for minutes in (3, 30):
        if not (path := folder / f"{minutes}.mp3").exists():
            write(path, minutes)
        starts = list(range(0, int(inspect_audio(path).seconds), CUE_SECONDS))
        print(json.dumps({"file": path.name, "epoch, s": cpu_seconds(path, starts)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
