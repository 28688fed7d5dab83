"""The table of the random effects' standard deviations and correlations."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.inference.fitted import Fitted
from outof.inference.intervals.spread import WIDEST_WALD, Quantity, Ranges, adjusted_parameters
from outof.inference.random_effects import PlacedTerm, placed_terms

_COLUMNS = ["component", "group", "term", "partner", "kind", "estimate", "lower", "upper"]


def variance_table(fitted: Fitted, level: float, brief: bool = False) -> pd.DataFrame:
    """`brief` leaves out the rows of a series, or of one shared correlation, that follow from the first."""
    ranges = Ranges(fitted, level)
    records = [record for term in placed_terms(fitted) for record in _records(ranges, term, brief)]
    return pd.DataFrame(records, columns=_COLUMNS)


def _records(ranges: Ranges, term: PlacedTerm, brief: bool) -> Iterator[tuple[object, ...]]:
    head, names = (term.component, term.written.group), term.written.names
    width, structure = len(term.covariance(ranges.fitted.estimates.parameters)), term.held.structure
    is_series = structure.slots < structure.width
    if is_series:
        term = replace(term, held=replace(term.held, structure=replace(structure, width=2)))
    sds = [_sd(ranges, term, effect) for effect in range(structure.slots)]
    for effect in range(structure.slots if brief else width):
        yield *head, names[effect], None, "sd", *sds[effect % len(sds)]
    result = None
    for first, second in combinations(range(width), 2):
        if result is None or term.written.structure in ("us", "diag"):
            result = _correlation(
                ranges, term, first, second, min(sds[own % len(sds)][1] for own in (first, second))
            )
        elif brief:
            return
        yield *head, names[first], names[second], "corr", *_power(result, second - first if is_series else 1)


def _power(result: FloatArray, lag: int) -> FloatArray:
    """A correlation with its interval, at a longer lag."""
    estimate, *ends = result**lag
    reached = [*ends, 0.0] if result[1] < 0 < result[2] else ends
    return np.array([estimate, np.min(reached), np.max(reached)])


def _sd(ranges: Ranges, term: PlacedTerm, effect: int) -> FloatArray:
    quantity = partial(_entry, ranges.fitted, term, effect, effect)
    estimate, centre, se = _linearised(ranges.fitted, quantity)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        limits = centre * np.exp(np.array([-1, 1]) * min(ranges.critical * np.float64(se) / estimate, 20))
    limits = np.where(se < 10 * estimate, limits, [0.0, np.inf])
    if not se < estimate * WIDEST_WALD / 2 and ranges.may_profile():
        unit = float(np.linalg.norm(term.held.transform[effect]))
        least = 2.5 * unit * ranges.adjusted.margin(term.held)
        above = max(min(limits[1] - centre, centre), least)
        below = np.clip(centre - limits[0], centre / 10, centre) + 1e-3 * least
        edge = unit * ranges.adjusted.wall  # an interval that reaches so far has no upper limit
        found = np.maximum([ranges.curved(quantity, -below, 0.0), ranges.curved(quantity, above, edge)], 0)
        limits = np.where(np.isnan(found), limits, found)
    return np.array([estimate, np.minimum(limits[0], estimate), np.maximum(limits[1], estimate)])


def _correlation(ranges: Ranges, term: PlacedTerm, first: int, second: int, least_sd: float) -> FloatArray:
    if term.written.structure == "diag":
        return np.zeros(3)
    quantity = partial(_entry, ranges.fitted, term, first, second)
    estimate, centre, se = _linearised(ranges.fitted, quantity)
    limits, slack = np.array([-1.0, 1.0]), 1 - max(estimate**2, centre**2)
    if least_sd > 0:  # else an effect may not vary at all, and any correlation with it fits as well
        if slack > 1e-9:
            limits = np.tanh(np.arctanh(centre) + limits * ranges.critical * se / (1 - estimate**2))
        if not se < slack * WIDEST_WALD and ranges.may_profile():
            found = np.clip(
                [ranges.curved(quantity, side * (0.1 + slack / 2), side) for side in (-1, 1)], -1, 1
            )
            limits = np.where(np.isnan(found), limits, found)
    return np.array([estimate, np.fmin(limits[0], estimate), np.fmax(limits[1], estimate)])


def _entry(fitted: Fitted, term: PlacedTerm, first: int, second: int, theta: FloatArray) -> float:
    """A standard deviation or, of two different effects, their correlation."""
    covariance = term.covariance(np.append(np.zeros(fitted.estimates.model.theta.start), theta))
    if first == second:
        return float(np.sqrt(max(covariance[first, first], 0)))
    if not (product := covariance[first, first] * covariance[second, second]) > 0:
        return np.nan
    return min(max(round(float(covariance[first, second] / np.sqrt(product)), 14), -1.0), 1.0)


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
