"""The plots of many outcomes by their kind, and that of dispersion against the mean."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from scipy import special

from outof.arrays import IntArray
from outof.errors import OutofError, check_choice
from outof.many.analysis import Analysis
from outof.many.study import Study
from outof.report.plots.figures import COLOURS, canvas, label_points
from outof.report.plots.many.chosen import chosen_rows, outcome_label
from outof.report.plots.many.effects import plot_effects, plot_lineages, plot_volcano
from outof.report.plots.many.proportions import plot_proportions
from outof.report.plots.samples import CROWDED
from outof.validation import list_of_names

_USUAL_LABELS = 20  # can be read in one figure
_MOST_POINTS = 20_000  # of dispersions; more add nothing to the cloud
_LOGIT_AXIS_FROM = 0.7  # a log axis would squash proportions above this
_NARROW_SPAN = 4  # an axis that spans less than this factor may have no major tick
_PERCENT = FuncFormatter(lambda value, _: f"{100 * value:.4g}%")


def plot_outcomes(study: Study, kind: str, outcomes: Sequence[Any] | None, ax: Any) -> Figure:
    kinds = {
        "proportions": plot_proportions,
        "effects": plot_effects,
        "volcano": plot_volcano,
        "dispersion": _plot_dispersion,
        "lineages": plot_lineages,
    }
    check_choice("kind", kind, kinds)
    return kinds[kind](study, list_of_names("outcomes", outcomes), ax)


def _plot_dispersion(study: Study, outcomes: Sequence[Any] | None, ax: Any) -> Figure:
    few = outcomes is not None or len(study.analysis.table) <= _USUAL_LABELS
    return _dispersion(
        study.analysis, chosen_rows(study, outcomes, _USUAL_LABELS) if few else np.empty(0, int), ax
    )


def _dispersion(analysis: Analysis, labelled: IntArray, ax: Any) -> Figure:
    job, mean = analysis.job, analysis.mean
    dispersion = job.family.dispersions["log"]
    values = analysis.table[dispersion.parameter].to_numpy()
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        raise OutofError("No outcome could be fitted, so there is no dispersion to draw. See the flags.")
    drawn = np.union1d(known[:: math.ceil(len(known) / _MOST_POINTS)], labelled)
    along = special.expit(np.linspace(special.logit(np.nanmin(mean)), special.logit(np.nanmax(mean)), 200))
    logs, x = np.log(values[known]), np.log(mean[known] * (1 - mean[known]))
    slope = (x - x.mean()) @ logs / (len(x) * x.var() + 1)  # flat where the means hardly differ
    trend = np.exp(logs.mean() + slope * (np.log(along * (1 - along)) - x.mean()))
    with canvas(ax) as (figure, ax):
        many = len(drawn) > CROWDED
        style = {"s": 4 if many else 26, "alpha": 0.3 if many else 0.9, "linewidths": 0, "rasterized": many}
        ax.scatter(mean[drawn], values[drawn], color=COLOURS[0], **style)
        ax.plot(along, trend, color=COLOURS[1], label="trend")
        xscale = "logit" if along[-1] > _LOGIT_AXIS_FROM else "log"
        ax.set(xscale=xscale, yscale="log", xlabel="mean proportion")
        ax.set_ylabel(f"{dispersion.symbol} ({dispersion.direction})")
        ax.xaxis.set_major_formatter(_PERCENT)
        ax.xaxis.set_minor_formatter(_PERCENT if along[-1] < _NARROW_SPAN * along[0] else NullFormatter())
        ax.legend()
        named = np.intersect1d(labelled, known)
        label_points(ax, mean[named], values[named], [*map(outcome_label, analysis.table.index[named])])
    return figure
