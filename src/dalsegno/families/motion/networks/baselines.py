"""The recurrent and the fully connected networks that ACTOR is compared with."""

import torch
from torch import Tensor, nn

from dalsegno.families.motion.config.actor import ActorConfig


class GruEncoder(nn.Module):
    def __init__(self, config: ActorConfig, features: int) -> None:
        super().__init__()
        self.recurrence = _ConditionedGru(config, features)
        self.mean = nn.Linear(config.width, config.width)
        self.log_variance = nn.Linear(config.width, config.width)

    def forward(self, poses: Tensor, actions: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        states = self.recurrence(poses, actions, valid)
        is_last = _one_hot(valid.sum(1) - 1, valid.shape[1])
        last = (states * is_last[..., None]).sum(1)
        return self.mean(last), self.log_variance(last)


class GruDecoder(nn.Module):
    def __init__(self, config: ActorConfig, features: int) -> None:
        super().__init__()
        self.recurrence = _ConditionedGru(config, config.width)
        self.output = nn.Linear(config.width, features)

    def forward(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        repeated = latents[:, None].expand(-1, valid.shape[1], -1)
        return self.output(self.recurrence(repeated, actions, valid))


class DenseEncoder(nn.Module):
    def __init__(self, config: ActorConfig, features: int) -> None:
        super().__init__()
        self.frames, self.action_count = config.frames, len(config.actions)
        inputs = config.frames * features + self.action_count
        self.hidden = _two_layers(inputs, 2 * config.width, config.width)
        self.mean = nn.Linear(config.width, config.width)
        self.log_variance = nn.Linear(config.width, config.width)

    def forward(self, poses: Tensor, actions: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        clip = nn.functional.pad(poses, (0, 0, 0, self.frames - poses.shape[1])).flatten(1)
        hidden = self.hidden(torch.cat([clip, _one_hot(actions, self.action_count)], dim=1))
        return self.mean(hidden), self.log_variance(hidden)


class DenseDecoder(nn.Module):
    """Unlike ACTOR's, it has no GELU on its output, which could not go below -0.17."""

    def __init__(self, config: ActorConfig, features: int) -> None:
        super().__init__()
        self.frames, self.action_count = config.frames, len(config.actions)
        self.hidden = _two_layers(config.width + self.action_count, config.width, 2 * config.width)
        self.output = nn.Linear(2 * config.width, config.frames * features)

    def forward(self, latents: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        hidden = self.hidden(torch.cat([latents, _one_hot(actions, self.action_count)], dim=1))
        return self.output(hidden).unflatten(1, (self.frames, -1))[:, : valid.shape[1]]


class _ConditionedGru(nn.Module):
    """Every step is also told the action, and how much of the clip is over."""

    def __init__(self, config: ActorConfig, inputs: int) -> None:
        super().__init__()
        self.action_count = len(config.actions)
        self.input = nn.Linear(inputs + self.action_count + 1, config.width)
        self.gru = nn.GRU(config.width, config.width, config.layers, batch_first=True)

    def forward(self, x: Tensor, actions: Tensor, valid: Tensor) -> Tensor:
        frames = valid.shape[1]
        action = _one_hot(actions, self.action_count)[:, None].expand(-1, frames, -1)
        last = (valid.sum(1, keepdim=True) - 1).clamp(min=1)
        progress = torch.arange(frames, device=x.device) / last
        return self.gru(self.input(torch.cat([x, action, progress[..., None]], dim=-1)))[0]


def _two_layers(inputs: int, first: int, second: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, first), nn.GELU(), nn.Linear(first, second), nn.GELU())


def _one_hot(numbers: Tensor, count: int) -> Tensor:
    return (numbers[:, None] == torch.arange(count, device=numbers.device)).float()
