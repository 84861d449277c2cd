"""Draws turns as bars along time, one row for each label."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment

from dalsegno.media.turns import spans
from dalsegno.media.turns.annotations import Span, Turn

_WIDTH_INCHES = 10
_ROW_INCHES = 0.3
_TALLEST_INCHES = 30


def draw_comparison(
    name: str, reference: Sequence[Turn], output: Sequence[Turn], scored: Sequence[Span], der: float
) -> np.ndarray:
    """The reference, the output with each speaker as its partner, and where they differ."""
    truth, found = (spans.by_label(spans.cropped(each, scored)) for each in (reference, output))
    shared = np.zeros((len(truth), len(found)))
    for row, times in enumerate(truth.values()):
        shared[row] = [spans.total(spans.intersection(times, each)) for each in found.values()]
    partners = {
        list(found)[column]: list(truth)[row]
        for row, column in zip(*linear_sum_assignment(shared, maximize=True), strict=True)
        if shared[row, column]
    }
    renamed = {partners.get(label, f"{label} (unpaired)"): times for label, times in found.items()}

    def surplus(first: Mapping[str, list[Span]], second: Mapping[str, list[Span]]) -> list[Span]:
        parts = (spans.difference(times, second.get(label, [])) for label, times in first.items())
        return spans.union(span for part in parts for span in part)

    lacking, extra = surplus(truth, renamed), surplus(renamed, truth)
    mistakes = {
        "confusion": spans.intersection(lacking, extra),
        "false alarm": spans.difference(extra, lacking),
        "missed": spans.difference(lacking, extra),
    }
    panels = {
        f"{name}: reference": spans.as_turns(truth),
        "output, under the names of the reference": spans.as_turns(renamed),
        f"errors, before any collar (DER {der:.1%})": spans.as_turns(mistakes),
    }
    seconds = max((end for _, end in scored), default=0)
    return draw_timelines(panels, seconds, grey=list(mistakes))


def draw_timelines(
    panels: Mapping[str, Sequence[Turn]], seconds: float, *, grey: Sequence[str] = ()
) -> np.ndarray:
    """(height, width, 3) pixels with a titled panel for each entry. A label keeps its colour."""
    times = {title: spans.by_label(turns) for title, turns in panels.items()}
    labels = sorted({label for panel in times.values() for label in panel}.difference(grey))
    colours = {label: colormaps["tab10"](number % 10) for number, label in enumerate(labels)}
    colours |= dict.fromkeys(grey, (0.2, 0.2, 0.2, 1.0))
    rows = [max(len(panel), 1) for panel in times.values()]
    height = min(_ROW_INCHES * sum(rows) + 0.4 * len(rows) + 0.6, _TALLEST_INCHES)
    figure = Figure((_WIDTH_INCHES, height), dpi=100, layout="constrained")
    grid = figure.subplots(len(rows), sharex=True, squeeze=False, height_ratios=rows)
    for axes, (title, panel), count in zip(grid[:, 0], times.items(), rows, strict=True):
        for row, (label, bars) in enumerate(panel.items()):
            lengths = [(start, end - start) for start, end in bars]
            axes.broken_barh(lengths, (row - 0.35, 0.7), color=colours[label], linewidth=0)
        axes.set_yticks(range(len(panel)), list(panel), parse_math=False)
        axes.set(xlim=(0, max(seconds, 1e-3)), ylim=(count - 0.5, -0.5), axisbelow=True)
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.tick_params(axis="y", length=0, labelsize=9)
        axes.grid(axis="x", color="0.9")
        axes.spines[["top", "left", "right"]].set_visible(False)
    grid[-1, 0].set_xlabel("seconds")
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()
