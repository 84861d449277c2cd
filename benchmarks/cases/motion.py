"""ACTOR with 8 layers on 20 clips of 60 frames.

ACTOR has no package. It is made of torch's own transformer layers, and so is the baseline. On both
sides the position loss is on SMPL's 24 joints, not on its mesh.
"""

import numpy as np
import roma
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.work import Bench, Work, our_training, plain_training

BATCH = 20
FRAMES = 60
ACTIONS = 12
WIDTH = 256
PARENTS = (0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21)
"""Of each joint after the root."""
JOINTS = len(PARENTS) + 1
FEATURES = 6 * (JOINTS + 1)


def actor_ours(bench: Bench) -> Work:
    rng = np.random.default_rng(0)
    for action in range(ACTIONS):
        folder = bench.folder / f"action{action}"
        folder.mkdir()
        poses = rng.normal(0, 0.02, (FRAMES + 1, 156)).cumsum(0)
        np.savez(folder / "clip.npz", poses=poses, trans=poses[:, :3], mocap_framerate=30)
    return our_training(bench, "motion/actor", {"train.batch_size": BATCH})


def actor_peer(bench: Bench) -> Work:
    model = Actor().to(bench.device)
    batch = torch.randn(FRAMES, BATCH, FEATURES), torch.arange(BATCH) % ACTIONS
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    return plain_training(
        bench, model, lambda: model(*(each.to(bench.device) for each in batch)), optimizer
    )


class Actor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = {"d_model": WIDTH, "nhead": 4, "dim_feedforward": 1024, "activation": "gelu"}
        self.tokens = nn.Parameter(torch.randn(3, ACTIONS, WIDTH))
        self.input, self.output = nn.Linear(FEATURES, WIDTH), nn.Linear(WIDTH, FEATURES)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(**layer), 8, enable_nested_tensor=False
        )
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(**layer), 8)
        self.dropout = nn.Dropout(0.1)
        self.register_buffer("positions", torch.randn(FRAMES + 2, 1, WIDTH))
        self.register_buffer("offsets", 0.1 * torch.randn(JOINTS, 3))

    def forward(self, poses: Tensor, actions: Tensor) -> Tensor:
        """The loss, from (frames, batch, features)."""
        tokens = self.tokens[:, actions]
        padding = poses.new_zeros(BATCH, FRAMES + 2, dtype=torch.bool)
        x = self.dropout(torch.cat([tokens[:2], self.input(poses)]) + self.positions)
        mean, log_variance = self.encoder(x, src_key_padding_mask=padding)[:2]
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        queries = self.dropout(self.positions[:FRAMES].expand(-1, BATCH, -1))
        x = self.decoder(queries, (latents + tokens[2])[None], tgt_key_padding_mask=padding[:, 2:])
        output = self.output(x)
        divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum()
        position_error = functional.mse_loss(self._joints(output), self._joints(poses))
        return functional.mse_loss(output, poses) + position_error + 1e-5 * divergence

    def _joints(self, poses: Tensor) -> Tensor:
        rotations = roma.special_gramschmidt(poses.reshape(-1, JOINTS + 1, 3, 2)).unbind(1)
        orientations, points = [rotations[0]], [torch.zeros_like(rotations[0][..., 0])]
        for joint, parent in enumerate(PARENTS, start=1):
            points.append(points[parent] + orientations[parent] @ self.offsets[joint])
            orientations.append(orientations[parent] @ rotations[joint])
        return torch.stack(points)
