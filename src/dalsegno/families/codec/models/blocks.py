"""One pass of a waveform codec over tensors. Files, streams and ONNX graphs are built on it."""

import torch
from torch import Tensor, nn

from dalsegno.errors import InputError
from dalsegno.families.codec.models.codec import Codec
from dalsegno.families.codec.models.codes import Codes
from dalsegno.families.codec.networks.causal import Memory
from dalsegno.nn.spectral import reflect_pad

BLOCK_SECONDS = 20


class BlockCodec(Codec):
    is_causal = True
    margin = 0
    """The samples of context on each side of a block."""
    startup_frames = 1
    """A causal codec's first frames depend on this many, where it mirrors the start."""
    timbre_width = 0

    def encode_batch(self, waveform: Tensor, *, bitrate: float | None = None) -> Tensor:
        """(batch, samples) at `sample_rate` -> (batch, frames, stages), in one pass.

        >>> tokens = codec.encode_batch(torch.zeros(4, codec.sample_rate))
        """
        with torch.no_grad():
            block = self._with_margins(waveform)
            return self._encode_block(block, self.stages_within(bitrate), None)

    def decode_batch(self, tokens: Tensor, *, timbre: Tensor | None = None) -> Tensor:
        """(batch, frames, stages) -> (batch, frames * hop), in one pass.

        >>> waveforms = codec.decode_batch(tokens)
        """
        if self.timbre_width and timbre is None:
            raise no_timbre(None)
        with torch.no_grad():
            return self._decode_block(tokens.long(), timbre, None)

    def _encode_block(self, block: Tensor, stages: int, memory: Memory | None) -> Tensor:
        """Whole frames between margins -> (batch, frames, stages)."""
        raise NotImplementedError

    def _decode_block(self, tokens: Tensor, timbre: Tensor | None, memory: Memory | None) -> Tensor:
        raise NotImplementedError

    def _block_timbre(self, block: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def _block_frames(self) -> int:
        return max(BLOCK_SECONDS * self.sample_rate // self.hop, self.startup_frames)

    def _with_margins(self, waveform: Tensor, before: int = 0, after: int = 0) -> Tensor:
        """Whole frames between margins. `before` and `after` samples of those are there already."""
        length = waveform.shape[1] - before - after
        frames = (length + self.hop - 1) // self.hop
        waveform = nn.functional.pad(waveform, (0, frames * self.hop - length))
        if not self.margin:
            return waveform
        return reflect_pad(waveform, self.margin - before, self.margin - after)


def no_timbre(codes: Codes | None) -> InputError:
    return InputError(
        "FAcodec needs a timbre beside the tokens",
        path=codes.path if codes else None,
        remedy="Pass --voice with a recording (`with_timbre` or `timbre=` in Python).",
    )
