"""The keys of `model_type: FAcodec`."""

import math

from dalsegno.compat.foreign import Count, Foreign, Number, Whole
from dalsegno.compat.translation import Options, Translation

_SPECTRUM = "preprocess_params.spect_params"
_REASONS = {
    "Amphion's codec trainers do not read it": (
        *("epochs", "batch_size", "batch_length", "max_len", "loss_params.warmup_steps"),
    ),
    "Amphion does not read it either; see the task.*_weight keys and discriminator.start": (
        *("loss_params.lambda_*", "loss_params.discriminator_iter_start"),
    ),
    "--checkpoint names the weights to start from": ("pretrained_model", "load_only_params"),
    "pitch is tracked with YIN, which needs no network": ("F0_path",),
    "recordings of any length are cut into clips": ("preprocess_params.duration_range",),
    "the sample rate and the strides give it": ("preprocess_params.frame_rate",),
    "its predictor takes no part in the loss": (
        *("model_params.use_gr_timbre_prosody", "model_params.use_gr_content_global_f0"),
    ),
}


def translate_facodec(foreign: Foreign, options: Options) -> Translation:
    translation = Translation(foreign, options, {"preset": "codec/facodec"})
    for reason, patterns in _REASONS.items():
        foreign.ignore(reason, *patterns)
    shapes = {
        "preprocess_params.sr": "model.sample_rate",
        "model_params.DAC.sr": "model.sample_rate",
        "model_params.DAC.encoder_dim": "model.encoder_width",
        "model_params.DAC.decoder_dim": "model.decoder_width",
        "model_params.lstm": "model.lstm_layers",
        "model_params.n_c_codebooks": "model.content_stages",
        f"{_SPECTRUM}.n_fft": "model.mel_fft_size",
        f"{_SPECTRUM}.win_length": "model.mel_window",
    }
    reversals = {
        "use_gr_content_f0": "task.reverse_pitch_in_content",
        "use_gr_prosody_phone": "task.reverse_phones_in_prosody",
    }
    translation.copy("", shapes, Whole)
    translation.copy("model_params", reversals, bool)
    translation.copy("model_params.DAC", {"encoder_rates": "model.strides"}, list[Count])
    for group in ("generator", "discriminator"):
        translation.copy("loss_params", {"base_lr": f"optim.{group}.lr"}, Number)

    strides, rate = translation.current("model.strides"), translation.current("model.sample_rate")
    hop = math.prod(strides[:64])
    built_in = ("causal", "norm_f0", "separate_prosody_encoder", "timbre_norm")
    foreign.expect("model_params", dict.fromkeys(built_in, True))
    foreign.expect("model_params.DAC", {"decoder_rates": strides[::-1]})
    foreign.expect("preprocess_params", {"sr": rate})
    foreign.expect(_SPECTRUM, {"hop_length": hop, "n_mels": 80})
    if (frames := foreign.get("train.max_frame_len", Count)) and hop <= rate:
        translation.set("data.crop_seconds", frames * hop / rate, "train.max_frame_len")
    return translation
