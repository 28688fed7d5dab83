"""Intervals for a random term's standard deviations and correlations."""

import numpy as np

from outof.arrays import FloatArray
from outof.inference.fitted import Fitted
from outof.inference.intervals.spread import WIDEST_WALD, Quantity, SpreadIntervals, adjusted_parameters
from outof.terms import RandomTerm


def variance_intervals(intervals: SpreadIntervals, term: RandomTerm) -> FloatArray:
    """(parameters, 3): each estimate, lower limit and upper limit."""
    span, ends = intervals.fitted.estimates.model.latent_field.theta_spans[term], np.empty((term.size, 3))
    for which, parameter in enumerate(term.parameters):

        def quantity(theta: FloatArray, which: int = which) -> float:
            return float(term.natural(theta[span])[which])

        if parameter.kind == "sd":
            ends[which] = _sd(intervals, term, quantity, parameter.slots[0] if parameter.slots else 0)
        else:
            sds = parameter.slots or range(min(2, term.sd_count))
            ends[which] = _correlation(intervals, quantity, min(ends[sd, 1] for sd in sds))
    return ends


def _sd(intervals: SpreadIntervals, term: RandomTerm, quantity: Quantity, slot: int) -> FloatArray:
    estimate, centre, se = _linearised(intervals.fitted, quantity)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        limits = centre * np.exp(np.array([-1, 1]) * min(intervals.critical * np.float64(se) / estimate, 20))
    limits = np.where(se < 10 * estimate, limits, [0.0, np.inf])
    if not se < estimate * WIDEST_WALD / 2 and intervals.may_profile():
        unit = float(np.linalg.norm(term.scaling[slot]))
        least = 2.5 * unit * intervals.cox_reid.margin(term)
        above = max(min(limits[1] - centre, centre), least)
        below = np.clip(centre - limits[0], centre / 10, centre) + 1e-3 * least
        edge = unit * intervals.cox_reid.wall  # an interval that reaches so far has no upper limit
        found = np.maximum(
            [intervals.curved(quantity, -below, 0.0), intervals.curved(quantity, above, edge)], 0
        )
        limits = np.where(np.isnan(found), limits, found)
    return np.array([estimate, np.minimum(limits[0], estimate), np.maximum(limits[1], estimate)])


def _correlation(intervals: SpreadIntervals, quantity: Quantity, least_sd: float) -> FloatArray:
    estimate, centre, se = _linearised(intervals.fitted, quantity)
    limits, slack = np.array([-1.0, 1.0]), 1 - max(estimate**2, centre**2)
    if least_sd > 0:  # else an effect may not vary at all, and any correlation with it fits as well
        if slack > 1e-9:
            limits = np.tanh(np.arctanh(centre) + limits * intervals.critical * se / (1 - estimate**2))
        if not se < slack * WIDEST_WALD and intervals.may_profile():
            found = np.clip(
                [intervals.curved(quantity, side * (0.1 + slack / 2), side) for side in (-1, 1)], -1, 1
            )
            limits = np.where(np.isnan(found), limits, found)
    return np.array([estimate, np.fmin(limits[0], estimate), np.fmax(limits[1], estimate)])


def _linearised(fitted: Fitted, quantity: Quantity) -> tuple[float, float, float]:
    """Its estimate, its REML-like value and its standard error."""
    estimates, span = fitted.estimates, fitted.estimates.model.theta
    theta, gradient = estimates.parameters[span], np.zeros(estimates.model.size)
    estimate = quantity(theta)
    gradient[span] = [(quantity(theta + step) - estimate) / 1e-7 for step in 1e-7 * np.eye(len(theta))]
    se = (
        np.inf
        if estimates.is_flat(gradient[None])[0]
        else np.sqrt(np.abs(gradient @ estimates.covariance @ gradient))
    )
    return (
        estimate,
        quantity(adjusted_parameters(fitted)[span]),
        float(np.nan_to_num(se, nan=np.inf, posinf=np.inf)),
    )
