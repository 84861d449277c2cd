"""What `diarization tune` does to conversations that it never saw.

    python -m benchmarks.tuning VOICES SEGMENTATION EMBEDDING --out FOLDER

It simulates 20 conversations to tune on and 20 of other readers to score, and tunes on 2, 5 and 20
of the first, from the default thresholds and from wrong ones.
"""

import argparse
from pathlib import Path

import numpy as np

from dalsegno.engine.load.loading import require_kind
from dalsegno.families.diarization import RATE
from dalsegno.families.diarization.config.data import corpus_config
from dalsegno.families.diarization.data.conversations import held_out_conversations
from dalsegno.families.diarization.data.simulate import Simulation, converse, read_speakers
from dalsegno.families.diarization.infer.tuning import tune
from dalsegno.families.diarization.models.embedder import BaseEmbedder
from dalsegno.families.diarization.models.pipeline import Pipeline
from dalsegno.families.diarization.models.segmenter import Segmenter
from dalsegno.importing.speakers import open_model
from dalsegno.media.audio.files import write_audio
from dalsegno.media.turns.annotations import format_rttm
from dalsegno.storage import building_folder

COUNT = 20
STARTS = (
    [],
    ["thresholds.same_speaker=0.1"],
    ["thresholds.same_speaker=1.2", "thresholds.fb=0.02"],
)
SUBSETS = {2: 4, 5: 4, 20: 1}
"""How many disjoint sets of each size are tried."""


def write_conversations(voices: Path, out: Path) -> None:
    readers = read_speakers(corpus_config(voices), "all")
    rng = np.random.default_rng(0)
    unused = rng.permutation(sorted(readers)).tolist()
    with building_folder(out) as folder:
        for number in range(2 * COUNT):
            cast = [unused.pop() for _ in range(2 + number % 3)]
            settings = Simulation(seconds=40, min_speakers=len(cast), max_speakers=len(cast))
            waveform, turns = converse({each: readers[each] for each in cast}, settings, rng)
            stem = folder / ("dev" if number < COUNT else "test") / f"talk-{number:02d}"
            write_audio(stem.with_suffix(".flac"), waveform, RATE)
            stem.with_suffix(".rttm").write_bytes(format_rttm({stem.name: turns}).encode())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("voices", "segmentation", "embedding"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    if not options.out.exists():
        write_conversations(options.voices, options.out)
    segmenter = require_kind(open_model(options.segmentation), Segmenter)
    embedder = require_kind(open_model(options.embedding), BaseEmbedder)
    _, talks = held_out_conversations(corpus_config(options.out), "val", usual="val")
    for start in STARTS:
        before = Pipeline.of(segmenter, embedder).evaluate(options.out, "test", start)["der"]
        print(f"From {' '.join(start) or 'the defaults'}: DER {before:.3f}")
        for size, repeats in SUBSETS.items():
            outcomes = []
            for first in range(0, size * repeats, size):
                pipeline = Pipeline.of(segmenter, embedder)
                pipeline.set_thresholds(start)
                settings = tune(pipeline, talks[first : first + size])["settings"]
                after = pipeline.evaluate(options.out, "test", [])["der"]
                outcomes.append(f"{after:.3f} ({settings})")
            print(f"  tuned on {size}: {', '.join(outcomes)}", flush=True)


if __name__ == "__main__":
    main()
