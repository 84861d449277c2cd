"""The trained model: an action and a duration in, a motion out."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine import Model
from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import MAX_FRAMES, ActorConfig
from dalsegno.families.motion.data.listing import plain_action
from dalsegno.families.motion.data.poses import PoseCodec
from dalsegno.families.motion.models import direction
from dalsegno.families.motion.models.feet import with_feet_locked
from dalsegno.families.motion.models.files import save_motions
from dalsegno.families.motion.models.retargeting import Retargeter
from dalsegno.families.motion.models.routes import Route
from dalsegno.families.motion.models.search import CodeSearch
from dalsegno.families.motion.models.sequences import chained
from dalsegno.families.motion.networks import build_networks
from dalsegno.families.motion.networks.prior import FlowPrior
from dalsegno.media.motion.poses import UPRIGHT, Motion
from dalsegno.media.text import composed

logger = logging.getLogger(__name__)

_CANDIDATES = 8  # for each later piece of a sequence
_FRAMES_AT_ONCE = 8192
_FLOOR_QUANTILE = 0.2


class Actor(Model):
    """Makes motions of the actions that it was trained on.

    >>> actor = dalsegno.load("runs/actor")
    >>> actor.save(actor.generate("kick", seconds=2), "motions", "kick")
    """

    config: ActorConfig
    centre: Tensor
    scale: Tensor

    def __init__(self, config: ActorConfig) -> None:
        super().__init__(config)
        self.codec = PoseCodec(config.pose, config.body)
        self.encoder, self.decoder = build_networks(config, self.codec.width)
        self.prior = None
        if config.prior_width:
            self.prior = FlowPrior(config.width, config.prior_width, len(config.actions))
        self.register_buffer("centre", torch.zeros(self.codec.width), config.standardize)
        self.register_buffer("scale", torch.ones(self.codec.width), config.standardize)

    @property
    def actions(self) -> list[str]:
        """The names that `generate` takes, such as `["kick", "walk"]`."""
        return self.config.actions

    def forward(self, features: Tensor, actions: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        """A reconstruction, zero on padding, and its latent code's mean and log-variance."""
        inputs = torch.where(valid[..., None], (features - self.centre) / self.scale, 0)
        mean, log_variance = (each.float() for each in self.encoder(inputs, actions, valid))
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        return self.decode_features(latents, actions, valid), mean, log_variance

    def decode_features(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        """(batch, frames, features), zero on padding."""
        output = self.centre + self.scale * self.decoder(latents, actions, valid)
        return torch.where(valid[..., None], output, 0)

    def sample_features(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        """The same from Gaussian `latents`, which a learned prior first moves to real codes."""
        return self.decode_features(self.codes(latents, actions), actions, valid)

    def codes(self, latents: Tensor, actions: Tensor) -> Tensor:
        noise = self.config.prior_spread * latents
        return noise if self.prior is None else self.prior(noise, actions)

    def generate(
        self,
        action: str,
        seconds: float | None = None,
        *,
        count: int = 1,
        seed: int = 0,
        spread: float = 1.0,
        interpolate: bool = False,
        lock_feet: bool = False,
    ) -> list[Motion]:
        """New motions in metres, Y up, standing on the floor.

        `spread` scales the latent codes: 0 gives the action's most typical motion. With
        `interpolate`, the motions lead step by step from the seed's first code to its second.
        `lock_feet` holds each foot still while it is on the floor.

        >>> (walk,) = actor.generate("walk", seconds=2, lock_feet=True)
        >>> joints = walk.positions()  # (frames, joints, 3)
        """
        _check_request(count, spread, least=1 + interpolate)
        if interpolate:
            start, end = self.latents(2, seed)
            angles = torch.linspace(0, math.pi / 2, count)[:, None]
            # Along an arc, every code is as likely as the ends. A straight line would sag to 0.
            latents = angles.cos() * start + angles.sin() * end
        else:
            latents = self.latents(count, seed)
        motions = self.decode(action, spread * latents, seconds)
        return [with_feet_locked(each) for each in motions] if lock_feet else motions

    def generate_sequence(
        self,
        parts: Sequence[tuple[str, float | None]],
        *,
        count: int = 1,
        seed: int = 0,
        spread: float = 1.0,
        lock_feet: bool = False,
    ) -> list[Motion]:
        """Like `generate`, for actions in turn, each with its seconds.

        A part that is longer than the training windows is made of several, so it stays lively.

        >>> (routine,) = actor.generate_sequence([("walk", 3), ("kick", 1.5)])
        """
        _check_request(count, spread, least=1)
        pieces = []
        for action, seconds in parts:
            frames = self._frames(seconds)
            lengths = np.array_split(range(frames), -(-frames // self.config.frame_range[1]))
            pieces += [(self._action_number(action), max(len(each), 2)) for each in lengths]
        if not 0 < sum(frames for _, frames in pieces) <= MAX_FRAMES:
            longest = MAX_FRAMES // self.config.pose.frame_rate
            remedy = f"Ask for at least one action, and at most {longest:g} seconds in all."
            raise InputError("a sequence cannot have that length", remedy=remedy)

        def candidates(number: int, place: int) -> list[Motion]:
            action, frames = pieces[place]
            key = int(keyed_rng("sequence", seed, number, place).integers(2**63))
            latents = spread * self.latents(_CANDIDATES if place else 1, key)
            whole = self._decode(action, latents, max(frames, self.config.frame_range[0]))
            return [each[:frames] for each in whole]

        motions = []
        for number in range(count):
            motion = chained(candidates(number, place) for place in range(len(pieces)))
            motions.append(with_feet_locked(motion) if lock_feet else motion)
        return motions

    def generate_loop(
        self,
        action: str,
        seconds: float | None = None,
        *,
        count: int = 1,
        seed: int = 0,
        spread: float = 1.0,
        in_place: bool = False,
        lock_feet: bool = False,
    ) -> list[Motion]:
        """Like `generate`, for cycles: the last frame is the first again, further on along +Z.

        >>> (cycle,) = actor.generate_loop("walk", in_place=True)
        """
        frames, searches = self._frames(seconds), self._searches(action, count, seed, spread)
        return [
            direction.loop(each, frames, in_place=in_place, lock_feet=lock_feet)
            for each in searches
        ]

    def generate_along(
        self,
        action: str,
        path: Sequence[Sequence[float]],
        seconds: float | None = None,
        *,
        count: int = 1,
        seed: int = 0,
        spread: float = 1.0,
    ) -> list[Motion]:
        """Like `generate`, through (X, Z) points in metres, with the feet locked.

        >>> (walk,) = actor.generate_along("walk", [(0, 0), (0, 4), (3, 4)])
        """
        route, frames = Route(path), None if seconds is None else self._frames(seconds)
        searches = self._searches(action, count, seed, spread)
        return [direction.along(each, route, frames) for each in searches]

    def inbetween(
        self,
        before: Motion,
        after: Motion,
        seconds: float,
        *,
        action: str | None = None,
        count: int = 1,
        seed: int = 0,
    ) -> list[Motion]:
        """From the last frame of `before` to the first of `after`, both included.

        They are motions such as `generate` gives. By default any action may join them.

        >>> (walk,) = actor.generate("walk")
        >>> (gap,) = actor.inbetween(walk[:4], walk[12:], seconds=0.3)
        """
        steps = self._frames(seconds)
        if steps >= self.config.frame_range[1]:
            self._check_trained_length(steps + 1)
        moves = direction.is_out_of_reach(before, after, steps)
        if moves:
            logger.warning("The second clip starts out of reach, so its pose is met elsewhere.")
        searches = self._searches(action, count, seed, 1.0)
        return [direction.between(each, before, after, steps, moves=moves) for each in searches]

    def latents(self, count: int, seed: int = 0) -> Tensor:
        """(count, width) Gaussian codes for `decode`. More of them begin with the same ones.

        >>> first, second = actor.latents(2, seed=7)
        """
        draws = keyed_rng("latents", seed).standard_normal((count, self.config.width))
        return torch.from_numpy(draws).float()

    def decode(self, action: str, latents: Tensor, seconds: float | None = None) -> list[Motion]:
        """One motion for each row of `latents`.

        >>> typical_walks = actor.decode("walk", 0.5 * actor.latents(4), seconds=2)
        """
        number, frames = self._action_number(action), self._frames(seconds)
        self._check_trained_length(frames)
        return self._decode(number, latents, frames)

    def character(self, file: str | Path, joints: str | Path | None = None) -> Retargeter:
        """A rigged `.glb` file, for `save`. The YAML file `joints` overrides the match of joints.

        >>> hero = actor.character("hero.glb")
        >>> actor.save(actor.generate("kick"), "motions", "kick", character=hero)
        """
        pairs = None if joints is None else Path(joints)
        origin = None if self.location is None else Path(self.location)
        return Retargeter(self.config.body.skeleton, Path(file), pairs, origin)

    def save(
        self,
        motions: Sequence[Motion],
        folder: str | Path,
        name: str,
        *,
        gif: bool = True,
        character: Retargeter | None = None,
    ) -> list[dict[str, Path]]:
        """Write each motion as BVH in the data's unit, as `.npz` and as GIF, replacing nothing.

        >>> (files,) = actor.save(actor.generate("kick"), "motions", "kick")
        >>> print(files["bvh"])
        """
        unit = self.config.body.unit_metres
        return save_motions(motions, Path(folder), name, unit, gif=gif, character=character)

    def usage(self) -> Sequence[str]:
        seconds = f"{self.config.frames / self.config.pose.frame_rate:.3g}"
        return [
            "motion",
            "generate",
            "MODEL",
            self.actions[0],
            "--seconds",
            seconds,
            "--out",
            "motions",
        ]

    def on_the_floor(self, rotations: Tensor, root: Tensor) -> Motion:
        """Training sees the root's path but not its height, so the lowest points give that."""
        body = self.config.body
        turns, path = (each.cpu().double().numpy() for each in (rotations, root))
        motion = Motion.rigid(body.skeleton, turns, path - path[0], self.config.pose.frame_rate)
        upright = UPRIGHT[body.up_axis]
        lowest = (motion.positions(with_ends=True) @ upright[1]).min(axis=1)
        floor = np.quantile(lowest, _FLOOR_QUANTILE)
        return motion.moved(upright, np.array([0, -floor, 0]))

    @torch.no_grad()
    def _decode(self, action: int, latents: Tensor, frames: int) -> list[Motion]:
        motions = []
        for codes in latents.to(self.device).split(max(_FRAMES_AT_ONCE // frames, 1)):
            actions = torch.full((len(codes),), action, device=self.device)
            valid = torch.ones(len(codes), frames, dtype=torch.bool, device=self.device)
            rotations, root, _ = self.codec.decode(self.sample_features(codes, actions, valid))
            motions += [self.on_the_floor(*each) for each in zip(rotations, root, strict=True)]
        return motions

    def _searches(
        self, action: str | None, count: int, seed: int, spread: float
    ) -> list[CodeSearch]:
        _check_request(count, spread, least=1)
        actions = range(len(self.actions)) if action is None else [self._action_number(action)]
        return [
            CodeSearch(self, actions, spread, keyed_rng("search", seed, n)) for n in range(count)
        ]

    def _action_number(self, action: str) -> int:
        if action in self.actions:
            return self.actions.index(action)
        wanted = plain_action(composed(action))
        alike = [at for at, known in enumerate(self.actions) if plain_action(known) == wanted]
        if len(alike) != 1:
            raise InputError(
                f"the model knows no action {action!r}",
                remedy=f"Choose from: {', '.join(self.actions)}.",
            )
        return alike[0]

    def _frames(self, seconds: float | None) -> int:
        config, rate = self.config, self.config.pose.frame_rate
        if seconds is None:
            return config.frames
        if not 1.5 <= seconds * rate <= MAX_FRAMES:
            raise InputError(
                f"a motion cannot last {seconds:g} seconds",
                remedy=f"Choose from {2 / rate:.2g} to {MAX_FRAMES // rate:g} seconds.",
            )
        return round(seconds * rate)

    def _check_trained_length(self, frames: int) -> None:
        config, rate = self.config, self.config.pose.frame_rate
        if config.decoder == "fc" and frames != config.frames:
            raise InputError(
                f"a fully connected model makes only {config.frames / rate:.3g} seconds",
                remedy="Leave the duration out, or train a transformer or a GRU.",
            )
        shortest, longest = config.frame_range
        if frames != config.frames and not shortest <= frames <= longest:
            trained = " to ".join(f"{each / rate:.3g}" for each in sorted({shortest, longest}))
            logger.warning(
                "The model was trained on %s seconds, so %g may look worse. "
                "motion/actor-durations fine-tunes it on other lengths.",
                trained,
                round(frames / rate, 2),
            )


def _check_request(count: int, spread: float, *, least: int) -> None:
    if count < least or not math.isfinite(spread):
        raise InputError(
            f"{count} motions with a spread of {spread} cannot be made",
            remedy="Ask for at least one, or two to interpolate, and a spread such as 1.",
        )
