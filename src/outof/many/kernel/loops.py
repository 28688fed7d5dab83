"""The compiled loops over outcomes. No outcome's numbers depend on which others share its batch."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray
from outof.compiled import inner, kernel
from outof.many.kernel.grid import (
    BLOCK_PRECISION,
    ESTIMATE_VARIANCE,
    LOG_F_INDEX,
    MASS,
    STATISTIC_INFLATION,
    THETA,
    DispersionGrid,
    allow_for_outliers,
    fill_grid,
    grid_for,
    log_f_nodes,
)
from outof.many.kernel.newton import (
    IS_VARIED,
    SHIFT,
    SUCCESSES,
    TRIALS,
    NewtonScratch,
    OutcomeDesign,
    log_volume,
    maximise,
    scratch_for,
)
from outof.many.kernel.rows import FamilyRows
from outof.many.kernel.tails import limit, tail_areas

_UNDETERMINED = 1e5  # a variance that only an infinite or unidentified estimate has
_NO_EVIDENCE = 1e-5  # with such a variance, a smaller statistic means unidentified and not infinite
# For usual tail areas, √(−2 log area − 3.2) is near a t quantile: 2.04 at 0.025. It is only a first guess.
_QUANTILE_OFFSET, _LEAST_SQUARED_QUANTILE = 3.2, 0.5
# The columns of the results, in the order of `OutcomeTests`.
_P_VALUE, _ESTIMATE, _LOWER, _UPPER, _VARIANCE, _THETA, _BLOCK_SD, _LOG_F_MASSES = range(8)


class OutcomeBatch(NamedTuple):
    """Counts with a row an outcome, each with some successes and some failures."""

    successes: FloatArray
    trials: FloatArray
    mean: FloatArray  # of the samples' proportions

    @classmethod
    def of(cls, successes: FloatArray, trials: FloatArray) -> "OutcomeBatch":
        successes, trials = np.ascontiguousarray(successes), np.ascontiguousarray(trials)
        mean = (successes / np.maximum(trials, 1)).sum(axis=1) / (trials > 0).sum(axis=1)
        margin = 0.5 / trials.sum(axis=1)
        return cls(successes, trials, np.clip(mean, margin, 1 - margin))

    @property
    def variance(self) -> FloatArray:
        """Of one trial: mu (1 − mu)."""
        return self.mean * (1 - self.mean)


class OutcomeTests(NamedTuple):
    """An entry an outcome, in units of the model's last column. `theta` is NaN where a fit failed."""

    p_value: FloatArray
    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray
    variance: FloatArray  # of the last coefficient
    theta: FloatArray  # the posterior mean of the dispersion
    block_sd: FloatArray  # that of the sd between random blocks
    log_f_masses: FloatArray  # the posterior probability of each of `log_f_nodes`
    coefficients: FloatArray  # large but finite where an estimate is infinite


def profile_dispersion(
    model: OutcomeDesign,
    batch: OutcomeBatch,
    family: FamilyRows,
    thetas: FloatArray,
    *,
    varied: BoolArray | bool = True,
    held: FloatArray | float = 0.0,
) -> FloatArray:
    """The Cox-Reid log-likelihood, (outcomes, thetas), as the dispersion runs over `thetas`.

    Samples that are not `varied` keep the dispersions in `held`, which is (outcomes, samples).
    Blocks are taken as fixed, so that theta is judged from the variation within them alone.
    """
    model = model._replace(random=False)
    scratch, out = scratch_for(model), np.empty((len(batch.mean), len(thetas)))
    scratch.by_sample[IS_VARIED] = varied
    shifts = np.ascontiguousarray(np.where(varied, np.zeros(batch.trials.shape), held))
    _profile_dispersion(model, scratch, batch, _starts(model, batch), thetas, shifts, out, family)
    return out


def test(
    model: OutcomeDesign,
    batch: OutcomeBatch,
    family: FamilyRows,
    priors: FloatArray,
    *,
    null: FloatArray | None = None,
    tail_area: float = 0.0,
) -> OutcomeTests:
    """Test that the last coefficients equal `null`, or zero. `priors` is from `SharedPriors.priors`.

    With one coefficient and a positive `tail_area`, also find the limits that leave that much in each tail.
    """
    null = np.zeros(model.n_tested) if null is None else null
    scratch, coefficients = scratch_for(model), _starts(model, batch)
    scratch.by_sample[IS_VARIED] = 1.0
    log_fs = log_f_nodes(model)
    out = np.zeros((len(batch.mean), _LOG_F_MASSES + len(log_fs)))
    out[:, :_LOG_F_MASSES] = np.nan
    _test(model, scratch, grid_for(model), batch, priors, log_fs, null, tail_area, coefficients, out, family)
    return OutcomeTests._make((*out.T[:_LOG_F_MASSES], out[:, _LOG_F_MASSES:], coefficients))


def _starts(model: OutcomeDesign, batch: OutcomeBatch) -> FloatArray:
    """Coefficients that give every sample the outcome's mean."""
    logit, columns = special.logit(batch.mean)[:, None], model.matrix
    fixed = logit * columns.mean(axis=0) - model.offset @ columns / len(columns)
    remainder = logit - model.offset.mean() - fixed @ columns.mean(axis=0)[:, None]
    block_effect = np.zeros_like(remainder) if model.random else remainder
    return np.hstack([fixed, block_effect.repeat(model.n_blocks, axis=1)])


@inner
def _load(model: OutcomeDesign, by_sample: FloatArray, batch: OutcomeBatch, outcome: int) -> float:
    """Put an outcome into `by_sample`, and return its mu (1 − mu)."""
    mean_variance: float = batch.mean[outcome] * (1 - batch.mean[outcome])
    shift = (1 - model.exponent) * math.log(mean_variance)  # so that theta means the same at either exponent
    for i in range(by_sample.shape[1]):
        by_sample[SUCCESSES, i], by_sample[TRIALS, i] = batch.successes[outcome, i], batch.trials[outcome, i]
        by_sample[SHIFT, i] = shift
    return mean_variance


@kernel
def _profile_dispersion(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    batch: OutcomeBatch,
    starts: FloatArray,
    thetas: FloatArray,
    shifts: FloatArray,
    out: FloatArray,
    family: FamilyRows,
) -> None:
    for outcome in range(len(out)):
        _load(model, scratch.by_sample, batch, outcome)
        at = starts[outcome]
        for i in range(shifts.shape[1]):
            scratch.by_sample[SHIFT, i] += shifts[outcome, i]
        for point in range(len(thetas)):
            value = maximise(model, scratch, at, model.matrix.shape[1], thetas[point], 0.0, family)[0]
            out[outcome, point] = value + log_volume(model, scratch, 0.0)


@inner
def _average(grid: DispersionGrid, count: int, coefficients: FloatArray, out: FloatArray) -> float:
    """Turn MASS into probabilities and take the posterior means.

    Returns the last coefficient's variance, as a geometric mean over the `count` nodes.
    """
    nodes, best, total, log_variance = grid.nodes, -math.inf, 0.0, 0.0
    for index in range(count):
        best = max(best, nodes[index, MASS])
    for index in range(count):
        nodes[index, MASS] = math.exp(nodes[index, MASS] - best)
        total += nodes[index, MASS]
    out[_THETA] = out[_BLOCK_SD] = 0.0
    for j in range(len(coefficients)):
        coefficients[j] = 0.0
    for index in range(count):
        node = nodes[index]
        node[MASS] /= total
        out[_LOG_F_MASSES + int(node[LOG_F_INDEX])] += node[MASS]
        out[_THETA] += node[MASS] * node[THETA]
        out[_BLOCK_SD] += node[MASS] / math.sqrt(node[BLOCK_PRECISION])
        log_variance += node[MASS] * math.log(node[ESTIMATE_VARIANCE] * node[STATISTIC_INFLATION])
        for j in range(len(coefficients)):
            coefficients[j] += node[MASS] * grid.full[index, j]
    return math.exp(log_variance)


@kernel
def _test(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    grid: DispersionGrid,
    batch: OutcomeBatch,
    priors: FloatArray,
    log_fs: FloatArray,
    null: FloatArray,
    tail_area: float,
    coefficients: FloatArray,
    results: FloatArray,
    family: FamilyRows,
) -> None:
    _, full, restricted = grid
    last = model.matrix.shape[1] - 1
    first_tested = last + 1 - model.n_tested
    quantile = math.sqrt(max(-2 * math.log(tail_area) - _QUANTILE_OFFSET, _LEAST_SQUARED_QUANTILE))
    starts = np.empty((len(full) + 1, full.shape[1]))
    for outcome in range(len(results)):
        mean_variance = _load(model, scratch.by_sample, batch, outcome)
        at, out = coefficients[outcome], results[outcome]
        for j in range(len(at)):
            full[0, j] = at[j]
            restricted[0, j] = null[j - first_tested] if first_tested <= j <= last else at[j]
        count = fill_grid(model, scratch, grid, priors[outcome], log_fs, mean_variance, family)
        if not count:
            continue
        variance = out[_VARIANCE] = _average(grid, count, at, out)
        allow_for_outliers(model, scratch, grid, count, at, out[_THETA], out[_BLOCK_SD] ** -2, family)
        p_value, below, above, statistic = tail_areas(model, grid, count, null[-1])
        finite = variance < _UNDETERMINED
        out[_P_VALUE] = p_value if finite or statistic > _NO_EVIDENCE else math.nan
        if model.n_tested > 1 or math.isnan(out[_P_VALUE]):
            continue
        out[_ESTIMATE] = at[last] if finite else math.copysign(math.inf, above - below)
        if tail_area == 0:
            continue
        unit = min(math.sqrt(variance), 1.0)
        for side in (-1, 1):
            # The limit lies between `near` and `far`. Values are times `side`, so that they grow outwards.
            near, far, null_value = side * out[_ESTIMATE], math.inf, side * null[-1]
            if near < math.inf:
                guess = (near if finite else null_value) + quantile * unit
                # The null value's own test bounds the search, so the interval agrees with the p-value.
                if (above if side > 0 else below) < tail_area:
                    far = null_value
                else:
                    near = max(near, null_value)
                for index in range(count):
                    for j in range(len(at)):
                        starts[index, j] = full[index, j] if finite else restricted[index, j]
                far = limit(
                    model,
                    scratch,
                    grid,
                    count,
                    starts,
                    float(side),
                    (near, far),
                    guess,
                    unit,
                    tail_area,
                    family,
                )
            out[_UPPER if side > 0 else _LOWER] = side * far
