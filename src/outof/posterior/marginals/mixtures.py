"""The quantiles of mixtures whose components are known by their first four moments.

A component is a shifted lognormal with that mean, sd and skewness. The kurtosis term of the expansion of
Cornish and Fisher (1938) makes up the rest.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from outof.arrays import FloatArray
from outof.posterior.marginals.quantiles import SCORES, STEP, Marginals

_GRID = np.linspace(0, 1, 49)  # where each mixture is tabulated; few, as the interpolation knows the slopes
_CHUNK, _LEAST_PIECE = 2**13, 16  # components times quantities at a time, and the fewest quantities
_LEAST_SHAPE = 1e-6  # a normal is the lognormal's limit, where the formulas divide by zero
_KURTOSIS_LIMITS = -0.6, 1  # the expansion holds for a small excess only
_OMITTED, _HEAVY_REACH = 1e-6, 10  # a component's weight beyond the table; heavy tails stretch the table
_MOST_SCORE, _EDGE = 30, 1e-14  # keep densities above zero, and the scores of probabilities finite
_RISE = 1e-9  # keeps the tabulated scores strictly rising
_ROW_GAP = 20  # exceeds the range of a row's scores, so that one search serves all rows


def of_mixtures(weights: FloatArray, moments: FloatArray) -> Marginals:
    """From each component's mean, sd, skewness and excess kurtosis: (4, components, quantities)."""
    means, sds, skewness, kurtosis = moments
    # A lognormal with coefficient of variation s has skewness s³ + 3s, and excess kurtosis near 16s².
    shapes = 2 * np.sinh(np.arcsinh(skewness / 2) / 3)
    shapes = np.copysign(np.maximum(np.abs(shapes), _LEAST_SHAPE), shapes)
    tails = np.clip(kurtosis - 16 * shapes**2, *_KURTOSIS_LIMITS) / 24
    count = int(np.ceil(means.shape[1] / max(_CHUNK // len(weights), _LEAST_PIECE)))
    pieces = np.array_split(np.array([means, sds, shapes, tails])[..., None], count, axis=2)
    values = np.vstack([_quantiles(weights, piece) for piece in pieces])
    return Marginals(values, np.gradient(values, STEP, axis=1, edge_order=2).clip(0))


def _quantiles(weights: FloatArray, components: FloatArray) -> FloatArray:
    """Tabulate each mixture's normal score, most densely at its narrow components, and invert the table."""
    means, sds, shapes, tails = components
    log_sds = np.copysign(np.sqrt(np.log1p(shapes**2)), shapes)
    reach = -ndtri(np.minimum(_OMITTED / weights, 0.5))[:, None, None]
    log_reach = log_sds * (reach * (1 + _HEAVY_REACH * np.maximum(tails, 0)))
    lowest, highest = (means + sds * np.expm1(sign * log_reach - log_sds**2 / 2) / shapes for sign in (-1, 1))
    heights = weights[:, None, None] / sds
    centre, width = (heights * means).sum(axis=0) / heights.sum(axis=0), 1 / heights.sum(axis=0)
    low = np.arcsinh((lowest.min(axis=0) - centre) / width)
    high = np.arcsinh((highest.max(axis=0) - centre) / width)
    grid = width * np.sinh(low + (high - low) * _GRID)

    lognormal = np.maximum(1 + (grid - (means - centre)) * (shapes / sds), 1e-300)
    scores = np.clip(np.log(lognormal) / log_sds + log_sds / 2, -_MOST_SCORE, _MOST_SCORE)
    # The kurtosis term is −κ He₃(z)/24, damped so that it stays monotone.
    squares = scores**2
    damping = 1 / (1 + 2 * np.abs(tails) * squares)
    scores *= 1 - tails * (squares - 3) * damping
    steepness = 1 - tails * damping * (squares - 3 + 2 * squares * damping * (1 + 6 * np.abs(tails)))
    densities = np.exp(-(scores**2) / 2) * (shapes / (log_sds * sds)) * (steepness / lognormal)

    mixed = ndtri(np.clip(np.tensordot(weights, ndtr(scores), 1), _EDGE, 1 - _EDGE))
    mixed = np.maximum.accumulate(mixed, axis=1) + _RISE * _GRID
    slopes = np.exp(-(mixed**2) / 2) / np.maximum(np.tensordot(weights, densities, 1), 1e-280)
    return np.asarray(centre + _hermite(mixed, grid, slopes))


def _hermite(known: FloatArray, values: FloatArray, slopes: FloatArray) -> FloatArray:
    """Monotone cubic interpolation of each row at SCORES (Fritsch and Carlson, 1980).

    Each row has knots of its own, so scipy's CubicHermiteSpline needs a loop, which takes 40 times as long.
    """
    count, size = known.shape
    rows = np.arange(count)[:, None]
    found = np.searchsorted((known + _ROW_GAP * rows).ravel(), SCORES + _ROW_GAP * rows)
    left = np.clip(found - 1, size * rows, size * rows + size - 2)
    start, first = known.take(left), values.take(left)
    gap, rise = known.take(left + 1) - start, values.take(left + 1) - first
    share = np.clip((SCORES - start) / gap, 0, 1)
    before, after = (np.minimum(slopes.take(knot) * gap, 3 * rise) - rise for knot in (left, left + 1))
    return np.asarray(first + share * (rise + (1 - share) * ((1 - share) * before - share * after)))
