"""`dalsegno diarization`."""

import math
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from dalsegno.cli.common import (
    Device,
    Job,
    Json,
    Overwrite,
    Place,
    Split,
    print_json,
    print_result,
    print_table,
)
from dalsegno.outputs import NEW_JOB

app = App(
    name="diarization",
    help="""Who spoke when: run, combine, tune, simulate and score.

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
    *audio: Place,
    out: Path,
    embedding: Path | None = None,
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    exclusive: bool = False,
    channels: bool = False,
    onset: float | None = None,
    offset: float | None = None,
    min_gap_seconds: float | None = None,
    min_turn_seconds: float | None = None,
    known: Path | None = None,
    words: Path | None = None,
    vectors: bool = False,
    picture: bool = False,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write who speaks when as RTTM, or what a detection model finds.

    Example: dalsegno diarization run pyannote/segmentation-3.0 talk.wav --out turns
    --embedding campplus_cn_en_common.pt

    The first of those needs a Hugging Face token. docs/diarization.md says where both are.

    Args:
        model: A pipeline, or a segmentation, vad, overlap or multilabel model: a model folder, a
            released file or folder, or a Hub name.
        audio: Audio files, folders, lists or shards, and any thresholds.key=value.
        out: A folder for one RTTM file each, or one file that ends in .rttm.
        embedding: A speaker embedding for a segmentation model, in those forms or as ONNX.
        speakers: How many people speak, if you know.
        min_speakers: The fewest people that may speak.
        max_speakers: The most people that may speak.
        exclusive: Give each moment to at most one speaker.
        channels: Take each channel as one speaker, as in a call. It needs no embedding.
        onset: Detection: the score that starts a turn; 0.5 by default.
        offset: Detection: the score that ends a turn; the onset by default.
        min_gap_seconds: Detection: fill shorter gaps.
        min_turn_seconds: Detection: drop shorter turns.
        known: A folder with a subfolder of audio for each name. Those speakers get their names.
        words: A folder of `speech transcribe`'s or Whisper's JSON. Also write who said what.
        vectors: Also write each speaker's vector, as NAME.npz.
        picture: Also draw each timeline as a PNG file.
    """
    from dalsegno.families.diarization.infer.commands import run_files
    from dalsegno.importing.speakers import open_model

    thresholds, places = _thresholds_among(audio)
    result = run_files(
        model,
        places,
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
        job=job,
        device=device,
        settings=thresholds,
        known=known,
        words=words,
        vectors=vectors,
        by_channel=channels,
        open_model=open_model,
    )
    if as_json:
        print_json(result)
        return
    if rows := list(result["files"].values()):
        columns = [name for name in rows[0] if name != "vectors"]
        print_table(columns, [[row[name] for name in columns] for row in rows])
    if result["skipped"]:
        print(f"{result['skipped']:,} were there already.")


@app.command
def combine(
    model: Path,
    /,
    *settings: str,
    out: Path,
    embedding: Path | None = None,
    as_json: Json = False,
) -> None:
    """Save a segmentation model, an embedding and their thresholds as one pipeline, with no labels.

    Example: dalsegno diarization combine SEGMENTATION --embedding EMBEDDING --out pipeline

    docs/diarization.md lists released models of both kinds.

    Args:
        model: A segmentation model, or a pipeline to save with other thresholds.
        settings: Any thresholds.key=value.
        out: A new folder.
        embedding: The embedding model.
    """
    from dalsegno.families.diarization.infer.commands import combine_files
    from dalsegno.importing.speakers import open_model

    _print_pipeline(combine_files(model, embedding, out, settings, open_model), as_json)


@app.command
def tune(
    model: Path,
    /,
    *settings: str,
    data: Place,
    out: Path,
    embedding: Path | None = None,
    split: Split | None = None,
    collar: Collar = 0.0,
    skip_overlap: SkipOverlap = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Fit a pipeline's thresholds on development data, and save it as one model folder.

    The starting thresholds stay, unless others are clearly better on recordings and speakers
    that they were not fitted to.

    Example: dalsegno diarization tune runs/seg --embedding runs/emb --data talks --out pipeline

    Args:
        model: A segmentation model, or a pipeline to fit again.
        settings: Any data.key=value, and any thresholds.key=value to start from.
        data: A folder of audio and RTTM, or a database.yml.
        out: A new folder.
        embedding: The embedding model.
        split: By default the development split, or all of data that has no splits.
    """
    from dalsegno.families.diarization.config.data import corpus_config
    from dalsegno.families.diarization.infer.commands import tune_files
    from dalsegno.importing.speakers import open_model

    thresholds, others = _thresholds_among(settings)
    result = tune_files(
        model,
        embedding,
        corpus_config(data, others),
        out,
        split=split,
        collar=collar,
        skip_overlap=skip_overlap,
        device=device,
        settings=thresholds,
        open_model=open_model,
    )
    _print_pipeline(result, as_json)


@app.command
def simulate(
    data: Place,
    *settings: str,
    out: Path,
    count: int = 100,
    seconds: float = 60,
    min_speakers: int = 2,
    max_speakers: int = 4,
    turn_seconds: float = 3,
    pause_seconds: float = 0.5,
    overlap: float = 0.25,
    reuse: bool = False,
    seed: int = 0,
    split: Split = "train",
    as_json: Json = False,
) -> None:
    """Make labelled conversations from recordings of one speaker each.

    Example: dalsegno diarization simulate voices --count 500 --out talks/train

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
        reuse: Use a speaker's audio again once it runs out, for long conversations.
        seed: The same seed gives the same conversations.
        split: Whose speakers to use. val holds out the same ones as embedding training does.
    """
    from dalsegno.config.layers import Layer, build_config
    from dalsegno.families.diarization.config.data import corpus_config
    from dalsegno.families.diarization.data import simulate as simulation

    flags = _given(
        count=count,
        seconds=seconds,
        min_speakers=min_speakers,
        max_speakers=max_speakers,
        turn_seconds=turn_seconds,
        pause_seconds=pause_seconds,
        overlap=overlap,
        reuse=reuse,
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
    picture: bool = False,
    out: Path | None = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Give the diarization and Jaccard error rates, for each recording and pooled.

    Example: dalsegno diarization score test.rttm turns --uem test.uem --collar 0.25

    Args:
        reference: An RTTM file, Audacity's labels, or a folder of either.
        hypothesis: The same for the system's output.
        uem: The regions to score, as a file or a folder. By default all time.
        map_on_scored: Pair speakers without the collars and skipped overlap, as pyannote.metrics
            does. By default they count, as in NIST's md-eval.
        picture: Draw the reference against the hypothesis, as NAME.scored.png.
        out: The folder for the pictures; by default the hypothesis's.
    """
    from dalsegno.families.diarization.evaluate.scoring import score_files

    folder = out or (hypothesis if hypothesis.is_dir() else hypothesis.parent)
    result = score_files(
        reference,
        hypothesis,
        uem,
        collar=collar,
        skip_overlap=skip_overlap,
        map_on_scored=map_on_scored,
        pictures=folder if picture or out else None,
        overwrite=overwrite,
    )
    if as_json:
        print_json(result)
        return
    rows = [
        [name, f"{each['speech_seconds']:.2f} s", *(f"{each[key]:.2%}" for key in _COLUMNS)]
        for name, each in [*result["files"].items(), ("all", result)]
    ]
    print_table(["recording", "speech", *_COLUMNS], rows)
    if picture or out:
        print(f"The pictures are in {folder}.")


def _print_pipeline(result: dict[str, Any], as_json: bool) -> None:
    print_result(result, as_json=as_json)
    if not as_json:
        command = ["dalsegno", "diarization", "run", result["model"], "AUDIO", "--out", "turns"]
        print(f"Next: {shlex.join(command)}")


def _thresholds_among(words: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The thresholds.* settings, and the rest."""
    settings = [word for word in words if re.match(r"thresholds?\.[\w.]*=", word)]
    return settings, [word for word in words if word not in settings]


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
