"""The choices in each of pyannote's config groups, with the values that its command gives them."""

from typing import Any

DEFAULT_CHOICES = {
    "task": "SpeakerDiarization",
    "model": "PyanNet",
    "optimizer": "Adam",
    "scheduler": "CosineAnnealingWarmRestarts",
    "trainer": "default",
}


def _target(name: str, **values: Any) -> dict[str, Any]:
    """Only the last part of a `_target_` is ever looked at."""
    return {"_target_": name, **values}


def _recurrent(layers: int) -> dict[str, Any]:
    return {"lstm": {"num_layers": layers, "dropout": 0.5}}


_DETECTORS = ("VoiceActivityDetection", "OverlappedSpeechDetection", "MultiLabelSegmentation")

CHOICES: dict[str, dict[str, dict[str, Any]]] = {
    "task": {
        "SpeakerDiarization": _target(
            "SpeakerDiarization",
            duration=5.0,
            max_speakers_per_chunk=3,
            max_speakers_per_frame=2,
            num_workers=10,
        ),
        **{name: _target(name, duration=3.0) for name in _DETECTORS},
        "SpeakerEmbedding": _target(
            "SpeakerEmbedding",
            min_duration=2.0,
            duration=5.0,
            num_classes_per_batch=512,
            margin=2.0,
            scale=12.0,
        ),
    },
    "model": {
        "PyanNet": _target("PyanNet", **_recurrent(2)),
        "SSeRiouSS": _target("SSeRiouSS", wav2vec="WAVLM_BASE", **_recurrent(4)),
        "XVectorMFCC": _target("XVectorMFCC"),
        "XVectorSincNet": _target("XVectorSincNet"),
        "Pretrained": _target("Pretrained", checkpoint="???"),
    },
    "optimizer": {
        "Adam": _target("Adam"),
        "AdamW": _target("AdamW"),
        "Adan": _target("Adan", betas=[0.1, 0.1, 0.001]),
    },
    "scheduler": {
        name: _target(name)
        for name in ("CosineAnnealingWarmRestarts", "CyclicLR", "ReduceLROnPlateau")
    },
    "trainer": {"default": {"max_epochs": 1000}, "fast_dev_run": {"fast_dev_run": True}},
    "preprocessor": {"LowerTemporalResolution": _target("LowerTemporalResolution")},
    "hydra": {"default": {}},
}
