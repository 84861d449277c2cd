"""The commands of the codec family."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cyclopts import App

from dalsegno.cli.common import Device, Job, Json, Place, print_json, wrote
from dalsegno.outputs import NEW_JOB

app = App(
    name="codec",
    help="""Turn audio into codes and back, or change its voice.

Example: dalsegno codec encode runs/dac talk.flac --out talk.dsc""",
)


@app.command
def encode(
    model: Path,
    audio: Place,
    /,
    *,
    out: Path,
    bitrate: float | None = None,
    tokens: bool = False,
    collapse: bool = False,
    parquet: bool = False,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write audio as a bit-packed code file, or as tokens of (frames, stages) in .npy or parquet.

    Example: dalsegno codec encode runs/dac talk.flac --out talk.dsc --bitrate 3000

    Args:
        model: A run, a model folder, or Mimi, EnCodec or DAC on Hugging Face, like kyutai/mimi.
        audio: An audio file, or whatever --data takes.
        out: The file to write, or the folder. A name that ends in .npy or .parquet gets tokens.
        bitrate: Use at most this many bits a second. By default all stages.
        tokens: Write each item as .npy tokens.
        collapse: Write tokens with each run of equal frames as one.
        parquet: Write one table, as a folder of parts. The same command continues it.
    """
    from dalsegno.families.codec.infer.files import encode_files, load_codec

    codec = load_codec(model, device)
    result = encode_files(
        codec,
        audio,
        out,
        bitrate=bitrate,
        tokens=tokens,
        collapse=collapse,
        parquet=parquet,
        job=job,
    )
    size = f"at {result['bitrate']:g} bit/s, {result['bytes']:,} bytes"
    _report(result, out, f"codes {size}", as_json)


@app.command
def decode(
    model: Path,
    codes: Place,
    /,
    *,
    out: Path,
    voice: Path | None = None,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Restore audio with its original rate and length. A tokenizer gives .npy features instead.

    Example: dalsegno codec decode runs/dac talk.dsc --out talk-decoded.wav

    Args:
        model: The model that made the codes.
        codes: A code file, .npy tokens, a folder of them, or a token table.
        out: The file to write, or the folder.
        voice: FAcodec: a recording to take the timbre from, not the pitch. Tokens need one.
    """
    from dalsegno.families.codec.infer.files import decode_files, load_codec

    result = decode_files(load_codec(model, device), codes, out, voice, job=job)
    content = "audio"
    if result["output"] == "features":
        kinds = [f"{name} in columns {a} to {b - 1}" for name, (a, b) in result["columns"].items()]
        content = f"features, not audio, as this model is a tokenizer ({', '.join(kinds)})"
    _report(result, out, content, as_json)


@app.command
def convert(
    model: Path,
    audio: Place,
    /,
    *,
    voice: Path,
    out: Path,
    job: Job = NEW_JOB,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Say a recording again in another voice. A small model moves the timbre, but not the pitch.

    Example: dalsegno codec convert runs/facodec talk.flac --voice anna.wav --out as-anna.wav

    Args:
        model: A run or a model folder of codec/facodec.
        audio: An audio file, or whatever --data takes.
        voice: A recording of the voice to use. A few seconds are enough.
        out: The file to write, or the folder.
    """
    from dalsegno.families.codec.infer.files import convert_files, load_codec

    result = convert_files(load_codec(model, device), audio, voice, out, job=job)
    _report(result, out, f"audio in the voice of {voice.name}", as_json)


def _report(result: Mapping[str, Any], out: Path, content: str, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    print(f"{wrote(result, out)}: {result['seconds']:,.1f} s of {content}.")
