"""A small action recogniser. Motions are compared by the features of its last hidden layer."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from dalsegno.engine.building import require_same_shapes
from dalsegno.engine.randomness import keyed_rng, seeded
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import ActorConfig, EvaluateConfig
from dalsegno.families.motion.data.windows import Windows
from dalsegno.families.motion.evaluate.movement import Movement, frame_differences, movement_of
from dalsegno.nn.feature_cache import FeatureCache
from dalsegno.storage import write_atomically

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_WIDTH = 64
_FEATURES = 30  # as many as in Action2Motion's recogniser
_BATCH_SIZE = 32
_CALIBRATION_WINDOWS = 256
_LEARNING_RATE = 3e-3
_INPUT_NOISE = 0.3
_SMALLEST_SCALE = 0.1  # as a share of the mean, so that a joint that hardly moves stays quiet
_NO_LIMIT = 1e6  # gigabytes: an entry is tiny, and must not push out what others have cached


class Recognizer(nn.Module):
    """Convolutions over time, then each channel's mean and deviation: any length will do."""

    centre: Tensor
    scale: Tensor

    def __init__(self, joints: int, actions: int) -> None:
        super().__init__()
        inputs = 6 * joints + 6
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("scale", torch.ones(inputs))
        self.input = nn.Linear(inputs, _WIDTH)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(_WIDTH, _WIDTH, 3, padding=dilation, dilation=dilation) for dilation in (1, 3)
        )
        self.features = nn.Linear(2 * _WIDTH, _FEATURES)
        self.output = nn.Linear(_FEATURES, actions)

    def forward(self, movement: Movement) -> tuple[Tensor, Tensor]:
        """(batch, actions) logits and (batch, 30) features."""
        x = (torch.cat(_inputs(movement), dim=-1) - self.centre) / self.scale
        if self.training:
            x = x + _INPUT_NOISE * torch.randn_like(x[:, :1])  # a performer's habits of posture
        valid = movement.valid[:, None, :]
        x = nn.functional.gelu(self.input(x)).mT * valid
        for convolution in self.convolutions:
            x = x + nn.functional.gelu(convolution(x)) * valid
        mean = x.sum(-1) / valid.sum(-1)
        variance = ((x - mean[..., None]) * valid).square().sum(-1) / valid.sum(-1)
        features = self.features(torch.cat([mean, (variance + 1e-6).sqrt()], dim=-1)).tanh()
        return self.output(features), features

    def calibrate(self, movement: Movement) -> None:
        groups = [each[movement.valid] for each in _inputs(movement)]
        deviations = [group.std(0, correction=0) for group in groups]
        floored = [each.clamp(min=_SMALLEST_SCALE * each.mean() + 1e-4) for each in deviations]
        self.centre, self.scale = torch.cat(groups, dim=-1).mean(0), torch.cat(floored)


def find_recognizer(
    model: ActorConfig, sources: Sequence[Windows], config: EvaluateConfig
) -> Recognizer:
    """From the user's file, from the cache, or trained now on all `sources`. It runs on the CPU."""
    with seeded("recognizer"):
        recognizer = Recognizer(len(model.body.skeleton.joints), len(model.actions))
    # What a recogniser must share with a model, to be able to judge it.
    subject = {
        "actions": model.actions,
        "joints": model.body.skeleton.names,
        "frame_rate": model.pose.frame_rate,
        "up_axis": model.body.up_axis,
        "translation": model.pose.translation,
        "global_rotation": model.pose.global_rotation,
    }
    if config.recognizer is not None and config.recognizer.exists():
        weights = _read(config.recognizer, subject)
        require_same_shapes(recognizer.state_dict(), weights, config.recognizer)
    else:
        settings = model.model_dump(mode="json", include={"actions", "body", "pose", "frames"})
        settings.update(steps=config.recognizer_steps, drop=sources[0].data.drop_rest_frame)
        cache = FeatureCache(
            ["recognizer", _FORMAT_VERSION, settings], torch.device("cpu"), gigabytes=_NO_LIMIT
        )
        weights = cache.get(
            " ".join(each.fingerprint() for each in sources),
            lambda: _train(recognizer, sources, model.frames, config.recognizer_steps),
        )
        if config.recognizer is not None:
            _write(config.recognizer, weights, subject)
    recognizer.load_state_dict(weights)
    return recognizer.eval()


def _inputs(movement: Movement) -> list[Tensor]:
    return [movement.postures, frame_differences(movement.postures), movement.travel]


def _train(
    recognizer: Recognizer, sources: Sequence[Windows], frames: int, steps: int
) -> dict[str, Tensor]:
    clips = [(source, index) for source in sources for index in range(len(source))]
    labels = np.concatenate([source.labels for source in sources])
    logger.info("Training a recogniser on %d clips for %d steps.", len(clips), steps)
    rng = keyed_rng("recognizer")
    chances = 1 / np.bincount(labels)[labels]  # every action equally often

    def draw(count: int) -> Movement:
        chosen = [clips[at] for at in rng.choice(len(clips), count, p=chances / chances.sum())]
        lengths = rng.integers(frames // 2, frames, count, endpoint=True)
        pairs = zip(chosen, lengths.tolist(), strict=True)
        windows = [source.consecutive(index, length, rng) for (source, index), length in pairs]
        return movement_of(sources[0].collate(windows), sources[0].codec)

    recognizer.calibrate(draw(_CALIBRATION_WINDOWS))
    optimizer = torch.optim.AdamW(recognizer.parameters(), _LEARNING_RATE, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with seeded("recognizer", "noise"), torch.enable_grad():
        for _ in range(steps):
            movement = draw(_BATCH_SIZE)
            optimizer.zero_grad()
            nn.functional.cross_entropy(recognizer(movement)[0], movement.actions).backward()
            optimizer.step()
            schedule.step()
    return recognizer.state_dict()


def _write(path: Path, weights: dict[str, Tensor], subject: dict[str, Any]) -> None:
    metadata = {"motion_recognizer": json.dumps({"format_version": _FORMAT_VERSION, **subject})}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, safetensors.torch.save(weights, metadata))
    logger.info("Saved the recogniser as %s.", path)


def _read(path: Path, subject: dict[str, Any]) -> dict[str, Tensor]:
    remedy = "Give evaluate.recognizer a new file name, and one is trained and saved there."
    try:
        with safetensors.safe_open(path, "pt") as file:
            stored = dict(json.loads(file.metadata()["motion_recognizer"]))
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError("it is not a motion recogniser", path=path, remedy=remedy) from error
    for key, wanted in {"format_version": _FORMAT_VERSION, **subject}.items():
        if stored.get(key) != wanted:
            cause = f"the recogniser and the model differ in {key}"
            raise InputError(cause, path=path, remedy=remedy)
    return safetensors.torch.load_file(path)
