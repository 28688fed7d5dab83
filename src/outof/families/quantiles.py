"""Quantiles of any family, by a search on its tails."""

from collections.abc import Callable
from itertools import count

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.families.family import Moments, Tails

_SECANT_STEPS = 12  # a bell needs a few; after these the search only brackets and bisects
_FIRST_STRIDES_PER_SD = 32  # short, as a secant step seldom misses by much; each step doubles it
_LARGEST_COUNT = 2.0**52  # sums of two counts are still exact
_ROUNDING = 1e-12  # a tail this close, relatively, to the probability asked for has reached it


def search_quantiles(
    probabilities: FloatArray,
    largest: FloatArray,
    moments: Moments,
    tails: Callable[[FloatArray, IntArray], Tails],
) -> FloatArray:
    """The least count in 0..largest whose cdf reaches each probability. `tails(values, rows)` gives the cdf.

    It takes secant steps on the normal-quantile scale of the cdf, which is nearly straight for a bell.
    Failing those, it doubles its stride until the answer is bracketed, and bisects.
    """
    known = (probabilities >= 0) & (probabilities <= 1) & np.isfinite(moments.variance)
    low = np.full(len(probabilities), -1.0)  # the cdf falls short here,
    high = np.where(known, np.where(probabilities > 0, largest, 0.0), np.nan)  # and is enough here
    rows = np.flatnonzero((high > 0) & (probabilities < 1))
    high[rows] = np.minimum(high[rows], _LARGEST_COUNT)
    target = special.ndtri(probabilities[rows])
    spread = np.sqrt(moments.variance[rows])
    guess = np.round(moments.mean[rows] + spread * target)
    last_guess, last_miss, stride = guess, guess, np.floor(spread / _FIRST_STRIDES_PER_SD) + 1
    for step in count():
        if not len(rows):
            break
        guess = np.clip(guess, low[rows] + 1, high[rows] - 1)
        wanted, (lower, upper) = probabilities[rows], tails(guess, rows)
        # Near 1 the probability itself was rounded, by up to half the spacing of floats there.
        allowed = (1 - wanted) * (1 + _ROUNDING) + np.finfo(float).epsneg / 2
        enough = np.where(wanted <= 0.5, lower >= wanted * (1 - _ROUNDING), upper <= allowed)
        high[rows[enough]], low[rows[~enough]] = guess[enough], guess[~enough]
        gap = high[rows] - low[rows]
        miss = np.copysign(special.ndtri(np.minimum(lower, upper)), lower - upper) - target
        with np.errstate(all="ignore"):
            secant = np.ceil(guess - miss * ((guess - last_guess) / (miss - last_miss) if step else spread))
        trusted = (secant > low[rows] - 1) & (secant <= high[rows] + 1) & (step < _SECANT_STEPS)
        fallback = guess + np.where(enough, -1, 1) * np.minimum(stride, np.floor(gap / 2))
        state = rows, target, guess, miss, np.where(trusted, secant, fallback), 2 * stride
        rows, target, last_guess, last_miss, guess, stride = (part[gap > 1] for part in state)
    return high
