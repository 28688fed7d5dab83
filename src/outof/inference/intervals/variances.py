"""Intervals for a random term's standard deviations and correlations."""

import numpy as np

from outof.arrays import FloatArray
from outof.inference.fitted import Fitted
from outof.inference.intervals.spread import (
    WIDEST_WALD,
    Quantity,
    SpreadIntervals,
    adjusted_parameters,
    theta_gradient,
)
from outof.terms import RandomTerm

_STEP = 1e-7  # of a forward difference in θ
_MOST_LOG_MARGIN = 20  # keeps Wald's limits of a standard deviation finite
_USELESS_SE = 10  # in estimates; beyond it Wald's interval is taken to be 0 to ∞
_PERFECT = 1e-9  # 1 − r² at which Fisher's z is no longer defined
# First steps of the search for a profile limit. They set its speed, since it goes on until it gets there.
_LEAST_STEP_UP = 2.5  # in standard deviations that the data can hardly tell from zero
_LEAST_STEP_DOWN = 1e-3  # of that, for an estimate of zero
_LEAST_FRACTION_DOWN = 10  # a tenth of the estimate
_LEAST_CORRELATION_STEP = 0.1


def variance_intervals(intervals: SpreadIntervals, term: RandomTerm) -> FloatArray:
    """(parameters, 3): each estimate, lower limit and upper limit."""
    span = intervals.fitted.estimates.model.latent_field.theta_spans[term]
    ends = np.empty((term.size, 3))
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
    """Wald's interval on the log scale, or the profile's where that is wide."""
    estimate, centre, se = _estimate_and_se(intervals.fitted, quantity)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        log_margin = min(intervals.critical * np.float64(se) / estimate, _MOST_LOG_MARGIN)
        limits = centre * np.exp(np.array([-1, 1]) * log_margin)
    limits = np.where(se < _USELESS_SE * estimate, limits, [0.0, np.inf])
    if not se < estimate * WIDEST_WALD / 2 and intervals.may_profile():
        unit = float(np.linalg.norm(term.scaling[slot]))
        least = _LEAST_STEP_UP * unit * intervals.cox_reid.margin(term)
        up = max(min(limits[1] - centre, centre), least)
        down = np.clip(centre - limits[0], centre / _LEAST_FRACTION_DOWN, centre) + _LEAST_STEP_DOWN * least
        edge = unit * intervals.cox_reid.theta_bound  # an interval that reaches so far has no upper limit
        found = intervals.profile_limit(quantity, -down, 0.0), intervals.profile_limit(quantity, up, edge)
        limits = np.where(np.isnan(found), limits, np.maximum(found, 0))
    return np.array([estimate, np.minimum(limits[0], estimate), np.maximum(limits[1], estimate)])


def _correlation(intervals: SpreadIntervals, quantity: Quantity, least_sd: float) -> FloatArray:
    """Wald's interval on Fisher's z scale, or the profile's where that is wide."""
    estimate, centre, se = _estimate_and_se(intervals.fitted, quantity)
    limits, slack = np.array([-1.0, 1.0]), 1 - max(estimate**2, centre**2)
    if least_sd > 0:  # else an effect may not vary at all, and any correlation with it fits as well
        if slack > _PERFECT:
            limits = np.tanh(np.arctanh(centre) + limits * intervals.critical * se / (1 - estimate**2))
        if not se < slack * WIDEST_WALD and intervals.may_profile():
            step = _LEAST_CORRELATION_STEP + slack / 2
            found = np.clip([intervals.profile_limit(quantity, side * step, side) for side in (-1, 1)], -1, 1)
            limits = np.where(np.isnan(found), limits, found)
    return np.array([estimate, np.fmin(limits[0], estimate), np.fmax(limits[1], estimate)])


def _estimate_and_se(fitted: Fitted, quantity: Quantity) -> tuple[float, float, float]:
    """Its estimate, its REML-like value and its standard error."""
    estimates, span = fitted.estimates, fitted.estimates.model.theta
    gradient = theta_gradient(quantity, estimates.parameters, span, _STEP)
    is_flat = estimates.is_flat(gradient[None])[0]
    variance = np.nan if is_flat else gradient @ estimates.covariance @ gradient
    se = np.inf if np.isnan(variance) else float(np.sqrt(np.abs(variance)))
    return quantity(estimates.parameters[span]), quantity(adjusted_parameters(fitted)[span]), se
