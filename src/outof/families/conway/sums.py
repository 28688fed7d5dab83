"""Loops over the nodes of one row's distribution, written so that the compiler can vectorise them.

`work` has a column a node, and the rows named below. Log-probabilities are measured from the chord through
the counts `anchor` and `anchor` + 1, which straddle the mean:

    log p(k) = slope·(k − anchor) + ν·shape(k) + constant.

So nothing large cancels, whatever n and ν are. For ν < 0 the mass is at the ends, and shape is c itself.
"""

import math

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import inlined, vectorised
from outof.families.special import exp, log_ratio, stirling

POSITION, WEIGHT, SHAPE, MASS = range(4)

_LOG_FACTORIALS = special.gammaln(np.arange(2048.0) + 1)  # 16 kB, which stays in the fastest cache
_MOST_NU_TIMES_COUNT = 5000  # for using that table: its rounding error grows with log_factorials


@inlined
def _log_gamma_excess(z: float, base: float) -> float:
    """log Γ(z) − log Γ(base) − (z − base) log base + R(base), where R is Stirling's remainder."""
    logarithm, _, second_order = log_ratio(z, base, z - base)
    return second_order - 0.5 * logarithm + stirling(z)[0]


@vectorised
def fill_shapes(work: FloatArray, count: int, n: float, nu: float, anchor: float, largest: float) -> None:
    """Fill work[SHAPE]. `largest` bounds the positions, and is infinite if some are fractions."""
    bounded = n < math.inf
    reach = max(largest, n if bounded else anchor + 1)
    if reach < len(_LOG_FACTORIALS) and 0 <= nu * reach < _MOST_NU_TIMES_COUNT:
        table, low, top = _LOG_FACTORIALS, int(anchor), int(n) if bounded else 0
        intercept = table[low] + (table[top - low] if bounded else 0.0)
        chord_slope = table[low + 1] + (table[top - low - 1] if bounded else 0.0) - intercept
        for node in range(count):
            k = int(work[POSITION, node])
            log_factorials = table[np.uint64(k)] + (table[np.uint64(top - k)] if bounded else 0.0)
            work[SHAPE, node] = (
                intercept + (k - low) * chord_slope - log_factorials if k != low and k != low + 1 else 0.0
            )
        return
    intercept = stirling(anchor + 1)[0] + (stirling(n - anchor)[0] if bounded else 0.0)
    chord_slope = math.log(n) if nu < 0 else 0.0
    for node in range(count):
        k = work[POSITION, node]
        k = n - k if nu < 0 and n - k < k else k
        shape = intercept + chord_slope * k - _log_gamma_excess(k + 1, anchor + 1)
        if bounded:
            shape -= _log_gamma_excess(n - k + 1, n - anchor)
        work[SHAPE, node] = 0.0 if k == anchor or (nu >= 0 and k == anchor + 1) else shape


@vectorised
def fill_masses(work: FloatArray, count: int, nu: float, anchor: float, slope: float) -> float:
    """Fill work[MASS], in proportion to the probabilities, and return its sum."""
    total = 0.0
    for node in range(count):
        mass = work[WEIGHT, node] * exp(slope * (work[POSITION, node] - anchor) + nu * work[SHAPE, node])
        work[MASS, node] = mass
        total += mass
    return total


@vectorised
def update_masses(work: FloatArray, count: int, anchor: float, step: float) -> float:
    """As `fill_masses`, after a change in the slope so small that a few terms of exp will do."""
    total = 0.0
    for node in range(count):
        change = step * (work[POSITION, node] - anchor)
        mass = work[MASS, node] * (1 + change * (1 + change * (1 / 2 + change * (1 / 6 + change * (1 / 24)))))
        work[MASS, node] = mass
        total += mass
    return total


@vectorised
def imbalance(work: FloatArray, count: int, mean: float) -> tuple[float, float, float]:
    """log(E[(k − mean)₊] / E[(mean − k)₊]), and its two derivatives in the slope.

    It is zero at the right slope, and nearly linear in it: for a bell, for two points and for a U.
    """
    up1 = up2 = up3 = down1 = down2 = down3 = 0.0
    for node in range(count):
        deviation = work[POSITION, node] - mean
        moment = deviation * work[MASS, node]
        up, down = (moment, 0.0) if deviation > 0 else (0.0, moment)
        up1 += up
        up2 += up * deviation
        up3 += up * deviation * deviation
        down1 += down
        down2 += down * deviation
        down3 += down * deviation * deviation
    above, below = up2 / up1, down2 / down1
    return math.log(-up1 / down1), above - below, up3 / up1 - above * above - down3 / down1 + below * below


@vectorised
def regress_shape(work: FloatArray, count: int, mean: float, total: float) -> tuple[float, float, float]:
    """The variance of the count, and the intercept and slope of shape's regression on it."""
    intercept = square = cross = 0.0
    for node in range(count):
        deviation, mass = work[POSITION, node] - mean, work[MASS, node]
        intercept += mass * work[SHAPE, node]
        square += mass * deviation * deviation
        cross += mass * deviation * work[SHAPE, node]
    return square / total, intercept / total, cross / square


@vectorised
def mixed_sums(
    work: FloatArray, count: int, mean: float, intercept: float, trend: float
) -> tuple[float, ...]:
    """Σ mass · eⁱ sʲ for ij = 02, 30, 21, 12, 03, 40, 31, 22, 13; e = k − mean, and s is shape's residual."""
    m02 = m30 = m21 = m12 = m03 = m40 = m31 = m22 = m13 = 0.0
    for node in range(count):
        e, mass = work[POSITION, node] - mean, work[MASS, node]
        s = work[SHAPE, node] - intercept - trend * e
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
