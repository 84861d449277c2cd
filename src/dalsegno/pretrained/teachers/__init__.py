"""Speech networks that a config names: from Hugging Face, a folder, or a run of ours.

A recipe uses one in three steps:

    survey:          facts["teacher"] = describe_teacher(name)
    __init__:        self.teacher = Frozen(build_teacher(facts["teacher"]))
    frozen_weights:  teacher_weights(name, self.teacher.network)

Only the first and the last read the named source. The name `untrained` needs none.
"""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from dalsegno import catalog
from dalsegno.config.networks import UNTRAINED, TeacherName
from dalsegno.engine.load.loading import is_stored_model, load_model
from dalsegno.errors import InputError
from dalsegno.pretrained.speech import KINDS
from dalsegno.pretrained.teachers import public
from dalsegno.pretrained.teachers.base import Layout, SpeechStates, Teacher
from dalsegno.pretrained.teachers.own import STORED_FAMILY, StoredTeacher, UntrainedTeacher
from dalsegno.pretrained.teachers.public import PublicTeacher, WhisperTeacher

__all__ = [
    "UNTRAINED",
    "Layout",
    "PublicTeacher",
    "SpeechStates",
    "Teacher",
    "TeacherName",
    "WhisperTeacher",
    "build_teacher",
    "describe_teacher",
    "teacher_weights",
]

_CLASSES: dict[str, type[Teacher]] = {
    UNTRAINED: UntrainedTeacher,
    **dict.fromkeys(KINDS, PublicTeacher),
    "whisper": WhisperTeacher,
}


def describe_teacher(name: str, *, last_state: int | None = None, logits: bool = False) -> Layout:
    """All that `build_teacher` needs, as JSON.

    State 0 is the input of the first layer, and state k the output of layer k. With `last_state`,
    later layers are neither built nor run. With `logits`, the teacher must have a CTC head.

    >>> describe_teacher("runs/apc", last_state=1)["last_state"]
    1
    """
    if name == UNTRAINED:
        layout: Layout = {"kind": UNTRAINED, "layers": UntrainedTeacher.LAYERS}
    elif is_stored_model(Path(name)):
        layout = _describe_stored(Path(name))
    else:
        layout = public.describe(name)
    if last_state is not None and not 0 <= last_state <= layout["layers"]:
        raise InputError(
            f"{name} has no state {last_state}",
            remedy=f"Choose a layer from 0 to {layout['layers']}.",
        )
    if logits and name != UNTRAINED and not layout.get("has_ctc_head"):
        raise InputError(
            f"{name} has no CTC head to label frames with",
            remedy="Name a recogniser, such as facebook/wav2vec2-base-960h.",
        )
    last = layout["layers"] if last_state is None or logits else last_state
    return {**layout, "last_state": last, "logits": logits}


def build_teacher(layout: Layout) -> Teacher:
    """The network with random weights. Nothing is downloaded.

    >>> teacher = Frozen(build_teacher(describe_teacher("runs/apc")))
    """
    if str(layout.get("kind")).startswith(STORED_FAMILY):
        return StoredTeacher(layout)
    if layout.get("kind") not in _CLASSES:
        raise InputError(
            f"{layout.get('kind')!r} is no known kind of speech network", remedy="Upgrade Dalsegno."
        )
    return _CLASSES[layout["kind"]](layout)


def teacher_weights(name: str, teacher: Teacher) -> Mapping[str, Tensor] | None:
    """The named source's weights for `teacher.load_state_dict`, or None for `untrained`.

    >>> teacher = build_teacher(describe_teacher("runs/apc"))
    >>> teacher.load_state_dict(teacher_weights("runs/apc", teacher))
    <All keys matched successfully>
    """
    if name == UNTRAINED:
        return None
    if is_stored_model(Path(name)):
        weights = load_model(Path(name)).state_dict(prefix="encoder.")
    else:
        weights = public.read_weights(name, teacher.layout)
    wanted = teacher.state_dict()
    if missing := [key for key in wanted if key not in weights]:
        raise InputError(
            f"{name} lacks {len(missing)} of the teacher's weights, such as {missing[0]}",
            remedy="Name the complete model that the run started with.",
        )
    return {key: weights[key] for key in wanted}


def _describe_stored(folder: Path) -> Layout:
    model = load_model(folder)
    kind = catalog.name_of("MODELS", type(model))
    if not kind.startswith(STORED_FAMILY):
        raise InputError(
            f"it holds a {kind} model, and a teacher must be a speech model",
            path=folder,
            remedy="Name a run of one of the speech presets.",
        )
    layout = {"kind": kind, "config": model.config.model_dump(mode="json")}
    return {**layout, "layers": StoredTeacher.layer_count(model)}
