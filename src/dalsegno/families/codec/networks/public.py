"""The parts of transformers' Mimi, EnCodec and DAC, behind one set of calls.

Waveforms are (batch, samples) in whole frames, latents are (batch, width, frames), and tokens are
(batch, frames, stages), with `ABSENT` where an example lacks a stage.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dalsegno.families.codec.networks.causal import Memory
from dalsegno.families.codec.networks.quantizer import ABSENT
from dalsegno.families.codec.networks.seanet import run_layers

_DAC_UNITS_REACH = 3 * (1 + 3 + 9)


class CodecLayers:
    """A view of a network. It owns no weights."""

    hop: int
    stages: int
    fewest_stages = 1
    is_causal = False
    startup_frames = 1
    reach: int | None = None
    """If it is not causal: how many frames to either side matter. None: all of them."""

    def __init__(self, network: Any) -> None:
        self.network = network

    def encode(self, waveform: Tensor, memory: Memory | None = None) -> Tensor:
        raise NotImplementedError

    def quantize(self, latents: Tensor, stages: int) -> Tensor:
        raise NotImplementedError

    def embed(self, tokens: Tensor) -> Tensor:
        raise NotImplementedError

    def straight_through(self, latents: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """`embed(tokens)` with gradients that reach `latents`, and the commitment loss."""
        raise NotImplementedError

    def decode(self, latents: Tensor, memory: Memory | None = None) -> Tensor:
        raise NotImplementedError

    def blocks(self) -> Sequence[nn.Module]:
        return ()


class _Stack(NamedTuple):
    """Euclidean codebooks between two projections. Each takes what those before it left."""

    project_in: nn.Module
    codebooks: Sequence[Any]
    project_out: nn.Module
    first_stage: int


class _Seanet(CodecLayers):
    """What Mimi and EnCodec have in common."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        config = network.config
        self.stages = config.num_quantizers
        self.is_causal = (
            config.use_causal_conv
            and config.trim_right_ratio == 1
            and getattr(config, "norm_type", None) != "time_group_norm"
        )
        if config.pad_mode == "reflect":
            dilation = config.dilation_growth_rate ** (config.num_residual_layers - 1)
            widest_unit = (config.residual_kernel_size - 1) * dilation + 1
            self.startup_frames = max(config.kernel_size, config.last_kernel_size, widest_unit)

    def quantize(self, latents: Tensor, stages: int) -> Tensor:
        tokens = []
        for stack in self._stacks(stages):
            residual = stack.project_in(latents).mT
            for codebook in stack.codebooks:
                codes = self._nearest(codebook, residual.flatten(0, 1)).view(residual.shape[:2])
                residual = residual - self._look_up(codebook, codes)
                tokens.append(codes)
        return torch.stack(tokens, -1)

    def embed(self, tokens: Tensor) -> Tensor:
        stacks = self._stacks(tokens.shape[-1])
        return _added([each.project_out(_added(self._vectors(each, tokens))) for each in stacks])

    def straight_through(self, latents: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        values, errors = [], []
        for stack in self._stacks(tokens.shape[-1]):
            x = residual = stack.project_in(latents).float()
            vectors = self._vectors(stack, tokens)
            for stage, vector in enumerate(vectors, stack.first_stage):
                residual = residual - vector
                errors.append((residual.square() * _is_kept(tokens[..., stage])).mean(1).sum())
            path = (x - x.detach()) * _is_kept(tokens[..., stack.first_stage])
            values.append(stack.project_out(_added(vectors) + path))
        return _added(values), _added(errors)

    def _vectors(self, stack: _Stack, tokens: Tensor) -> list[Tensor]:
        stages = tokens[..., stack.first_stage :].unbind(-1)
        return [
            self._look_up(codebook, codes.clamp(min=0)).mT * _is_kept(codes)
            for codebook, codes in zip(stack.codebooks, stages, strict=False)
        ]

    def _stacks(self, stages: int) -> list[_Stack]:
        raise NotImplementedError

    def _nearest(self, codebook: Any, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _look_up(self, codebook: Any, codes: Tensor) -> Tensor:
        raise NotImplementedError


class Encodec(_Seanet):
    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.hop = network.config.hop_length

    def encode(self, waveform: Tensor, memory: Memory | None = None) -> Tensor:
        return _run_encoder(self.network.encoder.layers, waveform[:, None], memory)

    def decode(self, latents: Tensor, memory: Memory | None = None) -> Tensor:
        return run_layers(self.network.decoder.layers, latents, memory)[:, 0]

    def _stacks(self, stages: int) -> list[_Stack]:
        codebooks = [layer.codebook for layer in self.network.quantizer.layers]
        return [_Stack(nn.Identity(), codebooks[:stages], nn.Identity(), 0)]

    def _nearest(self, codebook: Any, x: Tensor) -> Tensor:
        return codebook.quantize(x)

    def _look_up(self, codebook: Any, codes: Tensor) -> Tensor:
        return codebook.decode(codes)


class Mimi(_Seanet):
    """Codebooks are read from their buffers: the library's cache of them outlives a `.to()`."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        config = network.config
        self.hop = math.prod(config.upsampling_ratios) * config.latent_stride
        self.fewest_stages = config.num_semantic_quantizers

    def encode(self, waveform: Tensor, memory: Memory | None = None) -> Tensor:
        encoder = self.network.encoder
        x = _run_encoder(encoder.encoder_seanet.layers, waveform[:, None], memory)
        x = _attend(encoder.encoder_transformer, x, memory)
        return _run_encoder([encoder.downsample], x, memory)

    def decode(self, latents: Tensor, memory: Memory | None = None) -> Tensor:
        decoder = self.network.decoder
        x = run_layers([decoder.upsample], latents, memory)
        x = _attend(decoder.decoder_transformer, x, memory)
        return run_layers(decoder.decoder_seanet.layers, x, memory)[:, 0]

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.network.decoder.decoder_transformer.layers)

    def _stacks(self, stages: int) -> list[_Stack]:
        """The semantic and the acoustic codebooks both start from the whole latent."""
        stacks, first = [], 0
        for part in self.network.quantizer.children():
            if codebooks := [layer.codebook for layer in part.layers][: stages - first]:
                project_in, project_out = (
                    each or nn.Identity() for each in (part.input_proj, part.output_proj)
                )
                stacks.append(_Stack(project_in, codebooks, project_out, first))
            first += len(codebooks)
        return stacks

    def _nearest(self, codebook: Any, x: Tensor) -> Tensor:
        vectors = codebook.embed_sum / codebook.cluster_usage.clamp(min=codebook.epsilon)[:, None]
        if torch.compiler.is_exporting():  # ONNX has no cdist
            return (vectors.square().sum(-1) - 2 * x @ vectors.T).argmin(-1)
        return torch.cdist(x[None], vectors[None])[0].argmin(-1)

    def _look_up(self, codebook: Any, codes: Tensor) -> Tensor:
        usage = codebook.cluster_usage[codes].clamp(min=codebook.epsilon)
        return nn.functional.embedding(codes, codebook.embed_sum) / usage[..., None]


class Dac(CodecLayers):
    def __init__(self, network: Any) -> None:
        super().__init__(network)
        strides = network.config.downsampling_ratios
        self.hop = math.prod(strides)
        self.stages = network.config.n_codebooks
        samples = sum(
            (_DAC_UNITS_REACH + 2 * stride) * math.prod(strides[:level])
            for level, stride in enumerate(strides)
        )
        self.reach = -(-samples // self.hop) + 4  # with the kernels at the frame rate

    def encode(self, waveform: Tensor, memory: Memory | None = None) -> Tensor:
        return self.network.encoder(waveform[:, None])

    def quantize(self, latents: Tensor, stages: int) -> Tensor:
        tokens = []
        for stage in list(self.network.quantizer.quantizers)[:stages]:
            values, _, _, codes, _ = stage(latents)
            latents = latents - values
            tokens.append(codes)
        return torch.stack(tokens, -1)

    def embed(self, tokens: Tensor) -> Tensor:
        pairs = zip(self.network.quantizer.quantizers, tokens.unbind(-1), strict=False)
        return _added(
            [
                stage.out_proj(stage.codebook(codes.clamp(min=0)).mT) * _is_kept(codes)
                for stage, codes in pairs
            ]
        )

    def straight_through(self, latents: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        values, errors = [], []
        for stage, codes in zip(self.network.quantizer.quantizers, tokens.unbind(-1), strict=False):
            x, vector = stage.in_proj(latents).float(), stage.codebook(codes.clamp(min=0)).mT
            errors.append(((x - vector).square() * _is_kept(codes)).mean(1).sum())
            values.append(stage.out_proj(vector + (x - x.detach())) * _is_kept(codes))
            latents = latents - values[-1]
        return _added(values), _added(errors)

    def decode(self, latents: Tensor, memory: Memory | None = None) -> Tensor:
        """An odd stride leaves the library's output a few samples short of whole frames."""
        waveform = self.network.decoder(latents)[:, 0]
        return nn.functional.pad(waveform, (0, latents.shape[-1] * self.hop - waveform.shape[-1]))

    def blocks(self) -> Sequence[nn.Module]:
        return list(self.network.decoder.block)


LAYERS: dict[str, type[CodecLayers]] = {"MimiModel": Mimi, "EncodecModel": Encodec, "DacModel": Dac}


def _run_encoder(layers: Sequence[nn.Module], x: Tensor, memory: Memory | None) -> Tensor:
    """A clip alone rounds as it does in the library, so that no code on a boundary differs."""
    is_alone = not torch.compiler.is_exporting() and x.shape[0] == 1
    return run_layers(layers, x, memory, stock_kernels=is_alone)


def _attend(transformer: nn.Module, x: Tensor, memory: Memory | None) -> Tensor:
    """The cache holds one window of attention, so it does not grow."""
    if memory is None:
        return transformer(x.mT, use_cache=False).last_hidden_state.mT
    output = transformer(x.mT, cache=memory.get(transformer), use_cache=True)
    memory[transformer] = output.cache
    return output.last_hidden_state.mT


def _is_kept(codes: Tensor) -> Tensor:
    """(batch, frames) -> (batch, 1, frames)."""
    return (codes != ABSENT)[:, None]


def _added(tensors: Sequence[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0])
