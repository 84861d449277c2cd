"""A trained VQGAN: pictures to codes and back."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from dalsegno.engine.contract.model import Model
from dalsegno.families.image.config.vqgan import VqganConfig
from dalsegno.families.image.networks.autoencoder import Decoder, Encoder
from dalsegno.media.images.files import read_picture
from dalsegno.nn.quantizers import EmaQuantizer, EuclideanQuantizer, Quantized, Quantizer

PictureLike = str | os.PathLike[str] | np.ndarray
"""A file, or (size, size, 3) uint8 pixels at the model's size."""


class Reconstruction(NamedTuple):
    pictures: Tensor
    features: Tensor
    """The input of the decoder's last layer."""
    quantized: Quantized


class Vqgan(Model):
    """Turns a picture into a grid of codes, and codes into a picture.

    >>> vqgan = dalsegno.load("runs/vqgan")
    >>> pixels = vqgan.decode(vqgan.encode("cat.png"))
    """

    config: VqganConfig

    def __init__(self, config: VqganConfig) -> None:
        super().__init__(config)
        self.encoder = Encoder(config)
        self.quant_conv = nn.Conv2d(config.latent_width, config.code_width, 1)
        self.quantizer = _build_quantizer(config)
        self.post_quant_conv = nn.Conv2d(config.code_width, config.latent_width, 1)
        self.decoder = Decoder(config)

    def forward(self, pictures: Tensor) -> Reconstruction:
        """Pictures are (batch, 3, size, size) in [-1, 1]."""
        quantized = self._quantize(pictures)
        pictures, features = self._decode(quantized.values)
        return Reconstruction(pictures, features, quantized)

    @torch.no_grad()
    def encode_batch(self, pictures: Tensor) -> Tensor:
        """(batch, 3, size, size) in [-1, 1] -> (batch, grid, grid) codes.

        >>> codes = vqgan.encode_batch(torch.zeros(4, 3, 64, 64))
        """
        return self._quantize(pictures).codes

    @torch.no_grad()
    def decode_batch(self, codes: Tensor) -> Tensor:
        """(batch, grid, grid) codes -> (batch, 3, size, size), about [-1, 1] but not clipped.

        >>> pictures = vqgan.decode_batch(codes)
        """
        return self._decode(self.quantizer.decode(codes))[0]

    def encode(self, picture: PictureLike) -> Tensor:
        """The (grid, grid) codes of a picture's central square.

        >>> codes = vqgan.encode("cat.png")
        """
        pixels = torch.tensor(self._pixels(picture), device=self.device)
        return self.encode_batch(to_signal(pixels[None]))[0]

    def decode(self, codes: Tensor) -> np.ndarray:
        """(..., grid, grid) codes as (..., size, size, 3) uint8 pixels.

        >>> PIL.Image.fromarray(vqgan.decode(codes)).save("decoded.png")
        """
        batch = codes.to(self.device).reshape(-1, *codes.shape[-2:])
        pixels = to_pixels(self.decode_batch(batch))
        return pixels.reshape(*codes.shape[:-2], *pixels.shape[1:]).cpu().numpy()

    def reconstruct(self, picture: PictureLike) -> np.ndarray:
        """The picture after a trip through its codes, as (size, size, 3) uint8 pixels.

        >>> pixels = vqgan.reconstruct("cat.png")
        """
        return self.decode(self.encode(picture))

    def usage(self) -> Sequence[str]:
        return ("image", "reconstruct", "MODEL", "PICTURE", "--out", "reconstructed")

    def _pixels(self, picture: PictureLike) -> np.ndarray:
        size = self.config.picture_size
        if not isinstance(picture, np.ndarray):
            return read_picture(Path(picture), size)
        if picture.shape != (size, size, 3) or picture.dtype != np.uint8:
            raise ValueError(
                f"expected ({size}, {size}, 3) uint8 pixels, got {picture.shape} {picture.dtype}"
            )
        return np.ascontiguousarray(picture)

    def _quantize(self, pictures: Tensor) -> Quantized:
        latents = self.quant_conv(self.encoder(pictures))
        return self.quantizer(rearrange(latents, "b c h w -> b h w c"))

    def _decode(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoder(self.post_quant_conv(rearrange(vectors, "b h w c -> b c h w")))


def to_signal(pixels: Tensor) -> Tensor:
    """(batch, size, size, 3) uint8 -> (batch, 3, size, size) in [-1, 1].

    The channels stay last in memory, which is the layout that convolutions are fastest in.
    """
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1


def to_pixels(pictures: Tensor) -> Tensor:
    """The inverse of `to_signal`. Values out of range are clipped, never stretched."""
    return ((pictures.float().clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 1)


def _build_quantizer(config: VqganConfig) -> Quantizer:
    if config.codebook_decay is None:
        return EuclideanQuantizer(config.code_width, config.codebook_size)
    return EmaQuantizer(config.code_width, config.codebook_size, decay=config.codebook_decay)
