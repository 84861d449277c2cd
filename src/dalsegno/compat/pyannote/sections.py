"""The keys of a composed config: protocol, task, model, optimizer, scheduler and trainer."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from dalsegno.compat.devices import launched_processes, visible_gpus
from dalsegno.compat.foreign import Count, Foreign, Number, Text, Whole
from dalsegno.compat.pyannote.augmentation import translate_augmentation
from dalsegno.compat.translation import Options, Translation, Weights
from dalsegno.errors import InputError

T = TypeVar("T")

_EMBEDDING = "diarization/embedding"
_SEGMENTATION = "diarization/segmentation"
_PRESETS = {
    "SpeakerDiarization": _SEGMENTATION,
    "Segmentation": _SEGMENTATION,
    "VoiceActivityDetection": "diarization/vad",
    "OverlappedSpeechDetection": "diarization/overlap",
    "MultiLabelSegmentation": "diarization/multilabel",
    "SpeakerEmbedding": _EMBEDDING,
    "SupervisedRepresentationLearningWithArcFace": _EMBEDDING,
}
_SEGMENTERS = {"PyanNet": "sincnet", "SSeRiouSS": "ssl", "Pretrained": None}
_EMBEDDERS = {"XVectorMFCC": "mfcc", "XVectorSincNet": "sincnet", "Pretrained": None}
_TEACHERS = {
    "WAVLM_BASE": "microsoft/wavlm-base",
    "WAVLM_BASE_PLUS": "microsoft/wavlm-base-plus",
    "WAVLM_LARGE": "microsoft/wavlm-large",
    "WAV2VEC2_BASE": "facebook/wav2vec2-base",
    "WAV2VEC2_LARGE": "facebook/wav2vec2-large",
    "HUBERT_BASE": "facebook/hubert-base-ls960",
    "HUBERT_LARGE": "facebook/hubert-large-ll60k",
}
_SCHEDULES = {
    "CosineAnnealingWarmRestarts": "cosine",
    "CyclicLR": "cyclic",
    "ReduceLROnPlateau": "plateau",
}
_DEVICES = {"auto": "auto", "cpu": "cpu", "gpu": "cuda", "cuda": "cuda", "mps": "mps"}
_PRECISIONS = {
    **dict.fromkeys(("32", "32-true"), "fp32"),
    **dict.fromkeys(("16", "16-mixed"), "fp16"),
    **dict.fromkeys(("bf16", "bf16-mixed"), "bf16"),
}
_MINUTES = {"weeks": 7 * 24 * 60, "days": 24 * 60, "hours": 60, "minutes": 1, "seconds": 1 / 60}
_REASONS = {
    "as in pyannote, scheduler.max_lr sets the rate": ("optimizer.lr",),
    "it does not change what the network computes": ("model.lstm.monolithic",),
    "to mix chunks, add a Mix augmentation": ("task.overlap.*",),
    "an epoch and a validation always cover all the data": (
        *("trainer.limit_*_batches", "trainer.overfit_batches"),
    ),
    "runs are deterministic unless train.deterministic is off": (
        *("trainer.deterministic", "trainer.benchmark"),
    ),
    "trainer.max_steps sets the length": ("trainer.max_epochs",),
    "the engine decides": (
        *("task.pin_memory", "task.cache", "trainer._target_", "trainer.enable_*", "trainer.min_*"),
        *("trainer.strategy", "trainer.num_sanity_val_steps", "trainer.detect_anomaly"),
        *("trainer.profiler", "trainer.reload_dataloaders_every_n_epochs"),
        *("trainer.sync_batchnorm", "trainer.use_distributed_sampler"),
    ),
    "it sets up Hydra, which is not used": ("hydra.*", "hydra/*"),
}


def translate_sections(foreign: Foreign, options: Options) -> Translation:
    for reason, patterns in _REASONS.items():
        foreign.ignore(reason, *patterns)
    preset = _target(foreign, "task", _PRESETS)
    translation = Translation(foreign, options, {"preset": preset})
    _data(translation)
    batch = _embedding_task(translation) if preset == _EMBEDDING else _chunk_task(translation)
    _model(translation)
    _optimizer(translation)
    _scheduler(translation)
    passes = foreign.get("trainer.accumulate_grad_batches", Count, 1) * _processes(translation)
    translation.set_batch(batch, passes, "task.batch_size")
    _trainer(translation)
    translate_augmentation(translation)
    return translation


def _target(foreign: Foreign, group: str, known: Mapping[str, T]) -> T:
    """What the group's class stands for. Its name is only compared, never imported."""
    key = f"{group}._target_"
    target = foreign.get(key, Text, "")
    for name, meaning in known.items():
        if target.rpartition(".")[2].lower() == name.lower():
            return meaning
    cause = f"the {group} {target!r} has no counterpart here" if target else f"there is no {group}"
    if group == "model" and target in (*_SEGMENTERS, *_EMBEDDERS):
        cause = f"the model {target} does not suit this task"
    raise foreign.error(key, cause, f"Pass {group}= with one of: {', '.join(known)}.")


def _data(translation: Translation) -> None:
    foreign = translation.foreign
    if not foreign.get("protocol", Text):
        raise InputError("protocol is not set", remedy="Pass protocol=Database.Task.Protocol.")
    translation.copy("", {"protocol": "data.protocol"}, Text)
    if registries := foreign.get("registry", Text):
        translation.set("data.registries", [path.strip() for path in registries.split(",")])
    translation.copy("task", {"num_workers": "data.workers"}, Whole)
    if foreign.keys_in("preprocessor"):
        _target(foreign, "preprocessor", {"LowerTemporalResolution": None})
        key = "preprocessor.resolution"
        translation.set("data.resolution_seconds", foreign.get(key, Number, 0.1), key)


def _chunk_task(translation: Translation) -> int:
    foreign, preset = translation.foreign, translation.start["preset"]
    seconds = {"duration": "task.chunk_seconds", "warm_up": "task.warm_up_seconds"}
    translation.copy("task", seconds, Number)
    translation.copy("task", {"weight": "task.weight"}, Text)
    if balance := foreign.get("task.balance", list[Text] | Text):
        translation.set("task.balance", [balance] if isinstance(balance, str) else balance)
    if preset == "diarization/multilabel":
        translation.copy("task", {"classes": "task.classes"}, list[Text])
    if preset == _SEGMENTATION:
        for unit in ("chunk", "frame"):  # null counts them, or leaves the powerset out
            key = f"task.max_speakers_per_{unit}"
            translation.set(f"task.speakers_per_{unit}", foreign.get(key, Whole), key)
    return foreign.get("task.batch_size", Count, 32)


def _embedding_task(translation: Translation) -> int:
    foreign = translation.foreign
    numbers = {"duration": "task.chunk_seconds", "margin": "task.margin_degrees"}
    translation.copy("task", {**numbers, "scale": "task.scale"}, Number)
    key = "task.min_duration"
    shortest = foreign.get(key, Number)
    translation.set("task.min_chunk_seconds", shortest, key)
    translation.set("task.min_turn_seconds", shortest or translation.current("task.chunk_seconds"))
    chunks = foreign.get("task.num_chunks_per_class", Count, 1)
    translation.set("task.chunks_per_speaker", chunks)
    return chunks * foreign.get("task.num_classes_per_batch", Count, 32)


def _model(translation: Translation) -> None:
    foreign = translation.foreign
    is_embedding = translation.start["preset"] == _EMBEDDING
    encoder = _target(foreign, "model", _EMBEDDERS if is_embedding else _SEGMENTERS)
    if encoder is None:
        translation.origin = Weights(Path(foreign.get("model.checkpoint", Text, "???")))
        foreign.ignore("the checkpoint gives the architecture", "model.*")
        return
    translation.set("model.encoder", encoder)
    foreign.expect("model", {"sample_rate": 16_000, "num_channels": 1, "sincnet.stride": 10})
    if is_embedding:
        translation.copy("model", {"dimension": "model.embedding_width"}, Whole)
        return
    foreign.expect("model.lstm", {"bidirectional": True})
    shapes = {
        "lstm.hidden_size": "model.width",
        "linear.hidden_size": "model.linear_width",
        "linear.num_layers": "model.linear_layers",
    }
    translation.copy("model", shapes, Whole)
    key = "model.lstm.num_layers"
    translation.set("model.layers", foreign.get(key, Whole, 4 if encoder == "ssl" else 2), key)
    key = "model.lstm.dropout"
    translation.set("model.dropout", foreign.get(key, Number, 0.0), key)
    if encoder == "ssl":
        name = foreign.get("model.wav2vec", Text, "WAVLM_BASE")
        translation.set("teacher.name", _TEACHERS.get(name, name), "model.wav2vec")
        layer = foreign.get("model.wav2vec_layer", Whole, -1)
        translation.set("model.ssl_layer", layer if layer >= 0 else None)
        is_frozen = foreign.get("model.wav2vec_frozen", bool, True)
        translation.set("train.freeze", ["encoder.network"] if is_frozen else [])


def _optimizer(translation: Translation) -> None:
    foreign = translation.foreign
    name = _target(foreign, "optimizer", {each: each.lower() for each in ("Adam", "AdamW", "Adan")})
    translation.set("optim.model.name", name)
    key = "optimizer.weight_decay"
    decay = foreign.get(key, Number, 0.01 if name == "adamw" else 0.0)
    translation.set("optim.model.weight_decay", decay, key)
    translation.copy("optimizer", {"eps": "optim.model.eps"}, Number)
    foreign.expect("optimizer", {"amsgrad": False})
    if betas := foreign.get("optimizer.betas", list[Number]):
        # adan-pytorch gives the share of the new value, where ours give that of the old.
        kept = [round(1 - beta, 12) for beta in betas] if name == "adan" else betas
        translation.set("optim.model.betas", kept, "optimizer.betas")


def _scheduler(translation: Translation) -> None:
    foreign = translation.foreign
    name = _target(foreign, "scheduler", _SCHEDULES)
    for key, native, default in (
        ("scheduler.max_lr", "optim.model.lr", 1e-3),
        ("scheduler.min_lr", "optim.model.schedule.min_lr", 1e-8),
    ):
        translation.set(native, foreign.get(key, Number, default), key)
    patience = foreign.get("scheduler.patience", Whole, 1 if name == "cosine" else 50)
    schedule: dict[str, Any] = {"name": name, "period": f"{patience} epochs", "period_growth": 1}
    if name == "cosine":
        schedule["period_growth"] = 2
    elif name == "cyclic":
        modes = {"triangular": 1.0, "triangular2": 0.5}
        schedule["gamma"] = foreign.choice("scheduler.mode", modes, 0.5)
    else:
        factor = foreign.get("scheduler.factor", Number, 0.5)
        schedule |= {"period": None, "patience": patience, "gamma": factor}
    translation.set_all("optim.model.schedule", schedule)


def _processes(translation: Translation) -> int:
    foreign = translation.foreign
    translation.choose("trainer.accelerator", "train.device", _DEVICES)
    devices = foreign.get("trainer.devices", Whole | list[Whole] | Text, "auto")
    nodes = foreign.get("trainer.num_nodes", Count, 1)
    if (launched := launched_processes()) is not None:
        return launched
    if nodes > 1:
        remedy = "Start the command on each node with torchrun or srun."
        raise foreign.error("trainer.num_nodes", f"trainer.num_nodes is {nodes}", remedy)
    if devices in ("auto", -1, "-1"):
        count = 1 if translation.values.get("train.device") == "cpu" else max(visible_gpus(), 1)
    elif isinstance(devices, list) and devices == list(range(len(devices))):
        count = len(devices)
    elif str(devices).isdecimal():
        count = int(devices)
    else:
        remedy = "Give their number, and choose them with CUDA_VISIBLE_DEVICES."
        raise foreign.error("trainer.devices", f"trainer.devices is {devices!r}", remedy)
    translation.set("train.processes", count, "trainer.devices")
    return count


def _trainer(translation: Translation) -> None:
    foreign = translation.foreign
    if foreign.get("trainer.max_steps", Whole, -1) >= 0:
        translation.copy("trainer", {"max_steps": "train.steps"}, Whole)
    elif foreign.get("trainer.max_epochs", Whole, -1) >= 0:
        translation.copy("trainer", {"max_epochs": "train.epochs"}, Whole)
    if minutes := _max_minutes(foreign):
        translation.set("train.max_minutes", minutes, "trainer.max_time")
    translation.choose("trainer.precision", "train.precision", _PRECISIONS)
    translation.copy("trainer", {"log_every_n_steps": "log.every"}, Whole)
    foreign.expect("trainer", {"gradient_clip_algorithm": "norm"})
    if foreign.get("trainer.gradient_clip_val", Number):
        translation.copy("trainer", {"gradient_clip_val": "optim.model.clip_norm"}, Number)

    # Lightning reads a whole number as batches, and a fraction as a share of the epoch.
    key = "trainer.val_check_interval"
    interval = foreign.get(key, Number, 1.0)
    epochs = foreign.get("trainer.check_val_every_n_epoch", Count, 1)
    if key in foreign.entries and isinstance(foreign.entries[key].value, int):
        accumulation = foreign.get("trainer.accumulate_grad_batches", Count, 1)
        translation.set("validate.every", max(int(interval) // accumulation, 1), key)
    else:
        translation.set("validate.every", f"{interval * epochs:g} epochs", key)
    if steps := foreign.get("trainer.fast_dev_run", Whole):
        translation.values.pop("train.epochs", None)
        translation.set("train.steps", steps)
        translation.set("validate.patience", None)


def _max_minutes(foreign: Foreign) -> float:
    """Lightning takes DD:HH:MM:SS, or the arguments of a timedelta."""
    key = "trainer.max_time"
    if (text := foreign.get(key, Text)) is None:
        return sum(
            each * foreign.get(f"{key}.{unit}", Number, 0) for unit, each in _MINUTES.items()
        )
    if not re.fullmatch(r"\d{1,9}(:\d{1,9}){3}", text.strip(), re.ASCII):
        raise foreign.error(key, f"{key} is {text!r}", "Write it as DD:HH:MM:SS.")
    days, hours, minutes, seconds = map(int, text.split(":"))
    return (days * 24 + hours) * 60 + minutes + seconds / 60
