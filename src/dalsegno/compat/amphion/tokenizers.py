"""The keys of `model_type: VQVAE` and `RepCoco`."""

from pathlib import Path

from dalsegno.compat.foreign import Count, Foreign, Number, Text, Whole
from dalsegno.compat.translation import Options, Translation
from dalsegno.importing.amphion_configs import vevo_settings
from dalsegno.importing.json5_files import require_named_file
from dalsegno.importing.stated import Stated

_CODEBOOK = {
    "codebook_size": "model.codebook_size",
    "codebook_dim": "model.code_width",
    "num_quantizers": "model.stages",
}
_STACK = {
    "vocos_dim": "model.width",
    "vocos_intermediate_dim": "model.inner_width",
    "vocos_num_layers": "model.layers",
}
_COCO_PRESETS = {
    "content_style": "codec/repcoco",
    "content": "codec/repcoco-content",
    "style": "codec/repcoco-style",
}
_IS_VEVO = {"amphion": False, "vevo": True}
_FROM_TEACHER = "the teacher decides; see teacher.name and teacher.layer"
_REASONS = {
    _FROM_TEACHER: (
        *("model.representation_sample_rate", "model.cond_sample_rate", "model.coco.whisper_dim"),
        *("model.repcodec.hidden_size", "model.repcodec.*_channels", "model.repcodec.code_dim"),
    ),
    "the features' statistics are measured on your data": ("model.*_path",),
    "each kind of feature has its own, fixed front end": ("preprocess.*",),
    "as in Amphion, the rate falls with the inverse square root of the step whatever this says": (
        "train.lr_scheduler",
    ),
}


def translate_vqvae(foreign: Foreign, options: Options) -> Translation:
    is_ema = foreign.choice("model.repcodec.repcodec_type", _IS_VEVO, False)
    foreign.ignore("Amphion reads model.repcodec.repcodec_type", "model.repcodec_type")
    preset = "codec/vqvae-ema" if is_ema else "codec/vqvae"
    translation = Translation(foreign, options, {"preset": preset})
    if is_ema:
        translation.set_all("model", vevo_settings(_vevo_layout(foreign)))
        foreign.ignore("the file at config_path lays out Vevo's network", "model.repcodec.*")
    else:
        translation.copy("model.repcodec", _CODEBOOK | _STACK, Whole)
        translation.copy("model.repcodec", {"codebook_num": "model.stages"}, Whole)
        foreign.ignore("Amphion never uses these layers", "model.repcodec.downsample_scale")
    translation.copy("model", {"use_norm_feat": "model.standardize"}, bool)
    foreign.expect("model", {"representation_type": "hubert"})
    _shared(translation, sample_rate=16_000)
    return translation


def _vevo_layout(foreign: Foreign) -> Stated:
    key = "model.repcodec.config_path"
    if (name := foreign.get(key, Text)) is None:
        remedy = "Set it to the YAML that lays out Vevo's network."
        raise foreign.error("model.repcodec.repcodec_type", f"{key} is missing", remedy)
    _, config, line = foreign.entries[key]
    return Stated.from_yaml(require_named_file(key, name, Path(config or ""), line))


def translate_repcoco(foreign: Foreign, options: Options) -> Translation:
    preset = foreign.choice("model.coco.coco_type", _COCO_PRESETS, "codec/repcoco")
    translation = Translation(foreign, options, {"preset": preset})
    shapes = {"hidden_size": "model.latent_width", "downsample_rate": "model.downsample"}
    translation.copy("model.coco", _CODEBOOK | shapes, Whole)
    translation.copy("model.coco", {"use_normed_whisper": "model.standardize"}, bool)
    translation.copy("model.coco.encoder", _STACK, Whole)
    # The decoder mirrors the encoder.
    mirrored = {name: translation.current(native) for name, native in _STACK.items()}
    foreign.expect("model.coco.decoder", mirrored)
    foreign.expect("model.coco", {"chromagram_dim": 24, "quantizer_type": "fvq"})
    _shared(translation, sample_rate=24_000)
    return translation


def _shared(translation: Translation, *, sample_rate: int) -> None:
    foreign = translation.foreign
    for reason, patterns in _REASONS.items():
        foreign.ignore(reason, *patterns)
    translation.copy("train.adam", {name: f"optim.model.{name}" for name in ("lr", "eps")}, Number)
    translation.copy("train.adam", {"weight_decay": "optim.model.weight_decay"}, Number)
    translation.copy("train.adam", {"betas": "optim.model.betas"}, list[Number])
    translation.copy("train", {"lr_warmup_steps": "optim.model.schedule.warmup"}, Whole)
    samples = foreign.get("preprocess.max_length", Count)
    if foreign.get("preprocess.random_crop", bool) and samples:
        rate = foreign.get("preprocess.sample_rate", Count, sample_rate)
        translation.set("data.crop_seconds", samples / rate, "preprocess.max_length")
    else:
        foreign.discard("preprocess.max_length", "preprocess.random_crop is off")
