"""A VQGAN and a DALL-E as their papers describe them, with the names in the other tools' files."""

import torch
from torch import nn
from torch.nn import functional as F

from tests.importing.common import Parts

SIZE, WIDTHS, LATENT, CODES, GRID = 8, [32, 64], 6, 20, 4


def conv(inputs, outputs, kernel=3):
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


def norm(width):
    return nn.GroupNorm(32, width, eps=1e-6)


class Block(Parts):
    def __init__(self, inputs, width):
        shortcut = nn.Identity() if inputs == width else conv(inputs, width, 1)
        super().__init__(norm1=norm(inputs), conv1=conv(inputs, width), nin_shortcut=shortcut)
        self.norm2, self.conv2 = norm(width), conv(width, width)

    def forward(self, x):
        hidden = self.conv1(F.silu(self.norm1(x)))
        return self.nin_shortcut(x) + self.conv2(F.silu(self.norm2(hidden)))


class Attention(Parts):
    def __init__(self, width):
        projections = {name: conv(width, width, 1) for name in ("q", "k", "v", "proj_out")}
        super().__init__(norm=norm(width), **projections)

    def forward(self, x):
        q, k, v = (each(self.norm(x)).flatten(2) for each in (self.q, self.k, self.v))
        weights = (q.mT @ k / x.shape[1] ** 0.5).softmax(-1)
        return x + self.proj_out((v @ weights.mT).view(x.shape))


class Level(Parts):
    def __init__(self, inputs, width, count, *, attends, **resampling):
        blocks = nn.ModuleList(Block(width if at else inputs, width) for at in range(count))
        attention = nn.ModuleList(Attention(width) if attends else nn.Identity() for _ in blocks)
        super().__init__(block=blocks, attn=attention, **resampling)

    def forward(self, x):
        for block, attention in zip(self.block, self.attn, strict=True):
            x = attention(block(x))
        return x


class Middle(Parts):
    def __init__(self, width):
        super().__init__(block_1=Block(width, width), attn_1=Attention(width))
        self.block_2 = Block(width, width)

    def forward(self, x):
        return self.block_2(self.attn_1(self.block_1(x)))


class Vqgan(nn.Module):
    YAML = f"""
model:
  base_learning_rate: 4.5e-06
  target: taming.models.vqgan.VQModel
  params:
    embed_dim: {LATENT}
    n_embed: {CODES}
    ddconfig: {{resolution: {SIZE}, ch: 32, ch_mult: {[1, 2]}, attn_resolutions: [{GRID}]}}
"""

    def __init__(self, *, gumbel=False):
        super().__init__()
        narrow, wide = WIDTHS
        halve, double = Parts(conv=nn.Conv2d(narrow, narrow, 3, 2)), Parts(conv=conv(wide, wide))
        down = [
            Level(narrow, narrow, 1, attends=False, downsample=halve),
            Level(narrow, wide, 1, attends=True),
        ]
        up = [
            Level(wide, narrow, 2, attends=False),
            Level(wide, wide, 2, attends=True, upsample=double),
        ]
        self.encoder = Parts(conv_in=conv(3, narrow), down=nn.ModuleList(down), mid=Middle(wide))
        self.encoder.norm_out, self.encoder.conv_out = norm(wide), conv(wide, LATENT)
        self.decoder = Parts(conv_in=conv(LATENT, wide), mid=Middle(wide), up=nn.ModuleList(up))
        self.decoder.norm_out, self.decoder.conv_out = norm(narrow), conv(narrow, 3)
        self.quant_conv, self.post_quant_conv = conv(LATENT, LATENT, 1), conv(LATENT, LATENT, 1)
        table = nn.Embedding.from_pretrained(0.3 * torch.randn(CODES, LATENT))
        self.quantize = (
            Parts(proj=conv(LATENT, CODES, 1), embed=table) if gumbel else Parts(embedding=table)
        )
        self.loss = Parts(discriminator=Parts(main=nn.Sequential(conv(3, 4))))

    def forward(self, pictures):
        """The codes, and the pictures that they decode to."""
        encoder, decoder = self.encoder, self.decoder
        x = encoder.down[0](encoder.conv_in(pictures))
        x = encoder.down[1](encoder.down[0].downsample.conv(F.pad(x, (0, 1, 0, 1))))
        z = self.quant_conv(encoder.conv_out(F.silu(encoder.norm_out(encoder.mid(x)))))
        if hasattr(self.quantize, "proj"):
            table, codes = self.quantize.embed, self.quantize.proj(z).argmax(1)
        else:
            table = self.quantize.embedding
            codes = torch.cdist(z.movedim(1, -1), table.weight[None, None]).argmin(-1)
        x = decoder.mid(decoder.conv_in(self.post_quant_conv(table(codes).movedim(-1, 1))))
        x = decoder.up[1].upsample.conv(F.interpolate(decoder.up[1](x), scale_factor=2))
        return codes, decoder.conv_out(F.silu(decoder.norm_out(decoder.up[0](x))))


class Dalle(nn.Module):
    def __init__(self, hparams):
        super().__init__()
        self.hparams, width = hparams, hparams["dim"]
        inner = hparams["heads"] * hparams["dim_head"]
        self.text_tokens = hparams["num_text_tokens"] + hparams["text_seq_len"]

        def scaled(**block):
            output_norm = nn.LayerNorm(width) if hparams["sandwich_norm"] else nn.Identity()
            normed = Parts(norm=nn.LayerNorm(width), norm_out=output_norm, fn=Parts(**block))
            return Parts(scale=nn.Parameter(torch.ones(1, 1, width)), fn=normed)

        def layer():
            qkv, out = nn.Linear(width, 3 * inner, bias=False), nn.Linear(inner, width)
            gaps = nn.Identity(), nn.Identity()
            net = nn.Sequential(nn.Linear(width, 8 * width), *gaps, nn.Linear(4 * width, width))
            return nn.ModuleList([scaled(to_qkv=qkv, to_out=nn.Sequential(out)), scaled(net=net)])

        pieces = hparams["embedding_serialization_factor"]
        tables = nn.ModuleList(
            nn.Embedding(self.text_tokens // pieces, width) for _ in range(pieces)
        )
        self.text_emb = Parts(split_embeddings=tables) if pieces > 1 else tables[0]
        self.image_emb = nn.Embedding(CODES, width)
        self.text_pos_emb = nn.Embedding(hparams["text_seq_len"] + 1, width)
        self.image_pos_emb = Parts(
            weights_0=nn.Parameter(torch.randn(1, GRID, 1, width)),
            weights_1=nn.Parameter(torch.randn(1, 1, GRID, width)),
        )
        self.vae = Parts(model=Vqgan())
        self.transformer = Parts(layers=nn.ModuleList(layer() for _ in range(hparams["depth"])))
        head = nn.Linear(width, self.text_tokens + CODES)
        self.to_logits = nn.Sequential(nn.LayerNorm(width), head)

    def forward(self, text, codes):
        """All logits of one example, whose text is padded with zeros."""
        padding = self.hparams["num_text_tokens"] + torch.arange(len(text))
        text = F.pad(torch.where(text == 0, padding, text), (1, 0))
        words = torch.cat(list(self.text_emb.parameters()))[text] + self.text_pos_emb.weight
        cells = (self.image_pos_emb.weights_0 + self.image_pos_emb.weights_1).flatten(0, 2)
        x = torch.cat([words, self.image_emb(codes) + cells])[:-1]
        kinds = self.hparams["attn_types"]
        for depth, (attention, feed_forward) in enumerate(self.transformer.layers):
            block = attention.fn.fn
            parts = block.to_qkv(attention.fn.norm(x)).chunk(3, -1)
            q, k, v = (
                each.unflatten(-1, (self.hparams["heads"], -1)).transpose(0, 1) for each in parts
            )
            allowed = mask(kinds[depth % len(kinds)], len(text), len(x))
            scores = (q @ k.mT / q.shape[-1] ** 0.5).where(allowed, -torch.inf)
            mixed = block.to_out((scores.softmax(-1) @ v).transpose(0, 1).flatten(1))
            x = x + attention.scale[0] * attention.fn.norm_out(mixed)
            net = feed_forward.fn.fn.net
            values, gates = net[0](feed_forward.fn.norm(x)).chunk(2, -1)
            x = x + feed_forward.scale[0] * feed_forward.fn.norm_out(net[3](values * F.gelu(gates)))
        return self.to_logits(x)


def mask(kind, text, length):
    def sees(query, key):
        (row, column), (key_row, key_column) = (divmod(each - text, GRID) for each in (query, key))
        is_near = {
            "full": True,
            "axial_row": row == key_row,
            "axial_col": column == key_column,
            "conv_like": abs(row - key_row) <= 2 and abs(column - key_column) <= 2,
        }
        return key <= query and (key < text or is_near[kind])

    return torch.tensor([[sees(query, key) for key in range(length)] for query in range(length)])
