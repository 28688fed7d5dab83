"""What the other outcomes say of each one's residual variance: the moderation of Smyth (2004).

The variance is scaled inverse chi-squared, about the centre exp(a + b log v) + its binomial part. The line
and the prior's degrees of freedom are integrated out on a grid, and each outcome is left out of its own
prior. Many outcomes are split into bands of n v, each with its own line.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.many.method.fits import OutcomeBatch

_BAND = 400  # outcomes that are enough to learn one line from
_SLOPES = (-0.8, 0.2)  # rare outcomes vary more on the logit scale, but less than a constant rho implies
_BELOW_SAMPLING, _ABOVE_VARIANCES = 3.0, 2.0  # how far the line's height may lie from these, in logarithms
_DFS = np.geomspace(1.0, 50.0, 8)  # from outcomes that are nearly unrelated to ones that are nearly alike
_N_HEIGHTS, _N_SLOPES = 11, 5  # grid points, about one posterior sd apart once the grid has closed in
_MOST_ZOOMS = 6  # bounds the time; each narrows the grid several times over
_WORTHWHILE_ZOOM = 0.6  # the grid is kept unless a side would shrink below this share
_REACH, _EXTRA_REACH = 3.5, 15  # in posterior sds; with few outcomes, leaving one out moves the mass further
_N_MOMENTS = 6  # the columns of `_moments`
_NODES, _NODE_WEIGHTS = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6  # Gauss-Hermite
LEAST_SHARE = 0.01  # of the binomial variance; counts that agree exactly do not show that they cannot vary
_TINY = 1e-300
_VAGUE = 100.0  # the variance of a log variance of which nothing is known

_TABLE_DFS = np.geomspace(2000, 0.02, 400)
_TABLE_VARIANCES = special.polygamma(1, _TABLE_DFS / 2)


def variance_of_log(df: FloatArray) -> FloatArray:
    """Of a chi-squared variable."""
    return np.asarray(special.zeta(2, df / 2))


def bias_of_log(df: FloatArray) -> FloatArray:
    """The mean logarithm of a chi-squared variable over its degrees of freedom."""
    return np.asarray(special.digamma(df / 2) - np.log(df / 2))


def _df_of_log(variance: FloatArray) -> FloatArray:
    """The inverse of `variance_of_log`."""
    return np.asarray(1 / np.interp(variance, _TABLE_VARIANCES, 1 / _TABLE_DFS))


@dataclass(frozen=True)
class VariancePrior:
    edges: FloatArray  # between the bands, in n v
    bands: FloatArray  # a row of `_moments` for each
    learnt_from: IntArray  # the positions, in order, of the outcomes that it was learnt from
    left_out: FloatArray  # a row of `_moments` for each of those, from the others alone
    sampling_share: float  # below 1 where the outcomes may, and do, vary less than a binomial

    @classmethod
    def vague(cls) -> "VariancePrior":
        bands = np.array([[-_VAGUE, 0, _VAGUE**2, 0, 0, _VAGUE]])
        return cls(np.empty(0), bands, np.empty(0, np.intp), bands[:0], 1.0)

    def lines(self, batch: OutcomeBatch) -> FloatArray:
        """For each outcome: the line's mean and sd there, and the variance of log variances about it."""
        v = batch.mean * (1 - batch.mean)
        moments = self.bands[np.searchsorted(self.edges, batch.depth * v)]
        is_learnt_from = np.isin(batch.positions, self.learnt_from)
        moments[is_learnt_from] = self.left_out[
            np.searchsorted(self.learnt_from, batch.positions[is_learnt_from])
        ]
        (a, b, aa, ab, bb, scatter), x = moments.T, np.log(v)
        line = a + b * x
        return np.column_stack(
            [line, np.sqrt(np.maximum(aa + 2 * ab * x + bb * x * x - line**2, 0)), scatter]
        )

    def pool(
        self, lines: FloatArray, sampling: FloatArray, squares: FloatArray, df: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The moderated variance for each of an outcome's sums of squares, and its degrees of freedom.

        The prior's scale and degrees of freedom are those that give its logarithm's mean and variance.
        """
        line, sd, scatter = lines.T
        logs = np.log(np.exp(line + sd * _NODES[:, None]) + self.sampling_share * sampling)
        centre = _NODE_WEIGHTS @ logs
        prior_df = _df_of_log(scatter + _NODE_WEIGHTS @ (logs - centre) ** 2)
        prior_squares = prior_df * np.exp(centre + bias_of_log(prior_df))
        return (prior_squares[:, None] + squares) / (prior_df + df)[:, None], prior_df + df


def learn_variances(
    batch: OutcomeBatch,
    variances: FloatArray,
    masses: FloatArray,
    df: FloatArray,
    sampling: FloatArray,
    *,
    at_least_binomial: bool,
) -> VariancePrior:
    """From each outcome's residual variance, its degrees of freedom, and its binomial part.

    `variances` has a column for each value that random terms leave possible, and `masses` their
    probabilities under a vague prior.
    """
    share, typical = 1.0, (masses * variances).sum(axis=1)
    if not at_least_binomial:
        share = float(np.clip(np.median(typical / sampling * df / special.chdtri(df, 0.5)), LEAST_SHARE, 1))
    v = batch.mean * (1 - batch.mean)
    sizes, count = batch.depth * v, max(len(v) // _BAND, 1)
    edges = np.unique(np.sort(sizes)[len(v) * np.arange(1, count) // count])
    edges = edges[edges < sizes.max()]
    band_of = np.searchsorted(edges, sizes)
    # The vague prior is divided out again.
    log_weights = np.log(masses + _TINY) + df[:, None] / 2 * np.log(variances)
    observed = np.log(v), variances, log_weights, df, share * sampling, typical
    bands, left_out = np.empty((len(edges) + 1, _N_MOMENTS)), np.empty((len(v), _N_MOMENTS))
    for band in range(len(bands)):
        bands[band], left_out[band_of == band] = _learn_band(*(part[band_of == band] for part in observed))
    return VariancePrior(edges, bands, batch.positions, left_out, share)


_SCATTERS = variance_of_log(_DFS)


def _learn_band(
    x: FloatArray,
    variances: FloatArray,
    log_weights: FloatArray,
    df: FloatArray,
    sampling: FloatArray,
    typical: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """The posterior `_moments`, from all the outcomes and without each. The grid closes in on the mass."""
    lowest, highest = np.log([np.median(sampling), np.median(typical + sampling)])
    window = ranges = np.array([[lowest - _BELOW_SAMPLING, highest + _ABOVE_VARIANCES], _SLOPES])
    middle, half_df, scales = x.mean(), df[:, None] / 2, _DFS * np.exp(bias_of_log(_DFS))
    constants = special.gammaln(half_df + _DFS / 2) - special.gammaln(_DFS / 2) - half_df * np.log(scales)
    points = np.indices((_N_HEIGHTS, _N_SLOPES)).reshape(2, -1)
    for _ in range(_MOST_ZOOMS):
        steps = np.diff(window).ravel() / (_N_HEIGHTS, _N_SLOPES)
        height, slope = places = window[:, :1] + steps[:, None] * (points + 0.5)
        centres = np.exp(height + slope * (x - middle)[:, None]) + sampling[:, None]
        # (values, outcomes, degrees of freedom, lines): the log density of an F ratio
        terms = np.log1p(((df * variances.T)[..., None] / centres)[:, :, None] / scales[:, None])
        terms *= -(half_df + _DFS / 2)[..., None]
        each = terms[0] if len(terms) == 1 else _log_sum(terms + log_weights.T[..., None, None])
        each += constants[..., None] - (half_df * np.log(centres))[:, None]
        # The priors are flat in the sd of log variances, and in the log of the typical outcome's centre.
        total = each.sum(axis=0) + np.log(_SCATTERS)[:, None] / 2 + special.log_expit(height - lowest)
        mass = special.softmax(total).sum(axis=0)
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


def _log_sum(logs: FloatArray) -> FloatArray:
    """Over the first axis. SciPy's is several times slower."""
    top = logs.max(axis=0)
    return np.asarray(top + np.log(np.exp(logs - top).sum(axis=0)))


def _moments(weights: FloatArray, a: FloatArray, b: FloatArray) -> FloatArray:
    """The means of a, b, a², ab, b² and the variance of log variances."""
    lines = weights.sum(axis=1) @ np.column_stack([a, b, a * a, a * b, b * b])
    return np.column_stack([lines, weights.sum(axis=2) @ _SCATTERS])
