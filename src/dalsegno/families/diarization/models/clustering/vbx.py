"""VBx (Landini et al., 2022): a Bayesian hidden Markov model whose states are speakers."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

_MOST_ITERATIONS = 40
_SMALLEST_GAIN = 1e-4
_START_SHARPNESS = 7.0
_SMALLEST_PRIOR = 1e-7


class Observations(NamedTuple):
    """Vectors in time order, in a space where each speaker's have unit variance."""

    features: np.ndarray
    """(count, width)"""
    between: np.ndarray
    """(width,): the variance between speakers, around zero."""
    weights: np.ndarray
    """(count,): how much each one counts, such as the seconds that it stands for."""


def refine(
    observations: Observations, labels: np.ndarray, *, fa: float, fb: float, loop: float
) -> np.ndarray:
    """Start from too many clusters, and give each vector's posterior over those that survive.

    `fa` scales the evidence of a unit of weight, and `fb` the cost of each speaker. `loop` is the
    probability that the speaker is kept, and not drawn again, over a unit of weight.
    """
    features, between, weights = observations
    scaled, evidence = features * np.sqrt(between), fa * weights[:, None]
    stays = loop ** ((weights[1:] + weights[:-1]) / 2)
    clusters = np.unique(labels)
    posteriors = softmax(_START_SHARPNESS * (labels[:, None] == clusters), axis=1)
    priors, bound = np.full(len(clusters), 1 / len(clusters)), -np.inf
    for _ in range(_MOST_ITERATIONS):
        # Each speaker's place is a Gaussian with these means and variances: (speakers, width).
        counts = (posteriors * evidence / fb).T
        variances = 1 / (1 + counts.sum(1, keepdims=True) * between)
        means = variances * (counts @ scaled)
        fits = evidence * (scaled @ means.T - (variances + means**2) @ between / 2)
        posteriors, priors, likelihood = _forward_backward(fits, priors, stays)
        is_alive = priors > _SMALLEST_PRIOR
        posteriors, priors = posteriors[:, is_alive], priors[is_alive]
        divergence = (variances + means**2 - np.log(variances) - 1).sum() / 2
        before, bound = bound, likelihood - fb * divergence
        if bound - before < _SMALLEST_GAIN:
            break
    return posteriors


def _forward_backward(
    fits: np.ndarray, priors: np.ndarray, stays: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The posteriors, the priors that they imply, and the log-likelihood.

    A step keeps its speaker or draws one from the priors, so it needs no transition matrix.
    """
    peaks = fits.max(1, keepdims=True)
    emissions = np.exp(fits - peaks)
    stays = np.append(0, stays)
    drawn = (1 - stays[:, None]) * priors * emissions
    forward, totals = np.zeros_like(fits), np.zeros(len(fits))
    for step, stay in enumerate(stays):
        joint = stay * forward[step - 1] * emissions[step] + drawn[step]
        totals[step] = joint.sum()
        forward[step] = joint / totals[step]
    backward = np.ones_like(fits)
    for step in range(len(fits) - 1, 0, -1):
        kept = stays[step] * emissions[step] * backward[step]
        backward[step - 1] = (kept + drawn[step] @ backward[step]) / totals[step]
    draws = (drawn * backward / totals[:, None]).sum(0)
    return forward * backward, draws / draws.sum(), float(np.log(totals).sum() + peaks.sum())
