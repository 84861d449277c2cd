"""What a crop costs early and late in a long lossy file, and what an epoch of its cues costs.

python -m benchmarks.long_audio FOLDER
"""

import json
import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

from dalsegno.engine import building
from dalsegno.engine.prepare.job import resolve_settings
from dalsegno.engine.steps.stream import Order, load_order, plan_epoch
from dalsegno.media.audio.files import read_crop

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


def write_subtitled(folder: Path, minutes: int) -> Path:
    folder.mkdir(exist_ok=True)
    write(folder / "talk.mp3", minutes)
    clocks = [f"{at // 60:02}:{at % 60:02}.000" for at in range(0, minutes * 60, CUE_SECONDS)]
    cues = (f"{start} --> {end}\ncue {start}\n" for start, end in pairwise(clocks))
    (folder / "talk.vtt").write_text("\n".join(["WEBVTT\n", *cues]))
    return folder


def epoch_seconds(folder: Path) -> dict[str, float]:
    """`speech/ctc` opens the folder with an empty cache, and then loads an epoch's batches."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DALSEGNO_CACHE"] = cache
        settings = resolve_settings("speech/ctc", data=folder, size="tiny")
        recipe_class, config, began = settings.recipe_class, settings.config, time.process_time()
        recipe = building.build_recipe(
            recipe_class, config, building.survey(recipe_class, config, None)
        )
        source, _ = building.open_training_data(recipe)
        assert source is not None
        opened, examples = time.process_time(), 0
        for indices in plan_epoch(source, 0, 0, config.train.batch_size):
            load_order(source, Order((0, "train", 0), examples, indices, 0, 1))
            examples += len(indices)
        ended = time.process_time()
    return {"examples": examples, "start, s": opened - began, "epoch, s": ended - opened}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for suffix in _CODECS:
        if not (path := folder / f"hour.{suffix}").exists():
            write(path, 60)
        first = cpu_seconds(path, [3])
        crops = {f"ms at {at} s": cpu_seconds(path, [at] * 3) / 3e-3 for at in (3, 3500)}
        print(json.dumps({"file": path.name, "first crop, s": first, **crops}))
    for minutes in (1, 5, 50):  # the first pays for the imports
        costs = epoch_seconds(write_subtitled(folder / f"{minutes}-minutes", minutes))
        print(json.dumps({"minutes of MP3": minutes, **costs}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
