"""The beta-binomial, in logit mu and log phi.

With a = mu·phi, b = (1 − mu)·phi and z = n − y, Stirling's formula splits the log-likelihood into

    saturated(y, n) − G + S(a, y) + S(b, z) − S(phi, n),

where G is half the deviance of the two-by-two table [[y, z], [a, b]] and S is of the size of a logarithm.
No part is large unless the total is, so nothing cancels at any n or phi.
"""

import math

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import in_chunks, kernel
from outof.families.binomial import binomial_row, saturated_rows
from outof.families.chain import UNKNOWN, Jet, store
from outof.families.family import Family, Moments, Tails
from outof.families.nodes import MOST_NODES, lay_run
from outof.families.special import (
    below_tangent,
    clipped,
    half_deviance,
    log_ratio,
    saturated,
    shares,
    stirling,
)

_LOGIT_RANGE = 100.0
_LOG_PHI_RANGE = (-100.0, 200.0)
_PROPORTIONAL_PAST = 20.0  # beyond this logit, an outcome that never occurred costs in proportion to its mu
_RECURRENCE_UP_TO = 5000


@kernel
def _small_part(a: float, k: float) -> tuple[float, float, float, float, float, float]:
    """S(a, k) = value + ½ log(factor). Returns factor, value, pole, and three derivatives in log a.

    The first derivative lacks `pole`, its limit at a = 0, so that poles can cancel exactly.
    """
    if k == 0:
        return 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    inverse = 1 / (a + k)
    f, g = a * inverse, k * inverse
    value, first, second, third = stirling(a + k)
    first, second, third = f * first, f * f * second, f * f * f * third
    base = a if a >= 1 else a + 1
    e = 1.0 if a >= 1 else a / base
    at_base = stirling(base)
    value -= at_base[0]
    first -= e * at_base[1]
    second -= e * e * at_base[2]
    third -= e * e * e * at_base[3]
    third += first + 3 * second - 0.5 * f * g * (g - f)
    second += first - 0.5 * f * g
    if a >= 1:
        return f, value, 0.0, first + 0.5 * g, second, third
    # Γ(a) = Γ(a + 1) / a moves the argument into the range of `stirling`.
    gap, bend = -math.log(e), e * (1 - e)
    return (
        base * inverse,
        value + 1 - base * gap,
        1.0,
        first - a * gap + 0.5 * (e - f),
        second - a * gap + e + 0.5 * bend,
        third - a * gap + e + bend * (1.5 - e),
    )


@kernel
def _jet(y: float, n: float, mu: float, rest: float, phi: float) -> Jet:
    """The log-likelihood less saturated(y, n), and its derivatives."""
    z, a, b = n - y, mu * phi, rest * phi
    v, skew = mu * rest, rest - mu
    w, residual = phi * v, y * rest - z * mu
    per_all, per_a, per_b = 1 / (phi + n), 1 / (a + y), 1 / (b + z)
    f, ga, gb = phi * per_all, y * per_a, z * per_b
    # The pooled proportion (a + y) / (phi + n) is mu (1 + ua), and its complement (1 − mu)(1 + ub).
    over_a, over_b = per_all / mu, per_all / rest
    ua, ub = residual * over_a, -residual * over_b
    log_a, log_b = log_ratio((a + y) * over_a, ua), log_ratio((b + z) * over_b, ub)
    bend_a, bend_b = below_tangent(log_a, ua), below_tangent(log_b, ub)
    g_t = a * bend_a + b * bend_b
    value = g_t - half_deviance(y, z, n * (a + y) * per_all, n * (b + z) * per_all, f * residual)

    # Derivatives of −G. Its slope in logit mu is w · shift, and `pull` is −∂shift/∂log phi.
    shift, pull = log_a - log_b, phi * per_a * residual * per_b
    shift_x = -(rest * ga + mu * gb)
    shift_xx = v * (ga - gb) + rest * rest * ga * a * per_a - mu * mu * gb * b * per_b
    if f > 0.5 and max(abs(ua), abs(ub)) < 1:  # shift − pull vanishes to second order in 1 / phi
        squares = (phi + n) * (ua * ua * mu * per_a - ub * ub * rest * per_b)
        g_xt = w * (bend_a - bend_b + squares + n * per_a * residual * per_b)
    else:
        g_xt = w * (shift - pull)
    square = f * residual * pull

    factor_a, value_a, pole_a, a1, a2, a3 = _small_part(a, y)
    factor_b, value_b, pole_b, b1, b2, b3 = _small_part(b, z)
    factor_all, value_all, pole_all, all1, all2, all3 = _small_part(phi, n)
    s_t = (pole_a + pole_b - pole_all) + (a1 + b1 - all1)
    a1, b1 = a1 + pole_a, b1 + pole_b
    s_xt = rest * a2 - mu * b2
    return (
        value + (value_a + value_b - value_all) + 0.5 * math.log(factor_a * factor_b / factor_all),
        w * shift + rest * a1 - mu * b1,
        g_t + s_t,
        w * (skew * shift + shift_x) + rest * rest * a2 + mu * mu * b2 - v * (a1 + b1),
        g_xt + s_xt,
        g_t + square + (a2 + b2 - all2),
        w * ((1 - 6 * v) * shift + 2 * skew * shift_x + shift_xx)
        + (rest * rest * rest * a3 - mu * mu * mu * b3 - v * (3 * s_xt + skew * (a1 + b1))),
        skew * g_xt - w * (rest * ga * ga + mu * gb * gb) + rest * rest * a3 + mu * mu * b3 - v * (a2 + b2),
        g_xt - w * pull * (ga + gb) + rest * a3 - mu * b3,
        g_t + square * (1 + ga + gb - f) + (a3 + b3 - all3),
    )


@kernel
def betabinomial_row(y: float, n: float, constant: float, logit: float, log_phi: float) -> Jet:
    """The log-likelihood and its derivatives to third order. `constant` is saturated(y, n)."""
    if math.isnan(logit) or math.isnan(log_phi):
        return UNKNOWN
    if n <= 1:
        value, first, second, third = binomial_row(y, n, 0.0, logit)
        return value, first, 0.0, second, 0.0, 0.0, third, 0.0, 0.0, 0.0
    low = -_PROPORTIONAL_PAST if y == 0 else -_LOGIT_RANGE
    logit, outside = clipped(logit, low, _PROPORTIONAL_PAST if y == n else _LOGIT_RANGE)
    log_phi, beyond = clipped(log_phi, *_LOG_PHI_RANGE)
    mu, rest = shares(logit)
    value, x, t, xx, xt, tt, xxx, xxt, xtt, ttt = _jet(y, n, mu, rest, math.exp(log_phi))
    if (y == 0 and outside < 0) or (y == n and outside > 0):
        s = math.exp(-abs(outside))
        return s * value, s * x, s * t, s * xx, s * xt, s * tt, s * xxx, s * xxt, s * xtt, s * ttt
    return constant + value + outside * x + beyond * t, x, t, xx, xt, tt, xxx, xxt, xtt, ttt


@kernel
def _fill(data: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int) -> None:
    for row in range(start, stop):
        store(betabinomial_row(data[0, row], data[1, row], data[2, row], at[0, row], at[1, row]), out, row)


@kernel
def _at_least(first: float, n: float, logit: float, log_phi: float, work: FloatArray) -> float:
    """P(Y >= first), for first >= 1."""
    mu, rest = shares(logit)
    phi = math.exp(log_phi)
    term = math.exp(betabinomial_row(first, n, saturated(first, n), logit, log_phi)[0])
    spread = math.sqrt(n * mu * rest * (1 + (n - 1) / (1 + phi)))
    total = 0.0
    if n - first < _RECURRENCE_UP_TO or spread < _RECURRENCE_UP_TO / 50:
        for step in range(_RECURRENCE_UP_TO + 1):
            k = first + step
            total += term
            if k == n or (rest * phi >= 1 and term * (n - k) <= 1e-16 * total):
                return total
            term *= (n - k) * (mu * phi + k) / ((k + 1) * (rest * phi + (n - k - 1)))
        total = 0.0
    for node in range(lay_run(work, first, n, n * mu, spread, False)):
        k = work[0, node]
        total += work[1, node] * math.exp(betabinomial_row(k, n, saturated(k, n), logit, log_phi)[0])
    return total


@kernel
def _tails(
    values: FloatArray, trials: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int
) -> None:
    work = np.empty((2, MOST_NODES))
    for row in range(start, stop):
        k, n = values[row], trials[row]
        logit = clipped(at[0, row], -_LOGIT_RANGE, _LOGIT_RANGE)[0]
        log_phi = clipped(at[1, row], *_LOG_PHI_RANGE)[0]
        # Sum the side away from the mean, and the other too if it is too small to get by subtraction.
        side = int(k + 1 > n * shares(logit)[0])
        for _ in range(2):
            total = _at_least(k + 1 if side else n - k, n, logit if side else -logit, log_phi, work)
            out[side, row], out[1 - side, row] = total, 1 - total
            if total < 0.99:
                break
            side = 1 - side


class BetaBinomial(Family):
    name = "betabinomial"
    title = "Beta-binomial"
    max_trials = 1e12
    dispersion = "rho"
    dispersion_limits = {"log": (-30.0, 80.0)}  # noqa: RUF012
    log_dispersion = True
    grain = 1500

    def constants(self, successes: FloatArray, trials: FloatArray) -> FloatArray:
        out = np.empty(len(trials))
        saturated_rows(successes, trials, out)
        return out

    fill = staticmethod(_fill)

    def moments(self, trials: FloatArray, coordinates: FloatArray) -> Moments:
        mean = trials * special.expit(coordinates[0])
        inflation = 1 + (trials - 1) * special.expit(-coordinates[1])
        return Moments(mean, mean * special.expit(-coordinates[0]) * inflation)

    def tails(self, values: FloatArray, trials: FloatArray, coordinates: FloatArray) -> Tails:
        out = np.empty((2, len(values)))
        in_chunks(lambda start, stop: _tails(values, trials, coordinates, out, start, stop), len(values), 500)
        return Tails(*out)

    def draw(self, rng: np.random.Generator, trials: FloatArray, coordinates: FloatArray) -> FloatArray:
        logit = np.minimum(np.abs(coordinates[0]), _LOGIT_RANGE)
        phi = np.exp(np.clip(coordinates[1], *_LOG_PHI_RANGE))
        rare = rng.binomial(
            trials.astype(np.int64), rng.beta(phi * special.expit(-logit), phi * special.expit(logit))
        )
        return np.where(coordinates[0] > 0, trials - rare, rare)

    def natural_dispersion(self, parameter: FloatArray) -> FloatArray:
        return 1 / (1 + parameter)

    def parameter_for(self, variance_ratio: FloatArray, trials: FloatArray) -> FloatArray:
        rho = np.minimum(np.maximum(variance_ratio - 1, 0.01) / np.maximum(trials - 1, 1), 0.95)
        return 1 / rho - 1
