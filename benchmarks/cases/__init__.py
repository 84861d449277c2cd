"""The comparisons. A case's module has two functions, `NAME_ours` and `NAME_peer`."""

from typing import NamedTuple


class Case(NamedTuple):
    module: str
    peer: str
    """`baseline` is the same model from stock `torch.nn` parts, where there is no package."""
    target: float | None
    """The ratio that we aim for on one CPU core."""
    is_long: bool = False
    """It takes minutes, so it is timed once, with no warm-up."""


CASES = {
    "tera": Case("speech", "s3prl", 1.5),
    "apc": Case("speech", "s3prl", 1.6),
    "ctc": Case("speech_public", "transformers", 1.3, is_long=True),
    "whisper": Case("transcribing", "faster-whisper", 1.0, is_long=True),
    "parakeet": Case("transcribing", "faster-whisper", 2.0, is_long=True),
    "pyannet": Case("diarization", "pyannote.audio", 1.6),
    "diarize": Case("diarization", "pyannote.audio", 6.0, is_long=True),
    "vqvae": Case("codec", "baseline", 3.0),
    "tokenize": Case("codec_tokens", "transformers", 1.3),
    "dalle": Case("image", "dalle-pytorch", 2.5),
    "generate": Case("image", "dalle-pytorch", 3.0),
    "actor": Case("motion", "baseline", 1.3),
    "loop": Case("loop", "lightning", None),
}
