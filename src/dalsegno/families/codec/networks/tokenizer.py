"""The autoencoder of the feature tokenizers. Padding is zeroed before every convolution."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from dalsegno.families.codec.config.tokenizer import TokenizerModelConfig
from dalsegno.families.codec.networks.convnext import KERNEL, NORM_EPS, ConvNextBlock
from dalsegno.families.codec.networks.quantizer import factorised_stack
from dalsegno.nn.quantizers import EmaQuantizer, Quantized, ResidualQuantizer

# What is not yet useful starts this much weaker.
_QUIET = 0.2


class FeatureAutoencoder(nn.Module):
    """Features of all kinds lie side by side in (batch, frames, columns). `valid` marks frames."""

    def __init__(self, config: TokenizerModelConfig, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.widths = dict(widths)
        self.downsample = config.downsample
        width = config.latent_width or sum(widths.values())
        projection = nn.Linear if config.latent_width else nn.Identity
        halvings = range(config.downsample.bit_length() - 1)
        stack = ConvNextStack if config.backbone == "convnext" else ResidualStack

        self.inputs = nn.ModuleDict({name: projection(widths[name], width) for name in widths})
        self.down = nn.ModuleList(nn.Conv1d(width, width, 3, 2, 1) for _ in halvings)
        self.encoder = stack(width, config, decodes=False)
        self.quantizer = _quantizer(width, config)
        self.decoder = stack(width, config, decodes=True)
        self.up = nn.ModuleList(nn.ConvTranspose1d(width, width, 4, 2, 1) for _ in halvings)
        self.outputs = nn.ModuleDict({name: projection(width, widths[name]) for name in widths})
        if config.backbone == "convnext":
            for part in (self.inputs, self.down, self.encoder, self.decoder, self.outputs):
                part.apply(_start_small)
        if config.orthogonal_start:
            self._start_transparent()

    @property
    def context(self) -> int:
        """The tokens on each side that can affect a token, or the frames decoded from it."""
        return self.encoder.reach + (2 if self.downsample > 1 else 0)

    def forward(self, features: Tensor, valid: Tensor | None = None) -> tuple[Tensor, Quantized]:
        quantized = self.encode(features, valid)
        valid_tokens = None if valid is None else valid[:, :: self.downsample]
        return self.decode(quantized.values, valid_tokens)[:, : features.shape[1]], quantized

    def encode(self, features: Tensor, valid: Tensor | None = None) -> Quantized:
        parts = zip(self.inputs.values(), features.split([*self.widths.values()], -1), strict=True)
        x = torch.stack([project(part) for project, part in parts]).sum(0)
        for conv in self.down:
            x = nn.functional.gelu(_convolve(conv, x, valid))
            valid = None if valid is None else valid[:, ::2]
        return self.quantizer(self.encoder(x, valid), valid)

    def decode(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        x = self.decoder(x, valid)
        for conv in self.up:
            x = nn.functional.gelu(_convolve(conv, x, valid))
            valid = None if valid is None else valid.repeat_interleave(2, dim=1)
        return torch.cat([project(x) for project in self.outputs.values()], dim=-1)

    def blocks(self) -> Sequence[nn.Module]:
        return [*self.encoder.blocks, *self.decoder.blocks]

    @torch.no_grad()
    def _start_transparent(self) -> None:
        """Begin as a projection and its transpose. Ten random layers take long to pass anything."""
        for name, module in self.named_modules():
            if isinstance(module, nn.Conv1d | nn.ConvTranspose1d) and not name.endswith(
                "depthwise"
            ):
                if ".units." in name:
                    module.weight.mul_(_QUIET)
                else:
                    _start_as_identity(module)
            elif name.endswith("coder.output") and isinstance(module, nn.Linear):
                nn.init.eye_(module.weight)
        for inward, outward in zip(self.inputs.values(), self.outputs.values(), strict=True):
            if isinstance(inward, nn.Linear) and isinstance(outward, nn.Linear):
                outward.weight.copy_(nn.init.orthogonal_(inward.weight).T * _QUIET)


class ConvNextStack(nn.Module):
    def __init__(self, outer_width: int, config: TokenizerModelConfig, *, decodes: bool) -> None:
        super().__init__()
        self.reach = (config.layers + 1) * (KERNEL // 2)
        self.embed = nn.Conv1d(outer_width, config.width, KERNEL, padding=KERNEL // 2)
        self.first_norm = nn.LayerNorm(config.width, eps=NORM_EPS)
        self.blocks = nn.ModuleList(
            ConvNextBlock(config.width, config.inner_width, 1 / config.layers, causal=False)
            for _ in range(config.layers)
        )
        self.last_norm = nn.LayerNorm(config.width, eps=NORM_EPS)
        self.output = nn.Linear(config.width, outer_width)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        x = self.first_norm(_convolve(self.embed, x, valid))
        for block in self.blocks:
            x = block(_zero_padding(x, valid))
        return self.output(self.last_norm(x))


class ResidualStack(nn.Module):
    """RepCodec's encoder, or its mirror image."""

    def __init__(self, width: int, config: TokenizerModelConfig, *, decodes: bool) -> None:
        super().__init__()
        self.reach = 3 * config.layers + 2
        self.first = nn.Conv1d(width, width, 3, padding=1, bias=False)
        self.blocks = nn.ModuleList(ResidualBlock(width, decodes) for _ in range(config.layers))
        self.last = nn.Conv1d(width, width, 3, padding=1, bias=False)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        x = _convolve(self.first, x, valid)
        for block in self.blocks:
            x = block(x, valid)
        return _convolve(self.last, x, valid)


class ResidualBlock(nn.Module):
    def __init__(self, width: int, decodes: bool) -> None:
        super().__init__()
        self.decodes = decodes
        self.conv = nn.Conv1d(width, width, 3, padding=1)
        self.units = nn.ModuleList(
            nn.Sequential(
                nn.ELU(),
                nn.Conv1d(width, width, 3, padding=1, bias=False),
                nn.ELU(),
                nn.Conv1d(width, width, 1, bias=False),
            )
            for _ in range(2)
        )

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        if self.decodes:
            x = _convolve(self.conv, x, valid)
        for unit in self.units:
            x = x + _convolve(unit, x, valid)
        return x if self.decodes else _convolve(self.conv, x, valid)


def _quantizer(width: int, config: TokenizerModelConfig) -> ResidualQuantizer:
    if config.quantizer == "factorised":
        return factorised_stack(width, config.stages, config)
    return ResidualQuantizer(
        EmaQuantizer(
            width,
            config.codebook_size,
            decay=config.ema_decay,
            kmeans=config.kmeans,
            revive_after=config.revive_after,
        )
        for _ in range(config.stages)
    )


def _zero_padding(x: Tensor, valid: Tensor | None) -> Tensor:
    return x if valid is None else x * valid[..., None]


def _convolve(conv: nn.Module, x: Tensor, valid: Tensor | None) -> Tensor:
    return conv(_zero_padding(x, valid).transpose(1, 2)).transpose(1, 2)


def _start_as_identity(conv: nn.Conv1d | nn.ConvTranspose1d) -> None:
    """With a stride, it averages two frames or repeats one, where GELU is nearly linear."""
    taps = slice(int(conv.padding[0]), int(conv.padding[0]) + conv.stride[0])
    gain = 1 / conv.stride[0] if isinstance(conv, nn.Conv1d) else 1
    conv.weight.zero_()[..., taps] = gain * torch.eye(*conv.weight.shape[:2])[..., None]
    if conv.bias is not None:
        conv.bias.fill_(0.5 if conv.stride[0] > 1 else 0)


def _start_small(module: nn.Module) -> None:
    if isinstance(module, nn.Conv1d | nn.Linear):
        nn.init.normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
