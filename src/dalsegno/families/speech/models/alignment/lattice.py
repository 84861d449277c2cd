"""The cheapest path of some words through some frames: CTC's Viterbi pass, with gaps.

Before each word stands a gap state. In it, speech that the text lacks passes at a flat cost, and
the path may jump to a later gap, over words that nobody says. Costs count wrong tokens. A true
sentence costs less than a gap and a jump together even in a hard accent, and any other more.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dalsegno.families.speech.models.alignment.emissions import BLANK, Emissions

_FLAT_COST = 0.33
_PAUSE_COST = 0.3
"""For each second of a pause inside a sentence, so that a first word does not stray."""
_PAUSE_SECONDS = 0.2

# Columns after those of the tokens. A word with no tokens, such as a figure, is any sound.
_GAP, _ANY, _MORE = -1, -2, -3
_STEPS = 4
_JUMP = _STEPS


class Path(NamedTuple):
    words: np.ndarray
    """(frames,): the word that each belongs to, or -1 in a gap."""
    emits: np.ndarray
    """(frames,): whether it holds a part of that word, and not a blank."""
    costs: np.ndarray
    """(frames,)"""
    total: float


def best_path(
    emissions: Emissions,
    word_tokens: Sequence[Sequence[int]],
    tolls: np.ndarray,
    flat_cost: float = _FLAT_COST,
) -> Path:
    """`tolls` has the cost of entering or leaving each gap: one before each word, and a last.

    `flat_cost` is that of a voiced frame in a gap, and of a token that is skipped.
    """
    known = np.unique([BLANK, *(token for each in word_tokens for token in each)])
    columns, owners = _states(word_tokens, known)
    gaps = np.flatnonzero(columns == _GAP)
    steps = _step_costs(columns, gaps, tolls)
    skipped = flat_cost * np.cumsum([0, *(len(each) or 1 for each in word_tokens)])
    costs = _frame_costs(emissions, known, flat_cost)

    padded = np.full(_STEPS - 1 + len(columns), np.inf)
    totals, sources = padded[_STEPS - 1 :], sliding_window_view(padded, len(columns))[::-1]
    padded[_STEPS - 2], totals[gaps] = 0, tolls[0] + skipped  # as if a word had just ended
    moves, states = np.empty((len(costs), len(columns)), np.int8), np.arange(len(columns))
    for frame, row in enumerate(costs):
        offers = sources + steps  # (steps, states)
        padded[_STEPS - 2] = np.inf
        moves[frame] = move = offers.argmin(0)
        totals[:] = offers[move, states] + row[columns]
        own = totals[gaps] - skipped
        best = np.minimum.accumulate(own)
        moves[frame, gaps[best < own - 1e-9]] = _JUMP
        totals[gaps] = best + skipped

    endings = sources[:3, -1] + [tolls[-1], 0, 0]  # and as if another began
    state = len(columns) - 1 - int(endings.argmin())
    path = np.empty(len(costs), int)
    for frame in reversed(range(len(costs))):
        while moves[frame, state] == _JUMP:
            state = gaps[np.searchsorted(gaps, state) - 1]
        path[frame] = state
        state -= int(moves[frame, state])
    taken = columns[path]
    emits = (taken > BLANK) | (taken == _ANY) | ((taken == _MORE) & emissions.is_voiced)
    return Path(owners[path], emits, costs[np.arange(len(costs)), taken], float(endings.min()))


def _states(
    word_tokens: Sequence[Sequence[int]], known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each state's column of costs, and its word: a gap, then each token with a blank after it."""
    columns, owners = [_GAP], [-1]
    for number, token_ids in enumerate(word_tokens):
        tokens = np.searchsorted(known, token_ids).tolist()
        own = [each for token in tokens for each in (token, BLANK)] or [_ANY, _MORE]
        columns += [*own, _GAP]
        owners += [number] * len(own) + [-1]
    return np.array(columns), np.array(owners)


def _step_costs(columns: np.ndarray, gaps: np.ndarray, tolls: np.ndarray) -> np.ndarray:
    """(steps, states): the cost of reaching each state from the one so many before it."""
    steps = np.full((_STEPS, len(columns)), np.inf)
    steps[:2] = 0
    steps[2, 2:][(columns[2:] > BLANK) & (columns[2:] != columns[:-2])] = 0
    steps[1:3, gaps] = tolls
    firsts = gaps[:-1] + 1
    steps[1, firsts], steps[2, firsts] = tolls[:-1], 0
    # A space parted two like letters, and it has become a blank.
    steps[3, firsts[1:]] = np.where(columns[firsts[1:]] == columns[firsts[1:] - 3], np.inf, 0)
    return steps


def _frame_costs(emissions: Emissions, known: np.ndarray, flat_cost: float) -> np.ndarray:
    """(frames, columns)"""
    costs = np.ones((len(emissions), len(known) + 3), np.float32)
    for tokens, own in zip(emissions.tokens.T[::-1], emissions.costs.T[::-1], strict=True):
        columns = np.searchsorted(known, tokens).clip(max=len(known) - 1)
        rows = np.flatnonzero(known[columns] == tokens)
        costs[rows, columns[rows]] = own[rows]
    is_voiced, (starts, ends) = emissions.is_voiced, emissions.times.T
    last_sound = np.maximum.accumulate(np.where(is_voiced, ends, 0))
    pauses = (ends - np.maximum(starts, last_sound + _PAUSE_SECONDS)).clip(min=0)
    costs[:, _GAP] = flat_cost * is_voiced
    costs[:, BLANK] += _PAUSE_COST * pauses
    # A figure takes the sounds beside it rather than leave them over, but not those past a pause.
    costs[:, _ANY] = np.where(is_voiced, 0, 1)
    costs[:, _MORE] = 0.97 * costs[:, _GAP] + 10 * _PAUSE_COST * pauses
    return costs
