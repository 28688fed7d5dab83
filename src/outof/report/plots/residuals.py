"""Plots that show whether a model fits.

They use randomised quantile residuals (Dunn and Smyth, 1996), a Q-Q envelope with equal local levels
(Aldor-Noiman and others, 2013) and the hanging rootogram (Kleiber and Zeileis, 2016).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from scipy import special

from outof.arrays import Counts, FloatArray
from outof.diagnostics.residuals import quantile_residuals
from outof.errors import OutofError
from outof.estimands.evaluator import Evaluator
from outof.report.plots.figures import COLOURS, GREY, GUIDE, as_percent, canvas
from outof.report.plots.intervals import Scale, legend_above
from outof.report.plots.samples import (
    MOST_POINTS,
    ROWS_PER_BIN,
    bin_means,
    count_bins,
    dots,
    equal_bins,
    note_sample,
    sample_rows,
)

_MOST_RESIDUALS = 2_000_000  # each costs a cdf
_MOST_ROOTOGRAM_ROWS = 10_000  # each costs a cdf for every bar
_MOST_BARS = 32  # more are too thin to read
_LARGEST_RESIDUAL = 8.0  # far beyond any of a correct model
_BULK, _REACH_OVER_BULK = 0.9, 1.5  # if many are larger still, the axis reaches well past nine in ten
_LEAST_REACH = 2.5  # of the residuals' axis, so that small ones look small
_LOG_AXIS_RATIO = 30  # trials that differ by more than this factor get a log axis
_FEWEST_TO_BIN = 100  # fewer rows are read well enough as points
_MEAN_BINS = (4, 20)  # the fewest and the most, for pooled proportions
_QUANTILE_BINS = (3, 15)  # and for quantiles of the residuals, which need more rows:
_ROWS_PER_QUANTILE_BIN = 60
_FEWEST_FOR_QUANTILES = 20  # so that two rows lie beyond each outer quantile
_MOST_QQ_POINTS = 1_000  # of more, only those at the envelope's ranks are drawn
_ENVELOPE_RANKS = 150  # enough for it to look smooth
_ENVELOPE_SIMULATIONS = 1_000  # these give a 95% level a standard error of 0.7 points
_DENSITY = LinearSegmentedColormap.from_list("density", ["#a9cfe8", COLOURS[0], "#062f4a"])


@dataclass(frozen=True)
class Residuals:
    """Of rows repeated by their weights, given one draw of the random effects, as in `check()`."""

    evaluator: Evaluator
    counts: Counts
    predictors: FloatArray
    values: FloatArray  # standard normal if the model is right

    @classmethod
    def of(cls, evaluator: Evaluator, rng: np.random.Generator) -> "Residuals":
        predictors, whole = evaluator.draw_predictors(rng), evaluator.model.counts
        rows = rng.permutation(sample_rows(whole.repeats, _MOST_RESIDUALS, rng))
        counts, predictors = Counts(whole.successes[rows], whole.trials[rows]), predictors[:, rows]
        values = quantile_residuals(evaluator.likelihood, counts, predictors, rng)
        quasi_scale = evaluator.variance_ratio(level=0.95)[0]  # NaN if the model has none
        return cls(evaluator, counts, predictors, values / np.sqrt(np.nan_to_num(quasi_scale, nan=1)))


def observed_plot(evaluator: Evaluator, ax: Any) -> Figure:
    rows = evaluator.model.frequencies > 0
    counts, predictors = evaluator.model.counts.take(rows), evaluator.fitted_predictors()[:, rows]
    observed, expected = counts.proportions, evaluator.likelihood.expected_proportions(counts, predictors)
    name = counts.response_name
    with canvas(ax) as (figure, ax):
        _cloud(ax, expected, observed)
        ax.axline((expected.mean(),) * 2, slope=1, label="equal", **GUIDE)
        if len(counts) >= _FEWEST_TO_BIN or (counts.repeats > 1).any():
            bins = equal_bins(expected, int(np.clip(len(counts) // ROWS_PER_BIN, *_MEAN_BINS)))
            means = (
                bin_means(bins, values, counts.denominators * counts.frequencies)
                for values in (expected, observed)
            )
            ax.plot(*means, "D", color=COLOURS[1], markeredgecolor="white", label="pooled rows", zorder=3)
        ax.set(xlabel=f"expected {name}", ylabel=f"observed {name}")
        if name == "proportion":
            as_percent(ax.xaxis, ax.yaxis)
        legend_above(ax)
    return figure


def residuals_plot(residuals: Residuals, ax: Any) -> Figure:
    name = residuals.counts.response_name
    expected = residuals.evaluator.likelihood.expected_proportions(residuals.counts, residuals.predictors)
    with canvas(ax) as (figure, ax):
        _against(ax, expected, residuals)
        ax.set_xlabel(f"expected {name}")
        if name == "proportion":
            as_percent(ax.xaxis)
    return figure


def trials_plot(residuals: Residuals, ax: Any) -> Figure:
    if np.isnan(trials := residuals.counts.trials).all():
        raise OutofError('These counts have no trials to plot against. Use kind="residuals".')
    log = trials.max() > _LOG_AXIS_RATIO * trials.min()
    with canvas(ax) as (figure, ax):
        _against(ax, trials, residuals, log)
        if log:
            Scale("", log=True).apply(ax, "x", np.array([trials.min() / 1.3, trials.max() * 1.3]))
        else:
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        ax.set_xlabel("trials in the row (n)")
    return figure


def _against(ax: Any, across: FloatArray, residuals: Residuals, log: bool = False) -> None:
    """The residuals against anything, with three of their quantiles as expected and as observed."""
    values = _within_reach(ax, across, residuals.values)
    _cloud(ax, across, values, log)
    shares = np.array([0.1, 0.5, 0.9])
    for number, height in enumerate(special.ndtri(shares)):
        ax.axhline(height, label=None if number else "10%, 50%, 90% expected", **GUIDE)
    if len(values) >= _FEWEST_TO_BIN:
        bins = equal_bins(across, int(np.clip(len(values) // _ROWS_PER_QUANTILE_BIN, *_QUANTILE_BINS)))
        kept = np.flatnonzero(np.bincount(bins) >= _FEWEST_FOR_QUANTILES)
        seen = np.array([np.quantile(values[bins == number], shares) for number in kept]).reshape(-1, 3)
        centres = bin_means(bins, across, np.ones(len(bins)))[kept]
        ax.plot(centres, seen, "D-", color=COLOURS[1], markersize=3)[0].set_label("observed")
    reach = 1.06 * max(np.nanmax(np.abs(values)), _LEAST_REACH)
    ax.set(ylabel="quantile residual", ylim=(-reach, reach))
    note_sample(ax, len(values), residuals.evaluator.model.frequencies)
    legend_above(ax)


def _within_reach(ax: Any, across: FloatArray, values: FloatArray) -> FloatArray:
    """A few wild residuals would squash the rest, so they stand as arrowheads at the edge."""
    bulk = float(np.nanquantile(np.abs(values), _BULK))
    reach = max(_LARGEST_RESIDUAL, _REACH_OVER_BULK * bulk)
    for sign, marker in ((1, "^"), (-1, "v")):
        if len(wild := across[sign * values > reach][:MOST_POINTS]):
            heights = np.full(len(wild), sign * reach)
            ax.plot(wild, heights, marker, color=COLOURS[0], markerfacecolor="white", zorder=3)
    return np.clip(values, -reach, reach)


def _cloud(ax: Any, across: FloatArray, up: FloatArray, log: bool = False) -> None:
    """Points or, if too many, cells shaded by how many they hold, so that one outlier still shows."""
    if len(across) <= MOST_POINTS:
        ax.scatter(across, up, color=COLOURS[0], **dots(len(across)))
    else:
        look = {
            "gridsize": 60,
            "mincnt": 1,
            "bins": "log",
            "cmap": _DENSITY,
            "linewidths": 0.2,
            "rasterized": True,
        }
        cells = ax.hexbin(across, up, xscale="log" if log else "linear", **look)
        ax.get_figure().colorbar(cells, ax=ax, label="rows", aspect=35, format="{x:,.0f}").minorticks_off()


def qq_plot(residuals: Residuals, level: float, ax: Any) -> Figure:
    values = np.sort(residuals.values)
    count = len(values)
    scores = special.ndtri((np.arange(count) + 0.5) / count)
    even = np.linspace(scores[0], scores[-1], _ENVELOPE_RANKS)
    ranks = np.unique(np.searchsorted(scores, even).clip(max=count - 1))
    shown = np.arange(count) if count <= _MOST_QQ_POINTS else ranks
    with canvas(ax) as (figure, ax):
        band = _envelope(ranks + 1.0, count, level)
        ax.fill_between(
            scores[ranks], *band, color=GREY, alpha=0.2, linewidth=0, label=f"{100 * level:g}% envelope"
        )
        ax.axline((0, 0), slope=1, **GUIDE)
        heights = _within_reach(ax, scores[shown], values[shown])
        ax.scatter(scores[shown], heights, s=12, color=COLOURS[0], linewidths=0)
        ax.set(xlabel="normal quantile", ylabel="quantile residual")
        note_sample(ax, count, residuals.evaluator.model.frequencies)
        legend_above(ax)
    return figure


def _envelope(ranks: FloatArray, count: int, level: float) -> FloatArray:
    """Limits that hold all these order statistics of a normal sample at once, each with the same local level.

    Uniform order statistics are ratios of sums of exponentials, so a simulation needs only the gaps.
    """
    gaps = np.diff(ranks, prepend=0, append=count + 1)
    sums = np.random.default_rng(0).standard_gamma(gaps, (_ENVELOPE_SIMULATIONS, len(gaps))).cumsum(axis=1)
    tails = special.betainc(ranks, count + 1 - ranks, sums[:, :-1] / sums[:, -1:])
    local = np.quantile(np.minimum(tails, 1 - tails).min(axis=1), 1 - level)
    return np.asarray(special.ndtri(special.betaincinv(ranks, count + 1 - ranks, [[local], [1 - local]])))


def rootogram_plot(residuals: Residuals, ax: Any) -> Figure:
    """The observed numbers of rows hang from the expected numbers, so a good fit ends them at zero."""
    evaluator, rows = residuals.evaluator, slice(_MOST_ROOTOGRAM_ROWS)
    if evaluator.options.is_quasi:
        raise OutofError('The quasi-binomial has no distribution for a rootogram. Use family="betabinomial".')
    counts, predictors = residuals.counts.take(rows), residuals.predictors[:, rows]
    low, high = max(counts.successes.min() - 2, 0), np.fmin(counts.successes.max() + 2, counts.trials.max())
    high = max(high, counts.successes.max())  # an unbounded family's counts may pass n
    edges, width = count_bins(low, high, 3 * np.sqrt(len(counts)), _MOST_BARS)
    below = [np.nansum(evaluator.likelihood.cdf(edge, counts.trials, predictors)) for edge in edges]
    expected = np.sqrt(np.maximum(np.diff(below), 0))
    observed = np.sqrt(np.histogram(counts.successes, edges)[0])
    centres = edges[:-1] + width / 2
    with canvas(ax) as (figure, ax):
        ax.use_sticky_edges = False
        bottoms = expected - observed
        ax.bar(centres, observed, 0.85 * width, bottoms, color=COLOURS[5], alpha=0.7, label="observed")
        ax.plot(centres, expected, "o-", color=COLOURS[1], markersize=3.5, label="expected")
        ax.axhline(0, **GUIDE)
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        ax.set(
            xlabel=f"count (bins of {width:,.0f})" if width > 1 else "count",
            ylabel="square root of the number of rows",
        )
        note_sample(ax, len(counts), evaluator.model.frequencies)
        legend_above(ax)
    return figure


PLOTS = {"residuals": residuals_plot, "trials": trials_plot, "rootogram": rootogram_plot}
