"""What the models that transcribe have in common."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dalsegno.families.speech.infer import transcription
from dalsegno.families.speech.infer.extraction import evaluating, samples_of
from dalsegno.families.speech.models.base import PathLike, SpeechModel, as_path
from dalsegno.families.speech.models.transcript import Transcript, Word
from dalsegno.media.audio.streams import Audio


class Recognizer(SpeechModel):
    longest_clip: int
    """The most samples that are heard in one pass."""

    def words_in_clips(self, clips: Sequence[Tensor]) -> list[list[Word]]:
        """For a batch of (samples,), none longer than `longest_clip`."""
        raise NotImplementedError

    def words_in_stream(self, blocks: Iterable[np.ndarray]) -> list[Word]:
        """For consecutive blocks of 16 kHz samples, in memory that does not grow with them."""
        raise NotImplementedError

    def transcribe(self, audio: Audio | Tensor, *, rate: int | None = None) -> Transcript:
        """The text and the timed words of a file, or of mono samples at `rate`, of any length."""
        return self.transcribe_stream(samples_of(audio, rate))

    def transcribe_stream(self, blocks: Iterable[np.ndarray]) -> Transcript:
        """`transcribe` for consecutive blocks of 16 kHz samples."""
        samples = 0

        def counted() -> Iterator[np.ndarray]:
            nonlocal samples
            for block in blocks:
                samples += len(block)
                yield block

        with evaluating(self), torch.no_grad():
            words = self.words_in_stream(counted())
        return Transcript.of_words(words, samples / self.sample_rate)

    def transcribe_files(
        self, *audio: PathLike, out: PathLike, skip_existing: bool = False, shard: str | None = None
    ) -> dict[str, Any]:
        """Write `NAME.txt`, `NAME.srt` and `NAME.json` under `out` for each recording."""
        return transcription.transcribe_files(self, audio, as_path(out), skip_existing, shard)

    def usage(self) -> Sequence[str]:
        return ["speech", "transcribe", "MODEL", "AUDIO", "--out", "transcripts"]
