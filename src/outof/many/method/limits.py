"""Tests against any null value, and confidence limits as the values that the test only just keeps."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.many.method.fits import ROUGH, ByOutcome, Start, fit, null_fit
from outof.many.method.moderated import Estimates, Evidence, weigh

_FARTHEST = 40.0  # a limit that moves a logit this far is infinite
_MOST_STEPS = 60  # enough to bisect any bracket
_NEAR = 0.025  # from within this share of the critical value, one more secant step is exact enough
_LAST_STEP = 0.1  # if it is no longer than this share of the longest allowed
_NARROWEST_BRACKET = 1e-4  # in standard errors
_LONGEST_STEP = 2.0  # times the distance already covered
_LONGEST_FIRST_STEP = 3.0  # in logits
_INVERSE_DFS = np.linspace(0, 0.25, 51)  # at which quantiles are exact


@dataclass(frozen=True)
class Tests:
    """In the units of the contrast. A joint test has only a p-value."""

    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray
    p_value: FloatArray
    failed: BoolArray

    def columns(self, *more: FloatArray) -> FloatArray:
        """The first four fields and any more, side by side. An outcome with no test is NaN throughout."""
        found = np.column_stack([self.estimate, self.lower, self.upper, self.p_value, *more])
        return np.where((self.failed | np.isnan(self.p_value))[:, None], np.nan, found)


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
    held = null_fit(hypothesis, estimates.batch, estimates.guess, null)
    evidence = weigh(hypothesis, estimates.batch, held, estimates.evidence.shared, moderation)
    failed, p_value = np.isnan(held.theta + estimates.fit.theta), evidence.p_value
    if hypothesis.n_tested > 1 or level is None:
        unknown = np.full(len(failed), np.nan)
        return Tests(unknown, unknown, unknown, p_value, failed)
    is_tested = ~(failed | np.isnan(p_value))
    estimate = np.where(estimates.is_finite, estimates.tested[:, 0], np.copysign(np.inf, evidence.statistic))
    lower, upper = _limits(estimates, held, evidence, is_tested, (1 - level) / 2)
    values = np.array([np.clip(estimate, lower, upper), lower, upper])
    estimate, lower, upper = (values - null) * hypothesis.to_contrasts[0, 0]
    return Tests(estimate, lower, upper, p_value, failed)


@lru_cache
def _log_quantiles(tail: float) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(-special.stdtrit(1 / _INVERSE_DFS, tail)))


def critical_values(df: FloatArray, tail: float) -> FloatArray:
    """Student's quantile. Its logarithm is so smooth in 1 / df that a few exact values give the rest."""
    with np.errstate(divide="ignore"):
        values = np.exp(np.interp(1 / df, _INVERSE_DFS, _log_quantiles(tail)))
    few = df < 1 / _INVERSE_DFS[-1]
    values[few] = -special.stdtrit(df[few], tail)
    return np.asarray(values)


@dataclass(frozen=True)
class _Search(ByOutcome):
    """A secant search for each limit, in values times its side's sign, so that they grow outwards."""

    rows: IntArray  # of the outcomes
    side: FloatArray  # −1 for a lower limit, and 1 for an upper
    origin: FloatArray  # the estimate or, if that is infinite, the null
    unit: FloatArray  # about a standard error
    near: FloatArray  # the limit lies between this,
    far: FloatArray  # and this
    value: FloatArray  # the last that was tested
    excess: FloatArray  # the statistic there over its critical value: 0 at the estimate, and 1 at the limit
    step: FloatArray  # to the next value
    coefficients: FloatArray  # of the last fit,
    theta: FloatArray
    direction: FloatArray  # and how they move with the tested one

    @property
    def reach(self) -> FloatArray:
        return np.asarray(_LONGEST_STEP * (np.abs(self.value - self.origin) + self.unit))

    def next_value(self) -> FloatArray:
        """The secant's, if it lies inside the bracket; else the middle, or a little past the one end."""
        guess, near, far = self.value + self.step, self.near, self.far
        past_end = np.where(np.isinf(far), near + self.unit / 2, far - self.unit / 2)
        fallback = np.where(np.isinf(far - near), past_end, (near + far) / 2)
        return np.where((near < guess) & (guess < far), guess, fallback)

    def after(self, value: FloatArray, excess: FloatArray) -> "_Search":
        near, far = np.where(excess < 1, value, self.near), np.where(excess < 1, self.far, value)
        moved = replace(self, near=near, far=far, value=value, excess=excess)
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = (excess - self.excess) / (value - self.value)
            step = np.where(slope > 0, (1 - excess) / slope, np.copysign(np.inf, 1 - excess))
        return replace(moved, step=np.clip(step, -moved.reach, moved.reach))

    def limits(self, farthest: float) -> FloatArray:
        """NaN where the search must go on."""
        guess, width = self.value + self.step, self.far - self.near
        is_near = (np.abs(self.excess - 1) < _NEAR) & (np.abs(self.step) < _LAST_STEP * self.reach)
        is_near &= (self.near <= guess) & (guess <= self.far)
        is_narrow = width < _NARROWEST_BRACKET * self.unit
        is_endless = np.isinf(width) & (np.abs(self.value - self.origin) > farthest)
        found = guess, (self.near + self.far) / 2, np.copysign(np.inf, self.step)
        return np.asarray(self.side * np.select([is_near, is_narrow, is_endless], found, np.nan))


def _begin(estimates: Estimates, held: Start, at_null: Evidence, tail: float, longest: float) -> _Search:
    """The null is one end of each bracket, so the limits agree with the test there."""
    count, full = len(estimates.batch), estimates.evidence
    rows, side = np.tile(np.arange(count), 2), np.repeat([-1.0, 1.0], count)
    finite = estimates.is_finite[rows]

    def either(if_finite: FloatArray, otherwise: FloatArray) -> FloatArray:
        return np.where(estimates.is_finite, if_finite.T, otherwise.T).T[rows]

    critical, error = critical_values(at_null.df, tail)[rows], either(full.error, at_null.error)
    null, null_excess = side * held.coefficients[rows, -1], -side * at_null.statistic[rows] / critical
    origin = side * either(estimates.tested[:, 0], held.coefficients[:, -1])
    excess = np.where(finite, 0.0, null_excess)
    is_beyond = (at_null.p_value[rows] < 2 * tail) & (null_excess > 0)
    return _Search(
        rows=rows,
        side=side,
        origin=origin,
        unit=np.minimum(error, longest),
        near=np.where(is_beyond, -np.inf, null),
        far=np.where(is_beyond, null, np.inf),
        value=origin,
        excess=excess,
        step=np.clip((1 - excess) * critical * error, -longest, longest),
        coefficients=either(estimates.fit.coefficients, held.coefficients),
        theta=either(estimates.fit.theta, held.theta),
        direction=either(full.direction, at_null.direction),
    )


def _limits(
    estimates: Estimates, held: Start, at_null: Evidence, wanted: BoolArray, tail: float
) -> FloatArray:
    """A row of lower limits, and a row of upper ones."""
    hypothesis, limits = estimates.hypothesis, np.full((2, len(wanted)), np.nan)
    per_logit = 1 / np.abs(hypothesis.design.matrix[:, -1]).mean()
    search = _begin(estimates, held, at_null, tail, _LONGEST_FIRST_STEP * per_logit)
    search = search.take(wanted[search.rows])
    is_infinite = ~estimates.is_finite[search.rows] & (search.excess <= 0)
    found = np.where(is_infinite, search.side * np.inf, np.nan)
    for _ in range(_MOST_STEPS):
        # Until a limit is found, the far end of its bracket is a safe stand-in.
        is_open = np.isnan(found)
        limits[(search.side > 0).astype(int), search.rows] = np.where(
            is_open, search.side * search.far, found
        )
        search = search.take(is_open)
        if not len(search.rows):
            break
        value, batch = search.next_value(), estimates.batch.take(search.rows)
        moved = (
            search.coefficients
            + search.direction * (search.side * value - search.coefficients[:, -1])[:, None]
        )
        moved[:, -1] = search.side * value
        start = Start(moved, search.theta, held.ceiling[search.rows])
        refit = fit(hypothesis.design, hypothesis.n_null, batch, start, ROUGH)
        evidence = weigh(hypothesis, batch, refit, at_null.shared, at_null.moderation.take(search.rows))
        search = replace(
            search, coefficients=refit.coefficients, theta=refit.theta, direction=evidence.direction
        )
        search = search.after(value, -search.side * evidence.statistic / critical_values(evidence.df, tail))
        found = search.limits(_FARTHEST * per_logit)
    return limits
