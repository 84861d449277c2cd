"""Corruptions of one utterance. Each gives what the encoder is shown, and a selection."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dalsegno.families.speech.config.pretraining import BestRqTask, MaskedTask
from dalsegno.families.speech.networks.conformer import STACKED_FRAMES
from dalsegno.nn.framing import Framing

_ZEROED_PROBABILITY, _REPLACED_PROBABILITY = 0.8, 0.1
_GRID_PITCH = 1.5
_ADDED_NOISE, _REPLACING_NOISE = 0.2, 0.1


def mask_cells(
    task: MaskedTask, features: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The selection is (frames, width), or (frames, 1) if the task only selects whole frames."""
    clean = features.numpy()
    corrupted = clean.copy()
    frames, width = clean.shape
    selected = np.zeros((frames, width if task.frequency_masks else 1), dtype=bool)

    if task.span_share:
        spans, replacements = _draw_spans(task, frames, rng)
        selected[spans] = True
        treatment = rng.random()  # one draw for the whole utterance
        if treatment < _ZEROED_PROBABILITY:
            corrupted[spans] = 0
        elif treatment < _ZEROED_PROBABILITY + _REPLACED_PROBABILITY:
            corrupted[spans] = clean[replacements]
    for _ in range(task.time_masks if frames > task.widest_time_mask else 0):
        stretch = _draw_stretch(frames, task.widest_time_mask, rng)
        corrupted[stretch], selected[stretch] = 0, True
    for _ in range(task.frequency_masks):
        band = _draw_stretch(width, task.widest_frequency_mask, rng)
        corrupted[:, band], selected[:, band] = 0, True
    if not (task.span_share or task.time_masks or task.frequency_masks):
        selected[:] = True
    if rng.random() < task.noise_probability:
        corrupted += _ADDED_NOISE * rng.standard_normal(clean.shape, dtype=np.float32)
    return torch.from_numpy(corrupted), torch.from_numpy(selected)


def mask_blocks(
    task: BestRqTask, features: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The selection has one entry for each stack of frames."""
    corrupted = features.numpy().copy()
    frames, width = corrupted.shape
    block_frames = task.mask_span * STACKED_FRAMES
    blocks = -(-frames // block_frames)
    is_chosen = rng.permutation(blocks) < max(round(task.mask_share * blocks), 1)
    masked = is_chosen.repeat(block_frames)[:frames]
    corrupted[masked] = _REPLACING_NOISE * rng.standard_normal((masked.sum(), width), np.float32)
    return torch.from_numpy(corrupted), torch.from_numpy(masked[::STACKED_FRAMES].copy())


def _draw_spans(
    task: MaskedTask, frames: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The frames in the spans, and as many in other spans that could replace them."""
    span = int(rng.integers(task.shortest_span, task.longest_span, endpoint=True))
    starts = np.arange(max(frames - span, 1))
    if not task.spans_overlap:
        starts = starts[rng.integers(span, endpoint=True) :: round(_GRID_PITCH * span)]
    count = min(round(task.span_share * frames / span), len(starts))
    offsets = np.arange(min(span, frames))

    def draw() -> np.ndarray:
        return (rng.permutation(starts)[:count, None] + offsets).ravel()

    return draw(), draw()


def _draw_stretch(size: int, widest: int, rng: np.random.Generator) -> slice:
    width = rng.integers(widest, endpoint=True)
    start = rng.integers(size - width)
    return slice(start, start + width)


@dataclass(frozen=True)
class SpanMasks:
    """wav2vec 2.0's masks: spans of an encoder's frames that start anywhere, and may overlap."""

    framing: Framing
    share: float
    span: int

    def __call__(self, waveform: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The waveform as it is, as the encoder hides the frames itself, and (frames,) flags."""
        frames = self.framing.frames(len(waveform))
        span = max(min(self.span, frames // 2), 1)
        places = frames - span + 1
        count = min(int(self.share * frames / span + rng.random()), places)
        masked = np.zeros(frames, dtype=bool)
        masked[rng.choice(places, count, replace=False)[:, None] + np.arange(span)] = True
        return waveform, torch.from_numpy(masked)
