"""`dalsegno diarization`."""

import math
import shlex
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from dalsegno.cli.common import Device, Json, Split, print_json, print_result, print_table

app = App(
    name="diarization",
    help="""Who spoke when: run, tune, simulate and score.

Example: dalsegno diarization run pipeline meeting.wav --out turns""",
)


def _seconds(_type: Any, value: float) -> None:
    if not 0 <= value < math.inf:
        raise ValueError("It should be 0 or more seconds.")


Collar = Annotated[
    float,
    Parameter(
        validator=_seconds,
        help="Seconds on each side of a reference boundary that are not scored; NIST uses 0.25.",
    ),
]
SkipOverlap = Annotated[bool, Parameter(help="Do not score overlapped speech.")]

_COLUMNS = ("der", "missed", "false_alarm", "confusion", "jer")


@app.command
def run(
    model: Path,
    /,
    *audio: Path,
    out: Path,
    embedding: Path | None = None,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    exclusive: bool = False,
    onset: float | None = None,
    offset: float | None = None,
    min_gap_seconds: float | None = None,
    min_turn_seconds: float | None = None,
    picture: bool = False,
    overwrite: bool = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write who speaks when as RTTM, or what a detection model finds.

    Example: dalsegno diarization run models/pipeline meeting.wav --out turns --picture

    Args:
        model: A pipeline from `tune`, or a segmentation, vad, overlap or multilabel model.
        audio: Audio files, folders or lists.
        out: A folder for one RTTM file each, or one file that ends in .rttm.
        embedding: An embedding model, to run a segmentation model as an untuned pipeline.
        speakers: How many people speak, if you know.
        min_speakers: The fewest people that may speak.
        max_speakers: The most people that may speak.
        exclusive: Give each moment to at most one speaker.
        onset: Detection: the score that starts a turn; 0.5 by default.
        offset: Detection: the score that ends a turn; the onset by default.
        min_gap_seconds: Detection: fill shorter gaps.
        min_turn_seconds: Detection: drop shorter turns.
        picture: Also draw each timeline as a PNG file.
        overwrite: Replace files that are already there.
    """
    from dalsegno.families.diarization.infer.commands import run_files

    result = run_files(
        model,
        audio,
        out,
        embedding=embedding,
        speaker_options=_given(
            speakers=speakers,
            min_speakers=min_speakers,
            max_speakers=max_speakers,
            exclusive=exclusive or None,
        ),
        detection_options=_given(
            onset=onset,
            offset=offset,
            min_gap_seconds=min_gap_seconds,
            min_turn_seconds=min_turn_seconds,
        ),
        picture=picture,
        overwrite=overwrite,
        device=device,
    )
    if as_json:
        print_json(result)
    else:
        rows = list(result["files"].values())
        print_table(list(rows[0]), [list(row.values()) for row in rows])


@app.command
def tune(
    model: Path,
    /,
    *settings: str,
    data: Path,
    out: Path,
    embedding: Path | None = None,
    split: Split | None = None,
    collar: Collar = 0.0,
    skip_overlap: SkipOverlap = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Fit a pipeline's thresholds on development data, and save it as one model folder.

    Example: dalsegno diarization tune runs/seg --embedding runs/emb --data talks --out pipeline

    Args:
        model: A segmentation model, or a pipeline to fit again.
        settings: Any data.key=value, such as data.protocol=NAME.
        data: A folder of audio and RTTM, or a database.yml.
        out: A new folder.
        embedding: The embedding model.
        split: By default the development split, or all of data that has no splits.
    """
    from dalsegno.families.diarization.data.config import corpus_config
    from dalsegno.families.diarization.infer.commands import tune_files

    result = tune_files(
        model,
        embedding,
        corpus_config(data, settings),
        out,
        split=split,
        collar=collar,
        skip_overlap=skip_overlap,
        device=device,
    )
    print_result(result, as_json=as_json)
    if not as_json:
        command = ["dalsegno", "diarization", "run", str(out), "AUDIO", "--out", "turns"]
        print(f"Next: {shlex.join(command)}")


@app.command
def simulate(
    data: Path,
    *settings: str,
    out: Path,
    count: int = 100,
    seconds: float = 60,
    min_speakers: int = 2,
    max_speakers: int = 4,
    turn_seconds: float = 3,
    pause_seconds: float = 0.5,
    overlap: float = 0.25,
    seed: int = 0,
    split: Split = "all",
    as_json: Json = False,
) -> None:
    """Make labelled conversations from recordings of one speaker each.

    Example: dalsegno diarization simulate voices --split train --count 500 --out talks/train

    Args:
        data: A folder with a subfolder for each speaker, a table, or labelled conversations.
        settings: Any data.key=value, such as data.holdout=0.1.
        out: A new folder.
        count: How many conversations to make.
        seconds: About how long each lasts. It ends sooner if its speakers' audio runs out.
        min_speakers: The fewest speakers in one.
        max_speakers: The most speakers in one.
        turn_seconds: The median length of a turn.
        pause_seconds: The mean pause between turns.
        overlap: The share of turns that start before the previous one ends.
        seed: The same seed gives the same conversations.
        split: Whose speakers to use. val holds out the same ones as embedding training does.
    """
    from dalsegno.config.layers import Layer, build_config
    from dalsegno.families.diarization import simulate as simulation
    from dalsegno.families.diarization.data.config import corpus_config

    flags = _given(
        count=count,
        seconds=seconds,
        min_speakers=min_speakers,
        max_speakers=max_speakers,
        turn_seconds=turn_seconds,
        pause_seconds=pause_seconds,
        overlap=overlap,
        seed=seed,
    )
    chosen = build_config(simulation.Simulation, [Layer(flags)])
    result = simulation.simulate(corpus_config(data, settings), out, chosen, split)
    print_result(result, as_json=as_json)


@app.command
def score(
    reference: Path,
    hypothesis: Path,
    /,
    *,
    uem: Path | None = None,
    collar: Collar = 0.0,
    skip_overlap: SkipOverlap = False,
    map_on_scored: bool = False,
    as_json: Json = False,
) -> None:
    """Give the diarization and Jaccard error rates, for each recording and pooled.

    Example: dalsegno diarization score test.rttm turns --uem test.uem --collar 0.25

    Args:
        reference: An RTTM file or a folder of them.
        hypothesis: The same for the system's output.
        uem: The regions to score, as a file or a folder. By default all time.
        map_on_scored: Pair speakers without the collars and skipped overlap, as pyannote.metrics
            does. By default they count, as in NIST's md-eval.
    """
    from dalsegno.families.diarization.evaluate.scoring import score_files

    result = score_files(
        reference,
        hypothesis,
        uem,
        collar=collar,
        skip_overlap=skip_overlap,
        map_on_scored=map_on_scored,
    )
    if as_json:
        print_json(result)
        return
    rows = [
        [name, f"{each['speech_seconds']:.2f} s", *(f"{each[key]:.2%}" for key in _COLUMNS)]
        for name, each in [*result["files"].items(), ("all", result)]
    ]
    print_table(["recording", "speech", *_COLUMNS], rows)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
