"""What every codec and tokenizer can do."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dalsegno.config.section import Section
from dalsegno.engine.contract.model import Model
from dalsegno.engine.contract.modules import fingerprint_weights
from dalsegno.errors import InputError
from dalsegno.families.codec.models.codes import CODE_SUFFIX, FINGERPRINT_BYTES, Codes
from dalsegno.media.audio.files import AudioInfo
from dalsegno.media.audio.streams import Audio, OpenAudio, clips_of_batch, open_audio

CodesLike = Codes | np.ndarray | str | os.PathLike[str]
"""Codes, bare (frames, stages) tokens, or a file of either."""


class Codec(Model):
    """Audio -> (frames, stages) tokens, one frame for every `hop` samples at `sample_rate`.

    >>> codec = dalsegno.load("runs/dac")
    >>> codec.encode("talk.flac").save("talk.dsc")
    """

    sample_rate: int
    hop: int
    codebook_size: int
    stages: int
    fewest_stages: int
    """How many stages `decode` needs."""

    def __init__(self, config: Section) -> None:
        super().__init__(config)
        self._fingerprint: str | None = None
        self.register_load_state_dict_post_hook(Codec._forget_fingerprint)

    @property
    def fingerprint(self) -> str:
        """Names these weights in a code file."""
        if self._fingerprint is None:
            self._fingerprint = fingerprint_weights(self._identifying_weights())[
                : 2 * FINGERPRINT_BYTES
            ]
        return self._fingerprint

    @property
    def bits(self) -> int:
        """In one code."""
        return (self.codebook_size - 1).bit_length()

    @property
    def batch_seconds(self) -> float:
        """How much audio to encode at once. A CPU is fastest while the signals fit its cache."""
        return 120 if self.device.type == "cuda" else 4

    def bitrate(self, stages: int | None = None) -> float:
        """Bits a second with this many stages, by default all.

        >>> dalsegno.load("kyutai/mimi").bitrate(8)
        1100.0
        """
        return (stages or self.stages) * self.bits * self.sample_rate / self.hop

    def encode(
        self,
        audio: Audio | OpenAudio | Sequence[Audio | OpenAudio],
        *,
        rate: int | None = None,
        bitrate: float | None = None,
    ) -> Any:
        """`Codes` of a file, or of samples at `rate`, with as many stages as fit into `bitrate`.

        A list of those, or a (batch, samples) array, gives a list: what each gives alone.

        >>> tokens = codec.encode("talk.flac", bitrate=3000).tokens
        >>> first, second = codec.encode([samples, other_samples], rate=16_000)
        """
        stages = self.stages_within(bitrate)
        clips = clips_of_batch(audio)
        given: Sequence[object] = clips or [audio]
        opened = [open_audio(each, rate, self.sample_rate) for each in given]
        with torch.no_grad():
            codes = self._encode_all(opened, stages)
        return codes if clips else codes[0]

    def decode(self, codes: CodesLike) -> np.ndarray:
        """Audio with the original's rate and length, or a tokenizer's features.

        >>> audio = codec.decode("talk.dsc")
        """
        return np.concatenate(list(self.decode_in_pieces(codes)))

    def decode_in_pieces(self, codes: CodesLike) -> Iterator[np.ndarray]:
        """What `decode` gives, in bounded memory.

        >>> for piece in codec.decode_in_pieces("hour.dsc"):
        ...     sound_file.write(piece)
        """
        return self._decode(self.checked(codes))

    def stages_within(self, bitrate: float | None) -> int:
        """The most stages that fit into `bitrate`: 8 for Mimi's `stages_within(1100)`."""
        if bitrate is None:
            return self.stages
        choices = range(self.fewest_stages, self.stages + 1)
        fitting = [stages for stages in choices if self.bitrate(stages) <= bitrate]
        if not fitting:
            lowest, highest = self.bitrate(self.fewest_stages), self.bitrate()
            raise InputError(
                f"this model cannot encode at {bitrate:g} bit/s",
                remedy=f"Its bitrates go from {lowest:g} to {highest:g} bit/s.",
            )
        return fitting[-1]

    def checked(self, codes: CodesLike) -> Codes:
        """The codes, once it is known that this model can decode them."""
        if isinstance(codes, str | os.PathLike):
            codes = Codes.load(codes)
        elif not isinstance(codes, Codes):
            codes = Codes(np.asarray(codes))
        if codes.model not in (None, self.fingerprint):
            raise InputError(
                f"it was made by another model ({codes.model}; this one is {self.fingerprint})",
                path=codes.path,
                remedy="Decode it with the model that encoded it, at the same training step.",
            )
        if codes.tokens.ndim == 1:
            codes = replace(codes, tokens=codes.tokens[:, None])
        if fault := self._fault(codes):
            raise InputError(
                fault,
                path=codes.path,
                remedy=f"This model takes (frames, stages) integers below {self.codebook_size}, "
                f"with {self.fewest_stages} to {self.stages} stages.",
            )
        return codes

    def original_of(self, codes: Codes) -> AudioInfo:
        """The length and rate to restore. Bare tokens stand for whole frames at the model's."""
        return codes.original or AudioInfo(len(codes.tokens) * self.hop, self.sample_rate)

    def train(self, mode: bool = True) -> Self:
        self._forget_fingerprint()
        return super().train(mode)

    def usage(self) -> Sequence[str]:
        return ("codec", "encode", "MODEL", "speech.wav", "--out", f"speech{CODE_SUFFIX}")

    def _identifying_weights(self) -> Mapping[str, Tensor]:
        return self.state_dict()

    def _encode_all(self, clips: Sequence[OpenAudio], stages: int) -> list[Codes]:
        return [self._signed(*self._encode(pieces, stages), original) for original, pieces in clips]

    def _encode(
        self, pieces: Iterator[np.ndarray], stages: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The tokens, and the timbre if the model has one."""
        raise NotImplementedError

    def _decode(self, codes: Codes) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def _signed(self, tokens: np.ndarray, timbre: np.ndarray | None, original: AudioInfo) -> Codes:
        return Codes(tokens.astype(np.int32), timbre, original, self.fingerprint, self.bits)

    def _as_batch(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values)[None].to(self.device)

    def _sample_count(self, codes: Codes) -> int:
        """At the model's rate."""
        return max(self.original_of(codes).length(self.sample_rate), 1)

    def _fault(self, codes: Codes) -> str | None:
        tokens = codes.tokens
        if tokens.dtype.kind not in "iu":
            return f"the tokens are {tokens.dtype}, not integers"
        is_table = tokens.ndim == 2 and len(tokens) > 0
        if not (is_table and self.fewest_stages <= tokens.shape[1] <= self.stages):
            return f"the tokens have shape {tokens.shape}"
        if tokens.min() < 0 or tokens.max() >= self.codebook_size:
            return f"the tokens go from {tokens.min()} to {tokens.max()}"
        samples = self._sample_count(codes)
        if len(tokens) != -(-samples // self.hop):
            return f"{len(tokens):,} frames cannot hold the {samples:,} samples that are claimed"
        return None

    def _forget_fingerprint(self, _incompatible_keys: Any = None) -> None:
        self._fingerprint = None
