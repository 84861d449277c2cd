"""Amphion's codecs, plainly, with the names in its files. Sequences are (batch, width, time)."""

import warnings

import torch
from torch import nn
from torch.nn import functional as F

from tests.importing.common import Parts

CODES = 32


def normed(convolution):
    """The old weight normalisation, which saves `weight_g` and `weight_v`."""
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(convolution)


def last(module, x):
    """Apply a module that wants its width last."""
    return module(x.mT).mT


class Factorised(nn.Module):
    def __init__(self, width, stages, names=("in_project", "out_project")):
        super().__init__()
        self.names, self.quantizers = names, nn.ModuleList()
        for _ in range(stages):
            projections = normed(nn.Conv1d(width, 4, 1)), normed(nn.Conv1d(4, width, 1))
            parts = dict(zip(names, projections, strict=True))
            self.quantizers.append(Parts(**parts, codebook=nn.Embedding(CODES, 4)))

    def forward(self, x):
        """The sum of the stages, and (batch, time, stages) codes."""
        total, codes = 0, []
        for stage in self.quantizers:
            project_in, project_out = (getattr(stage, name) for name in self.names)
            codes.append(
                (project_in(x - total).mT @ F.normalize(stage.codebook.weight).T).argmax(-1)
            )
            total = total + project_out(stage.codebook(codes[-1]).mT)
        return total, torch.stack(codes, -1)


class ConvNext(nn.Module):
    def __init__(self, outer, width=12):
        super().__init__()
        self.embed = nn.Conv1d(outer, width, 7, padding=3)
        self.norm = nn.LayerNorm(width, 1e-6)
        self.convnext = nn.ModuleList(
            Parts(
                dwconv=nn.Conv1d(width, width, 7, padding=3, groups=width),
                norm=nn.LayerNorm(width, 1e-6),
                pwconv1=nn.Linear(width, 20),
                pwconv2=nn.Linear(20, width),
                gamma=nn.Parameter(torch.ones(width)),
            )
            for _ in range(2)
        )
        self.final_layer_norm = nn.LayerNorm(width, 1e-6)

    def forward(self, x):
        x = last(self.norm, self.embed(x))
        for block in self.convnext:
            inner = F.gelu(block.pwconv1(block.norm(block.dwconv(x).mT)))
            x = x + (block.gamma * block.pwconv2(inner)).mT
        return self.final_layer_norm(x.mT)


class Vqvae(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.encoder, self.decoder = (
            nn.Sequential(ConvNext(width), nn.Linear(12, width)) for _ in range(2)
        )
        self.quantizer = Factorised(width, 2)

    def forward(self, x):
        values, codes = self.quantizer(self.encoder(x).mT)
        return self.decoder(values).mT, codes


class RepCoco(Vqvae):
    def __init__(self, width=10, **features):
        super().__init__(width)
        self.features = features
        for name, size in features.items():
            self.add_module(f"{name}_input_layer", nn.Linear(size, width))
            self.add_module(f"{name}_output_layer", nn.Linear(width, size))
        self.downsample_layers, self.upsample_layers = nn.Sequential(), nn.Sequential()
        for _ in range(2):
            self.downsample_layers.extend([nn.Conv1d(width, width, 3, 2, 1), nn.GELU()])
            self.upsample_layers.extend([nn.ConvTranspose1d(width, width, 4, 2, 1), nn.GELU()])
        # In the order that Amphion builds them in, which is its optimizer's.
        middle = ["downsample_layers", "upsample_layers", "encoder", "quantizer", "decoder"]
        inputs, outputs = ([f"{name}_{end}put_layer" for name in features] for end in ("in", "out"))
        self._modules = {name: self._modules[name] for name in inputs + middle + outputs}

    def forward(self, x):
        parts = zip(self.features, x.split(list(self.features.values()), 1), strict=True)
        hidden = sum(last(getattr(self, f"{name}_input_layer"), part) for name, part in parts)
        hidden, codes = super().forward(self.downsample_layers(hidden))
        hidden = self.upsample_layers(hidden)[..., : x.shape[-1]]
        heads = [getattr(self, f"{name}_output_layer") for name in self.features]
        return torch.cat([last(head, hidden) for head in heads], 1), codes


class EmaVqvae(nn.Module):
    def __init__(self, width):
        super().__init__()

        def conv(bias=False):
            return Parts(conv=nn.Conv1d(width, width, 3, padding=1, bias=bias))

        def blocks(*order):
            def unit():
                return Parts(conv1=conv(), conv2=nn.Conv1d(width, width, 1, bias=False))

            def block():
                parts = {"conv": conv(bias=True), "res_units": nn.ModuleList([unit(), unit()])}
                return Parts(**{name: parts[name] for name in order})

            return nn.ModuleList([block(), block()])

        self.encoder = Parts(conv=conv(), conv_blocks=blocks("res_units", "conv"))
        self.decoder = Parts(conv1=conv(), conv_blocks=blocks("conv", "res_units"), conv2=conv())
        self.projector = Parts(project=conv())
        table = nn.Module()
        table.register_buffer("embed", 0.2 * torch.randn(width, CODES))
        table.register_buffer("embed_avg", table.embed * 5)
        table.register_buffer("cluster_size", torch.full((CODES,), 5.0))
        self.quantizer = Parts(codebook=Parts(layers=nn.ModuleList([table])))

    def forward(self, x):
        def units(block, x):
            for unit in block.res_units:
                x = x + unit.conv2(F.elu(unit.conv1.conv(F.elu(x))))
            return x

        x = self.encoder.conv.conv(x)
        for block in self.encoder.conv_blocks:
            x = block.conv.conv(units(block, x))
        table = self.quantizer.codebook.layers[0].embed.T
        codes = torch.cdist(self.projector.project.conv(x).mT, table[None]).argmin(-1)
        x = self.decoder.conv1.conv(table[codes].mT)
        for block in self.decoder.conv_blocks:
            x = units(block, block.conv.conv(x))
        return self.decoder.conv2.conv(x), codes[..., None]


class Causal(nn.Module):
    def __init__(self, inputs, outputs, kernel, stride=1, dilation=1, norm=normed):
        super().__init__()
        self.conv = Parts(conv=norm(nn.Conv1d(inputs, outputs, kernel, stride, dilation=dilation)))
        self.past = (kernel - 1) * dilation + 1 - stride

    def forward(self, x):
        return self.conv.conv(F.pad(x, (self.past, 0), "reflect"))


class Upsample(nn.Module):
    def __init__(self, width, stride):
        super().__init__()
        self.stride = stride
        self.convtr = Parts(
            convtr=normed(nn.ConvTranspose1d(width, width // 2, 2 * stride, stride))
        )

    def forward(self, x):
        return self.convtr.convtr(x)[..., : -self.stride]


class Snake(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, width, 1))

    def forward(self, x):
        return x + (self.alpha * x).sin() ** 2 / (self.alpha + 1e-9)


class Nested(nn.Module):
    def __init__(self, *layers, residual=False):
        super().__init__()
        self.block, self.residual = nn.Sequential(*layers), residual

    def forward(self, x):
        return x + self.block(x) if self.residual else self.block(x)


class Lstm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.lstm = nn.LSTM(width, width, 2)

    def forward(self, x):
        return x + self.lstm(x.permute(2, 0, 1))[0].permute(1, 2, 0)


def units(width):
    return [
        Nested(
            *(Snake(width), Causal(width, width, 7, dilation=dilation)),
            *(Snake(width), Causal(width, width, 1)),
            residual=True,
        )
        for dilation in (1, 3, 9)
    ]


class FaCodec(nn.Module):
    def __init__(self, width=12, prosody=6, timbre=8):
        super().__init__()
        down = [
            Nested(
                *units(channels), Snake(channels), Causal(channels, 2 * channels, 2 * step, step)
            )
            for channels, step in [(2, 15), (4, 20)]
        ]
        up = [
            Nested(Snake(channels), Upsample(channels, step), *units(channels // 2))
            for channels, step in [(8, 20), (4, 15)]
        ]
        self.encoder = Nested(Causal(1, 2, 7), *down, Lstm(8), Snake(8), Causal(8, width, 3))
        layers = [Causal(width, 8, 7), Lstm(8), *up, Snake(2), Causal(2, 1, 7), nn.Tanh()]
        self.decoder = Parts(model=nn.Sequential(*layers))
        names = ("in_proj", "out_proj")
        self.quantizer = Parts(
            prosody_quantizer=Factorised(width, 1, names),
            content_quantizer=Factorised(width, 2, names),
            residual_quantizer=Factorised(width, 3, names),
            melspec_linear=Causal(20, prosody, 1, norm=lambda plain: plain),
            melspec_linear2=Causal(prosody, width, 1, norm=lambda plain: plain),
            melspec_encoder=Parts(
                in_layers=nn.ModuleList(Causal(prosody, 2 * prosody, 5) for _ in range(2)),
                res_skip_layers=nn.ModuleList(Causal(prosody, n * prosody, 1) for n in (2, 1)),
            ),
            timbre_linear=nn.Linear(width, 2 * width),
            timbre_encoder=Parts(
                spectral=nn.Sequential(
                    *(nn.Conv1d(80, timbre, 1), nn.Mish(), nn.Dropout()),
                    *(nn.Conv1d(timbre, timbre, 1), nn.Mish(), nn.Dropout()),
                ),
                temporal=nn.ModuleList(
                    Parts(conv1=nn.Conv1d(timbre, 2 * timbre, 5, padding=2)) for _ in range(2)
                ),
                slf_attn=Parts(**{f"conv_{each}": nn.Conv1d(timbre, timbre, 1) for each in "qkvo"}),
                fc=nn.Conv1d(timbre, width, 1),
            ),
            to_mel=Parts(spectrogram=nn.Module()),
        )
        self.quantizer.to_mel.spectrogram.register_buffer("window", torch.hann_window(1200))

    def forward(self, waveform, mel):
        """The waveform again, its codes, and its timbre."""
        quantizer, x = self.quantizer, self.encoder(waveform[:, None])
        prosody, prosody_codes = quantizer.prosody_quantizer(self.prosody(mel))
        content, content_codes = quantizer.content_quantizer(x)
        residual, residual_codes = quantizer.residual_quantizer(x - prosody - content)
        timbre = self.timbre(mel)
        gain, shift = quantizer.timbre_linear(timbre)[..., None].chunk(2, 1)
        voiced = gain * F.layer_norm((prosody + content + residual).mT, x.shape[1:2]).mT + shift
        codes = torch.cat([prosody_codes, content_codes, residual_codes], -1)
        return self.decoder.model(voiced)[:, 0], codes, timbre

    def prosody(self, mel):
        wavenet, x = self.quantizer.melspec_encoder, self.quantizer.melspec_linear(mel[:, :20])

        def layer(at, x):
            values, gates = wavenet.in_layers[at](x).chunk(2, 1)
            return wavenet.res_skip_layers[at](values.tanh() * gates.sigmoid())

        residual, skip = layer(0, x).chunk(2, 1)
        return self.quantizer.melspec_linear2(skip + layer(1, x + residual))

    def timbre(self, mel):
        encoder = self.quantizer.timbre_encoder
        x, attention = encoder.spectral(mel), encoder.slf_attn
        for layer in encoder.temporal:
            x = x + F.glu(layer.conv1(x), 1)
        q, k, v = (getattr(attention, f"conv_{each}")(x).unflatten(1, (2, -1)) for each in "qkv")
        weights = (q.mT @ k / q.shape[2] ** 0.5).softmax(-1)
        return encoder.fc(x + attention.conv_o((v @ weights.mT).flatten(1, 2))).mean(-1)
