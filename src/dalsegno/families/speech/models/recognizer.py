"""What the models that transcribe have in common."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dalsegno.families.speech.models.base import SpeechModel
from dalsegno.families.speech.models.extraction import evaluating, samples_of
from dalsegno.families.speech.models.transcript import Transcript, Word
from dalsegno.media.audio.streams import Audio


class Recognizer(SpeechModel):
    """A speech model that writes down what it hears."""

    longest_clip: int
    """The most samples that are heard in one pass."""

    def words_in_clips(self, clips: Sequence[Tensor]) -> list[list[Word]]:
        """For a batch of (samples,), none longer than `longest_clip`."""
        raise NotImplementedError

    def words_in_stream(self, blocks: Iterable[np.ndarray]) -> list[Word]:
        """For consecutive blocks of 16 kHz samples, in memory that does not grow with them."""
        raise NotImplementedError

    def transcribe(self, audio: Audio | Tensor, *, rate: int | None = None) -> Transcript:
        """The text and the timed words of a file, or of mono samples at `rate`, of any length.

        >>> text, words, duration = recognizer.transcribe("talk.flac")
        >>> words[0].word, words[0].start, words[0].end
        ('Hello', 0.42, 0.8)
        """
        return self.transcribe_stream(samples_of(audio, rate))

    def transcribe_stream(self, blocks: Iterable[np.ndarray]) -> Transcript:
        """`transcribe` for consecutive blocks of 16 kHz samples.

        >>> recognizer.transcribe_stream(soundfile.blocks("talk.flac", 16_000, dtype="float32"))
        """
        samples = 0

        def counted() -> Iterator[np.ndarray]:
            nonlocal samples
            for block in blocks:
                samples += len(block)
                yield block

        with evaluating(self), torch.no_grad():
            words = self.words_in_stream(counted())
        return Transcript.of_words(words, samples / self.sample_rate)

    def usage(self) -> Sequence[str]:
        return ["speech", "transcribe", "MODEL", "AUDIO", "--out", "transcripts"]
