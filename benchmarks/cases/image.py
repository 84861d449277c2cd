"""A small DALL-E beside DALLE-pytorch: a step of 16 examples, and the codes of one picture.

The two decode codes with different networks, so neither side's time includes that.
"""

import sys
import types
from typing import Any

import torch

from benchmarks.work import Bench, Work, count_parameters, our_training, plain_training

BATCH = 16
VOCABULARY = 8192
CODES = 512
GRID = 8
SHAPE = {"text_length": 16, "width": 128, "layers": 4, "heads": 4, "head_width": 32}
VQGAN = {"picture_size": GRID, "width": 32, "width_multipliers": [1], "codebook_size": CODES}


def dalle_ours(bench: Bench) -> Work:
    overrides = {
        "data.mode": "generated",
        "model": {**SHAPE, "attention": ["full"]},
        "vqgan.untrained": VQGAN,
        "train.batch_size": BATCH,
        "train.precision": "fp32",
    }
    return our_training(bench, "image/dalle", overrides)


def dalle_peer(bench: Bench) -> Work:
    model = _peer_model().to(bench.device)
    text, codes = _captions(bench, BATCH), torch.randint(CODES, (BATCH, GRID**2))
    optimizer = torch.optim.Adam(each for each in model.parameters() if each.requires_grad)
    return plain_training(
        bench, model, lambda: model(text, codes.to(bench.device), return_loss=True), optimizer
    )


def generate_ours(bench: Bench) -> Work:
    from dalsegno.families.image.config.dalle import DalleConfig
    from dalsegno.families.image.networks.sampling import DRAW_LIMIT, Sampling, sample_codes
    from dalsegno.families.image.networks.transformer import Transformer

    config = DalleConfig(
        transformer=SHAPE, vqgan=VQGAN, vocabulary_size=VOCABULARY, caption_dropout=0
    )
    model, text = Transformer(config).eval().to(bench.device), _captions(bench, 1)
    draws = torch.randint(DRAW_LIMIT, (1, GRID**2), device=bench.device)

    @torch.no_grad()
    def generate() -> torch.Tensor:
        return sample_codes(model, text, text[:, :0], draws, Sampling())

    return Work(bench.timed(generate), count_parameters(model))


def generate_peer(bench: Bench) -> Work:
    model, text = _peer_model().to(bench.device), _captions(bench, 1)
    model.vae.decode = lambda codes: codes
    return Work(bench.timed(lambda: model.generate_images(text)), count_parameters(model))


def _captions(bench: Bench, count: int) -> torch.Tensor:
    return torch.randint(1, VOCABULARY, (count, SHAPE["text_length"]), device=bench.device)


def _peer_model() -> Any:
    # It imports this for its pretrained VQGANs, which are not used.
    sys.modules["taming.models.vqgan"] = types.SimpleNamespace(VQModel=None, GumbelVQ=None)
    from dalle_pytorch import DALLE, DiscreteVAE

    return DALLE(
        vae=DiscreteVAE(image_size=2 * GRID, num_layers=1, num_tokens=CODES),
        num_text_tokens=VOCABULARY,
        text_seq_len=SHAPE["text_length"],
        dim=SHAPE["width"],
        depth=SHAPE["layers"],
        heads=SHAPE["heads"],
        dim_head=SHAPE["head_width"],
        shift_tokens=False,
        rotary_emb=False,
    )
