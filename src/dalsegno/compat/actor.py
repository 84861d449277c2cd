"""ACTOR's `duration_finetunning.py`: a checkpoint, with the `opt.yaml` beside it."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import dalsegno
from dalsegno.compat.flags import Flags
from dalsegno.compat.foreign import Count, Foreign, Number, Text, Whole
from dalsegno.compat.origins import needs_import
from dalsegno.compat.translation import Options, Translation, Weights
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import MAX_FRAMES
from dalsegno.runs.folder import RunFolder

logger = logging.getLogger(__name__)

_NETWORKS = {
    "transformer": ("transformer", "transformer"),
    "gru": ("gru", "gru"),
    "fc": ("fc", "fc"),
    "transgru": ("transformer", "gru"),
    "grutrans": ("gru", "transformer"),
}
_LOSSES = {"rc": "task.pose_weight", "rcxyz": "task.joints_weight", "kl": "task.kl_weight"}
_SAMPLING = {"conseq": "consecutive", "random_conseq": "random_stride", "random": "random_frames"}
_DATA_FOLDERS = {"humanact12": "data/HumanAct12Poses", "uestc": "data/uestc"}
_SMPL_FILE = Path("models/smpl/SMPL_NEUTRAL.pkl")  # where ACTOR keeps it
_EPOCHS = re.compile(r"(?:orig_(\d{1,9})_added)?_(\d{1,9})(?:\.pth|\.tar)*$", re.ASCII)
_REASONS = {
    "the run is written beside the checkpoint": ("folder", "expname"),
    "positions are compared around the root": ("vertstrans",),
    "it is not used by these losses, or lambdas gives it": ("lambda_*", "lambdas.*"),
    "the checkpoint gives it": ("num_classes", "nfeats", "njoints"),
    "every clip is used": ("num_seq_max", "debug"),
    "glob is on": ("glob_rot",),
    "the data's path is given": ("dataset", "datapath"),
    "the windows have a fixed length": ("min_len", "max_len"),
}


def translate(arguments: Sequence[str], options: Options) -> list[Translation]:
    flags = Flags("actor")
    flags.add_argument("checkpoint")
    flags.add_argument("--actions", type=Path)
    given = flags.given(arguments)
    checkpoint = Path(given.pop("checkpoint"))
    numbers = _EPOCHS.search(checkpoint.name)
    if numbers is None:
        remedy = "Name it as ACTOR does, like checkpoint_5000.pth.tar."
        raise InputError("its name has no epoch", path=checkpoint, remedy=remedy)
    foreign = Foreign()
    foreign.lay_file(checkpoint.parent / "opt.yaml")
    for reason, patterns in _REASONS.items():
        foreign.ignore(reason, *patterns)

    translation = Translation(foreign, options, {"preset": "motion/actor-durations"})
    name = f"retraincheckpoint_orig_{int(numbers[1] or 0) + int(numbers[2]):04d}"
    translation.out = options.out or checkpoint.parent / name
    translation.origin = Weights(checkpoint, {"config": checkpoint.parent / "opt.yaml", **given})
    translation.after = partial(_export_snapshots, translation.out)
    _training(translation)
    _model(translation)
    _data(translation)
    _vertices(translation)
    return [translation]


def _training(translation: Translation) -> None:
    foreign = translation.foreign
    if translation.options.size in (None, "full"):
        translation.set("train.batch_size", 20)  # ACTOR's default
    translation.copy("", {"num_epochs": "train.epochs", "batch_size": "train.batch_size"}, Count)
    translation.copy("", {"lr": "optim.model.lr"}, Number)
    translation.set("log.every", "1 epoch")
    if (snapshot := foreign.get("snapshot", Count)) is not None:
        translation.set("checkpoint.keep_every", f"{snapshot} epochs", "snapshot")
    if foreign.get("cuda", bool) is False:
        translation.set("train.device", "cpu")


def _model(translation: Translation) -> None:
    foreign = translation.foreign
    kind, _, rest = foreign.get("modelname", Text, "cvae_transformer_rc_rcxyz_kl").partition("_")
    network, *losses = rest.split("_")
    kind, network = foreign.get("modeltype", Text, kind), foreign.get("archiname", Text, network)
    losses = foreign.get("losses", list[Text], losses)
    if kind != "cvae" or network not in _NETWORKS or not set(losses) <= set(_LOSSES):
        raise foreign.error(
            "modelname",
            f"the model {'_'.join([kind, network, *losses])} has no counterpart here",
            f"It must be a cvae of {', '.join(_NETWORKS)}, with losses from {', '.join(_LOSSES)}.",
        )
    if (ablation := foreign.get("ablation", Text)) is not None:
        cause = f"the ablation {ablation} has no counterpart here"
        raise foreign.error("ablation", cause, "Use a checkpoint of the standard model.")
    foreign.expect("", {"activation": "gelu"})
    translation.set_all("model", dict(zip(("encoder", "decoder"), _NETWORKS[network], strict=True)))
    translation.copy("", {"latent_dim": "model.width", "num_layers": "model.layers"}, Whole)
    translation.copy("", {"pose_rep": "model.pose.representation"}, Text)
    switches = {"translation": "model.pose.translation", "glob": "model.pose.global_rotation"}
    translation.copy("", switches, bool)
    is_imported = translation.origin is not None and needs_import(translation.origin)
    if foreign.get("pose_rep", Text) == "xyz" and is_imported:
        # Positions hold the root's path and its rotation, whatever the switches say.
        translation.set_all("model.pose", {"translation": False, "global_rotation": True})
    elif foreign.get("glob", bool) is False:
        translation.copy("", {"glob_rot": "model.pose.fixed_rotation"}, list[Number])

    for loss, native in _LOSSES.items():
        key = f"lambdas.{loss}" if f"lambdas.{loss}" in foreign.entries else f"lambda_{loss}"
        if loss not in losses:
            translation.set(native, 0.0)
        elif (weight := foreign.get(key, Number)) is not None:
            # ACTOR sums the KL divergence over the batch, and ours is a mean.
            clips = translation.current("train.batch_size") if loss == "kl" else 1
            translation.set(native, float(f"{weight * clips:.12g}"), key)


def _data(translation: Translation) -> None:
    foreign = translation.foreign
    if translation.options.data is None:
        path = foreign.get("datapath", Text) or _DATA_FOLDERS.get(foreign.get("dataset", Text))
        if path is not None:
            translation.set("data.path", path)
    translation.require_data("Pass --data, or set datapath in opt.yaml.")
    translation.choose("sampling", "data.sampling", _SAMPLING)
    if (stride := foreign.get("sampling_step", Whole)) is not None:
        translation.set("data.stride", None if stride == -1 else stride, "sampling_step")

    frames = foreign.get("num_frames", Whole, -2)
    if frames > 0:
        translation.set("data.frames", frames, "num_frames")
    if translation.current("model.encoder") == "fc":
        translation.set("data.length", "fixed")
        translation.set("evaluate.durations", [])
        return
    if frames > 0:
        translation.set("data.length", "fixed")
        translation.notes.append(
            f"num_frames is {frames}, so as in ACTOR every window has that length. To train on "
            "varying lengths, set num_frames to -2, with min_len and max_len."
        )
        return
    translation.set("data.length", "whole" if frames == -1 else "random")
    if "num_frames" in foreign.entries:
        translation.set("data.max_frames", MAX_FRAMES)  # without max_len, the clip is the limit
    for key, native in {"min_len": "data.min_frames", "max_len": "data.max_frames"}.items():
        if (limit := foreign.get(key, Whole, -1)) > 0:
            translation.set(native, limit, key)


def _vertices(translation: Translation) -> None:
    """ACTOR's `rcxyz` is on SMPL's mesh, unless `jointstype` names a set of joints."""
    kind = translation.foreign.get("jointstype", Text)
    if kind in (None, "smpl") or translation.current("model.pose.representation") == "xyz":
        return
    if kind == "vertices" and _SMPL_FILE.is_file():
        translation.set("data.skeleton", str(_SMPL_FILE), "jointstype")
    skeleton = translation.native()[1].model_dump()["data"]["skeleton"]
    if kind != "vertices" or skeleton is None or skeleton.suffix.lower() == ".bvh":
        translation.notes.append(
            f"jointstype is {kind}, but the loss is on the skeleton's joints. For vertices, put "
            f"SMPL at {_SMPL_FILE}, or add --set data.skeleton=SMPL_NEUTRAL.pkl."
        )
        return
    weight = translation.current("task.joints_weight")
    translation.set("task.vertex_weight", 1.0 if weight is None else weight, "jointstype")
    translation.set("task.joints_weight", 0.0, "jointstype")


def _export_snapshots(stem: Path, run: Path) -> None:
    """A model folder for each snapshot and for the end, named as ACTOR names its files."""
    folder = RunFolder(run)
    record = folder.read_record()
    timeline, interval = record.timeline, record.config["checkpoint"]["keep_every"]
    for step in folder.checkpoint_steps():
        epochs = timeline.epochs_done(step)
        model = Path(f"{stem.absolute()}_added_{int(epochs):04d}")
        is_due = step == timeline.total_steps or timeline.is_due(interval, step)
        if step and is_due and epochs == int(epochs) and not model.exists():
            logger.info("Wrote %s", dalsegno.export(run, out=model, step=step))
