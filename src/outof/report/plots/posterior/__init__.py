"""Plots that only a posterior has."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from outof.posterior.reported import ReportedQuantities
from outof.report.plots.posterior.densities import fixed_plot, priors_plot
from outof.report.plots.posterior.predictive import predictive_plot

PLOTS: dict[str, Callable[[ReportedQuantities, Any], Figure]] = {
    "priors": priors_plot,
    "fixed": fixed_plot,
    "ppc": predictive_plot,
    "prior_predictive": partial(predictive_plot, prior=True),
}
