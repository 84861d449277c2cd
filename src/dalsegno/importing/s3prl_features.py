"""s3prl's three ways of describing a front end, as our `model.features`."""

from typing import Any

from dalsegno.errors import InputError
from dalsegno.importing.kaldi import require_usual_filterbank
from dalsegno.importing.stated import Stated


def of_predictive(audio: Stated) -> dict[str, Any]:
    audio.require(feat_type="fbank")
    require_usual_filterbank(audio)
    return {
        "kind": "kaldi",
        "window": "hamming",
        "bands": audio.get("feat_dim", int),
        "normalize": audio.get("cmvn", bool, True),
    }


def of_transformer(config: Stated) -> tuple[dict[str, Any], str]:
    """The features, and `task.target`."""
    if "audio" not in config:
        raise InputError(
            "it was trained on features that were computed beforehand, and does not say how",
            path=config.path,
            remedy="Import a checkpoint whose model config has an audio section.",
        )
    audio = config["audio"]
    return (_kaldi(audio), "input") if "kaldi" in audio else _log_mel(audio)


def _kaldi(audio: Stated) -> dict[str, Any]:
    audio["kaldi"].require(feat_type="fbank")
    audio["delta"].require(win_length=5, mode="replicate")
    options = audio["kaldi"]["fbank"]
    require_usual_filterbank(options)
    return {
        "kind": "kaldi",
        "window": options.choice("window_type", ["povey", "hamming"], "povey"),
        "bands": options.get("num_mel_bins", int, 23),
        "deltas": audio["delta"].get("order", int, 2),
        "normalize": audio["cmvn"].get("use_cmvn", bool),
    }


def _log_mel(audio: Stated) -> tuple[dict[str, Any], str]:
    audio.require(sample_rate=16_000, win_ms=25.0, hop_ms=10.0, n_freq=201, eps=1e-10)
    given = audio["input"]
    given.choice("feat_type", ["mel"])
    given.choice("log", [True], False)
    features = {
        "kind": "log_mel",
        "bands": audio.get("n_mels", int, 40),
        "level_db": audio.get("target_level", float),
        "deltas": given.get("delta", int, 0),
        "normalize": given.get("cmvn", bool, False),
    }
    target = audio["target"].choice("feat_type", ["mel", "linear"], "mel")
    return features, "linear" if target == "linear" else "input"
