"""An allowance for the long tail that sparse counts give the statistic in an uneven design.

A rare outcome's scores are a few large values among many like ones. By chance those few may all fall in a
small group, or at the far end of a covariate, much more often than normal errors would allow.
"""

import math

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.compiled import inner, kernel
from outof.many.method.fits import Regression

_ONSET = 3.0  # in sds; well short of this, a skewed distribution's long tail is no heavier than the normal's
_MOST_SKEWNESS = 20.0  # with more, a larger statistic could be given a larger p-value
_TINY = 1e-100


def skewness(regression: Regression, n_tested: int, sparsity: FloatArray, groupings: IntArray) -> FloatArray:
    """Of the statistic, towards the effect that was seen, were the null residuals dealt out at random.

    It is the residuals' skewness times that of the tested column, which equal groups do not have. Samples
    may be dealt one by one, or by the levels in a row of `groupings`, and the largest skewness is taken.
    It counts as far as the counts are sparse: other scores are skewed by little but the effect itself.
    """
    coordinates, found = regression.coordinates[:, -n_tested:], np.zeros(len(sparsity))
    effects = np.einsum("oq,oqs->os", coordinates, regression.basis[:, -n_tested:])
    residuals, weights = np.ascontiguousarray(regression.residuals), np.ascontiguousarray(regression.weights)
    _skewnesses(np.ascontiguousarray(effects), residuals, weights, sparsity, groupings, found)
    return np.minimum(found, _MOST_SKEWNESS)


@kernel
def _skewnesses(
    effects: FloatArray,
    residuals: FloatArray,
    weights: FloatArray,
    sparsity: FloatArray,
    groupings: IntArray,
    out: FloatArray,
) -> None:
    size = effects.shape[1]
    means = np.empty((3, size))
    for outcome in range(len(out)):
        if not sparsity[outcome]:
            continue
        effect, residual, weight = effects[outcome], residuals[outcome], weights[outcome]
        squares, most = _TINY, max(_third_moment(effect, residual, weight), 0.0)
        for i in range(size):
            squares += weight[i] * effect[i] * effect[i]
        for codes in groupings:
            for i in range(size):
                means[0, i] = means[1, i] = means[2, i] = 0.0
            for i in range(size):
                if weight[i] > 0:
                    level = codes[i]
                    means[2, level] += weight[i]
                    means[0, level] += (effect[i] - means[0, level]) * weight[i] / means[2, level]
                    means[1, level] += (residual[i] - means[1, level]) * weight[i] / means[2, level]
            most = max(most, _third_moment(means[0], means[1], means[2]))
        out[outcome] = sparsity[outcome] * most / (squares * math.sqrt(squares))


@inner
def _third_moment(effect: FloatArray, residuals: FloatArray, weights: FloatArray) -> float:
    """Of the effect's product with independent draws of the null residuals, once these have an sd of 1."""
    effect_cubes = cubes = count = 0.0
    squares = _TINY
    for i in range(len(weights)):
        root = math.sqrt(weights[i])
        fitted, whole = root * effect[i], root * (effect[i] + residuals[i])
        effect_cubes, squares, cubes = effect_cubes + fitted**3, squares + whole**2, cubes + whole**3
        count += 1.0 if weights[i] > 0 else 0.0
    return effect_cubes * cubes / squares * math.sqrt(count / squares)


def shrinkage(squares: FloatArray, n_tested: int, df: FloatArray, skew: FloatArray) -> FloatArray:
    """The factor on t values with this sum of squares that makes up for the skewness.

    It acts on r, the effect over the sd that the null hypothesis implies. Far out, r² becomes
    r² / (1 + skew r / 3), which has the first term of Cornish and Fisher and a tail that is exponential.
    """
    r_squared = squares * (df + n_tested) / (df + squares)
    excess = skew * np.sqrt(r_squared) / 3 * r_squared / (r_squared + _ONSET**2)
    return np.asarray(1 / np.sqrt(1 + excess * (1 + squares / df)))
