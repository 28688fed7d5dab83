"""The compiled loops over outcomes: the beta-binomial fit, and the robust regression of its scores."""

import math
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.compiled import inner, kernel, vectorised
from outof.families.betabinomial import betabinomial_row
from outof.families.special import clipped, exp, expit_pair, log_ratio

USUAL_THETA, _THETA_PRECISION = math.log(0.25), 0.25  # a weak normal prior, which keeps theta finite
_LARGEST_LOGIT = 60.0  # no count can tell a larger one from it
_ALIASED = 1e-18  # the share of its sum of squares that a column keeps if it repeats earlier ones
_LONGEST_STEP, _LONGEST_THETA_STEP = 3.0, 1.5
_THETA_WEIGHT = 0.05  # in the test of convergence; theta moves only the weights, so it need not be exact
_FULL_STEPS, _MOST_STEPS = 25, 300  # a fit that needs more than the first may be circling, so it is damped
_ROBUST_STEPS = 3  # from least squares; the test allows for what they leave undone
_LEAST_SLOPE = 0.7  # keeps those steps from overshooting in a small group
_FULL_SAY = 0.5  # a sample with this share of the typical weight counts in full towards the variance
_BLUNT = 1e-6  # a bound this far away is none, and would only bring rounding error
_TINY = 1e-300

# The rows of an outcome's scores: the working residual on the logit scale, its weight, the share of its
# variance that is not binomial, the binomial information n v, and log v.
RESIDUAL, WEIGHT, RELIABILITY, INFORMATION, LOG_V, _THETA_SCORE, _THETA_CURVATURE, SCORE_ROWS = range(8)
# The columns of a regression's summary: the residual variance, its degrees of freedom, the part of it that
# binomial sampling gives, and the mean weight.
VARIANCE, DF, SAMPLING, MEAN_WEIGHT, SUMMARY_COLUMNS = range(5)


class LinearDesign(NamedTuple):
    """Orthogonal columns of mean square 1, of which the last are tested.

    Each column is followed by its row of the identity matrix. So any combination of the columns carries its
    own coefficients along, after its values in the samples.
    """

    columns: FloatArray  # (columns, samples + columns)
    offset: FloatArray
    blocks: IntArray  # each sample's block, whose mean the regression removes; empty if there are none

    @property
    def matrix(self) -> FloatArray:
        return self.columns[:, : len(self.offset)].T


@vectorised
def _dot(first: FloatArray, second: FloatArray, weights: FloatArray) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * first[i] * second[i]
    return total


@inner
def _remove(basis: FloatArray, count: int, weights: FloatArray, values: FloatArray) -> None:
    """Take the first `count` rows of an orthonormal basis out of the values."""
    for j in range(count):
        size = _dot(basis[j], values, weights)
        for i in range(len(values)):
            values[i] -= size * basis[j, i]


@inner
def _centre(blocks: IntArray, weights: FloatArray, values: FloatArray, sums: FloatArray) -> None:
    """Take each block's mean out of the values. `sums` ends with each block's weight in its second row."""
    for block in blocks:
        sums[0, block], sums[1, block] = 0.0, _TINY
    for i in range(len(blocks)):
        sums[0, blocks[i]] += weights[i] * values[i]
        sums[1, blocks[i]] += weights[i]
    for i in range(len(blocks)):
        values[i] -= sums[0, blocks[i]] / sums[1, blocks[i]]


@inner
def _orthonormalise(
    columns: FloatArray,
    count: int,
    blocks: IntArray,
    weights: FloatArray,
    basis: FloatArray,
    leverages: FloatArray,
    sums: FloatArray,
) -> None:
    """Gram-Schmidt on the first `count` columns, under the weights. One that adds nothing becomes zero."""
    for i in range(len(leverages)):
        leverages[i] = 0.0
    for j in range(count):
        row = basis[j]
        for i in range(len(row)):
            row[i] = columns[j, i]
        before = _dot(row, row, weights)
        _centre(blocks, weights, row, sums)
        _remove(basis, j, weights, row)
        after = _dot(row, row, weights)
        scale = 1 / math.sqrt(after) if after > _ALIASED * before else 0.0
        for i in range(len(row)):
            row[i] *= scale
        for i in range(len(leverages)):
            leverages[i] += weights[i] * row[i] * row[i]
    for i in range(len(blocks)):
        leverages[i] += weights[i] / sums[1, blocks[i]]


@inner
def _score(y: FloatArray, n: FloatArray, logits: FloatArray, theta: float, out: FloatArray) -> None:
    """The mean's score is taken at fixed phi. That is close to a shrunken logit, and follows no outlier."""
    spread = exp(theta)
    for i in range(len(y)):
        logit = clipped(logits[i], -_LARGEST_LOGIT, _LARGEST_LOGIT)[0]
        mu, rest = expit_pair(logit)
        v = mu * rest
        out[LOG_V, i] = log_v = log_ratio(v, 1.0, v - 1)[0]
        jet = betabinomial_row(y[i], n[i], 0.0, logit, -theta - log_v)
        sampled = 1 / (1 + n[i] * v * spread)  # phi / (n + phi)
        weight = n[i] * v * (1 + v * spread) * sampled
        out[RESIDUAL, i], out[WEIGHT, i] = jet[1] / (weight + _TINY), weight
        out[RELIABILITY, i] = (n[i] - 1) * v * spread * sampled if n[i] > 0 else 0.0
        out[INFORMATION, i], out[_THETA_SCORE, i], out[_THETA_CURVATURE, i] = n[i] * v, -jet[2], -jet[5]


@kernel
def fit_scores(
    design: LinearDesign,
    free: int,
    successes: FloatArray,
    trials: FloatArray,
    ceilings: FloatArray,
    tolerance: float,
    coefficients: FloatArray,
    thetas: FloatArray,
    scores: FloatArray,
) -> None:
    """Fit the first `free` coefficients and theta in place, and write the scores. A failed theta is NaN.

    The coefficients take Fisher scoring, and theta Newton's method on the likelihood of Cox and Reid (1987).
    `tolerance` is in squared standard errors.
    """
    columns, size = design.columns, len(design.offset)
    basis, vectors = np.empty(columns.shape), np.empty((3, columns.shape[1]))
    logits, leverages, left = vectors[0, :size], vectors[1, :size], vectors[2]
    for outcome in range(len(successes)):
        y, n, beta, rows = successes[outcome], trials[outcome], coefficients[outcome], scores[outcome]
        theta, thetas[outcome] = min(thetas[outcome], ceilings[outcome]), math.nan
        for iteration in range(_MOST_STEPS):
            for i in range(size):
                logits[i] = design.offset[i]
            for j in range(len(beta)):
                for i in range(size):
                    logits[i] += beta[j] * columns[j, i]
            _score(y, n, logits, theta, rows)
            _orthonormalise(columns, free, design.blocks[:0], rows[WEIGHT], basis, leverages, vectors)
            for i in range(len(left)):
                left[i] = rows[RESIDUAL, i] if i < size else 0.0
            _remove(basis, free, rows[WEIGHT], left)
            change = longest = curvature = least_curvature = 0.0
            slope = (USUAL_THETA - theta) * _THETA_PRECISION
            for i in range(size):
                step = rows[RESIDUAL, i] - left[i]
                change += rows[WEIGHT, i] * step * step
                if (y[i] > 0) if step < 0 else (y[i] < n[i]):  # else the sample can only gain by a long step
                    longest = max(longest, abs(step))
                slope += rows[_THETA_SCORE, i] + rows[RELIABILITY, i] * leverages[i] / 2
                curvature += rows[_THETA_CURVATURE, i]
                least_curvature += rows[RELIABILITY, i] * rows[RELIABILITY, i] / 4
            move = slope / (max(curvature, least_curvature) + _THETA_PRECISION)
            move = max(min(min(move, _LONGEST_THETA_STEP), ceilings[outcome] - theta), -_LONGEST_THETA_STEP)
            if change + _THETA_WEIGHT * move * move < tolerance:
                thetas[outcome] = theta
                break
            damping = min(1.0, (_FULL_STEPS / (iteration + 1)) ** 1.5)
            theta += damping * move
            for j in range(free):
                beta[j] -= damping * min(1.0, _LONGEST_STEP / longest) * left[size + j]


@inner
def _bound(residuals: FloatArray, sharpness: FloatArray, weights: FloatArray, out: FloatArray) -> float:
    """Write tanh(sharpness · residual) / sharpness, and return the weighted sum of 1 − its slope."""
    for i in range(len(weights)):
        out[i] = 1 - 2 / (1 + exp(2 * sharpness[i] * residuals[i]))
    flattening = _dot(out, out, weights)
    for i in range(len(weights)):
        out[i] = out[i] / sharpness[i] if sharpness[i] > _BLUNT else residuals[i]
    for i in range(len(weights), len(out)):
        out[i] = 0.0
    return flattening


@kernel
def regress_scores(
    design: LinearDesign,
    free: int,
    robustness: float,
    caution: FloatArray,
    scores: FloatArray,
    bases: FloatArray,
    coordinates: FloatArray,
    residuals: FloatArray,
    leverages: FloatArray,
    summaries: FloatArray,
) -> None:
    """Bound the scores about their fit on the first `free` columns, and regress them on all the columns.

    Under weights of mean 1, this writes an orthonormal basis, the bounded scores' coordinates in it, and
    their residuals, which are followed by minus the whole fit's coefficients. With a `caution` of 1, only the
    part of a score that is not binomial is bounded.
    """
    columns, blocks, size = design.columns, design.blocks, len(design.offset)
    vectors, sums = np.empty((4, columns.shape[1])), np.empty((2, size))
    weights, sharpness, bounded, left = vectors[0, :size], vectors[1, :size], vectors[2], vectors[3]
    for outcome in range(len(scores)):
        rows, basis, residual = scores[outcome], bases[outcome], residuals[outcome]
        mean = present = 0.0
        for i in range(size):
            mean += rows[WEIGHT, i] / size
            present += 1.0 if rows[WEIGHT, i] > 0 else 0.0
        for i in range(len(residual)):
            residual[i] = rows[RESIDUAL, i] if i < size else 0.0
        for i in range(size):
            weights[i] = rows[WEIGHT, i] / mean * present / size
        _orthonormalise(columns, len(columns), blocks, weights, basis, leverages[outcome], sums)
        _centre(blocks, weights, residual, sums)
        _remove(basis, free, weights, residual)
        if robustness:
            scale = robustness / math.sqrt(_dot(residual, residual, weights) / present + _TINY)
            for i in range(size):
                share = 1 - caution[outcome] * (1 - rows[RELIABILITY, i])
                sharpness[i] = scale * share * math.sqrt(weights[i])
            for step in range(_ROBUST_STEPS + 1):
                slope = 1 - _bound(residual, sharpness, weights, bounded) / present
                if step == _ROBUST_STEPS:
                    for i in range(size):
                        residual[i] = bounded[i] / slope
                    break
                for i in range(len(left)):
                    left[i] = bounded[i]
                _centre(blocks, weights, left, sums)
                _remove(basis, free, weights, left)
                for i in range(len(left)):
                    residual[i] -= (bounded[i] - left[i]) / max(slope, _LEAST_SLOPE)
            _centre(blocks, weights, residual, sums)
        for j in range(len(columns)):
            coordinates[outcome, j] = _dot(basis[j], residual, weights)
        _remove(basis, len(columns), weights, residual)
        _summarise(rows, weights, residual, leverages[outcome], summaries[outcome])
        summaries[outcome, MEAN_WEIGHT] = mean * size / present


@inner
def _summarise(
    rows: FloatArray, weights: FloatArray, residuals: FloatArray, leverages: FloatArray, out: FloatArray
) -> None:
    """Samples that say little are discounted, with the degrees of freedom of Satterthwaite (1946)."""
    total = squares = 0.0
    for weight in weights:
        total, squares = total + weight, squares + weight * weight
    variance = sampling = count = 0.0
    first = second = _TINY
    for i in range(len(weights)):
        say = min(1.0, weights[i] * total / (squares * _FULL_SAY))
        spare = say * max(1 - leverages[i], 0.0)
        first, second = first + spare, second + say * spare
        variance += say * weights[i] * residuals[i] * residuals[i]
        sampling += say * weights[i] / (rows[INFORMATION, i] + _TINY)
        count += say
    out[VARIANCE], out[DF], out[SAMPLING] = variance / first, first * first / second, sampling / count
