"""Graphcore's mini DALL-E: `train.py --config NAME`, with the sections of `configs.yml`."""

import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dalsegno.compat.devices import launched_processes, visible_gpus
from dalsegno.compat.flags import Flags
from dalsegno.compat.foreign import Count, Foreign, Number, Text, Whole, read_mapping
from dalsegno.compat.origins import needs_import
from dalsegno.compat.translation import Options, Translation, Weights
from dalsegno.config.layers import COMMAND_LINE
from dalsegno.errors import InputError, suggest
from dalsegno.importing.stated import Stated
from dalsegno.importing.torch_files import open_weights_file

_VALUES = """config config-file batch-size gradient-accumulation replication-factor
    device-iterations epochs random-seed optimizer learning-rate lr-scheduler weight-decay
    loss-scaling hidden-size text-seq-len num-hidden-layers num-attention-heads dim-head ff-dropout
    attn-dropout loss-img-weight attn-types input-folder bpe-path dataloader-workers vae_path
    vqgan_model_path vqgan_config_path checkpoint-output-dir checkpoint-save-steps
    pretrained-checkpoint wandb-project-name wandb-run-name profile-dir executable-cache-dir
    ipus-per-replica embedding-ipu-id cls-ipu-id embedding-serialization-factor"""
_SWITCHES = """fp16 compile-only enable-als sandwich-norm generated-data synthetic-data
    truncate-captions byteio async-dataloader wandb enable-rts optimizer-state-offchip
    stochastic-rounding enable-half-partials enable-half-first-order-momentum"""
_LISTS = "layers-per-ipu matmul-proportion"

_DEFAULTS = {
    "random_seed": 42,
    "optimizer": "Adam",
    "sandwich_norm": False,
    "attn_types": "full",
    "checkpoint_save_steps": 1000,
    "wandb_project_name": "miniDALL-E",
}
_SHAPES = {
    "hidden_size": "model.width",
    "text_seq_len": "model.text_length",
    "num_hidden_layers": "model.layers",
    "num_attention_heads": "model.heads",
    "dim_head": "model.head_width",
}
_WARM_UP = {"per_epoch": True, "warmup": "20%", "min_lr": 0.0}
_SCHEDULES: dict[str, dict[str, Any]] = {
    "constant": {"name": "constant", **_WARM_UP, "milestones": []},
    "multi_step": {"name": "multi_step", **_WARM_UP, "milestones": ["60%"], "gamma": 0.1},
    "ReduceLROnPlateau": {
        "name": "plateau",
        "per_epoch": False,
        "warmup": 0,
        "milestones": [],
        "gamma": 0.5,
        "patience": 10,
        "cooldown": 10,
        "min_lr": 1e-6,
    },
}
_REASONS = {
    "it tunes an IPU": (
        *("device_iterations", "stochastic_rounding", "enable_half_*", "matmul_proportion"),
        *("embedding_serialization_factor", "executable_cache_dir", "profile_dir"),
    ),
    "it places layers on IPUs; to split them over GPUs, see train.strategy=pipeline": (
        *("layers_per_ipu", "ipus_per_replica", "*_ipu_id"),
    ),
    "to shard the optimizer's state, see train.strategy=fsdp": (
        *("enable_rts", "optimizer_state_offchip"),
    ),
    "fp16 always has an automatic loss scale": ("loss_scaling", "enable_als"),
    "pictures are encoded once, and workers always load ahead": ("byteio", "async_dataloader"),
    "a Weights & Biases run is named after its folder": ("wandb_run_name",),
    "--wandb is off": ("wandb_project_name",),
    "the data is noise": ("input_folder",),
    "only a VQGAN file needs it": ("vqgan_config_path",),
}


def translate(arguments: Sequence[str], options: Options) -> list[Translation]:
    foreign = _read(arguments)
    for reason, patterns in _REASONS.items():
        foreign.ignore(reason, *patterns)
    preset = "image/dalle" if foreign.get("bpe_path", Text) else "image/dalle-clip-vocab"
    translation = Translation(foreign, options, {"preset": preset})
    _folder(translation)
    if (checkpoint := foreign.get("pretrained_checkpoint", Text, "")).endswith(".pt"):
        keys = (*_SHAPES, "sandwich_norm", "attn_types", "*_dropout")
        foreign.ignore("the checkpoint gives the architecture", *keys)
        if Path(checkpoint).is_file():
            _lay_stored_weight(translation, Path(checkpoint))
    else:
        _model(translation)
    _training(translation)
    _data(translation)
    _weights(translation)
    if foreign.get("compile_only", bool):
        translation.only_checks = True
        translation.set("train.compile", True)
    return [translation]


def _read(arguments: Sequence[str]) -> Foreign:
    flags = Flags("dalle")
    for name in _VALUES.split():
        flags.add_argument(f"--{name}")
    for name in _SWITCHES.split():
        flags.add_argument(f"--{name}", nargs="?", const=True)
    for name in _LISTS.split():
        flags.add_argument(f"--{name}", nargs="+")
    given = flags.given(arguments)

    foreign = Foreign()
    foreign.lay(_DEFAULTS, None)
    name, file = given.pop("config", None), given.pop("config_file", None)
    path = Path(file or "configs.yml")
    if name is not None or file is not None or path.is_file():
        if not path.exists():
            remedy = "Run the command in its folder, or name it with --config-file."
            raise InputError("there is no such file", path=path, remedy=remedy)
        foreign.lay(*_section(path, name or "unit_test"))
    foreign.lay(given, COMMAND_LINE)
    return foreign


def _section(path: Path, name: str) -> tuple[dict[str, Any], Path, dict[str, int]]:
    content, lines = read_mapping(path)
    sections = {str(key): value for key, value in content.items() if isinstance(value, dict)}
    if name not in sections:
        raise InputError(f"it has no section {name!r}", path=path, remedy=suggest(name, sections))
    # A key that `<<: *anchor` brings is written in the anchor's section.
    written = [key for key in lines if key.startswith(f"{name}.")]
    nearest_last = sorted(written, key=lambda key: -key.count("<<"))
    return sections[name], path, {key.rpartition(".")[2]: lines[key] for key in nearest_last}


def _folder(translation: Translation) -> None:
    foreign, options = translation.foreign, translation.options
    folder = foreign.get("checkpoint_output_dir", Text)
    translation.out = options.out or Path(folder or "output/ckpt")
    if folder != "" or options.out or foreign.get("compile_only", bool):
        return
    if launched_processes() is not None:
        cause = "checkpoint_output_dir is empty, and several processes need a folder to share"
        raise foreign.error("checkpoint_output_dir", cause, "Name one, or pass --out.")
    translation.out = Path(tempfile.gettempdir(), f"dalsegno-{uuid.uuid4().hex[:12]}")
    translation.notes.append(
        f"checkpoint_output_dir is empty, so the run is in the temporary folder {translation.out}, "
        "and the same command starts a new one. To keep and continue it, name a folder."
    )


def _lay_stored_weight(translation: Translation, checkpoint: Path) -> None:
    """Graphcore's code keeps the loss's weight with the architecture, so the file's one wins."""
    key = "loss_img_weight"
    with open_weights_file(checkpoint) as content:
        stored = Stated(content, checkpoint)["hparams"].get(key, float, 7.0)
    if translation.foreign.get(key, Number, stored) != stored:
        note = f"As in Graphcore's code, the checkpoint's {key} is used: {stored:g}."
        translation.notes.append(note)
    translation.foreign.lay({key: stored}, checkpoint)


def _model(translation: Translation) -> None:
    foreign = translation.foreign
    translation.copy("", _SHAPES, Whole)
    translation.copy("", {"sandwich_norm": "model.sandwich_norm"}, bool)
    kinds = [kind.strip() for kind in foreign.get("attn_types", Text, "full").split(",")]
    translation.set("model.attention", kinds, "attn_types")
    rates = {key: foreign.get(key, Number) for key in ("attn_dropout", "ff_dropout")}
    translation.copy("", dict.fromkeys(rates, "model.dropout"), Number)
    if None not in rates.values() and len(set(rates.values())) > 1:
        foreign.discard("attn_dropout", "there is one dropout rate, which ff_dropout sets")


def _training(translation: Translation) -> None:
    foreign = translation.foreign
    replicas = foreign.get("replication_factor", Count, 1)
    passes = foreign.get("gradient_accumulation", Count, 1) * replicas
    translation.set_batch(foreign.get("batch_size", Count, 1), passes, "batch_size")
    # With too few GPUs, one process accumulates the same batch.
    if launched_processes() is None and 1 < replicas <= visible_gpus():
        translation.set("train.processes", replicas)
    translation.set("train.precision", "fp16" if foreign.get("fp16", bool) else "fp32")
    translation.copy("", {"loss_img_weight": "task.image_weight"}, Number)
    translation.set("task.caption_dropout", 0.0)
    counts = {
        "epochs": "train.epochs",
        "random_seed": "train.seed",
        "checkpoint_save_steps": "checkpoint.every",
    }
    translation.copy("", counts, Whole)

    translation.choose("optimizer", "optim.model.name", {"Adam": "adam", "AdamW": "adamw"})
    rates = {"learning_rate": "optim.model.lr", "weight_decay": "optim.model.weight_decay"}
    translation.copy("", rates, Number)
    schedule = foreign.choice("lr_scheduler", _SCHEDULES, _SCHEDULES["constant"])
    translation.set_all("optim.model.schedule", schedule)
    if schedule["name"] == "plateau":
        translation.set("validate.every", "1 epoch")
    if foreign.get("wandb", bool):
        translation.copy("", {"wandb_project_name": "log.wandb_project"}, Text)


def _data(translation: Translation) -> None:
    foreign = translation.foreign
    modes = [mode for mode in ("generated", "synthetic") if foreign.get(f"{mode}_data", bool)]
    if len(modes) > 1:
        cause = "generated_data and synthetic_data exclude each other"
        raise foreign.error("synthetic_data", cause, "Keep one of them.")
    if modes:
        translation.set("data.mode", modes[0])
    else:
        translation.copy("", {"input_folder": "data.path"}, Text)
        translation.require_data("Pass --input-folder, or --generated-data to train on noise.")
    translation.copy("", {"dataloader_workers": "data.workers"}, Whole)
    if foreign.get("bpe_path", Text):
        translation.copy("", {"bpe_path": "text.tokenizer"}, Text)
    truncates = foreign.get("truncate_captions", bool)
    translation.set("text.overlong", "truncate" if truncates else "refuse")


def _weights(translation: Translation) -> None:
    foreign = translation.foreign

    def path_of(key: str) -> Path | None:
        return Path(text) if (text := foreign.get(key, Text)) else None

    def options(**keys: str) -> dict[str, Path]:
        return {name: path for name, key in keys.items() if (path := path_of(key))}

    if path_of("vae_path"):
        cause = "vae_path names a discrete VAE, and only VQGANs are supported"
        raise foreign.error("vae_path", cause, "Pass --vqgan_model_path instead.")
    if checkpoint := path_of("pretrained_checkpoint"):
        origin = Weights(checkpoint, options(tokenizer="bpe_path"))
        translation.origin, translation.resumes = origin, True
        if checkpoint.is_file():  # a dalle_N.pt holds its own VQGAN
            translation.models["vqgan.path"] = origin
    if vqgan := path_of("vqgan_model_path"):
        config = options(config="vqgan_config_path") if needs_import(Weights(vqgan)) else {}
        translation.models["vqgan.path"] = Weights(vqgan, config)
    if translation.origin is None and "data.mode" not in translation.values:
        translation.needs["vqgan.path", "vqgan.untrained.picture_size"] = InputError(
            "no VQGAN was given, and none is downloaded",
            remedy="Pass --vqgan_model_path with a run of image/vqgan, or with taming's "
            "checkpoint and --vqgan_config_path.",
        )
