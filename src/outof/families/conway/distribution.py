"""Variances, tails and draws. These compile only when they are asked for."""

import math

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import kernel
from outof.families.conway.solve import TINY_NU, Law, describe, solve, workspace
from outof.families.conway.sums import MASS, POSITION, WEIGHT, fill_masses, fill_shapes, regress_shape
from outof.families.nodes import EXACT_TERMS, lay_evenly, lay_run
from outof.families.special import LEAST_SUM

_MOST_TO_SUBTRACT = 0.99  # taking a larger tail from 1 would cost the other more than two digits
_MOST_LOG_ODDS = 100.0  # against overflow; the mode is n long before


@kernel
def variances(trials: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int) -> None:
    work = workspace()
    for row in range(start, stop):
        if math.isnan(trials[row]) or math.isnan(at[0, row]) or math.isnan(at[1, row]):
            out[row] = math.nan
        elif trials[row] == 0:
            out[row] = 0.0
        else:
            law = describe(trials[row], at[0, row], at[1, row])
            count, _, total = solve(law, 0.0, work)
            out[row] = regress_shape(work, count, law.mean, total)[0]


@kernel
def _mass_between(law: Law, slope: float, first: float, last: float, work: FloatArray) -> float:
    count = lay_run(work, first, last, law.mean, law.spread, False)
    whole = count == last - first + 1 and work[POSITION, count - 1] == last
    fill_shapes(work, count, law.n, law.nu, law.anchor, last if whole else math.inf)
    return fill_masses(work, count, law.nu, law.anchor, slope)


@kernel
def tails(
    values: FloatArray, trials: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int
) -> None:
    """P(Y <= value) in out[0], and P(Y > value) in out[1]."""
    work = workspace()
    for row in range(start, stop):
        n = trials[row]
        flip = int(n < math.inf and at[0, row] > 0)
        k = n - 1 - values[row] if flip else values[row]
        law = describe(n, at[0, row], at[1, row])
        _, slope, total = solve(law, 0.0, work)
        # Sum the side away from the mean, and the other too if it is too small to get by subtraction.
        upper = int(k + 1 > law.mean)
        for _ in range(2):
            first = k + 1 if upper else max(np.floor(min(k, law.mean) - law.below), 0.0)
            last = min(np.ceil(max(k, law.mean) + law.above), n) if upper else k
            tail = _mass_between(law, slope, first, last, work) / total
            tail = tail if tail > LEAST_SUM else 0.0
            out[upper ^ flip, row], out[1 - (upper ^ flip), row] = tail, 1 - tail
            if tail < _MOST_TO_SUBTRACT:
                break
            upper = 1 - upper


@kernel
def _mass_at(law: Law, slope: float, k: float, work: FloatArray) -> float:
    count = lay_evenly(work, k, k, 1.0)
    fill_shapes(work, count, law.n, law.nu, law.anchor, k)
    return fill_masses(work, count, law.nu, law.anchor, slope)


@kernel
def _by_rejection(rng: np.random.Generator, law: Law, slope: float, total: float, work: FloatArray) -> float:
    """Devroye's (1987) sampler for log-concave masses, as they are if nu > 0.

    It uses the bound p(mode + j) <= p·min(1, exp(1 − p|j|)), where p = p(mode).
    """
    odds = (law.anchor + 1) * math.exp(
        min(slope / law.nu, _MOST_LOG_ODDS)
    )  # neighbours are level at the mode
    mode = np.floor(
        odds if law.n == math.inf else min((law.n + 1) * odds / (odds + law.n - law.anchor), law.n)
    )
    peak = _mass_at(law, slope, mode, work)
    flat_width = 1 + peak / total / 2
    while True:
        place = rng.random() * (flat_width + 1)
        height = 1.0 if place <= flat_width else 1 - rng.random()
        distance = np.rint((place if place <= flat_width else flat_width - math.log(height)) * total / peak)
        k = mode + (distance if rng.random() < 0.5 else -distance)
        if 0 <= k <= law.n and rng.random() * height * peak < _mass_at(law, slope, k, work):
            return float(k)


@kernel
def draws(rng: np.random.Generator, trials: FloatArray, at: FloatArray, out: FloatArray) -> None:
    """NaN is left where nu < 0 and n is large: only the cdf serves there."""
    work = workspace()
    for row in range(len(out)):
        n = trials[row]
        if n == 0:
            out[row] = 0.0
            continue
        law = describe(n, at[0, row], at[1, row] if at[1, row] != 0 else TINY_NU)
        count, slope, total = solve(law, 0.0, work)
        # If every count is a node, invert the cdf.
        if work[WEIGHT, 0] == 1 and (count <= EXACT_TERMS or work[WEIGHT, EXACT_TERMS] in (0.0, 1.0)):
            node, left = 0, rng.random() * total - work[MASS, 0]
            while left >= 0 and work[WEIGHT, node + 1] > 0:
                node += 1
                left -= work[MASS, node]
            k = work[POSITION, node]
        else:
            k = _by_rejection(rng, law, slope, total, work) if law.nu > 0 else math.nan
        out[row] = n - k if n < math.inf and at[0, row] > 0 else k
