"""The distribution of a quantity that each outcome has, such as its dispersion, from their likelihoods.

The quantity is a + b · log(mu (1 − mu)) + scale · t. The line's height (at the mean of the logarithms),
its slope b, the scale and the t's degrees of freedom are integrated out on a grid, under flat priors. Many
outcomes are split into bands of mu (1 − mu), each with its own line. This is empirical Bayes shrinkage
towards a trend, as in Smyth (2004) and McCarthy, Chen and Smyth (2012), but each outcome is left out of its
own prior.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray

COARSE_SPACING = 0.75  # of the points at which a likelihood is computed; cubics then follow it closely
_FINER = 4
FINE_SPACING = COARSE_SPACING / _FINER  # of the points that the cubics fill in; about the least of _SCALES
_BAND = 400  # outcomes that are enough to learn one line from
# From outcomes that are nearly alike to nearly unrelated, with heavy tails or nearly normal ones.
_SCALES, _DFS = (axis.ravel() for axis in np.meshgrid(np.geomspace(0.15, 3.0, 11), [4.0, 50.0]))
_N_HEIGHTS, _N_SLOPES = 13, 7  # grid points, about one posterior sd apart once the grid has closed in
_MOST_ZOOMS = 6  # bounds the time; each narrows the grid several times over
_WORTHWHILE_ZOOM = 0.7  # the grid is kept unless a side would shrink below this share
_REACH, _EXTRA_REACH = 3.5, 15  # in posterior sds; with few outcomes, leaving one out moves the mass further
_LEAST_PER_DF = 1e-3  # keeps the degrees of freedom finite
_N_MOMENTS = 8  # the columns of `_moments`
_LEAST_EVIDENCE = 1e-300  # keeps its logarithm finite
_VAGUE_SCALE = 3.0  # with no outcome to learn from


@dataclass(frozen=True)
class LearntPrior:
    edges: FloatArray  # between the bands, in log(mu (1 − mu))
    bands: FloatArray  # a row of `_moments` for each
    learnt_from: IntArray  # the positions, in order, of the outcomes that it was learnt from
    left_out: FloatArray  # a row of `_moments` for each of those, from the others alone

    def of(self, positions: IntArray, variances: FloatArray) -> FloatArray:
        """For each outcome the centre, scale and df of a t like its predictive distribution."""
        x = np.log(variances)
        moments = self.bands[np.searchsorted(self.edges, x)]
        is_learnt_from = np.isin(positions, self.learnt_from)
        moments[is_learnt_from] = self.left_out[np.searchsorted(self.learnt_from, positions[is_learnt_from])]
        a, b, aa, ab, bb, square, fourth, per_df = moments.T
        centre = a + b * x
        variance = square + np.maximum(aa + 2 * ab * x + bb * x * x - centre**2, 0)
        # A t is a normal whose variance has a squared coefficient of variation of about 2 / df.
        squared_cv = np.maximum(fourth - square**2, 0) / variance**2
        df = 1 / (per_df * square / variance + squared_cv / (2 + 4 * squared_cv) + _LEAST_PER_DF)
        return np.column_stack([centre, np.sqrt(variance * (1 + squared_cv) / (1 + 2 * squared_cv)), df])


def refine(curves: FloatArray, grid: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Curves and their grid at a finer spacing, by cubics through the nearest four points."""
    places = np.arange((len(grid) - 1) * _FINER + 1) / _FINER
    first = np.clip(places.astype(int) - 1, 0, len(grid) - 4)
    fine = np.zeros((len(curves), len(places)))
    for point in range(4):
        weights = np.prod([(places - first - k) / (point - k) for k in range(4) if k != point], axis=0)
        fine += curves[:, first + point] * weights
    return fine, grid[0] + COARSE_SPACING * places


def learn(
    positions: IntArray,
    variances: FloatArray,
    curves: FloatArray,
    grid: FloatArray,
    *,
    height_ranges: FloatArray,
    slope_range: tuple[float, float],
) -> LearntPrior:
    """From the log-likelihoods, on a grid of FINE_SPACING, of the outcomes at `positions`.

    `height_ranges` has a lower and an upper end for each outcome. Their medians over a band bound its height.
    """
    if not len(positions):
        vague = np.array([[0.0, 0.0, 0.0, 0.0, 0.0, _VAGUE_SCALE**2, _VAGUE_SCALE**4, 0.0]])
        return LearntPrior(np.empty(0), vague, positions, vague[:0])
    x = np.log(variances)
    curves = np.where(np.isfinite(curves).all(axis=1, keepdims=True), curves, 0.0)
    likelihoods = np.exp(curves - curves.max(axis=1, keepdims=True))
    count = max(len(x) // _BAND, 1)
    edges = np.unique(np.sort(x)[len(x) * np.arange(1, count) // count])
    edges = edges[edges < x.max()]
    band_of = np.searchsorted(edges, x)
    bands, left_out = np.empty((len(edges) + 1, _N_MOMENTS)), np.empty((len(x), _N_MOMENTS))
    for band in range(len(bands)):
        members = band_of == band
        ranges = np.array([np.median(height_ranges[members], axis=0), slope_range])
        bands[band], left_out[members] = _learn_band(likelihoods[members], grid, x[members], ranges)
    return LearntPrior(edges, bands, positions, left_out)


@lru_cache(maxsize=8)
def _transition_masses(size: int) -> FloatArray:
    """(points, centres · scales): each t's mass at each point of the fine grid. The ends take all beyond."""
    gaps = (np.arange(-size, size) + 0.5) * FINE_SPACING
    cdf = special.stdtr(_DFS, gaps[:, None] / _SCALES)
    between = cdf[size + np.arange(size - 1)[:, None] - np.arange(size)]
    return np.asarray(np.diff(between, axis=0, prepend=0.0, append=1.0)).reshape(size, -1)


def _learn_band(
    likelihoods: FloatArray, grid: FloatArray, x: FloatArray, ranges: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The posterior `_moments`, from all the outcomes and without each. The grid closes in on the mass.

    `x` is each outcome's log(mu (1 − mu)), and `ranges` has the ends of the height, then of the slope.
    """
    evidence = np.log(likelihoods @ _transition_masses(len(grid)) + _LEAST_EVIDENCE).reshape(
        len(x), len(grid), -1
    )
    rows, middle, window = np.arange(len(x))[:, None], x.mean(), ranges
    for _ in range(_MOST_ZOOMS):
        steps = np.diff(window).ravel() / (_N_HEIGHTS, _N_SLOPES)
        points = np.indices((_N_HEIGHTS, _N_SLOPES)).reshape(2, -1)
        height, slope = places = window[:, :1] + steps[:, None] * (points + 0.5)
        where = (height + slope * (x - middle)[:, None] - grid[0]) / FINE_SPACING
        where = np.clip(where, 0, len(grid) - 1.001)  # short of the end, so that a point lies above
        below, part = where.astype(int), (where % 1)[..., None]
        each = evidence[rows, below] * (1 - part) + evidence[rows, below + 1] * part
        total = each.sum(axis=0) + np.log(_SCALES)
        mass = special.softmax(total).sum(axis=1)
        reach = _REACH + _EXTRA_REACH / len(x) ** 2 if len(x) > 2 else np.inf
        centre = places @ mass
        half = reach * np.sqrt((places - centre[:, None]) ** 2 @ mass + steps**2 / 12)
        closer = np.clip(np.column_stack([centre - half, centre + half]), ranges[:, :1], ranges[:, 1:])
        if (np.diff(closer) > _WORTHWHILE_ZOOM * np.diff(window)).all():
            break
        window = closer
    weights = special.softmax(np.concatenate([total[None], total - each]), axis=(1, 2))
    moments = _moments(weights, height - slope * middle, slope)
    return moments[0], moments[1:]


def _moments(weights: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
    """The means of a, b, a², ab, b², scale², scale⁴ and 1 / df."""
    lines = weights.sum(axis=2) @ np.column_stack([a, b, a * a, a * b, b * b])
    return np.hstack([lines, weights.sum(axis=1) @ np.column_stack([_SCALES**2, _SCALES**4, 1 / _DFS])])
