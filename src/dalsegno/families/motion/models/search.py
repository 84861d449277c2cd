"""Finds the latent code whose motion best meets a demand, so that the model itself meets it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import roma
import torch
from torch import Tensor

from dalsegno.media.motion.poses import Motion

if TYPE_CHECKING:
    from dalsegno.families.motion.models.actor import Actor

Cost = Callable[[Tensor], Tensor]
"""From (batch, frames, joints, 3) positions in metres, Y up, to (batch,) squared metres."""

_DRAWS = 32  # for each action
_REFINED = 4
_COMPARED_FRAMES = 4
_RETURNED = 0.7
"""Of the farthest that a posture has gone."""
_STEPS = 40
_LEARNING_RATE = 0.05
_STRAYING_WEIGHT = 1e-3  # far from where the prior put it, a code no longer shows its action


@dataclass
class CodeSearch:
    """Draws codes from the prior, and moves the best few downhill."""

    model: "Actor"
    actions: Sequence[int]
    spread: float
    rng: np.random.Generator

    def best(self, frames: int, cost: Cost) -> Motion:
        """Of at least `frames` frames, standing on the floor."""
        motions, costs = self.several(frames, cost, _REFINED)
        return motions[int(costs.argmin())]

    def several(self, frames: int, cost: Cost, count: int) -> tuple[list[Motion], np.ndarray]:
        """Such motions, each from a draw of its own, and their costs."""
        start, actions = self._draw()
        with torch.no_grad():
            kept = cost(self._positions(start, actions, frames)).argsort()[:count]
        start, actions = start[kept], actions[kept]
        codes = start.clone().requires_grad_()
        optimizer = torch.optim.Adam([codes], _LEARNING_RATE, betas=(0.8, 0.95))
        # cuDNN's GRU has no backward pass outside training.
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
            for step in range(_STEPS):
                straying = _STRAYING_WEIGHT * (codes - start).square().mean(1)
                costs = cost(self._positions(codes, actions, frames)) + straying
                (codes.grad,) = torch.autograd.grad(costs.sum(), codes)
                optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(2 - 2 * step / _STEPS, 1)
                optimizer.step()
        with torch.no_grad():
            rotations, roots, _ = self.model.codec.decode(self._features(codes, actions, frames))
            poses = zip(rotations, roots, strict=True)
            return [
                self.model.on_the_floor(*each) for each in poses
            ], costs.detach().cpu().double().numpy()

    @torch.no_grad()
    def usual_speed(self, frames: int) -> float:
        """Over the floor in the first `frames` frames, in metres a frame."""
        root = self._positions(*self._draw(), frames)[:, :frames, 0, ::2]
        return float((root[:, -1] - root[:, 0]).norm(dim=1).median()) / (frames - 1)

    @torch.no_grad()
    def usual_period(self, longest: int) -> int | None:
        """After how many frames the posture comes back to that at the start, if it does."""
        points = self._positions(*self._draw(), longest + _COMPARED_FRAMES)
        postures = (points - points[:, :, :1]).unfold(1, _COMPARED_FRAMES, 1).flatten(2)
        apart = (postures - postures[:, :1]).norm(dim=2)  # (draws, periods)
        nearest, periods = (apart / apart.cummax(1).values)[:, 1:].min(1)
        return int(periods.median()) + 1 if nearest.median() < _RETURNED else None

    @torch.no_grad()
    def _draw(self) -> tuple[Tensor, Tensor]:
        actions = torch.tensor(self.actions, device=self.model.device).repeat(_DRAWS)
        latents = self.model.latents(len(actions), int(self.rng.integers(2**63)))
        return self.model.codes(self.spread * latents.to(actions.device), actions), actions

    def _features(self, codes: Tensor, actions: Tensor, frames: int) -> Tensor:
        frames = max(frames, self.model.config.frame_range[0])
        valid = torch.ones(len(codes), frames, dtype=torch.bool, device=codes.device)
        return self.model.decode_features(codes, actions, valid)

    def _positions(self, codes: Tensor, actions: Tensor, frames: int) -> Tensor:
        codec, features = self.model.codec, self._features(codes, actions, frames)[:, :frames]
        points = codec.joint_positions(features) + codec.root_path(features)[:, :, None]
        return points @ codec.upright.T


def alignment(points: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
    """The turn about Y and the shift that bring (batch, count, 3) points nearest to `goal`."""
    centre, goal_centre = points.mean(-2, keepdim=True), goal.mean(-2, keepdim=True)
    both = (goal - goal_centre).mT @ (points - centre)
    angle = torch.atan2(both[:, 0, 2] - both[:, 2, 0], both[:, 0, 0] + both[:, 2, 2])
    turn = roma.rotvec_to_rotmat(angle[:, None] * points.new_tensor([0, 1, 0]))
    return turn, goal_centre - centre @ turn.mT


def misfit(points: Tensor, goal: np.ndarray) -> Tensor:
    """The mean squared distance of (batch, ..., 3) points from `goal`, wherever that is placed."""
    points, wanted = points.flatten(1, -2), points.new_tensor(goal).flatten(0, -2)
    turn, shift = alignment(points.detach(), wanted)  # which is optimal, so has no gradient
    return (points @ turn.mT + shift - wanted).square().sum(-1).mean(-1)
