"""One outcome's mean coefficients at a given dispersion, by Newton's method.

The dispersion is theta = −log nu for the CMB. For the beta-binomial it follows the mean: with
v = mu (1 − mu), 1 / phi = exp(theta + shift) · v^power. Wherever `work` is passed, it is the CMB's workspace,
or None for the beta-binomial: each family is then compiled only when it is used.

The coefficients are those of `matrix`, then one for each block (a donor, say). The blocks are eliminated
first, so that their number costs no more than the samples do.
"""

import math
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.compiled import inner
from outof.families.betabinomial import betabinomial_row
from outof.families.blocks import BLOCK
from outof.families.conway.derivatives import conway_row
from outof.families.special import expit_pair, log_ratio

# The rows of the `sheet`, which has a column a sample. A sample's dispersion is theta · MOVED + SHIFT.
SUCCESSES, TRIALS, SHIFT, MOVED, VARIANCE, SCORE, WEIGHT = range(7)

FLAT = 1e-8  # information, or a gain in log-likelihood, that counts as none
_CLOSE = 2e-3  # from this Newton decrement the quadratic model gives the maximum to about 1e-5
_LONGEST_STEP = 4.0
_MOST_STEPS = 100


class Model(NamedTuple):
    matrix: FloatArray  # (samples, columns), orthogonal, with the tested columns last
    offset: FloatArray
    blocks: IntArray  # each sample's block
    n_blocks: int  # 0 if there are none
    random: bool  # whether the blocks' effects are normal draws
    tested: int
    power: float  # ½ or 1


class Scratch(NamedTuple):
    sheet: FloatArray
    factor: FloatArray  # Cholesky factor of the information, once the blocks are eliminated
    cross: FloatArray  # (blocks, columns + 1): each block's weighted mean row, then its information
    step: FloatArray
    batch: FloatArray  # rows of BLOCK samples, flat so that the compiler knows how far apart they lie


@inner
def _fill(batch: FloatArray, size: int, power: float, work: FloatArray | None) -> None:
    """From y, n, logit and dispersion, to the log-likelihood (up to a constant), score, curvature and v."""
    for i in range(size):
        y, n, logit, dispersion = batch[i], batch[BLOCK + i], batch[2 * BLOCK + i], batch[3 * BLOCK + i]
        mu, rest = expit_pair(logit)
        v = mu * rest
        if work is None:
            jet = betabinomial_row(y, n, 0.0, logit, -dispersion - power * log_ratio(v, 1.0, v - 1)[0])
            drift = power * (mu - rest)  # ∂ log phi / ∂ logit
            score = jet[1] + drift * jet[2]
            bend = jet[3] + drift * (2 * jet[4] + drift * jet[5]) + 2 * power * v * jet[2]
        else:
            jet = conway_row(y, n, logit, math.exp(-dispersion), work)
            score, bend = jet[1], jet[3]
        batch[4 * BLOCK + i], batch[5 * BLOCK + i] = jet[0], score
        batch[6 * BLOCK + i], batch[7 * BLOCK + i] = bend, v


@inner
def _evaluate(model: Model, scratch: Scratch, at: FloatArray, theta: float, work: FloatArray | None) -> float:
    """The log-likelihood. Each sample's score and curvature go on the sheet."""
    matrix, sheet, batch, total = model.matrix, scratch.sheet, scratch.batch, 0.0
    samples, columns = matrix.shape
    for first in range(0, samples, BLOCK):
        size = min(BLOCK, samples - first)
        for i in range(first, first + size):
            logit = model.offset[i] + (at[columns + model.blocks[i]] if model.n_blocks else 0.0)
            for j in range(columns):
                logit += matrix[i, j] * at[j]
            batch[i - first], batch[BLOCK + i - first] = sheet[SUCCESSES, i], sheet[TRIALS, i]
            batch[2 * BLOCK + i - first] = logit
            batch[3 * BLOCK + i - first] = theta * sheet[MOVED, i] + sheet[SHIFT, i]
        # Vector instructions take four samples at a time, and a remainder would cost more than padding does.
        _fill(batch, (size + 3) // 4 * 4 if work is None else size, model.power, work)
        for i in range(size):
            total += batch[4 * BLOCK + i]
            score = sheet[SCORE, first + i] = batch[5 * BLOCK + i]
            # A sample whose log-likelihood is convex must not lengthen the step.
            sheet[WEIGHT, first + i] = max(-batch[6 * BLOCK + i], 0.05 * abs(score))
            sheet[VARIANCE, first + i] = batch[7 * BLOCK + i]
    return total


@inner
def factorise(model: Model, scratch: Scratch, penalty: float) -> None:
    """Factor the information that the sheet's weights give. `penalty` is the blocks' prior precision."""
    matrix, sheet, factor, cross = model.matrix, scratch.sheet, scratch.factor, scratch.cross
    samples, columns = matrix.shape
    for block in range(model.n_blocks):
        for j in range(columns):
            cross[block, j] = 0.0
        cross[block, columns] = penalty + FLAT
    for i in range(samples if model.n_blocks else 0):
        cross[model.blocks[i], columns] += sheet[WEIGHT, i]
        for j in range(columns):
            cross[model.blocks[i], j] += sheet[WEIGHT, i] * matrix[i, j]
    for block in range(model.n_blocks):
        for j in range(columns):
            cross[block, j] /= cross[block, columns]
    for j in range(columns):
        for k in range(j + 1):
            whole = 0.0
            for i in range(samples):
                whole += sheet[WEIGHT, i] * matrix[i, j] * matrix[i, k]
            left = whole
            for block in range(model.n_blocks):
                left -= cross[block, columns] * cross[block, j] * cross[block, k]
            for earlier in range(k):
                left -= factor[j, earlier] * factor[k, earlier]
            factor[j, k] = left / factor[k, k] if k < j else math.sqrt(max(left, 1e-13 * whole) + FLAT)


@inner
def _newton_step(
    model: Model, scratch: Scratch, at: FloatArray, free: int, penalty: float
) -> tuple[float, float, float]:
    """Fill `step`. Returns the decrement, the largest move of a logit, and the last column's score."""
    matrix, (sheet, factor, cross, step, _) = model.matrix, scratch
    samples, columns = matrix.shape
    for block in range(model.n_blocks):
        step[columns + block] = -penalty * at[columns + block]
    for i in range(samples if model.n_blocks else 0):
        step[columns + model.blocks[i]] += sheet[SCORE, i]
    decrement = slope = largest = 0.0
    for j in range(columns):
        slope = 0.0
        for i in range(samples):
            slope += sheet[SCORE, i] * matrix[i, j]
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
        safe = sheet[SUCCESSES, i] == (0.0 if move < 0 else sheet[TRIALS, i])
        move = min(abs(move), 1 + abs(move) / 30) if safe else abs(move)
        largest = max(largest, move if sheet[TRIALS, i] else 0.0)
    return decrement, largest, slope


@inner
def maximise(
    model: Model,
    scratch: Scratch,
    at: FloatArray,
    free: int,
    theta: float,
    penalty: float,
    work: FloatArray | None,
) -> tuple[float, float]:
    """Move the first `free` columns' and the blocks' coefficients to the penalised maximum.

    Returns it (NaN if it was not reached), and its slope in the last column's coefficient. A coefficient
    whose estimate is infinite stops where nothing more is to be gained.
    """
    step, previous, length = scratch.step, -math.inf, 0.0
    for _ in range(_MOST_STEPS):
        value = _evaluate(model, scratch, at, theta, work)
        for j in range(model.matrix.shape[1], len(at)):
            value -= 0.5 * penalty * at[j] * at[j]
        if length > 0 and not value > previous - 1e-7 * (1 + abs(previous)):
            length /= 2
            for j in range(len(at)):
                at[j] -= length * step[j]
            continue
        factorise(model, scratch, penalty)
        decrement, largest, slope = _newton_step(model, scratch, at, free, penalty)
        if decrement < FLAT and largest > 0.1:
            return value, slope
        previous, length = value, min(1.0, _LONGEST_STEP / largest)
        for j in range(len(at)):
            at[j] += length * step[j]
        if decrement < _CLOSE and largest <= 0.1:
            return value + decrement / 2, slope
    return math.nan, math.nan


@inner
def log_volume(model: Model, scratch: Scratch, penalty: float) -> float:
    """Cox and Reid's −½ log det J at the last fit. The ridge holds it still where an estimate is infinite."""
    columns, total = model.matrix.shape[1], 0.0
    for j in range(columns):
        total += math.log(scratch.factor[j, j] ** 2 + 0.01)
    for block in range(model.n_blocks):
        information = scratch.cross[block, columns]
        total += math.log(information / penalty if model.random else information + 0.01)
    return -0.5 * total


@inner
def working_weight(n: float, v: float, dispersion: float, power: float, work: FloatArray | None) -> float:
    """One over the variance of a sample's logit."""
    if work is None:
        spread = math.exp(dispersion) * (v if power == 1 else math.sqrt(v))  # 1 / phi
        return n * v * (1 + spread) / (1 + n * spread)
    return n * v / min(math.exp(dispersion), 1 + n * v)  # no CMB is more variable than a geometric


@inner
def inflation(model: Model, scratch: Scratch, theta: float, penalty: float, work: FloatArray | None) -> float:
    """Bartlett's factor for the likelihood ratio at the last (null) fit, which matters when counts are small.

    It is 1 + Σ (h₁² − h₀²) / w / 4q, for the leverages h of the full and null designs and q tested columns.
    """
    matrix, (sheet, factor, cross, solved, _) = model.matrix, scratch
    samples, columns = matrix.shape
    for i in range(samples):
        dispersion = theta + sheet[SHIFT, i]
        sheet[WEIGHT, i] = working_weight(sheet[TRIALS, i], sheet[VARIANCE, i], dispersion, model.power, work)
    factorise(model, scratch, penalty)
    total = 0.0
    for i in range(samples):
        null, extra = 1 / cross[model.blocks[i], columns] if model.n_blocks else 0.0, 0.0
        for j in range(columns):
            left = matrix[i, j] - (cross[model.blocks[i], j] if model.n_blocks else 0.0)
            for k in range(j):
                left -= factor[j, k] * solved[k]
            solved[j] = left / factor[j, j]
            if j < columns - model.tested:
                null += solved[j] ** 2
            else:
                extra += solved[j] ** 2
        if sheet[WEIGHT, i] > 1e3 * FLAT:
            total += sheet[WEIGHT, i] * extra * (2 * null + extra)
    return 1 + total / (4 * model.tested)


def scratch_for(model: Model) -> Scratch:
    samples, columns = model.matrix.shape
    return Scratch(
        np.zeros((WEIGHT + 1, samples)),
        np.zeros((columns, columns)),
        np.zeros((model.n_blocks, columns + 1)),
        np.zeros(columns + model.n_blocks),
        np.zeros(8 * BLOCK),
    )
