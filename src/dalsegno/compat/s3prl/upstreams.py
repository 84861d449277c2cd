"""The keys of `config_model.yaml`, for each kind of upstream."""

from dalsegno.compat.foreign import Count, Foreign, Number, Text, Whole
from dalsegno.compat.translation import Translation
from dalsegno.errors import InputError

PRESETS = {
    name: f"speech/{name.replace('_', '-')}"
    for name in (
        *("mockingjay", "tera", "audio_albert", "spec_augment"),
        *("apc", "vq_apc", "npc", "distiller"),
    )
}
_TEACHERS = {
    **dict.fromkeys(("hubert", "hubert_base"), "facebook/hubert-base-ls960"),
    **dict.fromkeys(("wav2vec2", "wav2vec2_base_960"), "facebook/wav2vec2-base"),
    "hubert_large_ll60k": "facebook/hubert-large-ll60k",
    "wavlm_base": "microsoft/wavlm-base",
    "wavlm_base_plus": "microsoft/wavlm-base-plus",
    "wavlm_large": "microsoft/wavlm-large",
}
_CONVOLUTIONS = "[(512,10,5)]+[(512,3,2)]*4+[(512,2,2)]*2"
_FRAMES_A_SECOND = 100


def preset_of(foreign: Foreign) -> str:
    """Without `-u`, the model config shows what it describes."""
    signs = {
        "distiller": "distiller",
        "task.mask_T": "spec_augment",
        "transformer": "mockingjay",
        "model.paras.n_blocks": "npc",
        "model.paras": "apc",
    }
    for section, upstream in signs.items():
        if foreign.keys_in(section):
            return PRESETS[upstream]
    raise InputError("no upstream was named", remedy=f"Pass -u with one of: {', '.join(PRESETS)}.")


def translate_upstream(translation: Translation) -> None:
    foreign, preset = translation.foreign, translation.start["preset"]
    if preset == "speech/distiller":
        _distiller(translation)
    elif preset in ("speech/apc", "speech/vq-apc", "speech/npc"):
        _predictive(translation, is_npc=preset == "speech/npc")
    else:
        _transformer(translation)
        _front_end(translation)
        _masks(translation)
    length = foreign.get("task.sequence_length", Whole)
    if length is not None and length > 0:
        rate = 16_000 if preset == "speech/distiller" else _FRAMES_A_SECOND
        translation.set("data.crop_seconds", length / rate, "task.sequence_length")
    elif length is not None:
        foreign.discard("task.sequence_length", "examples are always cropped, to data.crop_seconds")


def _transformer(translation: Translation) -> None:
    shapes = {
        "hidden_size": "model.width",
        "num_hidden_layers": "model.layers",
        "num_attention_heads": "model.heads",
        "intermediate_size": "model.inner_width",
    }
    numbers = {
        "hidden_dropout_prob": "model.dropout",
        "attention_probs_dropout_prob": "model.attention_dropout",
        "initializer_range": "model.initial_std",
        "layer_norm_eps": "model.norm_eps",
    }
    switches = {"share_layer": "model.share_layers", "pre_layer_norm": "model.pre_norm"}
    translation.copy("transformer", shapes, Whole)
    translation.copy("transformer", numbers, Number)
    translation.copy("transformer", switches, bool)
    translation.foreign.expect("transformer", {"hidden_act": "gelu"})
    translation.foreign.ignore("it is the model's width", "task.position_encoding_size")


def _front_end(translation: Translation) -> None:
    foreign = translation.foreign
    if foreign.keys_in("audio.kaldi"):
        translation.set("model.features.kind", "kaldi")
        foreign.expect("audio.kaldi", {"feat_type": "fbank"})
        built_in = {"frame_length": 25, "frame_shift": 10, "use_log_fbank": True, "dither": 0}
        foreign.expect("audio.kaldi.fbank", built_in)
        foreign.expect("audio.delta", {"win_length": 5})
        translation.copy("audio.kaldi.fbank", {"num_mel_bins": "model.features.bands"}, Whole)
        translation.copy("audio.kaldi.fbank", {"window_type": "model.features.window"}, Text)
        translation.copy("audio.delta", {"order": "model.features.deltas"}, Whole)
        unchosen = ("audio.kaldi.mfcc.*", "audio.kaldi.spectrogram.*")
        foreign.ignore("audio.kaldi.feat_type is fbank", *unchosen)
        foreign.ignore(
            "Kaldi's front end takes the waveform at its own level", "audio.target_level"
        )
        translation.copy("audio.cmvn", {"use_cmvn": "model.features.normalize"}, bool)
    elif foreign.keys_in("audio"):
        translation.set("model.features.kind", "log_mel")
        foreign.expect("audio", {"win_ms": 25, "hop_ms": 10, "n_freq": 201})
        foreign.expect("audio.input", {"feat_type": "mel", "log": True})
        translation.copy("audio", {"n_mels": "model.features.bands"}, Whole)
        translation.copy("audio", {"target_level": "model.features.level_db"}, Number)
        translation.copy("audio.input", {"delta": "model.features.deltas"}, Whole)
        translation.copy("audio.input", {"cmvn": "model.features.normalize"}, bool)
        translation.choose(
            "audio.target.feat_type", "task.target", {"mel": "input", "linear": "linear"}
        )
        is_linear = translation.current("task.target") == "linear"
        deltas = 0 if is_linear else translation.current("model.features.deltas") or 0
        normalizes = translation.current("model.features.normalize") is not False
        foreign.expect("audio.target", {"log": True, "delta": deltas, "cmvn": normalizes})
    elif (width := foreign.get("transformer.input_dim", Whole, -1)) > 0:  # precomputed features
        translation.set("model.features.bands", width, "transformer.input_dim")
        translation.set("model.features.deltas", 0)
    foreign.ignore("the front end gives it", "transformer.input_dim")
    foreign.ignore("the front end has no use for it", "audio.n_mfcc", "audio.*.channel")


def _masks(translation: Translation) -> None:
    foreign = translation.foreign
    translation.choose("task.loss", "task.loss", {"L1": "l1", "MSE": "mse"})
    counts = {
        "mask_consecutive_min": "task.shortest_span",
        "mask_consecutive_max": "task.longest_span",
        "num_T": "task.time_masks",
        "mask_T": "task.widest_time_mask",
        "num_F": "task.frequency_masks",
        "mask_F": "task.widest_frequency_mask",
    }
    shares = {"mask_proportion": "task.span_share", "noise_proportion": "task.noise_probability"}
    translation.copy("task", counts, Whole)
    translation.copy("task", shares, Number)
    translation.copy("task", {"mask_allow_overlap": "task.spans_overlap"}, bool)
    foreign.expect("task", {"p": 1})
    if translation.current("task.spans_overlap") is False:
        foreign.expect("task", {"mask_bucket_ratio": 1.5})
    foreign.ignore("spans may overlap", "task.mask_bucket_ratio")
    if (share := foreign.get("task.mask_frequency", Number)) is not None:
        bands = translation.current("model.features.bands") or 80
        widest = int(share * bands * (1 + (translation.current("model.features.deltas") or 0)))
        translation.set("task.frequency_masks", int(widest != 0))
        if widest:
            translation.set("task.widest_frequency_mask", widest, "task.mask_frequency")


def _predictive(translation: Translation, *, is_npc: bool) -> None:
    foreign, section = translation.foreign, "model.paras"
    shapes = {"hidden_size": "model.width", "n_blocks" if is_npc else "num_layers": "model.layers"}
    translation.copy(section, shapes, Whole)
    translation.copy(section, {"dropout": "model.dropout"}, Number)
    translation.copy(section, {"residual": "model.residual"}, bool)
    if is_npc:
        windows = {"kernel_size": "model.kernel", "mask_size": "model.blind_frames"}
        translation.copy(section, windows, Whole)
        foreign.expect(section, {"batch_norm": True, "activate": "relu"})
        if (last_only := foreign.get(f"{section}.disable_cross_layer", bool)) is not None:
            translation.set("model.all_branches", not last_only)
        foreign.ignore("NPC predicts the frame itself", "task.n_future")
    else:
        translation.copy("task", {"n_future": "task.frames_ahead"}, Whole)
    if foreign.keys_in(section):
        _quantizer(translation, f"{section}.vq")

    foreign.expect("data.audio", {"feat_type": "fbank", "frame_length": 25, "frame_shift": 10})
    translation.copy("data.audio", {"feat_dim": "model.features.bands"}, Whole)
    translation.copy("data.audio", {"cmvn": "model.features.normalize"}, bool)
    foreign.ignore("any audio file is decoded", "data.audio.decode_wav")


def _quantizer(translation: Translation, section: str) -> None:
    foreign = translation.foreign
    foreign.get(section)  # it may be null
    key = f"{section}.codebook_size"
    sizes = foreign.get(key, list[Count])
    if not sizes:
        translation.set("model.quantizer", None)
        return
    for name in ("codebook_size", "code_dim"):
        if len(set(foreign.get(f"{section}.{name}", list[Count], []))) > 1:
            cause = f"the groups of {section}.{name} differ, and only equal ones are supported"
            raise foreign.error(f"{section}.{name}", cause, "Give each the same size.")
    translation.set("model.quantizer.groups", len(sizes), key)
    translation.set("model.quantizer.codes", sizes[0], key)
    translation.copy(section, {"gumbel_temperature": "model.quantizer.temperature"}, Number)


def _distiller(translation: Translation) -> None:
    foreign, section = translation.foreign, "distiller"
    shapes = {
        "encoder_layers": "model.layers",
        "encoder_embed_dim": "model.width",
        "encoder_ffn_embed_dim": "model.inner_width",
        "encoder_attention_heads": "model.heads",
        "conv_pos": "model.position_kernel",
        "conv_pos_groups": "model.position_groups",
    }
    numbers = {
        "dropout": "model.dropout",
        "attention_dropout": "model.attention_dropout",
        "feature_grad_mult": "model.channel_gradient",
        "cosine_loss": "task.cosine_weight",
    }
    built_in = {
        "extractor_mode": "default",
        "extractor_dropout": 0,
        "activation_fn": "gelu",
        "layer_norm_first": False,
        "attention_type": "original",
        "encoder_layerdrop": 0,
        "out_layer_type": "expand-last",
        "task_emb_type": "expand-last",
        "loss_type": "l1",
        "feat_pen_loss": 0,
    }
    translation.copy(section, shapes, Whole)
    translation.copy(section, numbers, Number)
    translation.copy(section, {"pred_layer_id": "teacher.layers"}, list[Whole])
    foreign.expect(section, built_in)
    key = "distiller.extractor_conv_feature_layers"  # an expression, which s3prl evaluates
    if "".join(foreign.get(key, Text, _CONVOLUTIONS).split()) != _CONVOLUTIONS:
        raise foreign.error(key, f"{key} is not HuBERT's", f"Set it to '{_CONVOLUTIONS}'.")

    keys = [f"distiller.init_teacher_{part}_layers" for part in ("conv", "encoder")]
    copies = {foreign.get(key, bool) for key in keys} - {None}
    if len(copies) > 1:
        raise foreign.error(keys[1], f"{' and '.join(keys)} differ", "Give both the same value.")
    if copies:
        translation.set("teacher.copy_weights", copies.pop())
    if (teacher := foreign.get("teacher.model", Text)) is not None:
        translation.set("teacher.name", _TEACHERS.get(teacher, teacher), "teacher.model")
    foreign.ignore("the teacher gives it", "distiller.final_dim", "teacher.n_layers")
    foreign.ignore("pred_layer_id gives it", "distiller.n_tasks")
    foreign.ignore("distiller.dropout sets it too", "distiller.activation_dropout")
    foreign.ignore("the waveform keeps its level", "audio.target_level")
