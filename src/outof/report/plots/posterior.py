"""Plots that only a posterior has: densities over their priors, and a posterior predictive check."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from outof.errors import OutofError
from outof.estimands.expectations import linear_predictor
from outof.posterior.draws import draw
from outof.posterior.hyperparameters.named import PRECISION
from outof.posterior.marginals.quantiles import Marginals, of_normals
from outof.posterior.reported import ReportedQuantities
from outof.report.plots.figures import COLOURS, canvas, literal
from outof.report.plots.samples import count_bins

_MOST_PANELS = 24  # eight rows of three
_REPLICATES = (50, 400)  # the fewest and the most; the most put ten beyond each end of a 95% range
_COUNTS_DRAWN = 4_000_000  # between those, this bounds the time and memory
_MOST_ROWS = 80_000  # so that the fewest replicates keep to it
_MOST_BINS = 30  # more are too thin to read
_TAIL = 0.001  # the share at each end that does not stretch the axis
_OUTER_NODES = 12  # a density may soar at a boundary, so those at each end do not set the height


def priors_plot(reported: ReportedQuantities, ax: Any) -> Figure:
    """A model with no hyperparameter shows its coefficients."""
    panels = [
        (parameter.name, reported.hyper.take([index]), parameter.prior(reported.bayesian))
        for index, parameter in enumerate(reported.hyperparameters)
        if not parameter.name.startswith(PRECISION)
    ]
    return _densities(panels, ax) if panels else fixed_plot(reported, ax)


def fixed_plot(reported: ReportedQuantities, ax: Any) -> Figure:
    priors = reported.bayesian.coefficient_priors["cond"]
    panels = [
        (
            name,
            reported.fixed.take([index]),
            None if priors.flat[index] else of_normals(priors.origin[[index]], priors.sds[[index]]),
        )
        for index, name in enumerate(reported.fixed_names)
        if priors.sds[index] > 0
    ]
    return _densities(panels, ax)


def predictive_plot(reported: ReportedQuantities, ax: Any) -> Figure:
    """How many rows have each count, beside the range of that number in replicated data."""
    bayesian, rng = reported.bayesian, np.random.default_rng(0)
    total = bayesian.weights.sum()
    copies = np.ceil(bayesian.weights * min(_MOST_ROWS / total, 1)).astype(int)
    rows = np.repeat(np.arange(len(copies)), copies)
    counts, weights = bayesian.model.counts.take(rows), bayesian.weights[rows] / copies[rows]
    parts = bayesian.design.parts.items()
    predictors = [linear_predictor(bayesian.model, name, part.take(rows), "include") for name, part in parts]
    draws = draw(reported.joint, int(np.clip(_COUNTS_DRAWN // len(rows), *_REPLICATES)), rng)
    replicated = draws.counts(predictors, counts.trials)
    low, high = np.quantile(replicated, [_TAIL, 1 - _TAIL], method="nearest")
    low, high = min(low, counts.successes.min()), max(high, counts.successes.max())
    edges, width = count_bins(low, high, 2 * np.sqrt(total), _MOST_BINS)
    centres = edges[:-1] + width / 2
    seen, *heights = (
        np.histogram(sample, edges, weights=weights)[0] for sample in (counts.successes, *replicated)
    )
    lower, middle, upper = np.quantile(heights, [0.025, 0.5, 0.975], axis=0)
    with canvas(ax) as (figure, ax):
        ax.bar(centres, seen, 0.9 * width, color=COLOURS[5], alpha=0.6, label="observed")
        ax.errorbar(
            centres,
            middle,
            [middle - lower, upper - middle],
            fmt="o",
            markersize=3,
            color=COLOURS[6],
            linewidth=1,
            label="replicated: median and 95% range",
        )
        ax.set(xlabel="count", ylabel="rows")
        ax.locator_params(integer=True)
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure


def _densities(panels: Sequence[tuple[str, Marginals, Marginals | None]], ax: Any) -> Figure:
    if not 0 < len(panels) <= (most := _MOST_PANELS if ax is None else 1):
        raise OutofError(
            f"This plot has {len(panels)} panels, and can have 1 to {most}. Leave ax out, or draw the ones "
            "you want from marginals_fixed and marginals_hyperpar."
        )
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows = math.ceil(len(panels) / columns)
    with canvas(ax, (max(3.3 * columns, 5), 0.6 + 2.4 * rows)) as (figure, first):
        axes = [first]
        if len(panels) > 1:
            first.remove()
            axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(panels))]
        for panel_axes, panel in zip(axes, panels, strict=True):
            _density_panel(panel_axes, *panel)
        handles = {line.get_label(): line for panel_axes in axes for line in panel_axes.lines}
        if ax is None:
            figure.legend(handles.values(), handles, loc="outside upper right", ncols=2)
        else:
            ax.legend()
    return figure


def _density_panel(ax: Any, name: str, posterior: Marginals, prior: Marginals | None) -> None:
    values, densities = posterior.values[0], posterior.densities[0]
    ax.plot(values, densities, color=COLOURS[0], label="posterior")
    ax.fill_between(values, densities, color=COLOURS[0], alpha=0.15, linewidth=0)
    low, high = posterior.quantile(_TAIL)[0], posterior.quantile(1 - _TAIL)[0]
    low, high = low - 0.25 * (high - low), high + 0.25 * (high - low)
    if prior:
        grid = np.linspace(low, high, 400)
        heights = np.interp(grid, prior.values[0], prior.densities[0], left=np.nan, right=np.nan)
        ax.plot(grid, heights, color=COLOURS[1], linestyle="--", label="prior")
        low = max(low, min(prior.values[0, 0], values[0]))
        high = min(high, max(prior.values[0, -1], values[-1]))
    ax.set(xlim=(low, high), ylim=(0, 1.15 * densities[_OUTER_NODES:-_OUTER_NODES].max()), ylabel="density")
    ax.set_xlabel(literal(textwrap.fill(name, 36)))


PLOTS = {"priors": priors_plot, "fixed": fixed_plot, "ppc": predictive_plot}
