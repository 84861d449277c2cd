"""The commands of the speech family."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from dalsegno.cli.common import (
    Device,
    Job,
    Json,
    Overwrite,
    Place,
    format_value,
    print_json,
    print_table,
    wrote,
)
from dalsegno.errors import InputError
from dalsegno.outputs import NEW_JOB

if TYPE_CHECKING:
    from dalsegno.families.speech.models.base import SpeechModel
    from dalsegno.families.speech.models.recognizer import Recognizer

app = App(
    name="speech",
    help="""Use a speech model: transcribe, align, prepare data, classify, extract or probe.

Example: dalsegno speech transcribe openai/whisper-tiny talk.flac --out transcripts""",
)


@app.command
def transcribe(
    model: Path,
    /,
    *audio: Place,
    out: Path,
    language: str | None = None,
    task: Literal["transcribe", "translate"] | None = None,
    precision: Literal["int8", "fp32"] | None = None,
    hotwords: Path | None = None,
    beam: int | None = None,
    lm: Path | None = None,
    diarize: Path | None = None,
    voice_filter: Annotated[bool, Parameter(negative="--no-voice-filter")] = True,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write NAME.txt, .srt, .vtt and .json, with timed words, for recordings of any length.

    Example: dalsegno speech transcribe openai/whisper-tiny talk.flac --out transcripts

    Args:
        model: A CTC or Whisper model: a run, a folder or a Hub name.
        audio: Audio files, or anything that --data takes.
        out: The folder to write to. It mirrors the folders of the audio.
        language: Whisper: what is spoken, or auto. By default the model's own, or else auto.
        task: Whisper: translate gives English.
        precision: By default int8 on an x86 processor, and otherwise fp32.
        hotwords: A file of names and terms to favour, one on each line.
        beam: How many texts the search follows. By default 1, or more for --hotwords and --lm.
        lm: CTC: a language model as an ARPA file, or plain text to build one from.
        diarize: A diarization pipeline, to say who speaks.
        voice_filter: Leave out what is not speech. Turn it off for singing.
    """
    from dalsegno.families.speech.infer.transcription import Diarizer, transcribe_files
    from dalsegno.families.speech.models.transcribing.hotwords import read_hotwords
    from dalsegno.storage import digest_file

    hotwords, lm = hotwords and hotwords.expanduser(), lm and lm.expanduser()
    terms = read_hotwords(hotwords) if hotwords else []
    recognizer = _load_recognizer(model, device, language, task)
    options: dict[str, Any] = {
        "precision": precision,
        "beam": beam,
        "hotwords": terms,
        "voice_filter": voice_filter,
    }
    transcriber = recognizer.transcriber(**options, lm=lm)
    options |= {"language": language, "task": task}
    options["lm"] = digest_file(lm) if lm and lm.is_file() else None
    diarizer = None
    if diarize is not None:
        from dalsegno.families.diarization.infer.commands import open_diarizer
        from dalsegno.importing.speakers import open_model

        pipeline, turns = open_diarizer(diarize.expanduser(), device, open_model)
        diarizer, options["diarize"] = Diarizer(turns, pipeline.location), pipeline.identity()
    result = transcribe_files(
        recognizer,
        transcriber,
        audio,
        out.expanduser(),
        diarizer=diarizer,
        options=options,
        inputs=[hotwords, lm],
        job=job,
    )
    if as_json:
        print_json(result)
    else:
        print(f"{wrote(result, out)}, for {result['seconds']:,.1f} s of audio.")


@app.command
def align(
    model: Path,
    /,
    *audio: Place,
    out: Path,
    language: str | None = None,
    precision: Literal["int8", "fp32"] | None = None,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Time each word of the text beside a recording, and write NAME.srt and NAME.json.

    Example: dalsegno speech align nvidia/parakeet-ctc-0.6b talk.flac --out aligned

    Args:
        model: A CTC or Whisper model: a run, a folder or a Hub name.
        audio: Audio files with NAME.txt beside them, or anything that --data takes.
        out: The folder to write to. It mirrors the folders of the audio.
        language: Whisper: what is spoken. By default it is found from the audio and the text.
        precision: By default int8 on an x86 processor, and otherwise fp32.
    """
    from dalsegno.families.speech.infer.alignment import align_files

    result = align_files(
        _load_recognizer(model, device, language),
        audio,
        out.expanduser(),
        options={"language": language},
        precision=precision,
        job=job,
    )
    if as_json:
        print_json(result)
    else:
        unspoken = f"{result['unspoken']:,} of the {result['words']:,} words are not spoken"
        print(f"{wrote(result, out)}; {unspoken}.")


@app.command
def prepare(
    model: Path,
    data: Place,
    /,
    *,
    out: Path,
    longest: float = 30.0,
    language: str | None = None,
    precision: Literal["int8", "fp32"] | None = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Turn recordings with subtitles, a text or neither into a list of checked clips.

    Example: dalsegno speech prepare nvidia/parakeet-ctc-0.6b recordings --out corpus

    Args:
        model: A CTC or Whisper model that knows the language: a run, a folder or a Hub name.
        data: Anything that --data takes.
        out: The folder for clips.csv, rejected.csv and report.html. A killed job continues there.
        longest: Longer recordings are cut at pauses, into clips of at most so many seconds.
        language: Whisper: what is spoken. By default it is found from the audio and the texts.
        precision: By default int8 on an x86 processor, and otherwise fp32.
    """
    from dalsegno.escaping import escape_name
    from dalsegno.families.speech.infer.preparation import prepare_corpus

    result = prepare_corpus(
        _load_recognizer(model, device, language),
        data,
        out.expanduser(),
        options={"language": language},
        precision=precision,
        longest=longest,
        overwrite=overwrite,
    )
    if as_json:
        print_json(result)
        return
    for file, correction in result["corrected"].items():
        print(f"Corrected {escape_name(file)}: {correction}.")
    sources = ", ".join(f"{count:,} {source}" for source, count in result["sources"].items())
    print(f"Kept {result['clips']:,} clips, {result['seconds'] / 60:,.1f} minutes: {sources}.")
    for heading, key in {"Set aside": "rejected", "Passed over": "passed_over"}.items():
        for reason, count in result[key].items():
            print(f"{heading}: {reason} ({count:,}).")
    print(f"Pass {out / 'clips.csv'} to --data. {out / 'report.html'} plays the worst clips.")


@app.command
def classify(
    model: Path,
    /,
    *audio: Place,
    out: Path | None = None,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Give each recording a label.

    Example: dalsegno speech classify runs/commands new-audio --out labels.csv

    Args:
        model: A classifier: a run, a folder or a Hub name.
        audio: Audio files, or anything that --data takes.
        out: A .csv file, or a folder for a NAME.json with every class. By default they are printed.
    """
    from dalsegno.engine.load.loading import load_model_of_kind
    from dalsegno.families.speech.infer.labelling import label_files
    from dalsegno.families.speech.models.classifier import Classifier

    classifier = load_model_of_kind(model, Classifier, device)
    out = out and out.expanduser()
    result = label_files(classifier, audio, out, job=job)
    if as_json:
        print_json(result)
    elif out is None:
        rows = [list(row.values()) for row in result["labels"]]
        print_table(["audio", "label", "probability"], rows)
    else:
        print(f"{wrote(result, out)}.")


@app.command
def extract(
    model: Path,
    /,
    *audio: Place,
    out: Path,
    layers: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write each recording's features as a .npy array of (layers, frames, width).

    Example: dalsegno speech extract runs/tera talk.flac more-audio --out features --layers 2,3

    Args:
        model: A speech model: a run, a folder or a Hub name.
        audio: Audio files, or anything that --data takes.
        out: The folder to write to. It mirrors the folders of the audio.
        layers: The layers to keep, such as 0,3, or -1 for the last. All by default.
    """
    chosen = None if layers is None else _layer_numbers(layers)
    result = _load(model, device).extract(*audio, out=out, layers=chosen, **asdict(job))
    if as_json:
        print_json(result)
        return
    print(
        f"{wrote(result, out)}: "
        f"layers {', '.join(map(str, result['layers']))} of width {result['width']}, "
        f"{result['frames_per_second']:g} frames a second."
    )


@app.command
def probe(
    model: Path,
    /,
    *,
    train: Path,
    test: Path,
    label: str,
    ctc: bool = False,
    epochs: int = 20,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a linear head on the frozen encoder, on it before training, and on a filterbank.

    Example: dalsegno speech probe runs/apc --train train.csv --test test.csv --label digit

    Args:
        model: A speech model: a run, a folder or a Hub name.
        train: A list with a path column and the label column, to fit the head on.
        test: A list with the same columns, to score it on.
        label: The column to predict.
        ctc: The column holds transcripts: report character error, not accuracy.
        epochs: With --ctc, the passes over the training list.
    """
    encoder = _load(model, device)
    result = encoder.probe(train=train, test=test, label=label, ctc=ctc, epochs=epochs)
    if as_json:
        print_json(result)
        return
    metric = "character_error" if ctc else "accuracy"
    start = f"untrained ({result['start']})"
    prefixes = {"encoder": "", start: "untrained_", "filterbank": "filterbank_"}
    scores = {name: result[prefix + metric] for name, prefix in prefixes.items()}
    rows = [[name, f"{score:.1%}"] for name, score in scores.items() if score is not None]
    print_table(["features", metric.replace("_", " ")], rows)
    if result["change"]:
        print(f"Training: {result['change']['summary']}")
    print(f"Layer weights: {format_value([round(each, 3) for each in result['layer_weights']])}")


def _load(path: Path, device: str) -> "SpeechModel":
    from dalsegno.engine.load.loading import load_model_of_kind
    from dalsegno.families.speech.models.base import SpeechModel

    return load_model_of_kind(path, SpeechModel, device, wanted="speech")


def _load_recognizer(
    model: Path,
    device: str,
    language: str | None,
    task: Literal["transcribe", "translate"] | None = None,
) -> "Recognizer":
    from dalsegno.engine.load.loading import load_model_of_kind
    from dalsegno.families.speech.models.recognizer import Recognizer
    from dalsegno.families.speech.models.whisper import Whisper

    recognizer = load_model_of_kind(model, Recognizer, device, wanted="CTC or Whisper")
    if isinstance(recognizer, Whisper):
        recognizer.set_prompt(language, task)
    elif language or task:
        raise InputError(
            "it is not Whisper, so it has no --language or --task",
            path=model,
            remedy="Leave them out.",
        )
    return recognizer


def _layer_numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise InputError(
            f"--layers is {text!r}", remedy="Write whole numbers between commas, as in 0,3."
        ) from None
