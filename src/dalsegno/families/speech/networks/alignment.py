"""When Whisper's tokens were spoken, read from where its decoder attends."""

import numpy as np
import torch
from scipy.ndimage import median_filter
from torch import Tensor

_SMOOTHED_FRAMES = 7


def first_frames(scores: Tensor) -> list[int]:
    """The frame where each token begins, from (heads, tokens, frames) attention logits."""
    weights = scores.softmax(-1)
    deviation, mean = torch.std_mean(weights, dim=1, keepdim=True, correction=0)
    standardized = ((weights - mean) / deviation.clamp(min=1e-9)).cpu().numpy()
    smoothed = median_filter(standardized, size=(1, 1, _SMOOTHED_FRAMES), mode="mirror")
    return best_monotonic_path(smoothed.mean(0).astype(np.float64))


def best_monotonic_path(gains: np.ndarray) -> list[int]:
    """The column where the best path from corner to corner enters each row: dynamic time warping.

    It moves right, down or diagonally, and collects the gain of each cell.
    """
    columns = np.arange(gains.shape[1])
    totals = np.cumsum(gains[0])
    entries, slants = [], []
    for row in gains[1:]:
        diagonal = np.concatenate([[-np.inf], totals[:-1]])
        slants.append(diagonal >= totals)
        running = np.cumsum(row)
        offers = np.maximum(diagonal, totals) - (running - row)
        best = np.maximum.accumulate(offers)
        entries.append(np.maximum.accumulate(np.where(offers == best, columns, 0)))
        totals = running + best
    starts, column = [], len(columns) - 1
    for entry, is_slanted in zip(reversed(entries), reversed(slants), strict=True):
        starts.append(int(entry[column]))
        column = starts[-1] - int(is_slanted[starts[-1]])
    return [0, *reversed(starts)]
