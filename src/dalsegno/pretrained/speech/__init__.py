"""The speech encoders of transformers. A new one is a subclass of `Architecture` and a row here.

That makes it a model to load, to fine-tune, to put a head on, to export and to learn from.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """Our class for an encoder, and transformers' classes around it."""

    architecture: str
    encoder: str
    ctc: str | None = None
    classifier: str | None = None
    whole: str | None = None
    """What reads the encoder out of any checkpoint, where its own class does not."""


def _like_wav2vec2(prefix: str) -> Kind:
    classes = (f"{prefix}{ending}" for ending in ("Model", "ForCTC", "ForSequenceClassification"))
    return Kind("wav2vec2:Wav2Vec2", *classes)


KINDS = {
    "wav2vec2": _like_wav2vec2("Wav2Vec2"),
    "hubert": _like_wav2vec2("Hubert"),
    "wavlm": _like_wav2vec2("WavLM"),
    "parakeet_encoder": Kind("parakeet:Parakeet", "ParakeetEncoder", ctc="ParakeetForCTC"),
    "whisper": Kind(
        "whisper:Whisper",
        "WhisperEncoder",
        classifier="WhisperForAudioClassification",
        whole="WhisperModel",
    ),
}
"""By the encoder's `model_type`."""


def encoder_settings(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The encoder's part of a `config.json`. Some nest it, and the others are one with it."""
    nested = settings.get("encoder_config")
    return nested if isinstance(nested, dict) else settings
