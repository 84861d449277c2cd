"""What the models that transcribe have in common."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.families.speech.models.base import SpeechModel
from dalsegno.families.speech.models.transcribing.transcriber import (
    Decoder,
    Precision,
    Search,
    Transcriber,
)
from dalsegno.families.speech.models.transcript import Transcript
from dalsegno.media.audio.streams import Audio
from dalsegno.nn.int8 import has_int8_kernels, to_int8
from dalsegno.pretrained import lora

_WIDEST_BEAM = 100


class Recognizer(SpeechModel):
    """A speech model that writes down what it hears."""

    longest_clip: int
    """The most samples that are heard in one pass."""

    def decoder(self, search: Search) -> Decoder:
        raise NotImplementedError

    def costly_parts(self) -> Sequence[nn.Module]:
        """The modules whose linear layers int8 replaces."""
        return self.backbone.layers()

    def transcriber(
        self,
        *,
        precision: Precision | None = None,
        beam: int | None = None,
        hotwords: Sequence[str] = (),
        lm: str | os.PathLike[str] | None = None,
        voice_filter: bool = True,
    ) -> Transcriber:
        """Prepare to transcribe as the command does: by default in int8, on an x86 processor.

        In int8 it works on a copy of the weights as they are now.

        >>> recognizer.transcriber(hotwords=["Dalsegno"]).transcribe("talk.flac").text
        """
        allows_int8 = self.device.type == "cpu" and has_int8_kernels()
        if precision not in (None, "fp32", "int8") or (precision == "int8" and not allows_int8):
            raise InputError(
                f"the precision cannot be {precision} here",
                remedy="Use fp32, or int8 on an x86 processor with AVX2.",
            )
        if beam is not None and not 1 <= beam <= _WIDEST_BEAM:
            raise InputError(f"the beam is {beam}", remedy=f"Choose from 1 to {_WIDEST_BEAM}.")
        if isinstance(hotwords, str):
            raise InputError("hotwords is one string", remedy="Pass a list of names and terms.")
        model = self
        if precision != "fp32" and allows_int8:
            model = lora.merged(self)
            for part in model.costly_parts():
                to_int8(part, keep=model.backbone.bypassed_layers())
        decoder = model.decoder(Search(beam, hotwords, lm))
        return Transcriber(model, decoder, voice_filter=voice_filter)

    def transcribe(self, audio: Audio | Tensor, *, rate: int | None = None) -> Transcript:
        """The text and the timed words of a file, or of mono samples at `rate`, of any length.

        It uses the live weights, in fp32. `transcriber` is faster, and has options.

        >>> text, words, duration = recognizer.transcribe("talk.flac")
        >>> words[0].word, words[0].start, words[0].end
        ('Hello', 0.42, 0.8)
        """
        return self.transcriber(precision="fp32").transcribe(audio, rate=rate)

    def transcribe_stream(self, blocks: Iterable[np.ndarray]) -> Transcript:
        """`transcribe` for consecutive blocks of 16 kHz samples.

        >>> recognizer.transcribe_stream(soundfile.blocks("talk.flac", 16_000, dtype="float32"))
        """
        return self.transcriber(precision="fp32").transcribe_streams([blocks])[0]

    def usage(self) -> Sequence[str]:
        return ["speech", "transcribe", "MODEL", "AUDIO", "--out", "transcripts"]
