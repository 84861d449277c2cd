"""The convolutional encoder and decoder of VQGAN (Esser et al., 2021).

Modules have the names that they have in taming-transformers, so that its weights map one to one.
"""

from collections.abc import Iterator

from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from dalsegno.families.image.config.vqgan import VqganConfig
from dalsegno.nn.dropout import Dropout


def _convolution(in_width: int, out_width: int) -> nn.Conv2d:
    return nn.Conv2d(in_width, out_width, 3, padding=1)


def _norm(width: int, config: VqganConfig) -> nn.GroupNorm:
    return nn.GroupNorm(config.norm_groups, width, eps=1e-6)


class ResidualBlock(nn.Module):
    def __init__(self, in_width: int, width: int, config: VqganConfig) -> None:
        super().__init__()
        self.norm1 = _norm(in_width, config)
        self.conv1 = _convolution(in_width, width)
        self.norm2 = _norm(width, config)
        self.dropout = Dropout(config.dropout)
        self.conv2 = _convolution(width, width)
        self.nin_shortcut = nn.Identity() if in_width == width else nn.Conv2d(in_width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.conv1(functional.silu(self.norm1(x)))
        hidden = self.conv2(self.dropout(functional.silu(self.norm2(hidden))))
        return self.nin_shortcut(x) + hidden


class AttentionBlock(nn.Module):
    """One head over all positions."""

    def __init__(self, width: int, config: VqganConfig) -> None:
        super().__init__()
        self.norm = _norm(width, config)
        self.q, self.k, self.v, self.proj_out = (nn.Conv2d(width, width, 1) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm(x)
        query, key, value = (
            rearrange(project(hidden), "b c h w -> b 1 (h w) c").contiguous()
            for project in (self.q, self.k, self.v)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        return x + self.proj_out(rearrange(attended, "b 1 (h w) c -> b c h w", h=x.shape[2]))


class Downsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(functional.pad(x, (0, 1, 0, 1)))


class Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _convolution(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(functional.interpolate(x, scale_factor=2, mode="nearest"))


class Level(nn.Module):
    """The blocks at one resolution, and the step to the next."""

    def __init__(self, number: int, in_width: int, config: VqganConfig, *, is_up: bool) -> None:
        super().__init__()
        width = config.level_widths[number]
        in_widths = [in_width] + [width] * (config.blocks_per_level - (0 if is_up else 1))
        attends = config.level_sizes[number] in config.attention_sizes
        self.block = nn.ModuleList(ResidualBlock(each, width, config) for each in in_widths)
        self.attn = nn.ModuleList(
            AttentionBlock(width, config) if attends else nn.Identity() for _ in in_widths
        )
        is_coarsest = number == len(config.level_widths) - 1
        self.downsample = nn.Identity() if is_up or is_coarsest else Downsample(width)
        self.upsample = Upsample(width) if is_up and number > 0 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        for block, attention in zip(self.block, self.attn, strict=True):
            x = attention(block(x))
        return self.upsample(self.downsample(x))


class Middle(nn.Module):
    def __init__(self, width: int, config: VqganConfig) -> None:
        super().__init__()
        self.block_1 = ResidualBlock(width, width, config)
        self.attn_1 = AttentionBlock(width, config)
        self.block_2 = ResidualBlock(width, width, config)

    def forward(self, x: Tensor) -> Tensor:
        return self.block_2(self.attn_1(self.block_1(x)))


class Encoder(nn.Module):
    def __init__(self, config: VqganConfig) -> None:
        super().__init__()
        widths = config.level_widths
        self.patch_size = config.patch_size
        self.conv_in = _convolution(3 * config.patch_size**2, config.width)
        self.down = nn.ModuleList(
            Level(number, in_width, config, is_up=False)
            for number, in_width in enumerate([config.width, *widths[:-1]])
        )
        self.mid = Middle(widths[-1], config)
        self.norm_out = _norm(widths[-1], config)
        self.conv_out = _convolution(widths[-1], config.latent_width)

    def forward(self, pictures: Tensor) -> Tensor:
        """(batch, 3, size, size) -> (batch, latent width, grid, grid)"""
        x = self.conv_in(functional.pixel_unshuffle(pictures, self.patch_size))
        for level in self.down:
            x = level(x)
        return self.conv_out(functional.silu(self.norm_out(self.mid(x))))


class Decoder(nn.Module):
    def __init__(self, config: VqganConfig) -> None:
        super().__init__()
        widths = config.level_widths
        self.patch_size = config.patch_size
        self.conv_in = _convolution(config.latent_width, widths[-1])
        self.mid = Middle(widths[-1], config)
        self.up = nn.ModuleList(
            Level(number, in_width, config, is_up=True)
            for number, in_width in enumerate([*widths[1:], widths[-1]])
        )
        self.norm_out = _norm(widths[0], config)
        self.conv_out = _convolution(widths[0], 3 * config.patch_size**2)

    def forward(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """The pictures, and the input of the last layer, which the adaptive weight needs."""
        x = self.mid(self.conv_in(latents))
        for level in reversed(self.up):
            x = level(x)
        features = functional.silu(self.norm_out(x))
        return functional.pixel_shuffle(self.conv_out(features), self.patch_size), features

    def last_layer_gradient(self, features: Tensor, picture_gradient: Tensor) -> Tensor:
        """What a gradient at the pictures gives the last layer's weight."""
        output_gradient = functional.pixel_unshuffle(picture_gradient, self.patch_size)
        shape = self.conv_out.weight.shape
        return conv2d_weight(features.float(), shape, output_gradient, padding=1)


def repeated_blocks(network: nn.Module) -> Iterator[nn.Module]:
    return (each for each in network.modules() if isinstance(each, ResidualBlock | AttentionBlock))
