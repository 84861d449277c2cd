"""The commands of the speech family."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from dalsegno.cli.common import Device, Json, format_value, print_json, print_table
from dalsegno.errors import InputError

if TYPE_CHECKING:
    from dalsegno.families.speech.infer import SpeechEncoder

app = App(
    name="speech",
    help="""Use a pre-trained speech encoder.

Example: dalsegno speech extract runs/tera talk.flac --out features""",
)


@app.command
def extract(
    model: Path,
    /,
    *audio: Path,
    out: Path,
    layers: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write each recording's features as a .npy array of (layers, frames, width).

    Example: dalsegno speech extract runs/tera talk.flac more-audio --out features --layers 2,3

    Args:
        model: A run or a model folder.
        audio: Audio files, folders or lists.
        out: The folder to write to. It mirrors the folders of the audio.
        layers: The layers to keep, such as 0,3, or -1 for the last. All by default.
    """
    chosen = None if layers is None else _layer_numbers(layers)
    result = _load(model, device).extract(*audio, out=out, layers=chosen)
    if as_json:
        print_json(result)
        return
    files = result["files"]
    print(
        f"Wrote {files[0] if len(files) == 1 else f'{len(files):,} files under {out}'}: "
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
    """Score a linear head on the frozen encoder, on the same one untrained, and on a filterbank.

    Example: dalsegno speech probe runs/apc --train train.csv --test test.csv --label digit

    Args:
        model: A run or a model folder.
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
    prefixes = {"encoder": "", "untrained encoder": "untrained_", "filterbank": "filterbank_"}
    rows = [[name, f"{result[prefix + metric]:.1%}"] for name, prefix in prefixes.items()]
    print_table(["features", metric.replace("_", " ")], rows)
    print(f"Layer weights: {format_value([round(each, 3) for each in result['layer_weights']])}")


def _load(path: Path, device: str) -> "SpeechEncoder":
    from dalsegno.engine.loading import load_model_of_kind
    from dalsegno.families.speech.infer import SpeechEncoder

    return load_model_of_kind(path, SpeechEncoder, device)


def _layer_numbers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise InputError(
            f"--layers is {text!r}", remedy="Write whole numbers between commas, as in 0,3."
        ) from None
