"""How well scores separate two kinds of trial. With only one kind, the result is NaN."""

import math

import numpy as np


def area_under_roc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    curve = _roc(scores, is_positive)
    return math.nan if curve is None else float(np.trapezoid(curve[1], curve[0]))


def equal_error_rate(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Where the ROC curve, with its corners joined by lines, has equal errors of both kinds."""
    curve = _roc(scores, is_positive)
    if curve is None:
        return math.nan
    false_acceptance, true_acceptance = curve
    return float(np.interp(0, false_acceptance - (1 - true_acceptance), false_acceptance))


def score_trials(
    embeddings: np.ndarray, speakers: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cosines, and which pairs are one speaker: for rows (first, second, same), or all pairs."""
    units = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
    if len(trials):
        pieces = np.array_split(trials, len(trials) // 10_000 + 1)
        cosines = [np.vecdot(units[piece[:, 0]], units[piece[:, 1]]) for piece in pieces]
        return np.concatenate(cosines), trials[:, 2] == 1
    first, second = np.triu_indices(len(units), 1)
    return (units @ units.T)[first, second], speakers[first] == speakers[second]


def _roc(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The shares of negatives and of positives accepted, as the threshold falls."""
    if is_positive.all() or not is_positive.any() or not np.isfinite(scores).all():
        return None
    order = np.argsort(-scores)
    ends_a_tie = np.append(np.diff(scores[order]) != 0, True)
    positives = np.append(0, np.cumsum(is_positive[order])[ends_a_tie])
    negatives = np.append(0, np.cumsum(~is_positive[order])[ends_a_tie])
    return negatives / negatives[-1], positives / positives[-1]
