"""Holds a tuned codec's decoder to its start, on sounds that the training data lacks.

It needs no other data. The codebooks were fitted to all that the codec was trained on, so random
tokens decode to a babble with every voice and the whole band in it.
"""

import torch
from torch import Tensor, nn

from dalsegno.families.codec.models.blocks import BlockCodec

_LEVEL_SECONDS = 0.125
# Random tokens are always loud. Without quiet stretches, pauses would be free to fill with noise.
_LEVEL_DECIBELS = (-60, 10)


def decode_babble(model: BlockCodec, start: BlockCodec, like: Tensor) -> tuple[Tensor, Tensor]:
    """Both codecs' audio for the same tokens, at a random bitrate, in the shape of `like`."""
    batch, samples = like.shape
    with torch.no_grad():
        timbre = start._block_timbre(start._with_margins(like)) if start.timbre_width else None
        drawn = torch.randint(start.codebook_size, (batch, samples // start.hop, start.stages))
        babble = start.decode_batch(drawn.to(like.device, non_blocking=True), timbre=timbre).float()
        gains = _wandering_gains(batch, samples, start.sample_rate)
        gains = gains.to(like.device, non_blocking=True)
        stages = int(torch.randint(start.fewest_stages, start.stages + 1, ()))
        tokens = start.encode_batch(babble * gains)[..., :stages]
        wanted = start.decode_batch(tokens, timbre=timbre)
    return model._decode_block(tokens, timbre, None).float(), wanted.float()


def _wandering_gains(batch: int, samples: int, rate: int) -> Tensor:
    knots = round(samples / rate / _LEVEL_SECONDS) + 1
    decibels = torch.empty(batch, 1, knots).uniform_(*_LEVEL_DECIBELS).clamp(max=0)
    smooth = nn.functional.interpolate(decibels, samples, mode="linear", align_corners=True)
    return 10 ** (smooth[:, 0] / 20)
