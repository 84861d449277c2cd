"""Sets of time, as sorted lists of (start, end) that do not touch."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from dalsegno.media.turns.annotations import Span, Turn


def union(spans: Iterable[Span], *, bridge: float = 0.0) -> list[Span]:
    """Any spans as a set. Gaps of up to `bridge` are filled."""
    merged: list[Span] = []
    for start, end in sorted(span for span in spans if span[1] > span[0]):
        if merged and start - merged[-1][1] <= bridge:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def intersection(spans: Iterable[Span], within: Sequence[Span]) -> list[Span]:
    pieces = []
    for start, end in spans:
        index = bisect_right(within, start, key=lambda span: span[1])
        while index < len(within) and within[index][0] < end:
            pieces.append((max(start, within[index][0]), min(end, within[index][1])))
            index += 1
    return pieces


def difference(spans: Iterable[Span], removed: Sequence[Span]) -> list[Span]:
    edges = [-np.inf, *(time for span in removed for time in span), np.inf]
    return intersection(spans, list(zip(edges[::2], edges[1::2], strict=True)))


def total(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def covered(turns: Iterable[Turn]) -> list[Span]:
    return union((turn.start, turn.end) for turn in turns)


def by_label(turns: Iterable[Turn]) -> dict[str, list[Span]]:
    """Each label's time, sorted by label. A speaker's overlapping turns count once."""
    grouped: dict[str, list[Turn]] = {}
    for turn in turns:
        grouped.setdefault(turn.label, []).append(turn)
    return {label: covered(grouped[label]) for label in sorted(grouped)}


def as_turns(spans_by_label: Mapping[str, Iterable[Span]]) -> list[Turn]:
    return sorted(Turn(*span, label) for label, spans in spans_by_label.items() for span in spans)


def overlapped(turns: Iterable[Turn]) -> list[Span]:
    """Where at least two different labels are active."""
    shared, latest_end = [], -np.inf
    for start, end in sorted(span for spans in by_label(turns).values() for span in spans):
        shared.append((start, min(end, latest_end)))
        latest_end = max(latest_end, end)
    return union(shared)


def cropped(turns: Iterable[Turn], within: Sequence[Span]) -> list[Turn]:
    return [
        Turn(start, end, turn.label, turn.line)
        for turn in turns
        for start, end in intersection([(turn.start, turn.end)], within)
    ]


def runs(active: np.ndarray) -> list[tuple[int, int]]:
    """The first index of each run of true values, and the index after it."""
    edges = np.flatnonzero(np.diff(active.astype(np.int8), prepend=0, append=0)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
