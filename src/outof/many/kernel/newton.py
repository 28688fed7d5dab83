"""One outcome's mean coefficients at a given dispersion, by Newton's method.

The coefficients are those of `matrix`, then one for each block (a donor, say). The blocks are eliminated
first, so that their number costs no more than the samples do. `at` holds the current coefficients, and
`precision` is one over the variance between random blocks, or 0 for fixed ones.
"""

import math
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.compiled import inner
from outof.families.blocks import BLOCK
from outof.many.kernel.rows import (
    BATCH_SIZE,
    CURVATURE_AT,
    DISPERSION_AT,
    LOGIT_AT,
    LOGLIK_AT,
    N_AT,
    SCORE_AT,
    VARIANCE_AT,
    Y_AT,
    FamilyRows,
    fill_rows,
    working_weight,
)

# The rows of `by_sample`, which has a column a sample. A sample's dispersion is theta · IS_VARIED + SHIFT,
# where IS_VARIED is 1 or 0. VARIANCE is mu (1 − mu), and WEIGHT is the information about the sample's logit.
SUCCESSES, TRIALS, SHIFT, IS_VARIED, VARIANCE, SCORE, WEIGHT = range(7)

FLAT = 1e-8  # information, or a gain in log-likelihood, that counts as none
_CLOSE = 2e-3  # from this Newton decrement the quadratic model gives the maximum to about 1e-5,
_SHORT_STEP = 0.1  # provided that no logit moves further than this
_LONGEST_STEP = 4.0  # in logits; the quadratic model says nothing of points further off
_SAFE_DISCOUNT = 30  # a move that cannot overshoot may be about this many times as long
_MOST_STEPS = 100  # a fit that needs more is reported as failed
_LEAST_WEIGHT = 0.05  # times the size of its score, so that a convex row cannot lengthen the step
_LOGLIK_NOISE = 1e-7  # a relative fall that rounding can explain
_PIVOT_NOISE = 1e-13  # the same for a pivot, relative to its diagonal entry
RIDGE = 0.01  # information that is added to keep a logarithm or a ratio still where there is none
_NEGLIGIBLE_WEIGHT = 1e3 * FLAT  # a sample that is fitted at 0 or n, whose leverage is rounding noise


class OutcomeDesign(NamedTuple):
    matrix: FloatArray  # (samples, columns), orthogonal, with the tested columns last
    offset: FloatArray
    blocks: IntArray  # each sample's block
    n_blocks: int  # 0 if there are none
    random: bool  # whether the blocks' effects are normal draws
    n_tested: int  # how many columns the null hypothesis holds
    exponent: float  # the beta-binomial's 1 / phi is proportional to mu (1 − mu) to this power: ½ or 1


class NewtonScratch(NamedTuple):
    by_sample: FloatArray
    factor: FloatArray  # Cholesky factor of the information, once the blocks are eliminated
    cross: FloatArray  # (blocks, columns + 1): each block's weighted mean row, then its information
    step: FloatArray
    batch: FloatArray  # rows of BLOCK samples, flat so that the compiler knows how far apart they lie


@inner
def _evaluate(
    model: OutcomeDesign, scratch: NewtonScratch, at: FloatArray, theta: float, family: FamilyRows
) -> float:
    """The log-likelihood. Each sample's score and curvature go into `by_sample`."""
    matrix, by_sample, batch, total = model.matrix, scratch.by_sample, scratch.batch, 0.0
    samples, columns = matrix.shape
    for first in range(0, samples, BLOCK):
        size = min(BLOCK, samples - first)
        for i in range(first, first + size):
            logit = model.offset[i] + (at[columns + model.blocks[i]] if model.n_blocks else 0.0)
            for j in range(columns):
                logit += matrix[i, j] * at[j]
            batch[Y_AT + i - first], batch[N_AT + i - first] = by_sample[SUCCESSES, i], by_sample[TRIALS, i]
            batch[LOGIT_AT + i - first] = logit
            batch[DISPERSION_AT + i - first] = theta * by_sample[IS_VARIED, i] + by_sample[SHIFT, i]
        fill_rows(family, batch, size, model.exponent)
        for i in range(size):
            total += batch[LOGLIK_AT + i]
            score = by_sample[SCORE, first + i] = batch[SCORE_AT + i]
            by_sample[WEIGHT, first + i] = max(-batch[CURVATURE_AT + i], _LEAST_WEIGHT * abs(score))
            by_sample[VARIANCE, first + i] = batch[VARIANCE_AT + i]
    return total


@inner
def factorise(model: OutcomeDesign, scratch: NewtonScratch, precision: float) -> None:
    """Factor the information that the samples' weights give."""
    matrix, by_sample, factor, cross = model.matrix, scratch.by_sample, scratch.factor, scratch.cross
    samples, columns = matrix.shape
    for block in range(model.n_blocks):
        for j in range(columns):
            cross[block, j] = 0.0
        cross[block, columns] = precision + FLAT
    samples_in_blocks = samples if model.n_blocks else 0
    for i in range(samples_in_blocks):
        cross[model.blocks[i], columns] += by_sample[WEIGHT, i]
        for j in range(columns):
            cross[model.blocks[i], j] += by_sample[WEIGHT, i] * matrix[i, j]
    for block in range(model.n_blocks):
        for j in range(columns):
            cross[block, j] /= cross[block, columns]
    for j in range(columns):
        for k in range(j + 1):
            whole = 0.0
            for i in range(samples):
                whole += by_sample[WEIGHT, i] * matrix[i, j] * matrix[i, k]
            left = whole
            for block in range(model.n_blocks):
                left -= cross[block, columns] * cross[block, j] * cross[block, k]
            for earlier in range(k):
                left -= factor[j, earlier] * factor[k, earlier]
            factor[j, k] = left / factor[k, k] if k < j else math.sqrt(max(left, _PIVOT_NOISE * whole) + FLAT)


@inner
def _newton_step(
    model: OutcomeDesign, scratch: NewtonScratch, at: FloatArray, free: int, precision: float
) -> tuple[float, float, float]:
    """Fill `step`. Returns the decrement, the largest move of a logit, and the last column's score."""
    matrix, (by_sample, factor, cross, step, _) = model.matrix, scratch
    samples, columns = matrix.shape
    for block in range(model.n_blocks):
        step[columns + block] = -precision * at[columns + block]
    samples_in_blocks = samples if model.n_blocks else 0
    for i in range(samples_in_blocks):
        step[columns + model.blocks[i]] += by_sample[SCORE, i]
    decrement = slope = largest = 0.0
    for j in range(columns):
        slope = 0.0
        for i in range(samples):
            slope += by_sample[SCORE, i] * matrix[i, j]
        for block in range(model.n_blocks):
            slope -= cross[block, j] * step[columns + block]
        for k in range(j):
            slope -= factor[j, k] * step[k]
        step[j] = slope / factor[j, j] if j < free else 0.0
        decrement += step[j] * step[j]
    for j in range(free - 1, -1, -1):
        for k in range(j + 1, free):
            step[j] -= factor[k, j] * step[k]
        step[j] /= factor[j, j]
    for block in range(model.n_blocks):
        move = step[columns + block] / cross[block, columns]
        decrement += move * step[columns + block]
        for j in range(free):
            move -= cross[block, j] * step[j]
        step[columns + block] = move
    for i in range(samples):
        move = step[columns + model.blocks[i]] if model.n_blocks else 0.0
        for j in range(free):
            move += matrix[i, j] * step[j]
        # Moving towards a count of 0 or n cannot overshoot, and under separation there is a long way to go.
        safe = by_sample[SUCCESSES, i] == (0.0 if move < 0 else by_sample[TRIALS, i])
        move = min(abs(move), 1 + abs(move) / _SAFE_DISCOUNT) if safe else abs(move)
        largest = max(largest, move if by_sample[TRIALS, i] else 0.0)
    return decrement, largest, slope


@inner
def maximise(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    at: FloatArray,
    free: int,
    theta: float,
    precision: float,
    family: FamilyRows,
) -> tuple[float, float]:
    """Move the first `free` columns' and the blocks' coefficients to the penalised maximum.

    Returns it (NaN if it was not reached), and its slope in the last column's coefficient. A coefficient
    whose estimate is infinite stops where nothing more is to be gained.
    """
    step, previous, length = scratch.step, -math.inf, 0.0
    for _ in range(_MOST_STEPS):
        value = _evaluate(model, scratch, at, theta, family)
        for j in range(model.matrix.shape[1], len(at)):
            value -= 0.5 * precision * at[j] * at[j]
        if length > 0 and not value > previous - _LOGLIK_NOISE * (1 + abs(previous)):
            length /= 2
            for j in range(len(at)):
                at[j] -= length * step[j]
            continue
        factorise(model, scratch, precision)
        decrement, largest, slope = _newton_step(model, scratch, at, free, precision)
        if decrement < FLAT and largest > _SHORT_STEP:
            return value, slope
        previous, length = value, min(1.0, _LONGEST_STEP / largest)
        for j in range(len(at)):
            at[j] += length * step[j]
        if decrement < _CLOSE and largest <= _SHORT_STEP:
            return value + decrement / 2, slope
    return math.nan, math.nan


@inner
def log_volume(model: OutcomeDesign, scratch: NewtonScratch, precision: float) -> float:
    """The adjustment −½ log det J of Cox and Reid (1987), at the last fit."""
    columns, total = model.matrix.shape[1], 0.0
    for j in range(columns):
        total += math.log(scratch.factor[j, j] ** 2 + RIDGE)
    for block in range(model.n_blocks):
        information = scratch.cross[block, columns]
        total += math.log(information / precision if model.random else information + RIDGE)
    return -0.5 * total


@inner
def bartlett_factor(
    model: OutcomeDesign, scratch: NewtonScratch, theta: float, precision: float, family: FamilyRows
) -> float:
    """The factor of Bartlett (1937) for the likelihood ratio at the last (null) fit.

    It is 1 + Σ (h₁² − h₀²) / w / 4q, for the leverages h of the full and null designs and q tested columns,
    which matters when counts are small.
    """
    matrix, (by_sample, factor, cross, solved, _) = model.matrix, scratch
    samples, columns = matrix.shape
    for i in range(samples):
        dispersion = theta + by_sample[SHIFT, i]
        by_sample[WEIGHT, i] = working_weight(
            family, by_sample[TRIALS, i], by_sample[VARIANCE, i], dispersion, model.exponent
        )
    factorise(model, scratch, precision)
    total = 0.0
    for i in range(samples):
        null = 1 / cross[model.blocks[i], columns] if model.n_blocks else 0.0
        extra = 0.0
        for j in range(columns):
            left = matrix[i, j] - (cross[model.blocks[i], j] if model.n_blocks else 0.0)
            for k in range(j):
                left -= factor[j, k] * solved[k]
            solved[j] = left / factor[j, j]
            if j < columns - model.n_tested:
                null += solved[j] ** 2
            else:
                extra += solved[j] ** 2
        if by_sample[WEIGHT, i] > _NEGLIGIBLE_WEIGHT:
            total += by_sample[WEIGHT, i] * extra * (2 * null + extra)
    return 1 + total / (4 * model.n_tested)


def scratch_for(model: OutcomeDesign) -> NewtonScratch:
    samples, columns = model.matrix.shape
    return NewtonScratch(
        by_sample=np.zeros((WEIGHT + 1, samples)),
        factor=np.zeros((columns, columns)),
        cross=np.zeros((model.n_blocks, columns + 1)),
        step=np.zeros(columns + model.n_blocks),
        batch=np.zeros(BATCH_SIZE),
    )
