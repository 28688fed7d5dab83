"""Scalar functions that stay accurate where differences of log-gammas would cancel."""

import math

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import kernel

SERIES_FROM = 16.0  # Stirling's series is exact to rounding from here on
_CELLS_PER_UNIT = 16
_DEGREE = 11


def _stirling_taylor_table() -> FloatArray:
    """Taylor coefficients of Stirling's remainder about the middle of each cell of 1..SERIES_FROM."""
    z = np.arange(1 + 0.5 / _CELLS_PER_UNIT, SERIES_FROM, 1 / _CELLS_PER_UNIT)[:, None]
    j = np.arange(2.0, _DEGREE + 1)
    value = special.gammaln(z) - (z - 0.5) * np.log(z) + z - 0.5 * math.log(2 * math.pi)
    slope = special.digamma(z) - np.log(z) + 0.5 / z
    higher = (-1) ** j / j * (special.zeta(j, z) - z ** (1 - j) / (j - 1) - z**-j / 2)
    return np.hstack([value, slope, higher])


_TAYLOR = _stirling_taylor_table()


@kernel
def stirling(z: float) -> tuple[float, float, float, float]:
    """R(z) = log Γ(z) − (z − ½) log z + z − ½ log 2π, with z R', z² R'' and z³ R''', for z >= 1."""
    if z < SERIES_FROM:
        cell = int((z - 1) * _CELLS_PER_UNIT)
        step = z - 1 - (cell + 0.5) / _CELLS_PER_UNIT
        value = first = second = third = 0.0
        for power in range(_DEGREE + 1):
            third = third * step + second
            second = second * step + first
            first = first * step + value
            value = value * step + _TAYLOR[cell, _DEGREE - power]
        return value, z * first, 2 * z * z * second, 6 * z * z * z * third
    inverse = 1 / z
    s = inverse * inverse
    return (
        inverse * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188))))),
        -inverse * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132))))),
        inverse * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66 - s * (691 / 2730)))))),
        -inverse * (1 / 2 - s * (1 / 6 - s * (1 / 6 - s * (3 / 10 - s * (5 / 6 - s * (691 / 210)))))),
    )


@kernel
def log_ratio(ratio: float, excess: float) -> float:
    """log(ratio), where excess = ratio − 1 is known more precisely. Quicker than log1p."""
    near = abs(excess) < 0.25
    rounded = 1 + excess if near else ratio
    return math.log(rounded) + ((excess - (rounded - 1)) * (2 - rounded) if near else 0.0)


@kernel
def below_tangent(logarithm: float, u: float) -> float:
    """log(1 + u) − u, given that logarithm."""
    if abs(u) > 1 / 64:
        return logarithm - u
    high = 1 / 6 - u * (1 / 7 - u * (1 / 8 - u * (1 / 9)))
    return -u * u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u * high))))


@kernel
def shares(logit: float) -> tuple[float, float]:
    """A probability and its complement."""
    odds = math.exp(-abs(logit))
    larger = 1 / (1 + odds)
    return (larger, odds * larger) if logit > 0 else (odds * larger, larger)


@kernel
def clipped(value: float, low: float, high: float) -> tuple[float, float]:
    """The value held within low..high, and by how much (finitely) it lay outside. NaN stays NaN."""
    if value < low:
        return low, max(value - low, -1e25)
    if value > high:
        return high, min(value - high, 1e25)
    return value, 0.0


@kernel
def half_deviance(successes: float, failures: float, expected: float, others: float, excess: float) -> float:
    """Σ observed · log(observed / expected) over both outcomes, where excess = successes − expected."""
    total = 0.0
    if successes > 0:
        inverse = 1 / expected
        total += successes * log_ratio(successes * inverse, excess * inverse)
    if failures > 0:
        inverse = 1 / others
        total += failures * log_ratio(failures * inverse, -excess * inverse)
    return total


@kernel
def saturated(successes: float, trials: float) -> float:
    """The binomial log-probability of y at mu = y / n."""
    failures = trials - successes
    if not (successes >= 1 and failures >= 1):
        return 0.0
    remainder = stirling(trials)[0] - stirling(successes)[0] - stirling(failures)[0]
    return remainder - 0.5 * math.log(2 * math.pi * successes * failures / trials)
