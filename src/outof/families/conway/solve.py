"""One row's distribution: where its mass lies, and the slope that gives it its mean."""

import math
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import kernel
from outof.families.conway.sums import POSITION, WEIGHT, fill_masses, fill_shapes, imbalance, nudge_masses
from outof.families.nodes import MOST_NODES, lay_evenly, lay_run
from outof.families.special import clipped, shares

LOG_MEAN_RANGE = (-100.0, 28.0)
_LEAST_NU = -100.0
_NEGLIGIBLE = 40.0  # terms below e^-40 of the largest are left out
_CLEAR_OF_ENDS = 45.0  # −log p(0), past which the distribution is a smooth bell
# ν·|c''| at which only the two counts round the mean are left. At a whole-number mean the neighbours keep
# exp(−18), which rounds the kink there just enough for Newton's method.
_PLATEAU = 36.0
_NODES_PER_SD = 1.5  # the trapezoid rule then errs by exp(−2π²·1.5²), or 1e-19
_LANES = 8


class Law(NamedTuple):
    """A distribution whose mean is at most n / 2: the caller counts the rarer outcome."""

    n: float
    mean: float
    rest: float  # 1 − mu, or 1 if n is infinite
    nu: float
    anchor: float
    spread: float  # roughly the standard deviation
    below: float  # how far the mass reaches on each side of the mean
    above: float


@kernel
def workspace() -> FloatArray:
    """Scratch space for the row functions; one for each thread."""
    return np.empty((4, MOST_NODES + 24))  # rows a power of two apart would contend for the cache


@kernel
def describe(n: float, location: float, nu: float) -> Law:
    """The law at this logit mu (log mean, if n is infinite) and nu, both held within their limits."""
    bounded = n < math.inf
    if bounded:
        mu, rest = shares(max(-abs(location), LOG_MEAN_RANGE[0]))
        mean = n * mu
    else:
        mean, rest = math.exp(clipped(location, *LOG_MEAN_RANGE)[0]), 1.0
    scale = 1 / (1 / (mean + 1) + 1 / (n - mean + 1))  # 1 / |c''|
    nu = clipped(nu, _LEAST_NU if bounded else 0.0, _PLATEAU * scale)[0]
    if nu < 0:
        return Law(n, mean, rest, nu, 0.0, n, mean, n)
    # Bernstein's bound on both tails; and no log-concave tail is longer than the geometric one.
    depth = _NEGLIGIBLE / max(nu, 1e-30)
    lean = depth * (2 * rest - 1) / 3
    root = math.sqrt(lean * lean + 2 * depth * scale)
    above = root + lean
    if above > 20 * mean:
        above = min(above, _NEGLIGIBLE / math.log1p(1 / mean))
    spread = min(math.sqrt(scale * depth / _NEGLIGIBLE), mean + 1)
    return Law(n, mean, rest, nu, np.floor(mean), spread, 2 * depth * scale / (root + lean) + 1, above + 2)


@kernel
def _first_slope(law: Law) -> float:
    n, mean, nu, anchor = law.n, law.mean, law.nu, law.anchor
    if nu < 0:
        return math.log(mean / (n - mean)) / n
    if anchor == 0:
        return math.log(mean / (law.rest + mean * max(1 - nu, 0.0)))
    curvature = 1 / (anchor + 1) + 1 / (n - anchor)
    return curvature * (nu * (mean - anchor - 0.5) + (nu - 1) * (law.rest - 0.5))


@kernel
def _lay(law: Law, work: FloatArray) -> tuple[int, float]:
    """Lay the nodes. Returns their number, and their largest position (infinite if some are fractions)."""
    first, last = np.ceil(law.mean - law.below), np.floor(law.mean + law.above)
    first, last = max(first, 0.0), min(last, law.n)
    if law.nu * law.mean > _CLEAR_OF_ENDS * (1 + law.rest) / 2:
        return lay_evenly(work, first, last, max(np.floor(law.spread / _NODES_PER_SD), 1.0)), last
    count = lay_run(work, first, last, law.mean, law.spread, last < 0.9 * law.n)
    return count, last if count == last - first + 1 and work[POSITION, count - 1] == last else math.inf


@kernel
def solve(law: Law, y: float, work: FloatArray) -> tuple[int, float, float]:
    """Fill `work` with the distribution. Returns the number of nodes, the slope and the total mass.

    The last node is y, with no weight, so that its shape can be read there.
    """
    used, largest = _lay(law, work)
    count = (used // _LANES + 1) * _LANES
    for node in range(used, count):
        work[POSITION, node], work[WEIGHT, node] = y, 0.0
    fill_shapes(work, count, law.n, law.nu, law.anchor, max(largest, y))
    span = min(law.below + law.above, law.n)
    slope, low, high = _first_slope(law), -200.0, 200.0
    for _ in range(200):
        total = fill_masses(work, count, law.nu, law.anchor, slope)
        value, first, second = imbalance(work, count, law.mean)
        if abs(value) < 1e-14:
            return count, slope, total
        low, high = (low, slope) if value > 0 else (slope, high)
        step = -value / first
        halley = 1 + 0.5 * step * second / first
        if 0.5 < halley < 2:
            step /= halley
        if abs(value) < 3e-5 and abs(step) * span < (1e-4 if law.nu < 0 else 1e-3):  # its cube is left
            return count, slope + step, nudge_masses(work, count, law.anchor, step)
        slope = slope + step if low < slope + step < high else (low + high) / 2
    return count, slope, fill_masses(work, count, law.nu, law.anchor, slope)
