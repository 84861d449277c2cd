"""Amphion's `bins/codec/train.py`: a JSON5 config for FAcodec, RepCoco or VQVAE."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dalsegno.compat.amphion.data_sets import translate_data
from dalsegno.compat.amphion.facodec import translate_facodec
from dalsegno.compat.amphion.tokenizers import translate_repcoco, translate_vqvae
from dalsegno.compat.devices import launched_processes
from dalsegno.compat.flags import Flags
from dalsegno.compat.foreign import Count, Foreign, Text, Whole
from dalsegno.compat.origins import needs_import, run_holding
from dalsegno.compat.translation import Options, Translation, Weights
from dalsegno.errors import InputError
from dalsegno.importing.json5_files import read_chain

_MODEL_TYPES = {
    "FAcodec": translate_facodec,
    "RepCoco": translate_repcoco,
    "VQVAE": translate_vqvae,
}
_PRECISIONS = {"no": "fp32", "bf16": "bf16", "fp16": "fp16"}
_CHECKPOINT = re.compile(r"(?:FAcodec_)?epoch[-_]\d+_step[-_](\d+)(?:_loss-.*|\.pth)", re.ASCII)
_EVERY_CHECKPOINT = 1_000_000
_FRAMES_PER_SECOND = 50
_REASONS = {
    "Amphion's codec trainers do not read it": (
        *("exp_name", "train.ddp", "train.epochs", "train.num_train_steps"),
        *("train.total_training_steps", "train.sampler.*", "train.keep_checkpoint_max"),
    ),
    "the engine decides": ("device", "train.dataloader.*", "train.run_eval"),
    "checkpoints go by steps; see checkpoint.every": ("train.save_checkpoint_stride",),
}


def translate(arguments: Sequence[str], options: Options) -> list[Translation]:
    given = _flags().given(arguments)
    foreign = read_config(Path(given["config"]))
    translate_model = foreign.choice("model_type", _MODEL_TYPES, None)
    if translate_model is None:
        remedy = f"Add one of: {', '.join(_MODEL_TYPES)}."
        raise InputError("it has no model_type", path=given["config"], remedy=remedy)
    for reason, patterns in _REASONS.items():
        foreign.ignore(reason, *patterns)
    translation = translate_model(foreign, options)
    folder = Path(foreign.get("log_dir", Text, "."), given["exp_name"])
    translation.out = options.out or folder
    translate_data(translation, given.get("dataset", []))
    _training(translation)
    _origin(translation, given)
    if "log_level" in given:
        translation.set("log.level", given["log_level"])
    return [translation]


def read_config(path: Path) -> Foreign:
    foreign = Foreign()
    for file, values, lines in read_chain(path):
        foreign.lay(values, file, lines)
    return foreign


def _flags() -> Flags:
    flags = Flags("amphion")
    flags.add_argument("--config", required=True)
    flags.add_argument("--exp_name", required=True)
    flags.add_argument("--resume", action="store_true")
    flags.add_argument("--resume_type", choices=["resume", "finetune", ""])
    flags.add_argument("--checkpoint", "--resume_from_ckpt_path")
    flags.add_argument("--log_level", type=str.lower, choices=["debug", "info", "warning", "error"])
    flags.add_argument("--dataset", action="append")
    return flags


def _training(translation: Translation) -> None:
    foreign = translation.foreign
    counts = {
        "log_interval": "log.every",
        "save_interval": "checkpoint.every",
        "train.random_seed": "train.seed",
        "train.save_summary_steps": "log.every",
        "train.save_checkpoints_steps": "checkpoint.every",
        "train.save_checkpoints_backup_steps": "checkpoint.keep_every",
        "train.valid_interval": "validate.every",
    }
    translation.copy("", counts, Whole)
    if kept := foreign.get("train.keep_last", list[Whole]):
        keep = kept[0] if kept[0] > 0 else _EVERY_CHECKPOINT
        translation.set("checkpoint.keep", keep, "train.keep_last")
    if foreign.get("train.max_epoch", Whole, 0) > 0:
        translation.copy("train", {"max_epoch": "train.epochs"}, Whole)
        foreign.ignore("train.max_epoch sets the length", "train.max_steps")
    elif foreign.get("train.max_steps", Whole, 0) > 0:
        translation.copy("train", {"max_steps": "train.steps"}, Whole)
    _batch(translation, foreign)

    if (trackers := foreign.get("train.tracker", list[Text] | Text)) is not None:
        translation.set("log.tensorboard", "tensorboard" in trackers)
        if "wandb" in trackers:
            translation.set("log.wandb_project", translation.out.absolute().name)
    # `accelerate launch --mixed_precision` passes its choice on in this variable.
    precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "").lower()
    if precision in _PRECISIONS:
        translation.set("train.precision", _PRECISIONS[precision])


def _batch(translation: Translation, foreign: Foreign) -> None:
    passes = foreign.get("train.gradient_accumulation_step", Count, 1) * (launched_processes() or 1)
    is_tokenizer = translation.start["preset"] != "codec/facodec"
    if is_tokenizer and foreign.get("train.use_dynamic_batchsize", bool):
        _dynamic_batch(translation, foreign, passes)
        return
    if (size := foreign.get("train.batch_size", Count)) is not None:
        translation.set_batch(size, passes, "train.batch_size")
    keys = ("train.max_tokens", "train.max_sentences", "train.use_dynamic_batchsize")
    foreign.ignore("batches have a fixed size", *keys)
    if is_tokenizer:
        translation.set("data.batch_frames", None)


def _dynamic_batch(translation: Translation, foreign: Foreign, passes: int) -> None:
    foreign.ignore("batches are dynamic", "train.batch_size")
    clips, frames = (foreign.get(f"train.max_{unit}", Count) for unit in ("sentences", "tokens"))
    if clips is not None:
        translation.set_batch(clips, passes, "train.max_sentences")
    if frames is None:
        return
    if "data.mix" not in translation.values:
        translation.set("data.batch_frames", frames * passes, "train.max_tokens")
        return
    # Only batches of a fixed size each have the shares of a mix.
    translation.set("data.batch_frames", None)
    config = translation.native()[1].model_dump()
    seconds = config["data"]["crop_seconds"] or config["data"]["clip_seconds"]
    fitting = max(int(frames / (seconds * _FRAMES_PER_SECOND)), 1)
    if clips is None or fitting < clips:
        translation.set_batch(fitting, passes, "train.max_tokens")
        translation.notes.append(
            f"Mixed data has batches of a fixed size: {fitting} clips of up to {seconds:g} s, "
            "which is what train.max_tokens has room for."
        )


def _origin(translation: Translation, given: dict[str, Any]) -> None:
    kind = given.get("resume_type")
    named = Path(given["checkpoint"]) if given.get("checkpoint") else None
    translation.resumes = kind != "finetune" and bool(kind or named or given.get("resume"))
    path = named or translation.out
    if translation.resumes or named:
        newest = _newest_checkpoint(path)
        named = named if newest is None or run_holding(path) else newest
    if kind == "finetune" and named is None:
        raise InputError("there is nothing to fine-tune", remedy="Name a model with --checkpoint.")
    if named is not None:
        is_foreign = needs_import(Weights(named))
        options = {**_import_options(translation), "config": Path(given["config"])}
        translation.origin = Weights(named, options if is_foreign else {})


def _newest_checkpoint(experiment: Path) -> Path | None:
    """In an experiment folder that Amphion wrote."""
    paths = [*experiment.glob("*epoch*"), *experiment.glob("checkpoint/*epoch*")]
    steps = {path: int(match[1]) for path in paths if (match := _CHECKPOINT.fullmatch(path.name))}
    return max(steps, key=steps.__getitem__, default=None)


def _import_options(translation: Translation) -> dict[str, Any]:
    """A tokenizer's weights say neither which network feeds it, nor how its features are scaled."""
    if translation.start["preset"] == "codec/facodec":
        return {}
    config = translation.native()[1].model_dump()
    if "speech" not in config["model"]["features"]:
        return {}
    teacher = {key: config["teacher"][key] for key in ("name", "layer")}
    settings = [f"teacher.{key}={value}" for key, value in teacher.items() if value is not None]
    if not config["augment"]["mel_stretch"]:  # the preset's would need a Whisper teacher
        settings.append("augment.mel_stretch=0")
    if not config["model"]["standardize"]:
        return {"overrides": [*settings, "model.standardize=false"]}
    keys = ("model.representation_stat_mean_var_path", "model.coco.whisper_stats_path")
    path = next(filter(None, (translation.foreign.get(key, Text) for key in keys)), None)
    # Where it is not under the current folder, the import looks around the config.
    is_here = path is not None and Path(path).is_file()
    return {"overrides": settings} | ({"statistics": Path(path)} if path and is_here else {})
