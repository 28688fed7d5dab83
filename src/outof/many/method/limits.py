"""Tests against any null value, and confidence limits as the values that the test only just keeps."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray
from outof.many.method.fits import ROUGH, Start, fit
from outof.many.method.moderated import Estimates, Evidence, Moderation, weigh

_FARTHEST = 40.0  # a limit that moves a logit this far is infinite
_MOST_STEPS = 60  # enough to bisect any bracket
_NEAR = (
    0.06  # from within this share of the critical value, one more secant step is exact to about its square
)
_NARROWEST_BRACKET = 1e-4  # in standard errors
_LONGEST_STEP = 2.0  # times the distance already covered
_LONGEST_FIRST_STEP = 3.0  # in logits


@dataclass(frozen=True)
class Tests:
    """In the units of the contrast. A joint test has only a p-value."""

    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray
    p_value: FloatArray
    failed: BoolArray


def test(
    estimates: Estimates,
    level: float | None,
    null: FloatArray | float = 0.0,
    inflation: FloatArray | None = None,
) -> Tests:
    """Test that the tested coefficients equal `null`, with the statistic's variance times `inflation`.

    Estimates and limits are measured from `null`. There are no limits unless a level is given.
    """
    hypothesis, moderation = estimates.hypothesis, estimates.evidence.moderation
    if inflation is not None:
        moderation = moderation.inflated(inflation)
    held = estimates.null_fit(null)
    evidence = weigh(hypothesis, held, estimates.evidence.shared, moderation)
    failed, p_value = np.isnan(held.theta + estimates.fit.theta), evidence.p_value
    if hypothesis.n_tested > 1 or level is None:
        unknown = np.full(len(failed), np.nan)
        return Tests(unknown, unknown, unknown, p_value, failed)
    is_tested = ~(failed | np.isnan(p_value))
    estimate = np.where(estimates.is_finite, estimates.tested[:, 0], np.copysign(np.inf, evidence.statistic))
    lower, upper = _limits(estimates, held, evidence, moderation, is_tested, (1 - level) / 2)
    failed |= is_tested & (np.isnan(lower) | np.isnan(upper))
    values = np.array([np.clip(estimate, lower, upper), lower, upper])
    estimate, lower, upper = (values - null) * hypothesis.to_contrasts[0, 0]
    return Tests(estimate, lower, upper, p_value, failed)


def critical_values(df: FloatArray, tail: float) -> FloatArray:
    """Student's quantile. Its logarithm is so smooth in 1 / df that a few exact values give the rest."""
    points = np.linspace(0, 0.25, 51)
    with np.errstate(divide="ignore"):
        values = np.exp(np.interp(1 / df, points, np.log(-special.stdtrit(1 / points, tail))))
    few = df < 1 / points[-1]
    values[few] = -special.stdtrit(df[few], tail)
    return np.asarray(values)


def _limits(
    estimates: Estimates,
    held: Start,
    at_null: Evidence,
    moderation: Moderation,
    wanted: BoolArray,
    tail: float,
) -> FloatArray:
    """The lower and upper limits, by a secant search within brackets. They agree with the test at the null.

    Both sides are searched at once, each in values times its sign, so that they grow outwards. `excess` is
    the statistic over its critical value: 0 at the estimate, and 1 at the limit.
    """
    hypothesis, full, finite = estimates.hypothesis, estimates.evidence, estimates.is_finite
    rows, side = np.tile(np.arange(len(wanted)), 2), np.repeat([-1.0, 1.0], len(wanted))
    critical = critical_values(at_null.df, tail)[rows]
    null, null_excess = side * held.coefficients[rows, -1], -side * at_null.statistic[rows] / critical
    # The search sets out from the estimate or, if that is infinite, from the null.
    coefficients = np.where(finite[:, None], estimates.fit.coefficients, held.coefficients)[rows]
    theta = np.where(finite, estimates.fit.theta, held.theta)[rows]
    direction = np.where(finite[:, None], full.direction, at_null.direction)[rows]
    error = np.where(finite, full.error, at_null.error)[rows]
    origin = np.where(finite[rows], side * estimates.tested[rows, 0], null)
    before, excess_before = origin.copy(), np.where(finite[rows], 0.0, null_excess)
    is_beyond = (at_null.p_value[rows] < 2 * tail) & (null_excess > 0)
    near, far = np.where(is_beyond, -np.inf, null), np.where(is_beyond, null, np.inf)
    per_logit = 1 / np.abs(hypothesis.design.matrix[:, -1]).mean()
    longest = _LONGEST_FIRST_STEP * per_logit
    guess = origin + np.clip((1 - excess_before) * critical * error, -longest, longest)
    limits = np.where(wanted[rows] & ~finite[rows] & (null_excess <= 0), np.inf, np.nan)
    active = np.flatnonzero(wanted[rows] & np.isnan(limits))
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        which, sign = rows[active], side[active]
        value = _within(guess[active], near[active], far[active], error[active])
        moved = coefficients[active] + direction[active] * (sign * value - coefficients[active, -1])[:, None]
        moved[:, -1] = sign * value
        start = Start(moved, theta[active], held.ceiling[which])
        found = fit(hypothesis.design, hypothesis.n_null, estimates.batch.take(which), start, ROUGH)
        evidence = weigh(hypothesis, found, full.shared, moderation.take(which))
        excess = -sign * evidence.statistic / critical_values(evidence.df, tail)
        coefficients[active], theta[active], direction[active] = (
            found.coefficients,
            found.theta,
            evidence.direction,
        )
        low = near[active] = np.where(excess < 1, value, near[active])
        high = far[active] = np.where(excess < 1, far[active], value)
        reach = _LONGEST_STEP * (np.abs(value - origin[active]) + np.minimum(error[active], longest))
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = (excess - excess_before[active]) / (value - before[active])
            step = np.clip(
                np.where(slope > 0, (1 - excess) / slope, np.copysign(np.inf, 1 - excess)), -reach, reach
            )
        before[active], excess_before[active], guess[active] = value, excess, value + step
        is_near = (
            (np.abs(excess - 1) < _NEAR)
            & (np.abs(step) < 4 * _NEAR * reach)
            & (low <= value + step)
            & (value + step <= high)
        )
        is_narrow = high - low < _NARROWEST_BRACKET * np.minimum(error[active], longest)
        is_endless = np.isinf(high - low) & (np.abs(value - origin[active]) > _FARTHEST * per_logit)
        outcomes = value + step, (low + high) / 2, np.copysign(np.inf, step)
        limits[active] = np.select([is_near, is_narrow, is_endless], outcomes, np.nan)
        active = active[np.isnan(limits[active])]
    return np.asarray((side * limits).reshape(2, -1))


def _within(guess: FloatArray, near: FloatArray, far: FloatArray, error: FloatArray) -> FloatArray:
    """The guess if it lies inside the bracket; else the middle, or a little past the bracket's one end."""
    instead = np.where(
        np.isinf(far), near + error / 2, np.where(np.isinf(near), far - error / 2, (near + far) / 2)
    )
    return np.where((near < guess) & (guess < far), guess, instead)
