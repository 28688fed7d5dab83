"""Loops over the nodes of one row's distribution, written so that the compiler can vectorise them.

`work` has a column a node, and the rows named below. Log-probabilities are measured from the chord through
the counts `anchor` and `anchor` + 1, which straddle the mean: log p(k) = slope·(k − anchor) + ν·shape(k) + const.
So nothing large cancels, whatever n and ν are. For ν < 0 the mass is at the ends, and shape is c itself.
"""

import math
from typing import cast

import numba
import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import Function
from outof.families.special import SERIES_FROM

POSITION, WEIGHT, SHAPE, MASS = range(4)

_LOG_FACTORIALS = special.gammaln(np.arange(1.0, 2049.0))
_LOG_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / odd for odd in range(21, 1, -2))


def vectorised(function: Function) -> Function:
    """A kernel that may fuse its products and reorder its sums."""
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}
    return cast(Function, numba.njit(**options)(function))


@vectorised
def _exp(x: float) -> float:
    """exp, held within e^±600. The C library's is a call, which would stop vectorisation."""
    x = min(max(x, -600.0), 600.0)
    exponent = np.rint(x * (1 / _LOG_2))
    r = x - exponent * _LOG_2
    c = _EXP_SERIES
    series = (((((c[0] * r + c[1]) * r + c[2]) * r + c[3]) * r + c[4]) * r + c[5]) * r + c[6]
    series = (((((series * r + c[7]) * r + c[8]) * r + c[9]) * r + c[10]) * r + c[11]) * r + c[12]
    power: float = np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)
    return series * power


@vectorised
def _stirling_series(z: float) -> float:
    inverse = 1 / z
    s = inverse * inverse
    return inverse * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188)))))


def _series_shortfalls() -> FloatArray:
    z = np.arange(1.0, SERIES_FROM)
    remainder = special.gammaln(z) - (z - 0.5) * np.log(z) + z - 0.5 * math.log(2 * math.pi)
    return np.r_[0.0, remainder - _stirling_series.py_func(z), 0.0]  # type: ignore[attr-defined]


_SHORTFALLS = _series_shortfalls()


@vectorised
def _subtract_log_gammas(work: FloatArray, count: int, base: float) -> None:
    """shape −= log Γ(z) − log Γ(base) − (z − base) log base, for the z held in work[MASS].

    log(z / base) is e·log 2 + 2 atanh(s), whose leading term cancels z − base on paper when e = 0.
    """
    at_base = _stirling_series(base) + _SHORTFALLS[int(min(base, SERIES_FROM))]
    scale, c = math.sqrt(2) / base, _ATANH_SERIES
    for node in range(count):
        z = work[MASS, node]
        bits = np.float64(z * scale).view(np.int64) >> 52
        exponent = float(np.int32(bits) - np.int32(1023))
        nearby = base * np.int64(bits << 52).view(np.float64)
        s = (z - nearby) / (z + nearby)
        q = s * s
        series = (((c[0] * q + c[1]) * q + c[2]) * q + c[3]) * q + c[4]
        series = (((((series * q + c[5]) * q + c[6]) * q + c[7]) * q + c[8]) * q + c[9]) * q * s
        leading = exponent * _LOG_2 + 2 * s
        main = (z - base) * s if exponent == 0 else z * leading - (z - base)
        work[SHAPE, node] -= main + (z - 0.5) * series - 0.5 * leading + (_stirling_series(z) - at_base)
    for node in range(count):
        if work[MASS, node] < SERIES_FROM:  # only whole nodes come this near an end
            work[SHAPE, node] -= _SHORTFALLS[int(work[MASS, node])]


@vectorised
def fill_shapes(work: FloatArray, count: int, n: float, nu: float, anchor: float, largest: float) -> None:
    """Fill work[SHAPE]. `largest` bounds the positions, and is infinite if some are fractions."""
    bounded = n < math.inf
    reach = max(largest, n) if bounded else largest
    if reach < len(_LOG_FACTORIALS) and 0 <= nu * reach < 5000:  # the table's rounding is multiplied by nu
        table, low, top = _LOG_FACTORIALS, int(anchor), int(n) if bounded else 0
        level = table[low] + (table[top - low] if bounded else 0.0)
        tilt = table[low + 1] + (table[top - low - 1] if bounded else 0.0) - level
        for node in range(count):
            k = int(work[POSITION, node])
            both = table[np.uint64(k)] + (table[np.uint64(top - k)] if bounded else 0.0)
            work[SHAPE, node] = level + (k - low) * tilt - both if k != low and k != low + 1 else 0.0
        return
    for node in range(count):
        k = min(work[POSITION, node], n - work[POSITION, node]) if nu < 0 else work[POSITION, node]
        work[MASS, node] = k + 1
        work[SHAPE, node] = 0.0
    _subtract_log_gammas(work, count, anchor + 1)
    if bounded:
        tilt = math.log(n) if nu < 0 else 0.0
        for node in range(count):
            work[SHAPE, node] += tilt * (work[MASS, node] - 1)
            work[MASS, node] = n + 2 - work[MASS, node]
        _subtract_log_gammas(work, count, n - anchor)
    for node in range(count):
        if work[POSITION, node] == anchor or work[POSITION, node] == (n if nu < 0 else anchor + 1):
            work[SHAPE, node] = 0.0


@vectorised
def fill_masses(work: FloatArray, count: int, nu: float, anchor: float, slope: float) -> float:
    """Fill work[MASS], in proportion to the probabilities, and return its sum."""
    total = 0.0
    for node in range(count):
        mass = work[WEIGHT, node] * _exp(slope * (work[POSITION, node] - anchor) + nu * work[SHAPE, node])
        work[MASS, node] = mass
        total += mass
    return total


@vectorised
def imbalance(work: FloatArray, count: int, mean: float) -> tuple[float, float, float]:
    """log(pull of the mass above the mean / pull of the mass below), and two derivatives in the slope.

    It is zero at the right slope, and nearly linear in it: for a bell, for two points and for a U.
    """
    up1 = up2 = up3 = down1 = down2 = down3 = 0.0
    for node in range(count):
        gap = work[POSITION, node] - mean
        pull = gap * work[MASS, node]
        up, down = (pull, 0.0) if gap > 0 else (0.0, pull)
        up1 += up
        up2 += up * gap
        up3 += up * gap * gap
        down1 += down
        down2 += down * gap
        down3 += down * gap * gap
    above, below = up2 / up1, down2 / down1
    return math.log(-up1 / down1), above - below, up3 / up1 - above * above - down3 / down1 + below * below


@vectorised
def regress_shape(work: FloatArray, count: int, mean: float, total: float) -> tuple[float, float, float]:
    """The variance of the count, and the level and slope of shape's regression on it."""
    level = square = cross = 0.0
    for node in range(count):
        gap, mass = work[POSITION, node] - mean, work[MASS, node]
        level += mass * work[SHAPE, node]
        square += mass * gap * gap
        cross += mass * gap * work[SHAPE, node]
    return square / total, level / total, cross / square


@vectorised
def mixed_sums(work: FloatArray, count: int, mean: float, level: float, trend: float) -> tuple[float, ...]:
    """Σ mass · eⁱ sʲ for ij = 02, 30, 21, 12, 03, 40, 31, 22, 13; e = k − mean, and s is shape's residual."""
    m02 = m30 = m21 = m12 = m03 = m40 = m31 = m22 = m13 = 0.0
    for node in range(count):
        e, mass = work[POSITION, node] - mean, work[MASS, node]
        s = work[SHAPE, node] - level - trend * e
        ee, ss = mass * e * e, mass * s * s
        m02 += ss
        m30 += ee * e
        m21 += ee * s
        m12 += ss * e
        m03 += ss * s
        m40 += ee * e * e
        m31 += ee * e * s
        m22 += ee * s * s
        m13 += ss * s * e
    return m02, m30, m21, m12, m03, m40, m31, m22, m13
