"""Nodes and weights that sum a smooth function over a long run of whole numbers, in O(log length) terms.

Gregory's formula turns the sum into end corrections and an integral, which Gauss-Legendre panels compute.
"""

from fractions import Fraction
from math import comb

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import kernel

MOST_NODES = 2048  # the room that callers provide
_SPARE_NODES = 100  # kept for a last panel and the other end's terms
EXACT_TERMS = 32  # at each end, where the function is too rough for differences
_DIFFERENCES = 12  # in Gregory's correction; more would magnify rounding
_ALL_TERMS_UP_TO = 360  # a shorter run needs hardly more terms than the rule has nodes
# A panel is short beside its distance from whatever changes quickly, so that 16 points give full precision.
_PANEL_POINTS = 16
_PANEL_GROWTH = 3  # the ratio of its two distances from the run's end
_PANEL_SPREADS = 5  # its width at the peak
_PANEL_SHARE = 0.6  # elsewhere, its width as a share of its distance from the peak
_LEAST_PANEL = 8.0  # so that a sharp peak does not use up the nodes


def _end_weights() -> FloatArray:
    """Whole terms at an end of the run, then Gregory's correction to the integral that takes over."""
    gregory = [Fraction(1)]  # the series of x / log(1 + x)
    for order in range(1, _DIFFERENCES + 2):
        gregory.append(
            sum((gregory[order - j] * (-1) ** (j + 1) / (j + 1) for j in range(1, order + 1)), Fraction())
        )
    correction = [
        sum(gregory[order + 1] * (-1) ** (order - j) * comb(order, j) for order in range(j, _DIFFERENCES + 1))
        for j in range(_DIFFERENCES + 1)
    ]
    return np.array([1.0] * EXACT_TERMS + [float(weight) for weight in correction])


_END_WEIGHTS = _end_weights()
_POINTS, _WEIGHTS = (np.ascontiguousarray(part) for part in np.polynomial.legendre.leggauss(_PANEL_POINTS))


@kernel
def lay_evenly(work: FloatArray, first: float, last: float, stride: float) -> int:
    """Put every stride-th term's position in work[0] and its weight in work[1]. Returns their number."""
    count = int((last - first) / stride) + 1
    for node in range(count):
        work[0, node] = first + node * stride
        work[1, node] = stride
    return count


@kernel
def lay_run(work: FloatArray, first: float, last: float, centre: float, spread: float, open_end: bool) -> int:
    """As `lay_evenly`, for all of first..last.

    Gauss-Legendre panels grow from each end, where the function may change quickly, and are a few `spread`s
    wide near `centre`. With `open_end` the function has died away by `last`.
    """
    if last - first < _ALL_TERMS_UP_TO:
        return lay_evenly(work, first, last, 1.0)
    count = 0
    length = last - first - EXACT_TERMS if open_end else (last - first) / 2 - EXACT_TERMS
    for side in range(1 if open_end else 2):
        end, inward = (first, 1.0) if side == 0 else (last, -1.0)
        for term in range(len(_END_WEIGHTS)):
            work[0, count] = end + inward * term
            work[1, count] = _END_WEIGHTS[term]
            count += 1
        reached, goal = float(EXACT_TERMS), EXACT_TERMS + length
        while reached < goal and count < MOST_NODES - _SPARE_NODES:
            near_peak = max(_PANEL_SPREADS * spread, _PANEL_SHARE * abs(end + inward * reached - centre))
            further = min(_PANEL_GROWTH * reached, reached + max(near_peak, _LEAST_PANEL), goal)
            half = (further - reached) / 2
            for point in range(len(_POINTS)):
                work[0, count] = end + inward * (reached + half * (1 + _POINTS[point]))
                work[1, count] = half * _WEIGHTS[point]
                count += 1
            reached = further
    return count
