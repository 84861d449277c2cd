"""`dalsegno import`: other tools' weights."""

import json
import shlex
from pathlib import Path

import dalsegno
from dalsegno.cli.common import Json, print_json


def import_weights(
    file: Path,
    /,
    *settings: str,
    out: Path,
    config: Path | None = None,
    tokenizer: Path | None = None,
    statistics: Path | None = None,
    actions: Path | None = None,
    as_json: Json = False,
) -> None:
    """Make a model folder of another tool's weights, without running code from the file.

    It recognises s3prl, pyannote.audio's models and pipelines, WeSpeaker, CAM++, ONNX speaker
    embeddings, taming's VQGAN, Graphcore's DALL-E, ACTOR and Amphion's VQVAE, RepCoco and FAcodec.

    Example: dalsegno import result/pretrain/tera/states-1000000.ckpt --out models/tera

    Args:
        file: The weights, or a checkpoint's folder.
        settings: Any key=value that the file cannot state, such as teacher.name for Amphion.
        out: The model folder to write.
        config: The config of taming, ACTOR or Amphion, if it does not lie beside the weights.
        tokenizer: DALL-E: the YouTokenToMe or CLIP merges file that it was trained with.
        statistics: Amphion: the file with the mean and std of a tokenizer's features.
        actions: ACTOR: a text file with the name of one action on each line.
    """
    result = dalsegno.import_weights(
        file,
        out=out,
        config=config,
        tokenizer=tokenizer,
        statistics=statistics,
        actions=actions,
        overrides=settings,
    )
    if as_json:
        print_json(result)
        return
    model = result["model"]
    use = [model if word == "MODEL" else word for word in result["usage"]]
    print(f"{model} holds a {result['kind']} model with {result['parameters']:,} parameters.")
    for note in result["notes"]:
        print(note)
    print(f"Use it:       {shlex.join(['dalsegno', *use])}")
    if result["preset"] is None:
        return
    train = ["train", result["preset"], "--from", model, "--data", "DATA", "--out", "RUN"]
    for key, value in result["fine_tuning_settings"].items():
        train.append(f"{key}={value if isinstance(value, str) else json.dumps(value)}")
    print(f"Fine-tune it: {shlex.join(['dalsegno', *train])}")
