"""Takes recordings of any number and length through a recogniser, in batches."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dalsegno.families.speech.models.extraction import evaluating, samples_of
from dalsegno.families.speech.models.transcribing.voice import Excerpt, speech_excerpts
from dalsegno.families.speech.models.transcript import Transcript, Word
from dalsegno.families.speech.networks.features import SAMPLE_RATE
from dalsegno.media.audio.streams import Audio

Precision = Literal["int8", "fp32"]


class Search(NamedTuple):
    """How the text is looked for."""

    beam: int | None = None
    hotwords: Sequence[str] = ()
    lm: str | os.PathLike[str] | None = None


@dataclass
class Progress:
    """What is known so far of one recording."""

    language: str | None = None
    samples: int = 0
    words: list[Word] = field(default_factory=list)


class Decoder(Protocol):
    longest: int
    """The most samples in an excerpt."""
    size: int
    """The most samples in one that is cut off a longer stretch."""
    batch_size: int

    def decode(self, excerpts: Sequence[Excerpt], owners: Sequence[Progress]) -> list[list[Word]]:
        """Words with times from each excerpt's start. It may set its recording's language."""


class Transcriber:
    """What `Recognizer.transcriber` gives. `model` is the one that runs, perhaps in int8."""

    def __init__(self, model: nn.Module, decoder: Decoder, *, voice_filter: bool) -> None:
        self.model = model
        self._decoder = decoder
        self._voice_filter = voice_filter

    def transcribe(self, audio: Audio | Tensor, *, rate: int | None = None) -> Transcript:
        """The text and the timed words of a file, or of mono samples at `rate`."""
        return self.transcribe_streams([samples_of(audio, rate)])[0]

    def transcribe_streams(self, streams: Sequence[Iterable[np.ndarray]]) -> list[Transcript]:
        """Each is consecutive blocks of 16 kHz samples. Memory does not grow with their length."""
        recordings = [Progress() for _ in streams]
        sizes = self._decoder.size, self._decoder.longest
        waiting = (
            (excerpt, recording)
            for blocks, recording in zip(streams, recordings, strict=True)
            for excerpt in speech_excerpts(
                _counted(blocks, recording), *sizes, voice_filter=self._voice_filter
            )
        )
        with evaluating(self.model), torch.no_grad():
            while batch := list(islice(waiting, self._decoder.batch_size)):
                found = self._decoder.decode(*zip(*batch, strict=True))
                for (excerpt, recording), words in zip(batch, found, strict=True):
                    recording.words += map(excerpt.in_recording, words)
        return [
            Transcript.of_words(each.words, each.samples / SAMPLE_RATE, each.language)
            for each in recordings
        ]


def _counted(blocks: Iterable[np.ndarray], recording: Progress) -> Iterator[np.ndarray]:
    for block in blocks:
        recording.samples += len(block)
        yield block
