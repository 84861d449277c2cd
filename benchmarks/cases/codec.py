"""The ConvNeXt VQ-VAE on 2 x 8 s, with a teacher of HuBERT Large's shape up to its layer 18.

Amphion has no package. The baseline is its model from stock parts, and runs the teacher at every
step as it does. Ours finds the teacher's features in the cache, as it does from the second epoch.
"""

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from benchmarks.work import Bench, Work, our_training, plain_training, write_noise

BATCH = 2
SECONDS = 8
FEATURES = 1024
WIDTH = 384
LAYERS = 12


def vqvae_ours(bench: Bench, cache_gigabytes: float = 1) -> Work:
    teacher = bench.folder / "teacher"
    _teacher().save_pretrained(teacher)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(teacher)
    write_noise(bench.folder, BATCH, SECONDS)
    overrides = {"train.batch_size": BATCH, "teacher.name": str(teacher)}
    return our_training(bench, "codec/vqvae", overrides | {"data.cache_gigabytes": cache_gigabytes})


def vqvae_first_ours(bench: Bench) -> Work:
    """As in the first epoch, where the teacher runs too."""
    return vqvae_ours(bench, cache_gigabytes=0)


def vqvae_peer(bench: Bench) -> Work:
    teacher, model = _teacher().eval().to(bench.device), Vqvae().to(bench.device)
    waveforms = torch.randn(BATCH, 16_000 * SECONDS)

    def loss() -> Tensor:
        with torch.no_grad():
            features = teacher(waveforms.to(bench.device)).last_hidden_state
        return model(features)

    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, betas=(0.5, 0.9))
    return plain_training(bench, model, loss, optimizer, clip_norm=1)


vqvae_first_peer = vqvae_peer


def _teacher() -> nn.Module:
    """Random weights take as long as trained ones."""
    config = transformers.HubertConfig(
        hidden_size=FEATURES,
        num_hidden_layers=18,
        num_attention_heads=16,
        intermediate_size=4096,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
    )
    return transformers.HubertModel(config)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, 7, padding=3, groups=WIDTH)
        self.mix = nn.Sequential(
            nn.LayerNorm(WIDTH, 1e-6), nn.Linear(WIDTH, 2048), nn.GELU(), nn.Linear(2048, WIDTH)
        )
        self.scale = nn.Parameter(torch.full((WIDTH,), 1 / LAYERS))

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.scale * self.mix(self.depthwise(x).mT)).mT


class Stack(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv1d(FEATURES, WIDTH, 7, padding=3)
        self.norm = nn.LayerNorm(WIDTH, 1e-6)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.output = nn.Sequential(nn.LayerNorm(WIDTH, 1e-6), nn.Linear(WIDTH, FEATURES))

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.blocks(self.norm(self.embed(x.mT).mT).mT).mT)


class Vqvae(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = Stack(), Stack()
        self.narrow = weight_norm(nn.Conv1d(FEATURES, 8, 1))
        self.widen = weight_norm(nn.Conv1d(8, FEATURES, 1))
        self.codebook = nn.Embedding(8192, 8)

    def forward(self, features: Tensor) -> Tensor:
        """The loss."""
        latents = self.narrow(self.encoder(features).mT).mT
        with torch.no_grad():
            codes = (latents @ functional.normalize(self.codebook.weight).T).argmax(-1)
        nearest = self.codebook(codes)
        decoded = self.decoder(self.widen((latents + (nearest - latents).detach()).mT).mT)
        return (
            32 * functional.l1_loss(decoded, features)
            + 0.15 * functional.mse_loss(latents, nearest.detach())
            + functional.mse_loss(nearest, latents.detach())
        )
