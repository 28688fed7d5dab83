"""One row's distribution: where its mass lies, and the slope that gives it its mean."""

import math
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import kernel
from outof.families.conway.sums import POSITION, WEIGHT, fill_masses, fill_shapes, imbalance, update_masses
from outof.families.nodes import MOST_NODES, lay_evenly, lay_run
from outof.families.special import clipped, expit_pair

# Below it the likelihood is linear in the log mean; above it a mean passes 1e12, far beyond any count.
LOG_MEAN_RANGE = (-100.0, 28.0)
TINY_NU = 1e-30  # stands for 0 where ν divides
_LEAST_NU = -100.0  # by then all the mass is at 0 and n
_NEGLIGIBLE = 40.0  # terms below e^-40 of the largest are left out
_CLEAR_OF_ENDS = 45.0  # −log p(0), past which the distribution is a smooth bell
# ν·|c''| at which only the two counts round the mean are left. At a whole-number mean the neighbours keep
# exp(−18), which rounds the kink there just enough for Newton's method.
_TWO_POINT_LIMIT = 36.0
_NODES_PER_SD = 1.5  # the trapezoid rule then errs by exp(−2π²·1.5²), or 1e-19
_LANES = 8  # the nodes are padded to fill whole vector registers
_ROW_PADDING = 24  # room for that; and rows a power of two apart would contend for the cache
_LONG_TAIL = 20  # in means. Only for a tail this long is the geometric bound worth its logarithm
_CLEAR_OF_N = 0.9  # mass that ends below this share of n needs no end correction there

# Halley's method for the slope, kept within a bracket.
_MOST_SLOPE = 200.0  # twice what the least mean needs
_MOST_STEPS = 200  # enough for bisection alone
_SOLVED = 1e-14  # an imbalance that is rounding error
_NEARLY_SOLVED = 3e-5  # one more step leaves about its cube
_MOST_HALLEY_FACTOR = 2  # a larger correction to Newton's step is not trusted
# The most that a last step may change a log mass, for a short series to stand in for exp. With ν < 0 the mass
# lies at the ends, where that change is largest.
_SMALL_CHANGE, _SMALL_CHANGE_AT_ENDS = 1e-3, 1e-4


class Law(NamedTuple):
    """A distribution whose mean is at most n / 2: the caller counts the rarer outcome."""

    n: float
    mean: float
    complement: float  # 1 − mu, or 1 if n is infinite
    nu: float
    anchor: float  # the count from which log-probabilities are measured: the mean's floor, or 0 if ν < 0
    spread: float  # roughly the standard deviation
    below: float  # how far the mass reaches on each side of the mean
    above: float


@kernel
def workspace() -> FloatArray:
    """Scratch space for the row functions; one for each thread."""
    return np.empty((4, MOST_NODES + _ROW_PADDING))


@kernel
def describe(n: float, location: float, nu: float) -> Law:
    """The law at this logit mu (log mean, if n is infinite) and nu, both held within their limits."""
    bounded = n < math.inf
    if bounded:
        mu, complement = expit_pair(max(-abs(location), LOG_MEAN_RANGE[0]))
        mean = n * mu
    else:
        mean, complement = math.exp(clipped(location, *LOG_MEAN_RANGE)[0]), 1.0
    scale = 1 / (1 / (mean + 1) + 1 / (n - mean + 1))  # 1 / |c''|
    nu = clipped(nu, _LEAST_NU if bounded else 0.0, _TWO_POINT_LIMIT * scale)[0]
    if nu < 0:
        return Law(n, mean, complement, nu, 0.0, n, mean, n)
    # Bernstein's bound on both tails; and no log-concave tail is longer than the geometric one.
    log_drop = _NEGLIGIBLE / max(nu, TINY_NU)
    skew_term = log_drop * (2 * complement - 1) / 3
    root = math.sqrt(skew_term * skew_term + 2 * log_drop * scale)
    above = root + skew_term
    if above > _LONG_TAIL * mean:
        above = min(above, _NEGLIGIBLE / math.log1p(1 / mean))
    spread = min(math.sqrt(scale * log_drop / _NEGLIGIBLE), mean + 1)
    return Law(
        n,
        mean,
        complement,
        nu,
        np.floor(mean),
        spread,
        2 * log_drop * scale / (root + skew_term) + 1,
        above + 2,
    )


@kernel
def _starting_slope(law: Law) -> float:
    n, mean, nu, anchor = law.n, law.mean, law.nu, law.anchor
    if nu < 0:
        return math.log(mean / (n - mean)) / n
    if anchor == 0:
        return math.log(mean / (law.complement + mean * max(1 - nu, 0.0)))
    curvature = 1 / (anchor + 1) + 1 / (n - anchor)
    return curvature * (nu * (mean - anchor - 0.5) + (nu - 1) * (law.complement - 0.5))


@kernel
def _choose_nodes(law: Law, work: FloatArray) -> tuple[int, float]:
    """Place the nodes. Returns their number, and their largest position (infinite if some are fractions)."""
    first, last = np.ceil(law.mean - law.below), np.floor(law.mean + law.above)
    first, last = max(first, 0.0), min(last, law.n)
    if law.nu * law.mean > _CLEAR_OF_ENDS * (1 + law.complement) / 2:
        return lay_evenly(work, first, last, max(np.floor(law.spread / _NODES_PER_SD), 1.0)), last
    count = lay_run(work, first, last, law.mean, law.spread, last < _CLEAR_OF_N * law.n)
    return count, last if count == last - first + 1 and work[POSITION, count - 1] == last else math.inf


@kernel
def solve(law: Law, y: float, work: FloatArray) -> tuple[int, float, float]:
    """Fill `work` with the distribution. Returns the number of nodes, the slope and the total mass.

    The last node is y, with no weight, so that its shape can be read there.
    """
    used, largest = _choose_nodes(law, work)
    count = (used // _LANES + 1) * _LANES
    for node in range(used, count):
        work[POSITION, node], work[WEIGHT, node] = y, 0.0
    fill_shapes(work, count, law.n, law.nu, law.anchor, max(largest, y))
    span = min(law.below + law.above, law.n)
    slope, low, high = _starting_slope(law), -_MOST_SLOPE, _MOST_SLOPE
    small_change = _SMALL_CHANGE_AT_ENDS if law.nu < 0 else _SMALL_CHANGE
    for _ in range(_MOST_STEPS):
        total = fill_masses(work, count, law.nu, law.anchor, slope)
        value, first, second = imbalance(work, count, law.mean)
        if abs(value) < _SOLVED:
            return count, slope, total
        low, high = (low, slope) if value > 0 else (slope, high)
        step = -value / first
        halley = 1 + 0.5 * step * second / first
        if 1 / _MOST_HALLEY_FACTOR < halley < _MOST_HALLEY_FACTOR:
            step /= halley
        if abs(value) < _NEARLY_SOLVED and abs(step) * span < small_change:
            return count, slope + step, update_masses(work, count, law.anchor, step)
        slope = slope + step if low < slope + step < high else (low + high) / 2
    return count, slope, fill_masses(work, count, law.nu, law.anchor, slope)
