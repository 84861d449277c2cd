"""ACTOR's `checkpoint_EEEE.pth.tar`, a bare state dict, with the `opt.yaml` of its run."""

import re
from typing import Any

from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import Body
from dalsegno.families.motion.data.benchmarks import HUMANACT12_ACTIONS
from dalsegno.families.motion.data.poses import FEATURES_PER_JOINT
from dalsegno.importing.conversion import Conversion, Format, Request, build_recipe
from dalsegno.importing.stated import Stated
from dalsegno.importing.weights import Rules, Weights, under
from dalsegno.media.motion.smpl import read_smpl_skeleton, smpl_skeleton
from dalsegno.media.text import read_text

_NETWORKS = {
    "transformer": ("transformer", "transformer"),
    "gru": ("gru", "gru"),
    "transgru": ("transformer", "gru"),
    "grutrans": ("gru", "transformer"),
}
_WHOLE_CLIPS, _RANDOM_LENGTHS = -1, -2
_STAND_IN_NOTE = (
    "It is on a stand-in for SMPL's skeleton. For the real one, add data.skeleton=SMPL_NEUTRAL.pkl."
)

_ATTENTION: Rules = {
    "query_key_value.weight": "in_proj_weight",
    "query_key_value.bias": "in_proj_bias",
    "output": "out_proj",
}
_ENCODER_LAYER: Rules = {
    **under("attention", "self_attn", _ATTENTION),
    "attention_norm": "norm1",
    "feed_forward.expand": "linear1",
    "feed_forward.contract": "linear2",
    "feed_forward_norm": "norm2",
}
_DECODER_LAYER: Rules = {
    **_ENCODER_LAYER,
    **under("latent_attention", "multihead_attn", _ATTENTION),
    "latent_attention_norm": "norm2",
    "feed_forward_norm": "norm3",
}
_RECURRENCE: Rules = {"recurrence.input": "feats_embedding", "recurrence.gru": "gru"}
_ENCODERS: dict[str, Rules] = {
    "transformer": {
        "mean_tokens.weight": "muQuery",
        "variance_tokens.weight": "sigmaQuery",
        "input": "skelEmbedding",
        **under("layers.*", "seqTransEncoder.layers.*", _ENCODER_LAYER),
    },
    "gru": {**_RECURRENCE, "mean": "mu", "log_variance": "var"},
}
_DECODERS: dict[str, Rules] = {
    "transformer": {
        "action_biases.weight": "actionBiases",
        **under("layers.*", "seqTransDecoder.layers.*", _DECODER_LAYER),
        "output": "finallayer",
    },
    "gru": {**_RECURRENCE, "output": "final_layer"},
}


def _recognizes(content: Stated) -> bool:
    weights = Weights.of(content)
    marks = ("encoder.skelEmbedding", "encoder.feats_embedding", "encoder.fully_connected")
    return any(mark in weights for mark in marks)


def _convert(content: Stated, request: Request) -> Conversion:
    weights, stated = Weights.of(content), _options(request)
    stated.require(modeltype="cvae", activation="gelu", ablation=None)
    encoder, decoder = _NETWORKS[stated.choice("archiname", list(_NETWORKS))]
    width = stated.get("latent_dim", int)
    network = {
        "encoder": encoder,
        "decoder": decoder,
        "width": width,
        "layers": stated.get("num_layers", int),
        "heads": 4,
        "standardize": False,
        "pose": _pose(stated),
    }
    for side, stack in [("encoder", "seqTransEncoder"), ("decoder", "seqTransDecoder")]:
        if network[side] == "transformer":
            network["inner_width"] = weights.sizes(f"{side}.{stack}.layers.0.linear1.weight", 2)[0]
    config = request.configure("motion/actor", {"model": network, "data": _lengths(stated)})

    if decoder == "transformer":
        count = weights.sizes("decoder.actionBiases", 2)[0]
    else:  # its input is the latent code, the action and the time
        count = weights.sizes("decoder.feats_embedding.weight", 2)[1] - width - 1
    actions, notes = _actions(count, stated, request)
    data = config.data
    if data.skeleton is None:
        notes.append(_STAND_IN_NOTE)
    body = Body(
        skeleton=read_smpl_skeleton(data.skeleton) if data.skeleton else smpl_skeleton(),
        unit_metres=data.unit_metres or 1.0,
        up_axis=data.up_axis or "-y",  # its data sets are in a camera's axes
    )
    facts = {"body": body.model_dump(mode="json"), "actions": actions}
    model = build_recipe(config, facts).model
    rules = {
        **under("encoder", "encoder", _ENCODERS[encoder]),
        **under("decoder", "decoder", _DECODERS[decoder]),
    }
    positions = [f"{side}.sequence_pos_encoder.pe" for side in ("encoder", "decoder")]
    weights.fill(model, rules, unused=positions)
    # A fine-tuned checkpoint's name has the first epochs and the added ones.
    epochs = re.findall(r"(?:checkpoint|orig|added)_(\d{1,9})", request.file.name)
    return Conversion(model, config, facts, epochs=sum(map(int, epochs)), notes=notes)


def _options(request: Request) -> Stated:
    path = request.config or request.file.with_name("opt.yaml")
    if request.config is None and not path.exists():
        raise InputError(
            "it is an ACTOR checkpoint, and there is no opt.yaml beside it",
            path=request.file,
            remedy="Name its run's opt.yaml with --config.",
        )
    return Stated.from_yaml(path)


def _pose(stated: Stated) -> dict[str, Any]:
    representation = stated.choice("pose_rep", list(FEATURES_PER_JOINT))
    pose = {
        "representation": representation,
        # Positions hold the root's path already, so ACTOR gives them no row for it.
        "translation": stated.get("translation", bool) and representation != "xyz",
        "global_rotation": stated.get("glob", bool) or representation == "xyz",
        "align_heading": False,
        "shortest_rotations": representation not in ("rotquat", "rotvec"),
    }
    if not pose["global_rotation"]:
        pose["fixed_rotation"] = stated.get("glob_rot", list[float])
    return pose


def _lengths(stated: Stated) -> dict[str, Any]:
    frames = stated.get("num_frames", int)
    if frames not in (_WHOLE_CLIPS, _RANDOM_LENGTHS):
        return {"frames": frames}
    limits = {
        "min_frames": stated.get("min_len", int, -1),
        "max_frames": stated.get("max_len", int, -1),
    }
    given = {key: limit for key, limit in limits.items() if limit > 0}
    return {"length": "whole" if frames == _WHOLE_CLIPS else "random", **given}


def _actions(count: int, stated: Stated, request: Request) -> tuple[list[str], list[str]]:
    """The names in the order of their labels, and any notes."""
    if request.actions is not None:
        names = [line.strip() for line in read_text(request.actions).split("\n") if line.strip()]
        if len(names) != count or len(set(names)) != count:
            raise InputError(
                f"it has {len(set(names))} different names on {len(names)} lines, "
                f"and the model knows {count} actions",
                path=request.actions,
                remedy="Give each action's name on a line, in the order of their labels.",
            )
        return names, []
    if stated.get("dataset", str, "") == "humanact12" and count == len(HUMANACT12_ACTIONS):
        return list(HUMANACT12_ACTIONS), []
    note = f"Its actions are called 0 to {count - 1}. To name them, pass --actions FILE."
    return [str(label) for label in range(count)], [note]


FORMAT = Format("actor", "ACTOR's .pth.tar", _recognizes, _convert, {"config", "actions"})
