"""How a diarization pipeline does on simulated conversations, when it is not told the count.

    python -m benchmarks.conversations SET VOICES SEGMENTATION EMBEDDING --out FOLDER [SETTING...]

VOICES has a subfolder for each reader. A reader's audio is used again, cut anew, when it runs out.

    choose  96 of 1 to 8 readers, 20 s to 4 minutes; half in a noisy room or on a telephone line
    report  40 of 1 to 8 other readers, 1 to 10 minutes
    long    two hours of 6 of those

Choose settings on the first. The conversations stay in FOLDER and the networks' outputs in the
cache, so a second run with other `thresholds.*` settings takes seconds.
"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import scipy.signal

from dalsegno.augmentation import signals
from dalsegno.engine.load.loading import require_kind
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.data import corpus_config
from dalsegno.families.diarization.data.simulate import Simulation, converse, read_speakers
from dalsegno.families.diarization.data.utterances import Utterance
from dalsegno.families.diarization.models.embedder import BaseEmbedder
from dalsegno.families.diarization.models.pipeline import Pipeline
from dalsegno.families.diarization.models.segmenter import Segmenter
from dalsegno.importing.speakers import open_model
from dalsegno.media.audio.files import write_audio
from dalsegno.media.turns.annotations import format_rttm
from dalsegno.storage import building_folder

Readers = Mapping[str, list[Utterance]]
Channel = Literal["clean", "room", "telephone"]

MOST_SPEAKERS = 8
CHANNELS: tuple[Channel, ...] = ("clean", "room", "clean", "telephone")
# Only these have enough audio for a voice to vary as it does in a real conversation.
TALKATIVE_READERS = 3


class Plan(NamedTuple):
    readers: list[str]
    seconds: float
    channel: Channel = "clean"


def plans(name: str, readers: Readers, rng: np.random.Generator) -> Iterator[Plan]:
    by_audio = sorted(readers, key=lambda reader: -sum(each.length for each in readers[reader]))
    talkative, others = by_audio[:TALKATIVE_READERS], by_audio[TALKATIVE_READERS:]
    for_choosing, for_reporting = others[1::2], others[::2]
    if name == "long":
        yield Plan(for_reporting[:6], 7200)
    elif name == "report":
        for number, minutes in enumerate(rng.permutation(np.linspace(1, 10, 40))):
            cast = rng.permutation(for_reporting)[: number % MOST_SPEAKERS + 1]
            yield Plan(cast.tolist(), 60 * minutes)
    else:
        for number, seconds in enumerate(rng.permutation(np.geomspace(20, 240, 96))):
            group, size = divmod(number, MOST_SPEAKERS)
            cast = [*rng.permutation(talkative)[: 3 - group % 3], *rng.permutation(for_choosing)]
            seconds = max(seconds, 6 * (size + 1))
            yield Plan(cast[: size + 1], seconds, CHANNELS[group % len(CHANNELS)])


def through(channel: Channel, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Everyone shares the channel, which makes their voices more alike."""
    if channel == "clean":
        return waveform
    if channel == "room":
        room = signals.synthetic_room(rng.uniform(0.3, 0.7), rng.uniform(0, 8), RATE, rng)
        waveform = signals.reverberate(waveform, room)
    noise = signals.coloured_noise(len(waveform), 1, RATE, rng)
    waveform = signals.add_at_ratio(waveform, noise, rng.uniform(10, 25))
    if channel == "telephone":
        band = scipy.signal.butter(6, [300, 3400], "bandpass", fs=RATE, output="sos")
        waveform = scipy.signal.sosfilt(band, waveform)
    return waveform / max(np.abs(waveform).max(), 1)


def write_conversations(name: str, voices: Path, out: Path) -> None:
    readers = read_speakers(corpus_config(voices), "all")
    rng = np.random.default_rng(list(name.encode()))
    with building_folder(out) as folder:
        for number, plan in enumerate(list(plans(name, readers, rng))):
            count = len(plan.readers)
            settings = Simulation(
                seconds=plan.seconds, min_speakers=count, max_speakers=count, reuse=True
            )
            waveform, turns = converse(
                {each: readers[each] for each in plan.readers}, settings, rng
            )
            stem = f"{name}-{number:02d}-{plan.channel}"
            write_audio(folder / f"{stem}.flac", through(plan.channel, waveform, rng), RATE)
            (folder / f"{stem}.rttm").write_bytes(format_rttm({stem: turns}).encode())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("set", choices=["choose", "report", "long"])
    for name in ("voices", "segmentation", "embedding"):
        parser.add_argument(name, type=Path)
    parser.add_argument("settings", nargs="*", help="thresholds.key=value")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_intermixed_args()
    folder = options.out / options.set
    if not folder.exists():
        write_conversations(options.set, options.voices, folder)
    pipeline = Pipeline.of(
        require_kind(open_model(options.segmentation), Segmenter),
        require_kind(open_model(options.embedding), BaseEmbedder),
    )
    for name, value in pipeline.evaluate(folder, "all", options.settings).items():
        print(f"{name:<24} {value}")


if __name__ == "__main__":
    main()
