"""How derivatives are packed, and the chain rules for a link and for extra zeros (Lambert 1992).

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
from outof.families.special import MOST_EXPONENT, clipped, expit_pair, log_ratio

# One row's packed derivatives, for two predictors and to third order.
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
def rows_by_order(predictors: int, order: int, axis: int) -> IntArray:
    """Packed rows that differ only in having 0, 1, 2 and 3 derivatives in `axis`; -1 past `order`."""
    known = partials(predictors, order)
    row_of = {index: row for row, index in enumerate(known)}
    others = [index for index in known if axis not in index]
    return np.array(
        [[row_of.get(tuple(sorted(index + (axis,) * times)), -1) for times in range(4)] for index in others]
    )


@kernel
def apply_link(
    out: FloatArray, by_order: IntArray, d1: FloatArray, d2: FloatArray, d3: FloatArray, start: int, stop: int
) -> None:
    """Turn derivatives in a coordinate into those in its predictor, in place, by Faà di Bruno's formula.

    `by_order` is from `rows_by_order`. d1, d2 and d3 are the coordinate's derivatives in the predictor.
    """
    for partial in range(len(by_order)):
        first, second, third = by_order[partial, 1], by_order[partial, 2], by_order[partial, 3]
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
        axes = tuple(axis for axis in index if axis < predictors)
        parts = [axes, *(axes[j : j + 1] for j in range(3)), *(axes[:j] + axes[j + 1 :] for j in range(3))]
        plan.append([len(axes), len(index) - len(axes), *map(known.index, parts)])
    return np.array(plan)


@inlined
def _mixture(y: float, loglik: float, logit: float) -> tuple[float, float, float, float, float, float]:
    """The mixture's log-likelihood and its three derivatives in the logit of π.

    Then the chances that the family made this count, and that it is an extra zero.
    """
    logit, outside = clipped(logit, -MOST_EXPONENT, MOST_EXPONENT)
    extra, ordinary = expit_pair(logit)
    total = log_ratio(ordinary, 1.0, -extra)[0] + loglik
    if y > 0:
        from_family, from_zeros, slope = 1.0, 0.0, -extra
        total += max(outside, 0.0) * slope
    else:
        from_family, from_zeros = expit_pair(loglik - logit)
        slope = -from_zeros * ordinary * math.expm1(loglik)
        if from_family > 0.5:
            total -= log_ratio(from_family, 1.0, -from_zeros)[0]
        else:
            total = log_ratio(extra, 1.0, -ordinary)[0] - log_ratio(from_zeros, 1.0, -from_family)[0]
        total = loglik if math.isnan(loglik) else total
    relative_curvature = from_family - extra if logit < 0 else ordinary - from_zeros
    third = slope * (relative_curvature * relative_curvature - from_family * from_zeros - extra * ordinary)
    return total, slope, slope * relative_curvature, third, from_family, from_zeros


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
    # The first four results of `_mixture`, then three derivatives of log(1 + e^u) at u = l − logit.
    terms = np.empty((7, BLOCK))
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        for row in range(last - first):
            at = first + row
            terms[0, row], terms[1, row], terms[2, row], terms[3, row], from_family, from_zeros = _mixture(
                y[at], inner[0, at], logits[at]
            )
            variance = from_family * from_zeros
            terms[4, row], terms[5, row], terms[6, row] = (
                from_family,
                variance,
                variance * (from_zeros - from_family),
            )
        for index in range(len(plan)):
            in_family, in_zeros, abc, a, b, c, bc, ac, ab = plan[index]
            sign = -1.0 if in_zeros == 1 else 1.0
            for row in range(last - first):
                column = np.uint64(first + row)
                if in_family == 0:
                    out[index, column] = terms[in_zeros, row]
                    continue
                result = terms[4 + in_zeros, row] * inner[abc, column]
                if in_family == 2:
                    result += terms[5 + in_zeros, row] * inner[a, column] * inner[b, column]
                elif in_family == 3:
                    pairs = inner[a, column] * inner[bc, column] + inner[b, column] * inner[ac, column]
                    result += terms[5, row] * (pairs + inner[c, column] * inner[ab, column])
                    result += terms[6, row] * inner[a, column] * inner[b, column] * inner[c, column]
                out[index, column] = sign * result
