"""Finds the words at which a text and a model's transcript plainly agree."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

from dalsegno.media.transcripts.spacing import is_unspaced

_KEY_LETTERS = 10
_KEY_IDEOGRAPHS = 4
_MOST_CANDIDATES = 9
"""Of a passage that comes many times, the places that are nearest in order."""


def find_anchors(words: Sequence[str], transcript: str) -> list[tuple[int, int]]:
    """(word, place in the transcript), both rising. Words and transcript are `letters`.

    An anchor has a matching word before it, so it lies inside a match and not at its edge.
    """
    text, starts = "".join(words), [0, *accumulate(map(len, words))]
    keys = {}
    for number, word in enumerate(words):
        size = _KEY_IDEOGRAPHS if is_unspaced(word) and len(word) == 1 else _KEY_LETTERS
        if word and starts[number] + size <= len(text):
            keys[number] = text[starts[number] : starts[number] + size]
    places: dict[str, list[int]] = {key: [] for key in keys.values()}
    for size in {len(key) for key in places}:
        for place in range(len(transcript) - size + 1):
            if (found := places.get(transcript[place : place + size])) is not None:
                found.append(place)
    totals, seen = Counter(keys.values()), Counter[str]()
    matches = []
    for number, key in keys.items():
        nearest = seen[key] * len(places[key]) // totals[key]
        first = max(nearest - _MOST_CANDIDATES // 2, 0)
        matches += [(number, each) for each in places[key][first : first + _MOST_CANDIDATES][::-1]]
        seen[key] += 1
    chain = _longest_chain(matches)
    return [
        (number, place)
        for (earlier, before), (number, place) in pairwise(chain)
        if number - earlier <= 2 and place - before == starts[number] - starts[earlier]
    ]


def _longest_chain(matches: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest increasing subsequence of places. Those of one word come in falling order."""
    tails: list[int] = []
    tips: list[int] = []
    parents = []
    for index, (_, place) in enumerate(matches):
        length = bisect_left(tails, place)
        parents.append(tips[length - 1] if length else -1)
        tails[length : length + 1], tips[length : length + 1] = [place], [index]
    chain, index = [], tips[-1] if tips else -1
    while index >= 0:
        chain.append(matches[index])
        index = parents[index]
    return chain[::-1]
