"""Scalar functions that stay accurate where differences of log-gammas would cancel.

None calls the C library or looks up a table, so a loop over them compiles to vector instructions.
Log-probabilities are split into a deviance and Stirling's remainders, as in Loader (2000).
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from outof.arrays import FloatArray
from outof.compiled import inlined

LEAST_SUM = 1e-240  # `exp` never returns 0, so a smaller sum of its values stands for 0
MOST_EXPONENT = 600.0  # leaves room for a factor of 1e47 before a float overflows
_MOST_EXCESS = 1e25  # stands for infinity, so that a product with 0 is 0
_LOG_2 = math.log(2)
# The first has so few bits that its multiples are exact (Cody and Waite 1980).
_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -2.1219444005469058277e-4
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023  # of a float
# Taylor coefficients, highest power first, and enough for full precision once the argument is reduced.
_EXP_SERIES = np.array([1 / math.factorial(power) for power in range(13, -1, -1)])
_ATANH_SERIES = 2 / np.arange(21.0, 1, -2)


@inlined
def exp(x: float) -> float:
    """The exponential, held within e^±600."""
    x = -MOST_EXPONENT if x < -MOST_EXPONENT else MOST_EXPONENT if x > MOST_EXPONENT else x
    exponent = np.rint(x * (1 / _LOG_2))
    reduced = (x - exponent * _LOG_2_HIGH) - exponent * _LOG_2_LOW
    square, odd, even = reduced * reduced, _EXP_SERIES[0], _EXP_SERIES[1]
    for power in range(2, 14, 2):  # two short chains of products run side by side
        odd, even = odd * square + _EXP_SERIES[power], even * square + _EXP_SERIES[power + 1]
    series = even + odd * reduced
    biased = np.float64(exponent + (2.0**_MANTISSA_BITS + _EXPONENT_BIAS)).view(np.int64)
    return float(series * np.int64(biased << _MANTISSA_BITS).view(np.float64))


@inlined
def log_ratio(top: float, bottom: float, excess: float) -> tuple[float, float, float]:
    """L = log(top / bottom), where excess = top − bottom is known more precisely than by subtraction.

    Also bottom·L − excess and top·L − excess, which are of second order in the excess.
    """
    bits = np.float64(top).view(np.int64) - np.float64(bottom * math.sqrt(0.5)).view(np.int64)
    power_of_two = bits & (-1 << _MANTISSA_BITS)  # the nearest to the ratio, as an exponent field
    scaled = np.int64(np.float64(bottom).view(np.int64) + power_of_two).view(np.float64)
    s = (excess if power_of_two == 0 else top - scaled) / (top + scaled)
    square, odd, even = s * s, _ATANH_SERIES[0], _ATANH_SERIES[1]
    fourth = square * square
    for power in range(2, 10, 2):
        odd, even = odd * fourth + _ATANH_SERIES[power], even * fourth + _ATANH_SERIES[power + 1]
    series = (even + odd * square) * (square * s)
    logarithm = float(np.int32(power_of_two >> _MANTISSA_BITS)) * _LOG_2 + 2 * s + series
    if power_of_two == 0:
        return logarithm, bottom * series - excess * s, top * series + excess * s
    return logarithm, bottom * logarithm - excess, top * logarithm - excess


def _stirling_polynomials(degree: int) -> FloatArray:
    """z R, z² R', z³ R'' and z⁴ R''' as polynomials in (3 − z) / (1 + z), highest power first."""
    points = chebyshev.chebpts1(degree + 1)
    z = (3 - points) / (1 + points)
    # R(z) − R(z + 1) = Σ (2z + 1)^−2j / (2j + 1) leads up to where the asymptotic series is exact.
    steps, even = 30, np.arange(2.0, 42, 2)  # from z + 30 on, five terms of that series are enough
    odd, far = even[:5] - 1, z[:, None] + steps
    middles = 2 * (z[:, None, None] + np.arange(steps)[:, None]) + 1
    near_terms, far_terms = middles**-even / (even + 1), far**-odd / [12, -360, 1260, -1680, 1188]
    columns = []
    for order in range(4):
        values = z ** (order + 1) * (near_terms.sum(axis=(1, 2)) + far_terms.sum(axis=1))
        columns.append(
            chebyshev.cheb2poly(np.linalg.solve(chebyshev.chebvander(points, degree), values))[::-1]
        )
        near_terms, far_terms = near_terms * -2 * (even + order) / middles, far_terms * -(odd + order) / far
    return np.array(columns)


_TERMS = 20  # enough for full precision at every z >= 1
_STIRLING = _stirling_polynomials(_TERMS - 1)


@inlined
def stirling(z: float) -> tuple[float, float, float, float]:
    """R(z) = log Γ(z) − (z − ½) log z + z − ½ log 2π, with z R', z² R'' and z³ R''', for z >= 1."""
    reciprocal = 1 / (z * (1 + z))
    inverse, point = (1 + z) * reciprocal, 4 * z * reciprocal - 1
    value, first, second, third = _STIRLING[0, 0], _STIRLING[1, 0], _STIRLING[2, 0], _STIRLING[3, 0]
    for power in range(1, _TERMS):
        value = value * point + _STIRLING[0, power]
        first = first * point + _STIRLING[1, power]
        second = second * point + _STIRLING[2, power]
        third = third * point + _STIRLING[3, power]
    return inverse * value, inverse * first, inverse * second, inverse * third


@inlined
def expit_pair(logit: float) -> tuple[float, float]:
    """expit(logit) and its complement, each to full relative precision."""
    odds = exp(-abs(logit))
    larger = 1 / (1 + odds)
    return (larger, odds * larger) if logit > 0 else (odds * larger, larger)


@inlined
def clipped(value: float, low: float, high: float) -> tuple[float, float]:
    """The value held within low..high, and by how much (finitely) it lay outside. NaN stays NaN."""
    held = low if value < low else high if value > high else value
    outside = value - held
    most = _MOST_EXCESS
    return held, -most if outside < -most else most if outside > most else outside


@inlined
def half_deviance(successes: float, failures: float, expected: float, others: float, excess: float) -> float:
    """Σ observed · log(observed / expected) over both outcomes, where excess = successes − expected."""
    of_successes = log_ratio(successes, expected, excess)[2] if successes > 0 else expected
    return of_successes + (log_ratio(failures, others, -excess)[2] if failures > 0 else others)


@inlined
def saturated(successes: float, trials: float) -> float:
    """The binomial log-probability of y at mu = y / n."""
    failures = trials - successes
    if not (successes >= 1 and failures >= 1):
        return 0.0
    remainder = stirling(trials)[0] - stirling(successes)[0] - stirling(failures)[0]
    spread = 2 * math.pi * successes * failures
    return remainder - 0.5 * log_ratio(spread, trials, spread - trials)[0]
