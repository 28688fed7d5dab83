"""How derivatives are packed, and the chain rules for a link and for extra zeros.

Packed derivatives have a row for each distinct partial derivative, in graded lexicographic order. For two
predictors: l, l_0, l_1, l_00, l_01, l_11, l_000, l_001, l_011, l_111.
"""

import math
from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.compiled import inlined, kernel
from outof.families.blocks import BLOCK
from outof.families.special import clipped, log_ratio, shares

Jet = tuple[float, float, float, float, float, float, float, float, float, float]
UNKNOWN: Jet = (math.nan,) * 10


@cache
def partials(predictors: int, order: int) -> tuple[tuple[int, ...], ...]:
    """The predictors that each packed row is differentiated in."""
    return tuple(
        index
        for degree in range(order + 1)
        for index in combinations_with_replacement(range(predictors), degree)
    )


@cache
def packed_index(predictors: int, degree: int) -> IntArray:
    """The packed row of each index tuple, in an array of shape (predictors,) * degree."""
    rows = np.empty((predictors,) * degree, dtype=np.int64)
    for index in np.ndindex(rows.shape):
        rows[index] = partials(predictors, degree).index(tuple(sorted(index)))
    return rows


@cache
def ladders(predictors: int, order: int, axis: int) -> IntArray:
    """Packed rows that differ only in having 0, 1, 2 and 3 derivatives in `axis`; -1 past `order`."""
    known = partials(predictors, order)
    rungs = [
        [tuple(sorted(index + (axis,) * times)) for times in range(4)] for index in known if axis not in index
    ]
    return np.array([[known.index(rung) if rung in known else -1 for rung in ladder] for ladder in rungs])


@kernel
def apply_link(
    out: FloatArray, rungs: IntArray, d1: FloatArray, d2: FloatArray, d3: FloatArray, start: int, stop: int
) -> None:
    """Turn derivatives in a coordinate into those in its predictor, in place, given d^k coordinate."""
    for ladder in range(len(rungs)):
        first, second, third = rungs[ladder, 1], rungs[ladder, 2], rungs[ladder, 3]
        if first < 0:
            continue
        for row in range(start, stop):
            slope, l1 = d1[row], out[first, row]
            out[first, row] = l1 * slope
            if second >= 0:
                l2 = out[second, row] * slope
                out[second, row] = l2 * slope + l1 * d2[row]
                if third >= 0:
                    out[third, row] = (
                        out[third, row] * slope * slope * slope + 3 * l2 * d2[row] + l1 * d3[row]
                    )


@cache
def inflation_plan(predictors: int, order: int) -> IntArray:
    """For each packed row with zero-inflation as an added last predictor, what `add_zeros` reads.

    The columns: derivatives in the family's predictors (a, b, c) and in the last one; then the family's
    packed rows of l_abc, l_a, l_b, l_c, l_bc, l_ac and l_ab.
    """
    known = partials(predictors, order)
    plan = []
    for index in partials(predictors + 1, order):
        own = tuple(axis for axis in index if axis < predictors)
        parts = [own, *(own[j : j + 1] for j in range(3)), *(own[:j] + own[j + 1 :] for j in range(3))]
        plan.append([len(own), len(index) - len(own), *map(known.index, parts)])
    return np.array(plan)


@inlined
def _mixture(y: float, value: float, logit: float) -> tuple[float, float, float, float, float, float]:
    """The mixture's log-likelihood and its three derivatives in the logit of π.

    Then the chances that the family made this count, and that it is an extra zero.
    """
    logit, outside = clipped(logit, -600.0, 600.0)
    extra, ordinary = shares(logit)
    total = log_ratio(ordinary, 1.0, -extra)[0] + value
    if y > 0:
        own, other, slope = 1.0, 0.0, -extra
        total += max(outside, 0.0) * slope
    else:
        own, other = shares(value - logit)
        slope = -other * ordinary * math.expm1(value)
        if own > 0.5:
            total -= log_ratio(own, 1.0, -other)[0]
        else:
            total = log_ratio(extra, 1.0, -ordinary)[0] - log_ratio(other, 1.0, -own)[0]
        total = value if math.isnan(value) else total
    lean = own - extra if logit < 0 else ordinary - other
    return total, slope, slope * lean, slope * (lean * lean - own * other - extra * ordinary), own, other


@kernel
def add_zeros(
    inner: FloatArray,
    y: FloatArray,
    logits: FloatArray,
    plan: IntArray,
    out: FloatArray,
    start: int,
    stop: int,
) -> None:
    """Derivatives of log(π·[y = 0] + (1 − π)·exp(l)), from those of l and the logit of π."""
    terms = np.empty(
        (7, BLOCK)
    )  # four of `_mixture`, then three derivatives of log(1 + e^u) at u = l − logit
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        for row in range(last - first):
            at = first + row
            terms[0, row], terms[1, row], terms[2, row], terms[3, row], own, other = _mixture(
                y[at], inner[0, at], logits[at]
            )
            terms[4, row], terms[5, row], terms[6, row] = own, own * other, own * other * (other - own)
        for index in range(len(plan)):
            inside, across, whole, a, b, c, bc, ac, ab = plan[index]
            sign = -1.0 if across == 1 else 1.0
            for row in range(last - first):
                column = np.uint64(first + row)
                if inside == 0:
                    out[index, column] = terms[across, row]
                    continue
                result = terms[4 + across, row] * inner[whole, column]
                if inside == 2:
                    result += terms[5 + across, row] * inner[a, column] * inner[b, column]
                elif inside == 3:
                    pairs = inner[a, column] * inner[bc, column] + inner[b, column] * inner[ac, column]
                    result += terms[5, row] * (pairs + inner[c, column] * inner[ab, column])
                    result += terms[6, row] * inner[a, column] * inner[b, column] * inner[c, column]
                out[index, column] = sign * result
