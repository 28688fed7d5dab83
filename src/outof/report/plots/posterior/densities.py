"""Posterior densities over their priors, each on a scale where a conflict between the two shows."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter

from outof.errors import OutofError
from outof.families.links import IDENTITY, Link
from outof.posterior.hyperparameters.named import PRECISION
from outof.posterior.marginals.quantiles import Marginals
from outof.posterior.reported import ReportedQuantities
from outof.report.plots.figures import COLOURS, canvas, literal

_MOST_PANELS = 24  # eight rows of three
_TAIL, _PRIOR_TAIL = 0.002, 0.05  # the shares at each end that do not stretch the axis
_MOST_STRETCH = 12  # the axis takes in the prior, until it is this many times as wide as the posterior
_OUTER_NODES = 12  # a density may soar at a boundary, so those at each end do not set the height
_MOST_TICKS, _MOST_DECIMALS, _MARGIN = 4, 16, 0.05


class _Panel(NamedTuple):
    name: str
    posterior: Marginals
    prior: Marginals | None
    scale: Link = IDENTITY


def priors_plot(reported: ReportedQuantities, ax: Any) -> Figure:
    """A model with no hyperparameter shows its coefficients."""
    panels = [
        _Panel(
            parameter.name, reported.hyper.take([index]), parameter.prior(reported.bayesian), parameter.scale
        )
        for index, parameter in enumerate(reported.hyperparameters)
        if not parameter.name.startswith(PRECISION)
    ]
    return _densities(panels, ax) if panels else fixed_plot(reported, ax)


def fixed_plot(reported: ReportedQuantities, ax: Any) -> Figure:
    priors = reported.bayesian.coefficient_priors["cond"]
    panels = [
        _Panel(name, reported.fixed.take([index]), None if priors.flat[index] else priors.marginal(index))
        for index, name in enumerate(reported.fixed_names)
        if priors.sds[index] > 0
    ]
    return _densities(panels, ax)


def _densities(panels: Sequence[_Panel], ax: Any) -> Figure:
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


def _density_panel(ax: Any, name: str, posterior: Marginals, prior: Marginals | None, scale: Link) -> None:
    """The densities are those on the axis's scale, and each is drawn to its own peak."""
    posterior = posterior.transformed(scale.forward)
    low, high = posterior.quantile(_TAIL)[0], posterior.quantile(1 - _TAIL)[0]
    curves = {"posterior": posterior}
    if prior:
        curves["prior"] = prior = prior.transformed(scale.forward)
        reach = (high - low) * (_MOST_STRETCH - 1) / 2
        low = min(low, max(prior.quantile(_PRIOR_TAIL)[0], low - reach))
        high = max(high, min(prior.quantile(1 - _PRIOR_TAIL)[0], high + reach))
    for (label, curve), colour, style in zip(curves.items(), COLOURS, ("-", "--"), strict=False):
        values, heights = scale.inverse(curve.values[0]), curve.densities[0]
        heights = heights / heights[_OUTER_NODES:-_OUTER_NODES].max()
        ax.plot(values, heights, color=colour, linestyle=style, label=label)
        if curve is posterior:
            ax.fill_between(values, heights, color=colour, alpha=0.15, linewidth=0)
    margin = _MARGIN * (high - low)
    _scale_axis(ax, scale, low - margin, high + margin)
    ax.set(ylim=(0, 1.15), yticks=[], ylabel="relative density", xlabel=literal(textwrap.fill(name, 36)))


def _scale_axis(ax: Any, scale: Link, low: float, high: float) -> None:
    """From `low` to `high` on the link's scale, with ticks at round values of the parameter itself."""
    if scale != IDENTITY:
        ax.set_xscale("function", functions=(scale.forward, scale.inverse))
        places = np.linspace(low, high, _MOST_TICKS + 2)[1:-1]
        ticks = [_rounded(place, scale, (places[1] - places[0]) / 4) for place in places]
        ax.xaxis.set(
            major_locator=FixedLocator(ticks), major_formatter=FuncFormatter(lambda at, _: f"{at:.8g}")
        )
    ax.set_xlim(scale.inverse(np.array([low, high])))


def _rounded(place: float, scale: Link, slack: float) -> float:
    """The value with the fewest decimals that lies within `slack` of a place on the link's scale."""
    value = float(scale.inverse(np.asarray(place)))
    candidates = (round(value, decimals) for decimals in range(-_MOST_DECIMALS, _MOST_DECIMALS))
    return next((each for each in candidates if abs(scale.forward(np.asarray(each)) - place) < slack), value)
