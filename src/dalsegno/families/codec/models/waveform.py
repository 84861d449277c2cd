"""What the codecs that give audio back have in common.

Long audio passes through in blocks of a fixed size, and the layers carry their state across. So
memory is bounded, and the result is that of one pass over everything.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dalsegno.driver.batching import batches_by_length
from dalsegno.engine.export import OnnxGraph
from dalsegno.errors import InputError
from dalsegno.families.codec.models.blocks import BlockCodec, no_timbre
from dalsegno.families.codec.models.codes import Codes
from dalsegno.families.codec.models.graphs import codec_graphs
from dalsegno.families.codec.models.live import StreamDecoder, StreamEncoder
from dalsegno.families.codec.networks.causal import Memory
from dalsegno.families.codec.networks.predictors import Factors
from dalsegno.media.audio.streams import OpenAudio, exactly, resampled, windows


class Reconstruction(NamedTuple):
    """A training pass. The losses are sums over frames and stages."""

    waveform: Tensor
    codes: Tensor
    commitment: Tensor
    codebook_loss: Tensor
    factors: Factors | None = None


class WaveformCodec(BlockCodec):
    """A codec that decodes to audio.

    >>> codec = dalsegno.load("kyutai/mimi")
    >>> audio = codec.decode(codec.encode("talk.flac", bitrate=1100))
    """

    def stream_encoder(
        self, *, rate: int | None = None, bitrate: float | None = None
    ) -> StreamEncoder:
        """Takes samples at `rate` a chunk at a time, and gives the tokens of `encode`.

        >>> stream = codec.stream_encoder(rate=16_000)
        >>> tokens = np.concatenate([*map(stream.push, chunks), stream.finish()])
        """
        self._require_causal()
        return StreamEncoder(self, rate or self.sample_rate, self.stages_within(bitrate))

    def stream_decoder(
        self, *, rate: int | None = None, timbre: np.ndarray | None = None
    ) -> StreamDecoder:
        """Takes tokens a chunk at a time, and gives the audio of `decode`, at `rate`.

        >>> stream = codec.stream_decoder()
        >>> audio = np.concatenate([*map(stream.push, chunks), stream.finish()])
        """
        self._require_causal()
        return StreamDecoder(self, rate or self.sample_rate, self._checked_timbre(timbre, None))

    def onnx_graphs(self) -> Mapping[str, OnnxGraph]:
        return codec_graphs(self)

    def blocks(self) -> Sequence[nn.Module]:
        raise NotImplementedError

    def _audio_blocks(self, pieces: Iterable[np.ndarray]) -> Iterator[Tensor]:
        for values, before, after in windows(pieces, self._block_frames * self.hop, self.margin):
            yield self._with_margins(self._as_batch(values), before, after)

    def _weighed_timbre(self, block: Tensor) -> tuple[np.ndarray, int]:
        return self._block_timbre(block)[0].cpu().numpy(), self._frames_in(block)

    def _frames_in(self, block: Tensor) -> int:
        return (block.shape[1] - 2 * self.margin) // self.hop

    def _encode(
        self, pieces: Iterator[np.ndarray], stages: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        memory: Memory = {}
        tokens, timbres = [], []
        for block in self._audio_blocks(pieces):
            tokens.append(self._encode_block(block, stages, memory)[0].int().cpu().numpy())
            if self.timbre_width:
                timbres.append(self._weighed_timbre(block))
        return np.concatenate(tokens), mean_timbre(timbres) if timbres else None

    def _encode_all(self, clips: Sequence[OpenAudio], stages: int) -> list[Codes]:
        """Padding cannot reach a clip's frames in a causal codec, once the clip has started up."""
        frames = [-(-max(clip.original.length(self.sample_rate), 1) // self.hop) for clip in clips]
        codes: dict[int, Codes] = {}
        for batch in batches_by_length(
            range(len(clips)),
            frames.__getitem__,
            self.batch_seconds * self.sample_rate / self.hop,
            shortest_padded=self.startup_frames if self.is_causal else np.inf,
        ):
            chosen = [clips[index] for index in batch]
            is_alone = len(batch) == 1 or frames[batch[0]] > self._block_frames
            encode = super()._encode_all if is_alone else self._encode_together
            codes.update(zip(batch, encode(chosen, stages), strict=True))
        return [codes[index] for index in range(len(clips))]

    def _encode_together(self, clips: Sequence[OpenAudio], stages: int) -> Iterator[Codes]:
        blocks = [
            self._with_margins(self._as_batch(np.concatenate(list(clip.pieces)))) for clip in clips
        ]
        batch = pad_sequence([block[0] for block in blocks], batch_first=True)
        tokens = self._encode_block(batch, stages, None).cpu().numpy()
        for clip, block, rows in zip(clips, blocks, tokens, strict=True):
            timbre = self._weighed_timbre(block)[0] if self.timbre_width else None
            yield self._signed(rows[: self._frames_in(block)], timbre, clip.original)

    def _decode(self, codes: Codes) -> Iterator[np.ndarray]:
        original = self.original_of(codes)
        blocks = self._decoded_blocks(codes.tokens, self._checked_timbre(codes.timbre, codes))
        return exactly(resampled(blocks, self.sample_rate, original.rate), original.frames)

    @torch.no_grad()
    def _decoded_blocks(self, tokens: np.ndarray, timbre: Tensor | None) -> Iterator[np.ndarray]:
        memory: Memory = {}
        for window in windows([tokens], self._block_frames):
            block = self._as_batch(window.values.astype(np.int64))
            yield self._decode_block(block, timbre, memory)[0].cpu().numpy()

    def _checked_timbre(self, timbre: np.ndarray | None, codes: Codes | None) -> Tensor | None:
        if not self.timbre_width:
            return None
        if timbre is None or timbre.shape != (self.timbre_width,) or not np.isfinite(timbre).all():
            raise no_timbre(codes)
        return self._as_batch(np.array(timbre, np.float32))

    def _require_causal(self) -> None:
        if not self.is_causal:
            raise InputError(
                "this codec is not causal, so it cannot stream",
                remedy="Use `encode` and `decode`, or a causal codec such as kyutai/mimi.",
            )


def mean_timbre(blocks: Sequence[tuple[np.ndarray, int]]) -> np.ndarray:
    timbres, frames = zip(*blocks, strict=True)
    return np.average(timbres, axis=0, weights=frames).astype(np.float32)
