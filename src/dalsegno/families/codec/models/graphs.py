"""A waveform codec as two ONNX graphs."""

import torch
from torch import Tensor, nn

from dalsegno.engine.export import OnnxGraph
from dalsegno.engine.export.graphs import quiet_audio
from dalsegno.families.codec.models.blocks import BlockCodec
from dalsegno.families.codec.networks.quantizer import ABSENT

_LONG_FRAMES = 140
"""More than Mimi's window of attention."""


def codec_graphs(codec: BlockCodec) -> dict[str, OnnxGraph]:
    metadata = {
        "sample_rate": codec.sample_rate,
        "hop": codec.hop,
        "codebook_size": codec.codebook_size,
        "stages": codec.stages,
    }
    traced = 2 * codec.startup_frames + codec.margin // codec.hop + 9
    frames = (traced, traced + _LONG_FRAMES, 2)
    has_timbre = bool(codec.timbre_width)

    def encode(waveform: Tensor) -> list[Tensor]:
        block = codec._with_margins(waveform)
        tokens = codec._encode_block(block, codec.stages, None)
        return [tokens, codec._block_timbre(block)] if has_timbre else [tokens]

    def decode(tokens: Tensor, timbre: Tensor | None = None) -> Tensor:
        filled = nn.functional.pad(tokens, (0, codec.stages), value=ABSENT)
        all_stages = torch.stack([filled[..., stage] for stage in range(codec.stages)], -1)
        return codec._decode_block(all_stages, timbre, None)

    def decode_as_usual(tokens: Tensor, timbre: Tensor | None = None) -> Tensor:
        return codec.decode_batch(tokens, timbre=timbre)

    def noise(batch: int, samples: int) -> list[Tensor]:
        return [0.1 * torch.randn(batch, samples)]

    def random_codes(batch: int, length: int) -> list[Tensor]:
        stages = (
            max(codec.stages, 2) if length == traced else (codec.fewest_stages + codec.stages) // 2
        )
        tokens = torch.randint(codec.codebook_size, (batch, length, stages))
        return [tokens, torch.randn(batch, codec.timbre_width)] if has_timbre else [tokens]

    timbre = {"timbre": ("batch", None)} if has_timbre else {}
    return {
        "encoder": OnnxGraph(
            encode,
            inputs={"waveform": ("batch", "samples")},
            outputs=["tokens", *timbre],
            example=noise,
            lengths=[count * codec.hop - codec.hop // 3 for count in frames],
            metadata=metadata,
        ),
        "decoder": OnnxGraph(
            decode,
            inputs={"tokens": ("batch", "frames", "stages"), **timbre},
            outputs=["waveform"],
            example=random_codes,
            lengths=frames,
            metadata=metadata,
            reference=decode_as_usual,
            quiet_example=lambda length: encode(quiet_audio(length * codec.hop, codec.sample_rate)),
        ),
    }
