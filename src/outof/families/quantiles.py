"""Quantiles of any family, by a search on its tails."""

from collections.abc import Callable

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.families.family import Moments, Tails

_ROUNDING = 1e-12  # a tail this close, relatively, to the probability asked for has reached it


def search_quantiles(
    probabilities: FloatArray,
    largest: FloatArray,
    moments: Moments,
    tails: Callable[[FloatArray, IntArray], Tails],
) -> FloatArray:
    """The least count in 0..largest whose cdf reaches each probability. `tails(values, rows)` gives the cdf.

    It starts at the normal quantile, and doubles its stride until the answer is bracketed; then it bisects.
    """
    known = (probabilities >= 0) & (probabilities <= 1) & np.isfinite(moments.variance)
    low = np.full(len(probabilities), -1.0)  # the cdf falls short here,
    high = np.where(known, np.where(probabilities > 0, largest, 0.0), np.nan)  # and is enough here
    rows = np.flatnonzero((high > 0) & (probabilities < 1))
    high[rows] = np.minimum(high[rows], 2.0**52)
    spread = np.sqrt(moments.variance[rows])
    guess = np.round(moments.mean[rows] + spread * special.ndtri(probabilities[rows]))
    stride = np.ceil(spread / 32 + 1e-9)
    while len(rows):
        guess = np.clip(guess, low[rows] + 1, high[rows] - 1)
        wanted, (lower, upper) = probabilities[rows], tails(guess, rows)
        # Near 1 the probability itself was rounded, by up to half the spacing of floats there.
        enough = np.where(
            wanted <= 0.5,
            lower >= wanted * (1 - _ROUNDING),
            upper <= (1 - wanted) * (1 + _ROUNDING) + 2.0**-54,
        )
        high[rows[enough]], low[rows[~enough]] = guess[enough], guess[~enough]
        gap = high[rows] - low[rows]
        guess += np.where(enough, -1, 1) * np.minimum(stride, np.floor(gap / 2))
        rows, guess, stride = rows[gap > 1], guess[gap > 1], 2 * stride[gap > 1]
    return high
