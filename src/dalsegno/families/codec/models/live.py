"""Encodes and decodes a chunk at a time, in constant memory, as the whole-file calls would."""

import numpy as np
import torch
from torch import Tensor

from dalsegno.errors import InputError
from dalsegno.families.codec.models.blocks import BlockCodec
from dalsegno.families.codec.networks.causal import Memory
from dalsegno.families.codec.networks.quantizer import ABSENT
from dalsegno.media.audio.streams import as_waveform, resampler_between


class _Stream:
    def __init__(self, codec: BlockCodec) -> None:
        self._codec = codec
        self._memory: Memory = {}
        self._fewest_frames = codec.startup_frames
        self._is_finished = False

    def _require_open(self) -> None:
        if self._is_finished:
            raise InputError("the stream is finished", remedy="Start another for the next signal.")


class StreamEncoder(_Stream):
    """Samples in, (frames, stages) tokens out. Chunks may have any length.

    >>> stream = codec.stream_encoder(rate=16_000)
    >>> tokens = stream.push(microphone.read(320))
    """

    def __init__(self, codec: BlockCodec, rate: int, stages: int) -> None:
        super().__init__(codec)
        self._stages = stages
        self._resample = resampler_between(rate, codec.sample_rate)
        self._held = np.zeros(0, np.float32)
        self._before = 0
        """How many of the held samples are only context."""

    @property
    def latency(self) -> float:
        """The seconds from a frame's first sample until its tokens can be computed."""
        return (self._codec.hop + self._codec.margin) / self._codec.sample_rate

    def push(self, samples: np.ndarray) -> np.ndarray:
        """The tokens of the frames that these samples complete, which may be none."""
        self._require_open()
        self._held = np.concatenate([self._held, self._resample(as_waveform(samples), False)])
        return self._joined(self._complete_frames())

    def finish(self) -> np.ndarray:
        """The remaining tokens. The last frame is filled with silence."""
        self._require_open()
        self._is_finished = True
        self._held = np.concatenate([self._held, self._resample(np.zeros(0, np.float32), True)])
        has_rest = len(self._held) > self._before
        return self._joined([self._encode(self._held, after=0)] if has_rest else [])

    def _complete_frames(self) -> list[np.ndarray]:
        codec, tokens = self._codec, []
        while (ready := (len(self._held) - self._before - codec.margin) // codec.hop) >= (
            self._fewest_frames
        ):
            end = self._before + min(ready, codec._block_frames) * codec.hop
            tokens.append(self._encode(self._held[: end + codec.margin], after=codec.margin))
            self._before = min(end, codec.margin)
            self._held, self._fewest_frames = self._held[end - self._before :], 1
        return tokens

    @torch.no_grad()
    def _encode(self, samples: np.ndarray, after: int) -> np.ndarray:
        codec = self._codec
        block = codec._with_margins(codec._as_batch(samples), self._before, after)
        return codec._encode_block(block, self._stages, self._memory)[0].int().cpu().numpy()

    def _joined(self, tokens: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.zeros((0, self._stages), np.int32), *tokens])


class StreamDecoder(_Stream):
    """(frames, stages) tokens in, samples out: one hop for each frame, as soon as it arrives.

    >>> stream = codec.stream_decoder()
    >>> speaker.write(stream.push(tokens))
    """

    def __init__(self, codec: BlockCodec, rate: int, timbre: Tensor | None) -> None:
        super().__init__(codec)
        self._timbre = timbre
        self._resample = resampler_between(codec.sample_rate, rate)
        self._held = np.zeros((0, codec.stages), np.int64)

    def push(self, tokens: np.ndarray) -> np.ndarray:
        """The number of stages may change between chunks."""
        self._require_open()
        if np.size(tokens):
            tokens = self._codec.checked(tokens).tokens.astype(np.int64)
            missing = self._codec.stages - tokens.shape[1]
            filled = np.pad(tokens, [(0, 0), (0, missing)], constant_values=ABSENT)
            self._held = np.concatenate([self._held, filled])
        return self._resample(self._decode(self._fewest_frames), False)

    def finish(self) -> np.ndarray:
        """What a very short stream, or the resampler, still holds."""
        self._require_open()
        self._is_finished = True
        return self._resample(self._decode(1), True)

    @torch.no_grad()
    def _decode(self, fewest_frames: int) -> np.ndarray:
        codec, pieces = self._codec, [np.zeros(0, np.float32)]
        while len(self._held) >= fewest_frames:
            block, self._held = np.split(self._held, [codec._block_frames])
            used = block[:, (block != ABSENT).any(0)]
            audio = codec._decode_block(codec._as_batch(used), self._timbre, self._memory)
            pieces.append(audio[0].cpu().numpy())
            fewest_frames = self._fewest_frames = 1
        return np.concatenate(pieces)
