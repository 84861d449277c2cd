"""The speech models that `dalsegno.load` returns. Each is an encoder; some have a head on it."""

from dalsegno.families.speech.infer.base import Features, SpeechModel
from dalsegno.families.speech.infer.encoder import SpeechEncoder, build_front_end

__all__ = ["Features", "SpeechEncoder", "SpeechModel", "build_front_end"]
