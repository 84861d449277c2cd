"""For each seed: sample real windows, generate one like each, and score both the same way."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dalsegno.engine.randomness import keyed_rng
from dalsegno.errors import InputError
from dalsegno.families.motion.config.actor import EvaluateConfig
from dalsegno.families.motion.data.windows import Batch, Windows
from dalsegno.families.motion.evaluate import metrics
from dalsegno.families.motion.evaluate.movement import Movement, movement_of, real_movement
from dalsegno.families.motion.evaluate.recognizer import Recognizer, find_recognizer
from dalsegno.families.motion.evaluate.sliding import score_sliding
from dalsegno.families.motion.models.actor import Actor
from dalsegno.nn.distances import frechet_distance
from dalsegno.nn.transformer import length_mask
from dalsegno.runs.record import Metrics

logger = logging.getLogger(__name__)

_BATCH_SIZE = 64
_SEARCHED_WINDOWS = 100  # of each sampling, for the nearest training clip
_MOTIONS_PER_ACTION = 5  # for each seed and each of `evaluate.durations`


class Sampling(NamedTuple):
    """What the recogniser made of one seed's windows."""

    actions: np.ndarray
    lengths: np.ndarray
    is_recognized: np.ndarray
    features: np.ndarray
    postures: list[Tensor]
    """Of the first windows only."""


def score_model(
    model: Actor,
    source: Windows,
    training: Windows | None,
    validation: Windows | None,
    config: EvaluateConfig,
) -> Metrics:
    if training is None or len(source) < 2:
        raise InputError(
            "evaluation needs training clips, and at least two clips to score",
            path=source.data.path,
            remedy="Give the training data with a test split, or raise data.holdout.",
        )
    scored = {item.content_key() for item in source.corpus}
    is_held_out = scored.isdisjoint(item.content_key() for item in training.corpus)
    if not is_held_out:
        logger.warning("Some of these clips are training clips, which flatters the real row.")
    # The holdout may take most of a rare action's clips, so the recogniser learns from it too.
    taught = [training]
    if validation and scored.isdisjoint(item.content_key() for item in validation.corpus):
        taught.append(validation)
    recognizer = find_recognizer(model.config, taught, config)
    real, real_again, generated = [], [], []
    for seed in range(config.seeds):
        rng = keyed_rng("evaluate", seed)
        indices = rng.permutation(len(source))[: config.windows]
        real.append(_judge(recognizer, _real(source, indices, model.config.frames, rng)))
        real_again.append(_judge(recognizer, _real(source, indices, model.config.frames, rng)))
        like_real = _generated(model, real[-1].actions, real[-1].lengths, rng)
        generated.append(_judge(recognizer, like_real))

    nearest = _nearest_training_clips([*generated, *real], training)
    sliding, real_sliding = score_sliding(model, source, config.seeds)
    result = {
        **_row(generated, real, nearest[: config.seeds], model.actions),
        **sliding,
        "real": _row(real, real_again, nearest[config.seeds :], model.actions) | real_sliding,
    }
    if config.durations:
        result["accuracy_by_frames"] = {
            str(frames): _accuracy_at(frames, model, recognizer, training, config.seeds)
            for frames in config.durations
        }
    return {"seeds": config.seeds, "held_out": is_held_out, **result}


def _real(
    source: Windows, indices: np.ndarray, frames: int, rng: np.random.Generator
) -> Iterator[Movement]:
    for start in range(0, len(indices), _BATCH_SIZE):
        chosen = indices[start : start + _BATCH_SIZE].tolist()
        yield real_movement(source, chosen, [frames] * len(chosen), rng)


def _generated(
    model: Actor, actions: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
) -> Iterator[Movement]:
    latents = model.latents(len(actions), seed=int(rng.integers(2**63)))
    columns = (latents, torch.from_numpy(actions), torch.from_numpy(lengths))
    batches = (column.to(model.device).split(_BATCH_SIZE) for column in columns)
    for codes, wanted, frames in zip(*batches, strict=True):
        valid = length_mask(frames, int(frames.max()))
        movement = movement_of(
            Batch(model.sample_features(codes, wanted, valid), wanted, valid), model.codec
        )
        yield Movement(*(part.cpu() for part in movement))


def _judge(recognizer: Recognizer, movements: Iterable[Movement]) -> Sampling:
    rows = []
    postures: list[Tensor] = []
    for movement in movements:
        logits, features = recognizer(movement)
        lengths = movement.valid.sum(1)
        rows.append((movement.actions, lengths, logits.argmax(1) == movement.actions, features))
        for index in range(min(len(lengths), _SEARCHED_WINDOWS - len(postures))):
            postures.append(movement.postures[index, : lengths[index]])
    actions, frames, hits, vectors = (torch.cat(each).numpy() for each in zip(*rows, strict=True))
    return Sampling(actions, frames, hits, vectors, postures)


def _row(
    samplings: Sequence[Sampling],
    references: Sequence[Sampling],
    nearest: Sequence[float],
    names: Sequence[str],
) -> Metrics:
    rng = keyed_rng("pairs")
    pairs = zip(samplings, references, strict=True)
    by_seed = {
        "accuracy": [each.is_recognized.mean() for each in samplings],
        "fid": [frechet_distance(each.features, other.features) for each, other in pairs],
        "diversity": [metrics.diversity(each.features, rng) for each in samplings],
        "multimodality": [metrics.multimodality(at.features, at.actions, rng) for at in samplings],
        "amplitude_metres": [metrics.amplitude(each.postures) for each in samplings],
        "nearest_clip_metres": nearest,
    }
    actions = np.concatenate([each.actions for each in samplings])
    hits = np.concatenate([each.is_recognized for each in samplings])
    by_action = {names[each]: float(hits[actions == each].mean()) for each in np.unique(actions)}
    return {**_summary(by_seed), "accuracy_by_action": by_action}


def _summary(by_seed: Mapping[str, Sequence[float]]) -> Metrics:
    """Each mean, followed by half the width of its 95% interval."""
    summary: Metrics = {}
    for name, values in by_seed.items():
        is_known = bool(np.isfinite(values).all())
        summary[name] = float(np.mean(values)) if is_known else None
        summary[f"{name}_interval"] = metrics.interval(values) if is_known else None
    return summary


def _nearest_training_clips(samplings: Sequence[Sampling], training: Windows) -> list[float]:
    """Each sampling's mean distance from the training clips of the same action."""
    postures = [window for each in samplings for window in each.postures]
    actions = np.concatenate([each.actions[: len(each.postures)] for each in samplings])
    distances = np.full(len(postures), np.nan)
    rng = keyed_rng("whole clips")
    for action in np.intersect1d(actions, training.labels):
        clips = (
            real_movement(training, [index], [training.frame_count(index)], rng).postures[0]
            for index in np.flatnonzero(training.labels == action).tolist()
        )
        chosen = np.flatnonzero(actions == action)
        distances[chosen] = metrics.nearest_distances([postures[at] for at in chosen], clips)
    return (
        np.ma.masked_invalid(distances.reshape(len(samplings), -1)).mean(1).filled(np.nan).tolist()
    )


def _accuracy_at(
    frames: int, model: Actor, recognizer: Recognizer, training: Windows, seeds: int
) -> Metrics:
    is_long = [training.frame_count(index) >= frames for index in range(len(training))]
    present = np.unique(training.labels[is_long])
    if not len(present):
        return {"accuracy": None, "accuracy_interval": None, "actions": []}
    actions = np.repeat(present, _MOTIONS_PER_ACTION)
    accuracies = []
    for seed in range(seeds):
        rng = keyed_rng("durations", frames, seed)
        motions = _generated(model, actions, np.full(len(actions), frames), rng)
        accuracies.append(_judge(recognizer, motions).is_recognized.mean())
    names = [model.actions[action] for action in present]
    return {**_summary({"accuracy": accuracies}), "actions": names}
