"""The distribution of the largest of several correlated |t|, for Tukey's and Dunnett's methods.

Everything is held as an inflation: P(max |T| > t) / P(|T| > t). It is smooth and lies between 1 and the
number of statistics, so a short table of it gives tiny p-values the same relative accuracy as large ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial import Chebyshev
from scipy import special

from outof.arrays import FloatArray
from outof.inference.reference.distribution import two_sided_p

_LARGEST_Z = 25.0  # a tail of 1e-137; the inflation is held constant beyond it
_BEND = 4.0  # the table is even in z / (z + _BEND)
_PLACES = np.linspace(0, _LARGEST_Z / (_LARGEST_Z + _BEND), 8192)
_NORMAL_DF = 1e8
_SCALE_NODES = np.linspace(0, 1, 201)
_FACTOR_TOLERANCE = 0.01
_SAMPLED_VALUES = 2**19


@dataclass(frozen=True)
class LargestT:
    log_inflation: FloatArray  # of normal statistics, at _PLACES

    @classmethod
    def tabulate(cls, inflation: Callable[[float], float], degree: int) -> "LargestT":
        def on_places(places: FloatArray) -> FloatArray:
            return np.log([inflation(_BEND * place / (1 - place)) for place in places])

        return cls(np.maximum(Chebyshev.interpolate(on_places, degree, [0, _PLACES[-1]])(_PLACES), 0))

    def p_value(self, statistic: FloatArray, df: FloatArray) -> FloatArray:
        size = np.minimum(np.abs(statistic), 1e100)
        return np.asarray(np.minimum(two_sided_p(size, df) * self._inflation(size, df), 1))

    def single_alpha(self, alpha: float, df: FloatArray) -> FloatArray:
        """The level at which to test each statistic for the family's to be `alpha`."""
        distinct, which = np.unique(np.minimum(df, 1e15), return_inverse=True)

        def excess(log_single: FloatArray) -> FloatArray:
            critical = -special.stdtrit(distinct, np.exp(log_single) / 2)
            return np.asarray(log_single + np.log(self._inflation(critical, distinct) / alpha))

        # The excess is concave, so secant steps from Bonferroni's level rise to the root.
        at, slope = np.full(len(distinct), np.log(alpha) - self.log_inflation.max()), np.ones(len(distinct))
        value = excess(at)
        for _ in range(30):
            if not (moving := np.abs(value) > 1e-9).any():
                break
            step = -value / slope * moving
            at, before = at + step, value
            value = excess(at)
            slope[moving] = np.clip((value - before)[moving] / step[moving], 1e-3, 1)
        return np.asarray(np.exp(at)[which])

    def _inflation(self, size: FloatArray, df: FloatArray) -> FloatArray:
        """With T = Z / s: the normal inflation at t s, averaged over log s given that one |T| exceeds t."""
        t, df = size[:, None], np.minimum(df, _NORMAL_DF)[:, None]
        below = 7 + 25 * np.sqrt(2 / df)  # in standard deviations; the lower tail is only exponential
        log_scale = (_SCALE_NODES * (below + 7) - below) / np.sqrt(2 * df) - np.log1p(t**2 / df) / 2
        z = t * np.exp(log_scale)
        log_weight = special.log_ndtr(-z) + df * (log_scale - np.expm1(2 * log_scale) / 2)
        weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
        inflation = np.exp(np.interp(z / (z + _BEND), _PLACES, self.log_inflation))
        return np.asarray((weight * inflation).sum(axis=1) / weight.sum(axis=1))


@lru_cache(maxsize=32)
def all_pairs(means: int) -> LargestT:
    """The studentized range over √2."""
    step = 0.05

    def inflation(z: float) -> float:
        # Given that the largest mean is x, each other lies below x − range with chance Φ(x − range) / Φ(x).
        spread = z * np.sqrt(2)
        largest = spread / 2 + np.arange(-10, 10, step)
        log_below = special.log_ndtr(largest)
        far = np.minimum(np.exp(special.log_ndtr(largest - spread) - log_below), 1 - 1e-16)
        density = means * _normal_density(largest) * np.exp((means - 1) * log_below)
        return float(step * density @ -np.expm1((means - 1) * np.log1p(-far)) / (2 * special.ndtr(-z)))

    return LargestT.tabulate(inflation, 128)


def correlated(correlation: FloatArray) -> LargestT:
    """Any statistics: by quadrature if one shared factor explains their correlations, else by sampling."""
    loadings = _one_factor(correlation)
    if loadings is None:
        return LargestT.tabulate(_sampled_inflation(correlation), 32)
    step, own = 0.05, np.sqrt(1 - loadings**2)

    def inflation(z: float) -> float:
        factor = np.arange(step / 2, z + 8, step)
        shared = factor[:, None] * loadings
        beyond = np.minimum(special.ndtr((shared - z) / own) + special.ndtr((-shared - z) / own), 1 - 1e-16)
        some = -np.expm1(np.log1p(-beyond).sum(axis=1))
        return float(step * _normal_density(factor) @ some / special.ndtr(-z))

    return LargestT.tabulate(inflation, 64)


def _normal_density(x: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi))


def _one_factor(correlation: FloatArray) -> FloatArray | None:
    """Loadings with r[i, j] = l[i] l[j], as when independent groups are set against one control."""
    between = correlation - np.eye(len(correlation))
    # l[i]² = r[i, j] r[i, k] / r[j, k], by least squares over the pairs j, k of other statistics.
    others = (between**2).sum() - 2 * (between**2).sum(axis=1)
    triangles = ((between @ between) * between).sum(axis=1)
    squares = np.where(others > 1e-10, triangles / np.maximum(others, 1e-10), np.abs(between).max(axis=1))
    loadings = np.sqrt(np.maximum(squares, 0)) * np.sign(correlation[squares.argmax()])
    residual = between - np.outer(loadings, loadings) + np.diag(loadings**2)
    return loadings if squares.max() < 0.99 and np.abs(residual).max() < _FACTOR_TOLERANCE else None


def _sampled_inflation(correlation: FloatArray) -> Callable[[float], float]:
    """Force one statistic past z; the inflation is count × E[1 / how many are past it].

    This is the importance sampler of Owen, Maximov and Chertkov (2019). Its seed is fixed.
    """
    count, rng = len(correlation), np.random.default_rng(0)
    each = max(_SAMPLED_VALUES // count**2, 40)
    variances, axes = np.linalg.eigh(correlation)
    draws = rng.standard_normal((count, each, count)) @ (axes * np.sqrt(np.maximum(variances, 0))).T
    pull = correlation[:, None, :]
    rest = draws - np.einsum("iji->ij", draws)[:, :, None] * pull
    strata = (np.arange(each) + rng.uniform(size=(count, 1))) / each

    def inflation(z: float) -> float:
        forced = -special.ndtri(strata * special.ndtr(-z))
        past = (np.abs(rest + forced[:, :, None] * pull) > z).sum(axis=2)
        return float(count * np.mean(1 / np.maximum(past, 1)))

    return inflation
