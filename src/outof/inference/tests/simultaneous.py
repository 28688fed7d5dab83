"""The distribution of the largest of correlated |t|, for the tests of Tukey (1953) and Dunnett (1955).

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
from outof.inference.reference.distribution import INFINITE_DF, two_sided_p

_LARGEST_Z = 25.0  # a tail of 1e-137; the inflation is held constant beyond it
_MIDDLE_Z = 4.0  # the table is evenly spaced in z / (z + _MIDDLE_Z), so it is densest where tests are decided
_NODES = np.linspace(0, _LARGEST_Z / (_LARGEST_Z + _MIDDLE_Z), 8192)
_PAIRS_DEGREE, _FACTOR_DEGREE, _SAMPLED_DEGREE = 128, 64, 32  # of its polynomial: lower where values are dear
_NORMAL_DF = 1e8  # past it a t is a normal
_SCALE_NODES = np.linspace(0, 1, 201)
_SCALE_REACH, _LOWER_TAIL_REACH = 7, 25  # in standard deviations of log s, whose lower tail is exponential
_SPACING, _RANGE_REACH, _FACTOR_REACH = 0.05, 10, 8  # of the rules over a normal, to where it has no mass
_SECANT_STEPS, _SECANT_TOLERANCE, _LEAST_SLOPE = 30, 1e-9, 1e-3  # the slope's floor bounds a step
_FACTOR_TOLERANCE = 0.01  # of a correlation that one factor leaves unexplained
_MOST_SHARED = 0.99  # of a statistic's variance; more makes the integrand too sharp for the rule
_UNCORRELATED = 1e-10  # a sum of squared correlations that is zero but for rounding
_SAMPLED_VALUES, _FEWEST_SAMPLES = 2**19, 40  # in all, which bounds the time, and for each statistic


@dataclass(frozen=True)
class LargestT:
    """The inflation of one family of statistics, as a table."""

    log_inflation: FloatArray  # of normal statistics, at _NODES

    @classmethod
    def tabulate(cls, inflation: Callable[[float], float], degree: int) -> "LargestT":
        def at_nodes(nodes: FloatArray) -> FloatArray:
            return np.log([inflation(_MIDDLE_Z * node / (1 - node)) for node in nodes])

        return cls(np.maximum(Chebyshev.interpolate(at_nodes, degree, [0, _NODES[-1]])(_NODES), 0))

    def p_value(self, statistic: FloatArray, df: FloatArray) -> FloatArray:
        size = np.minimum(np.abs(statistic), 1e100)
        return np.asarray(np.minimum(two_sided_p(size, df) * self._inflation(size, df), 1))

    def critical(self, level: FloatArray | float, df: FloatArray) -> FloatArray:
        """The size below which all the statistics stay with probability `level`."""
        alpha = 1 - level
        distinct, which = np.unique(np.minimum(df, INFINITE_DF), return_inverse=True)

        def excess(log_single: FloatArray) -> FloatArray:
            critical = -special.stdtrit(distinct, np.exp(log_single) / 2)
            return np.asarray(log_single + np.log(self._inflation(critical, distinct) / alpha))

        # The excess is concave, so secant steps from Bonferroni's level rise to the root.
        at, slope = np.full(len(distinct), np.log(alpha) - self.log_inflation.max()), np.ones(len(distinct))
        value = excess(at)
        for _ in range(_SECANT_STEPS):
            if not (moving := np.abs(value) > _SECANT_TOLERANCE).any():
                break
            step = -value / slope * moving
            at, before = at + step, value
            value = excess(at)
            slope[moving] = np.clip((value - before)[moving] / step[moving], _LEAST_SLOPE, 1)
        return np.asarray(-special.stdtrit(distinct, np.exp(at) / 2)[which])

    def _inflation(self, size: FloatArray, df: FloatArray) -> FloatArray:
        """With T = Z / s: the normal inflation at t s, averaged over log s given that one |T| exceeds t."""
        t, df = size[:, None], np.minimum(df, _NORMAL_DF)[:, None]
        below = _SCALE_REACH + _LOWER_TAIL_REACH * np.sqrt(2 / df)
        centre = -np.log1p(t**2 / df) / 2
        log_scale = centre + (_SCALE_NODES * (below + _SCALE_REACH) - below) / np.sqrt(2 * df)
        z = t * np.exp(log_scale)
        log_weight = special.log_ndtr(-z) + df * (log_scale - np.expm1(2 * log_scale) / 2)
        weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
        inflation = np.exp(np.interp(z / (z + _MIDDLE_Z), _NODES, self.log_inflation))
        return np.asarray((weight * inflation).sum(axis=1) / weight.sum(axis=1))


@lru_cache(maxsize=32)
def all_pairs(means: int) -> LargestT:
    """The studentized range over √2."""

    def inflation(z: float) -> float:
        # Given that the largest mean is x, each other lies below x − range with chance Φ(x − range) / Φ(x).
        spread = z * np.sqrt(2)
        largest = spread / 2 + np.arange(-_RANGE_REACH, _RANGE_REACH, _SPACING)
        log_below = special.log_ndtr(largest)
        far = np.minimum(np.exp(special.log_ndtr(largest - spread) - log_below), 1 - 1e-16)
        density = means * _normal_density(largest) * np.exp((means - 1) * log_below)
        return float(_SPACING * density @ -np.expm1((means - 1) * np.log1p(-far)) / (2 * special.ndtr(-z)))

    return LargestT.tabulate(inflation, _PAIRS_DEGREE)


def correlated(correlation: FloatArray) -> LargestT:
    """Any statistics: by quadrature if one shared factor explains their correlations, else by sampling."""
    loadings = _one_factor(correlation)
    if loadings is None:
        return LargestT.tabulate(_sampled_inflation(correlation), _SAMPLED_DEGREE)
    sd = np.sqrt(1 - loadings**2)  # given the factor

    def inflation(z: float) -> float:
        factor = np.arange(_SPACING / 2, z + _FACTOR_REACH, _SPACING)
        shared = factor[:, None] * loadings
        beyond = np.minimum(special.ndtr((shared - z) / sd) + special.ndtr((-shared - z) / sd), 1 - 1e-16)
        some = -np.expm1(np.log1p(-beyond).sum(axis=1))
        return float(_SPACING * _normal_density(factor) @ some / special.ndtr(-z))

    return LargestT.tabulate(inflation, _FACTOR_DEGREE)


def _normal_density(x: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi))


def _one_factor(correlation: FloatArray) -> FloatArray | None:
    """Loadings with r[i, j] = l[i] l[j], as when independent groups are set against one control."""
    between = correlation - np.eye(len(correlation))
    # l[i]² = r[i, j] r[i, k] / r[j, k], by least squares over the pairs j, k of other statistics.
    others = (between**2).sum() - 2 * (between**2).sum(axis=1)
    triangles = ((between @ between) * between).sum(axis=1)
    estimated = triangles / np.maximum(others, _UNCORRELATED)
    squares = np.where(others > _UNCORRELATED, estimated, np.abs(between).max(axis=1))
    loadings = np.sqrt(np.maximum(squares, 0)) * np.sign(correlation[squares.argmax()])
    residual = between - np.outer(loadings, loadings) + np.diag(loadings**2)
    return loadings if squares.max() < _MOST_SHARED and np.abs(residual).max() < _FACTOR_TOLERANCE else None


def _sampled_inflation(correlation: FloatArray) -> Callable[[float], float]:
    """Force one statistic past z; the inflation is count × E[1 / how many are past it].

    This is the importance sampler of Owen, Maximov and Chertkov (2019). Its seed is fixed.
    """
    count, rng = len(correlation), np.random.default_rng(0)
    each = max(_SAMPLED_VALUES // count**2, _FEWEST_SAMPLES)
    variances, axes = np.linalg.eigh(correlation)
    draws = rng.standard_normal((count, each, count)) @ (axes * np.sqrt(np.maximum(variances, 0))).T
    regression = correlation[:, None, :]
    rest = draws - np.einsum("iji->ij", draws)[:, :, None] * regression
    strata = (np.arange(each) + rng.uniform(size=(count, 1))) / each

    def inflation(z: float) -> float:
        forced = -special.ndtri(strata * special.ndtr(-z))
        past = (np.abs(rest + forced[:, :, None] * regression) > z).sum(axis=2)
        return float(count * np.mean(1 / np.maximum(past, 1)))

    return inflation
