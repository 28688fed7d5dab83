"""Rows cut down to what a plot can show."""

from typing import Any

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.report.plots.figures import GREY

MOST_POINTS = 3_000


def sample_rows(frequencies: FloatArray, most: int, rng: np.random.Generator) -> IntArray:
    """Each row as often as its weight says, or a random share of those that makes about `most`."""
    expected = frequencies * min(most / frequencies.sum(), 1)
    return np.repeat(np.arange(len(expected)), np.floor(expected + rng.random(len(expected))).astype(int))


def note_sample(ax: Any, shown: int, frequencies: FloatArray) -> None:
    if shown < 0.99 * (total := frequencies.sum()) and total > MOST_POINTS:
        place = {"xycoords": "axes fraction", "textcoords": "offset points", "rotation": 270, "va": "bottom"}
        ax.annotate(
            f"a random {shown:,} of {total:,.0f} rows",
            (1, 0),
            (3, 0),
            color=GREY,
            fontsize="x-small",
            **place,
        )


def equal_bins(values: FloatArray, count: int) -> IntArray:
    """Bins of about equal numbers, numbered without gaps. Equal values stay together."""
    cuts = np.unique(np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="nearest"))
    bins = np.searchsorted(cuts, values) + np.searchsorted(cuts, values, "right") * (len(cuts) < count - 1)
    return np.asarray(np.cumsum(np.bincount(bins) > 0)[bins] - 1)


def bin_means(bins: IntArray, values: FloatArray, weights: FloatArray) -> FloatArray:
    with np.errstate(invalid="ignore"):  # an empty bin has no mean
        return np.asarray(np.bincount(bins, values * weights) / np.bincount(bins, weights))


def dots(count: int) -> dict[str, Any]:
    """Points that grow smaller and fainter as they grow many."""
    opacity = float(np.clip(10 / np.sqrt(max(count, 1)), 0.2, 0.7))
    return {"s": 20 if count < 300 else 9, "alpha": opacity, "linewidths": 0, "rasterized": count > 1000}
