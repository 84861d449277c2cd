"""The keys of `config_runner.yaml`."""

from dalsegno.compat.foreign import Count, Number, Text, Whole
from dalsegno.compat.translation import Translation

_DATA = "pretrain_expert.datarc"
_ACCUMULATED = {
    **dict.fromkeys(("speech/mockingjay", "speech/mockingjay-large", "speech/tera"), 4),
    "speech/distiller": 2,
}
"""s3prl's own `gradient_accumulate_steps`, for a command that gives half of its batch's shape."""
_PLAIN = {"decay_vectors": True, "schedule.name": "constant", "schedule.warmup": 0}
_OPTIMIZERS = {
    "AdamW_with_schedule": {
        "name": "adamw",
        "weight_decay": 0.01,
        "decay_vectors": False,
        "schedule.name": "linear",
        "schedule.warmup": "7%",
    },
    "Adam": {"name": "adam", "weight_decay": 0.0, **_PLAIN},
    "AdamW": {"name": "adamw", "weight_decay": 0.0, **_PLAIN},
}
_TORCH_OPTIMIZERS = {
    "Adam": _OPTIMIZERS["Adam"],
    "AdamW": {**_OPTIMIZERS["AdamW"], "weight_decay": 0.01},
}
_SCHEDULES = {
    "linear_schedule_with_warmup": "linear",
    "cosine_schedule_with_warmup": "cosine",
    "constant_decay_schedule_with_warmup": "constant",
}


def translate_runner(translation: Translation) -> None:
    _length_and_batch(translation)
    _optimizer(translation)
    _data(translation)
    counts = {
        "log_step": "log.every",
        "save_step": "checkpoint.every",
        "max_keep": "checkpoint.keep",
    }
    translation.copy("runner", counts, Whole)
    if (is_half := translation.foreign.get("runner.fp16", bool)) is not None:
        translation.set("train.precision", "fp16" if is_half else "fp32")


def _length_and_batch(translation: Translation) -> None:
    foreign = translation.foreign
    if foreign.get("runner.n_epochs", Whole, 0) > 0:
        translation.copy("runner", {"n_epochs": "train.epochs"}, Whole)
        foreign.ignore("runner.n_epochs sets the length", "runner.total_steps")
    else:
        translation.copy("runner", {"total_steps": "train.steps"}, Whole)

    source = f"{_DATA}.train_batch_size"
    size = foreign.get(source, Count)
    count = foreign.get("runner.gradient_accumulate_steps", Count)
    if size or count:
        batch = translation.current("train.batch_size")
        micro_batch = translation.current("train.micro_batch_size") or batch
        if micro_batch == "auto":
            micro_batch = batch // _ACCUMULATED.get(translation.current("preset"), 1)
        translation.set_batch(size or micro_batch, count or max(batch // micro_batch, 1), source)


def _optimizer(translation: Translation) -> None:
    foreign = translation.foreign
    if foreign.get("optimizer.name", Text) == "TorchOptim":
        optimizer = foreign.choice("optimizer.torch_optim_name", _TORCH_OPTIMIZERS, {})
    else:
        optimizer = foreign.choice("optimizer.name", _OPTIMIZERS, {})
    translation.set_all("optim.model", optimizer)
    numbers = {name: f"optim.model.{name}" for name in ("lr", "eps")}
    translation.copy("optimizer", numbers, Number)
    translation.copy("optimizer", {"betas": "optim.model.betas"}, list[Number])
    translation.copy("runner", {"gradient_clipping": "optim.model.clip_norm"}, Number)
    if translation.current("optim.model.decay_vectors") is False:
        reason = "s3prl's AdamW_with_schedule decays by 0.01 whatever this says"
        foreign.ignore(reason, "optimizer.weight_decay")
        if (share := foreign.get("optimizer.warmup_proportion", Number)) is not None:
            warmup = f"{share * 100:.6f}".rstrip("0").rstrip(".") + "%"
            translation.set("optim.model.schedule.warmup", warmup, "optimizer.warmup_proportion")
    else:
        foreign.ignore("only AdamW_with_schedule has it", "optimizer.warmup_proportion")
        translation.copy("optimizer", {"weight_decay": "optim.model.weight_decay"}, Number)
    translation.choose("scheduler.name", "optim.model.schedule.name", _SCHEDULES)
    translation.copy("scheduler", {"num_warmup_steps": "optim.model.schedule.warmup"}, Whole)


def _data(translation: Translation) -> None:
    foreign = translation.foreign
    translation.copy(_DATA, {"num_workers": "data.workers"}, Whole)
    if translation.options.data is None:
        translation.copy(_DATA, {"file_path": "data.path", "libri_root": "data.audio_root"}, Text)
        translation.copy(_DATA, {"sets": "data.sets"}, list[Text])
        if translation.current("data.path") is None:  # without length tables, read the folders
            translation.copy(_DATA, {"libri_root": "data.path"}, Text)
    keys = (f"{_DATA}.{name}" for name in ("file_path", "libri_root", "sets"))
    foreign.ignore("--data names the data", *keys)
    translation.require_data(f"Pass --data, or set {_DATA}.file_path in the runner config.")

    key = f"{_DATA}.max_timestep"
    limit = foreign.get(key, Whole)
    if limit is not None and limit > 0:
        foreign.discard(key, "long recordings are cropped, not left out")
    elif limit is not None:
        # s3prl counts frames with its log-mel front end, and samples with the others.
        counts_frames = translation.current("model.features.kind") == "log_mel"
        translation.set("data.shortest_seconds", -limit / (100 if counts_frames else 16_000), key)
