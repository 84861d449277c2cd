"""The Conformer encoder of BEST-RQ, and the random quantiser that makes its targets."""

import torch
from einops import rearrange
from torch import Tensor, nn

from dalsegno.families.speech.config.networks import ConformerConfig
from dalsegno.families.speech.networks.encoder import Encoder, without_padding
from dalsegno.nn.dropout import Dropout
from dalsegno.nn.transformer import SelfAttention, sinusoids

STACKED_FRAMES = 4


class RotaryAttention(SelfAttention):
    """Scores depend on the distance between frames, and the fused kernels still apply."""

    def with_positions(self, x: Tensor) -> Tensor:
        waves = sinusoids(x.shape[2], x.shape[3], x.device).to(x.dtype)
        return _rotate(x, waves[:, 0::2], waves[:, 1::2])


class ConvolutionModule(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.depthwise_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        x = without_padding(nn.functional.glu(self.gate(self.norm(x))), valid)
        x = self.depthwise(x.transpose(1, 2)).transpose(1, 2)
        return self.output(nn.functional.silu(self.depthwise_norm(x)))


class ConformerLayer(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.first_feed_forward = _feed_forward(config)
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = RotaryAttention(config.width, config.heads, config.attention_dropout)
        self.convolution = ConvolutionModule(config.width, config.kernel)
        self.last_feed_forward = _feed_forward(config)
        self.norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        x = x + self.dropout(self.first_feed_forward(x)) / 2
        x = x + self.dropout(self.attention(self.attention_norm(x), valid))
        x = x + self.dropout(self.convolution(x, valid))
        return self.norm(x + self.dropout(self.last_feed_forward(x)) / 2)


class Conformer(Encoder):
    """Its states are the subsampled input and each layer's output."""

    stride = STACKED_FRAMES
    is_bound_to_crop = True

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.state_count = config.layers + 1
        self.subsampling = nn.ModuleList(
            nn.Conv1d(input_width, config.width, 3, stride=2, padding=1)
            for input_width in (config.features.width, config.width)
        )
        self.embedding_norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)
        self.layers = nn.ModuleList(ConformerLayer(config) for _ in range(config.layers))

    def forward(self, features: Tensor, valid: Tensor | None) -> list[Tensor]:
        x = features
        for convolution in self.subsampling:
            x = convolution(without_padding(x, valid).transpose(1, 2)).transpose(1, 2)
            x = nn.functional.gelu(x)
            valid = None if valid is None else valid[:, ::2]
        states = [self.dropout(self.embedding_norm(x))]
        for layer in self.layers:
            states.append(layer(states[-1], valid))
        return states


class RandomCodeHead(nn.Module):
    """Scores the codes. It also holds the fixed projection and codebook that define them."""

    projection: Tensor
    codebook: Tensor

    def __init__(self, config: ConformerConfig, codes: int, code_width: int) -> None:
        super().__init__()
        self.output = nn.Linear(config.width, codes)
        projection = torch.empty(STACKED_FRAMES * config.features.width, code_width)
        self.register_buffer("projection", nn.init.xavier_uniform_(projection))
        self.register_buffer("codebook", nn.functional.normalize(torch.randn(codes, code_width)))

    def forward(self, x: Tensor) -> Tensor:
        return self.output(x)

    @torch.no_grad()
    def codes(self, features: Tensor) -> Tensor:
        """The nearest code to each stack of frames."""
        padded = nn.functional.pad(features, (0, 0, 0, -features.shape[1] % STACKED_FRAMES))
        stacks = rearrange(padded, "b (t stack) f -> b t (stack f)", stack=STACKED_FRAMES)
        with torch.autocast(features.device.type, enabled=False):
            # Among codes of unit length the nearest has the largest product, at any scale.
            return (stacks @ self.projection @ self.codebook.T).argmax(-1)


def _feed_forward(config: ConformerConfig) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(config.width),
        nn.Linear(config.width, config.inner_width),
        nn.SiLU(),
        Dropout(config.dropout),
        nn.Linear(config.inner_width, config.width),
    )


def _rotate(x: Tensor, sine: Tensor, cosine: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cosine - second * sine, second * cosine + first * sine], dim=-1)
