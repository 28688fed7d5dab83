"""The observed counts beside those drawn from a posterior, or from its priors."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from outof.arrays import FloatArray
from outof.posterior.replicates import Replicates
from outof.posterior.reported import ReportedQuantities
from outof.report.plots.figures import COLOURS, canvas
from outof.report.plots.samples import count_bins

_MOST_BINS = 30  # more are too thin to read
_MOST_ROWS = 60  # that are drawn one by one
_TAIL = 0.001  # the share at each end that does not stretch the axis
_RANGE = (0.025, 0.5, 0.975)
_RANGE_LABEL = "drawn: median and 95% range"


def predictive_plot(reported: ReportedQuantities, ax: Any, prior: bool = False) -> Figure:
    """Small counts are tallied. Large ones are shown as proportions: row by row if few, and else in bins."""
    replicates = Replicates.of(reported.joint, np.random.default_rng(0), prior)
    observed = replicates.observed
    with canvas(ax) as (figure, ax):
        if observed.successes.max() <= _MOST_BINS >= np.quantile(replicates.counts, 1 - _TAIL):
            low, high = _reach(observed.successes, replicates.counts)
            edges, _ = count_bins(low, high, 2 * np.sqrt(observed.frequencies.sum()), _MOST_BINS)
            _tally(ax, observed.successes, replicates.counts, observed.frequencies, edges)
            ax.set(xlabel="count")
            ax.locator_params(integer=True)
        else:
            drawn = replicates.counts / observed.denominators
            if len(observed) <= _MOST_ROWS:
                _row_by_row(ax, observed.proportions, drawn)
                ax.set(ylabel=observed.response_name)
            else:
                bins = int(min(2 * np.sqrt(observed.frequencies.sum()), _MOST_BINS))
                edges = np.histogram_bin_edges([], bins, _reach(observed.proportions, drawn))
                _tally(ax, observed.proportions, drawn, observed.frequencies, edges)
                ax.set(xlabel=observed.response_name)
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure


def _reach(observed: FloatArray, drawn: FloatArray) -> tuple[float, float]:
    low, high = np.quantile(drawn, [_TAIL, 1 - _TAIL], method="nearest")
    return min(low, observed.min()), max(high, observed.max())


def _tally(ax: Any, observed: FloatArray, drawn: FloatArray, weights: FloatArray, edges: FloatArray) -> None:
    """How many rows fall in each bin, beside the range of that number in the drawn data sets."""
    seen, *heights = (np.histogram(sample, edges, weights=weights)[0] for sample in (observed, *drawn))
    centres = (edges[1:] + edges[:-1]) / 2
    ax.bar(centres, seen, 0.9 * np.diff(edges), color=COLOURS[5], alpha=0.6, label="observed")
    _ranges(ax, centres, np.array(heights), COLOURS[6])
    ax.set(ylabel="rows")


def _row_by_row(ax: Any, observed: FloatArray, drawn: FloatArray) -> None:
    order, places = np.argsort(drawn.mean(axis=0)), np.arange(len(observed), dtype=float)
    _ranges(ax, places, drawn[:, order], COLOURS[5])
    ax.plot(places, observed[order], "x", color=COLOURS[6], label="observed", zorder=3)
    ax.set(xticks=[], xlabel="rows, in the order of their expected values")


def _ranges(ax: Any, places: FloatArray, drawn: FloatArray, colour: str) -> None:
    lower, middle, upper = np.quantile(drawn, _RANGE, axis=0)
    errors = [middle - lower, upper - middle]
    ax.errorbar(places, middle, errors, fmt="o", markersize=3, color=colour, linewidth=1, label=_RANGE_LABEL)
