"""The comparisons. A case's module has two functions, `NAME_ours` and `NAME_peer`."""

from typing import NamedTuple


class Case(NamedTuple):
    module: str
    peer: str
    """`baseline` is the same model from stock `torch.nn` parts, where there is no package."""
    target: float | None
    """The ratio that we aim for on one CPU core."""
    rounds: tuple[int, int] | None = None
    """If it takes long: how many warm up, and how many count."""


CASES = {
    "tera": Case("speech", "s3prl", 1.5),
    "apc": Case("speech", "s3prl", 1.6),
    "tune_ctc": Case("fine_tuning", "transformers", 2.0, (0, 3)),
    "tune_whisper": Case("fine_tuning", "transformers", 2.0, (0, 3)),
    "whisper": Case("transcribing", "faster-whisper", 1.0, (0, 1)),
    "parakeet": Case("transcribing", "faster-whisper", 2.0, (0, 1)),
    "pyannet": Case("diarization", "pyannote.audio", 1.6),
    "diarize": Case("diarization", "pyannote.audio", 6.0, (0, 1)),
    "vqvae": Case("codec", "baseline", 3.0),
    "vqvae_first": Case("codec", "baseline", None, (1, 3)),
    "tokenize": Case("codec_tokens", "transformers", 1.3),
    "dalle": Case("image", "dalle-pytorch", 2.5),
    "generate": Case("image", "dalle-pytorch", 3.0),
    "actor": Case("motion", "baseline", 1.3),
    "ddp": Case("processes", "torch's DDP", 0.91),
    "ddp_full": Case("processes", "torch's DDP", 0.91),
    "loop": Case("loop", "lightning", None),
}
