"""Hints for mistyped ids."""

import difflib
from collections.abc import Iterable
from itertools import islice

_MOST_COMPARED = 2000


def did_you_mean(name: str, known: Iterable[str], otherwise: str) -> str:
    """Like `errors.suggest`, for sets of names that are too large to list."""
    by_lower_case = {each.lower(): each for each in islice(known, _MOST_COMPARED)}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[nearest[0]]}? {otherwise}" if nearest else otherwise
