"""s3prl's `run_pretrain.py`: a runner config, a model config, and the `-o` string."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dalsegno.compat.devices import visible_gpus
from dalsegno.compat.flags import Flags
from dalsegno.compat.foreign import Foreign, Text, Whole
from dalsegno.compat.origins import run_holding
from dalsegno.compat.s3prl.checkpoints import lay_checkpoint
from dalsegno.compat.s3prl.overrides import parse_overrides
from dalsegno.compat.s3prl.runner import translate_runner
from dalsegno.compat.s3prl.upstreams import PRESETS, preset_of, translate_upstream
from dalsegno.compat.translation import Options, Translation, Weights
from dalsegno.config.layers import COMMAND_LINE
from dalsegno.engine.load.loading import stored_config
from dalsegno.errors import InputError
from dalsegno.runs.checkpoint import is_checkpoint

_FILES = {"args.config": "config_runner.yaml", "args.upstream_config": "config_model.yaml"}
_STATE_FILE = re.compile(r"states-(epoch-)?(\d+)\.ckpt", re.ASCII)


def translate(arguments: Sequence[str], options: Options) -> list[Translation]:
    given = _flags().given(arguments)
    overrides = parse_overrides(given.pop("override", "none"))
    foreign = Foreign()
    foreign.lay(given, COMMAND_LINE, under="args")
    foreign.lay(overrides, "-o")

    out, origin = _folder_and_origin(foreign, options)
    is_ours = origin is not None and (is_checkpoint(origin) or run_holding(origin) is not None)
    stored: set[str] = set()
    if origin is not None and origin.is_file():
        stored = lay_checkpoint(foreign, origin)
    for key, name in _FILES.items():
        if key in stored:
            foreign.ignore("as in s3prl, the checkpoint's own config is used", key)
        elif named := foreign.get(key, Text):
            foreign.lay_file(Path(named))
        elif not is_ours and (usual := _usual_file(foreign, name, origin)):
            foreign.lay_file(usual)
    if origin is not None and "args.override" in stored:
        foreign.lay(parse_overrides(foreign.get("args.override", Text)), origin)
    foreign.lay(overrides, "-o")
    preset = foreign.choice("args.upstream", PRESETS, None)

    if origin is not None and is_ours:
        translation = Translation(foreign, options, _config_of(origin))
    else:
        translation = Translation(foreign, options, {"preset": preset or preset_of(foreign)})
        translation.set("train.seed", 1337)
    translation.out = out
    if origin is not None:
        translation.origin, translation.resumes = Weights(origin), True
    translate_upstream(translation)
    translate_runner(translation)
    _devices(translation)
    translation.copy("args", {"seed": "train.seed"}, Whole)
    return [translation]


def _flags() -> Flags:
    flags = Flags("s3prl")
    for short, name in {
        "u": "upstream",
        "c": "config",
        "g": "upstream_config",
        "n": "expname",
        "p": "expdir",
        "e": "past_exp",
        "o": "override",
    }.items():
        flags.add_argument(f"-{short}", f"--{name}")
    flags.add_argument("-a", "--auto_resume", action="store_true")
    flags.add_argument("--seed")
    flags.add_argument("--device")
    flags.add_argument("--multi_gpu", action="store_true")
    return flags


def _folder_and_origin(foreign: Foreign, options: Options) -> tuple[Path, Path | None]:
    """`-a` matters only for s3prl's own checkpoints: a run of ours always continues."""
    folder, name, past = (
        foreign.get(f"args.{key}", Text) for key in ("expdir", "expname", "past_exp")
    )
    out = options.out or (
        Path(folder) if folder else Path("result/pretrain", name) if name else None
    )
    origin = Path(past) if past else None
    resumes_unasked = foreign.get("args.auto_resume", bool)
    if origin is None:
        if out is None:
            raise InputError("the run has no name", remedy="Pass -n NAME or -p FOLDER.")
        return out, _newest_state_file(out) if resumes_unasked else None

    if not origin.exists():
        # A checkpoint that a job script names is deleted once the run has newer ones.
        if (run := run_holding(origin.parent.parent)) is None:
            raise InputError("there is no such file or folder", path=origin, remedy="Check -e.")
        origin = run
    if (run := run_holding(origin)) is not None:
        return out or run, origin if is_checkpoint(origin) else run
    origin = _newest_state_file(origin) or origin
    return out or origin.parent, origin


def _newest_state_file(folder: Path) -> Path | None:
    """The file that is named after an epoch is the last of its run."""
    matches = filter(None, (_STATE_FILE.fullmatch(path.name) for path in folder.glob("*.ckpt")))
    newest = max(matches, key=lambda match: (bool(match[1]), int(match[2])), default=None)
    return folder / newest[0] if newest else None


def _usual_file(foreign: Foreign, name: str, origin: Path | None) -> Path | None:
    """The copy beside a checkpoint, or else the upstream's own in a checkout of s3prl."""
    folders = [] if origin is None else [origin.parent]
    if upstream := foreign.get("args.upstream", Text):
        folders.append(Path("pretrain", upstream))
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _config_of(origin: Path) -> dict[str, Any]:
    config = dict(stored_config(origin) or {})
    if not str(config.get("preset")).startswith("speech/"):
        raise InputError("it is not a speech run", path=origin, remedy="Check -e.")
    del config["recipe"]  # naming a recipe would count as trusting its code
    return config


def _devices(translation: Translation) -> None:
    foreign = translation.foreign
    if (device := foreign.get("args.device", Text)) is not None:
        kind, _, index = device.partition(":")
        if index not in ("", "0"):
            remedy = f"Pass --device {kind}, with CUDA_VISIBLE_DEVICES={index} before the command."
            raise foreign.error("args.device", f"--device {device} names one GPU", remedy)
        translation.set("train.device", kind, "args.device")
    if foreign.get("args.multi_gpu", bool):
        # DataParallel splits each batch, so the batch stays what it is.
        gpus = max(visible_gpus(), 1)
        translation.set("train.processes", gpus)
        micro_batch = translation.current("train.micro_batch_size")
        if gpus > 1 and isinstance(micro_batch, int):
            translation.set("train.micro_batch_size", max(micro_batch // gpus, 1))
