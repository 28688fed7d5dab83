"""The compiled loops over outcomes. No outcome's numbers depend on which others share its block."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import inner, kernel
from outof.families.conway.solve import workspace
from outof.many.lattice import (
    ESTIMATE_VARIANCE,
    INFLATION,
    MASS,
    PENALTY,
    RUNG,
    THETA,
    Lattice,
    allow_for_outliers,
    lattice_for,
    lay,
    ratio_rungs,
)
from outof.many.newton import (
    MOVED,
    SHIFT,
    SUCCESSES,
    TRIALS,
    Model,
    Scratch,
    log_volume,
    maximise,
    scratch_for,
)
from outof.many.tails import limit, tail_areas

_UNDETERMINED = 1e5  # a variance that only an infinite or unidentified estimate has
_P_VALUE, _ESTIMATE, _LOWER, _UPPER, _VARIANCE, _THETA, _BLOCK_SD, _RUNGS = range(8)


class Block(NamedTuple):
    """Counts with a row an outcome, each with some successes and some failures."""

    successes: FloatArray
    trials: FloatArray
    mean: FloatArray  # of the samples' proportions

    @classmethod
    def of(cls, successes: FloatArray, trials: FloatArray) -> "Block":
        successes, trials = np.ascontiguousarray(successes), np.ascontiguousarray(trials)
        mean = (successes / np.maximum(trials, 1)).sum(axis=1) / (trials > 0).sum(axis=1)
        margin = 0.5 / trials.sum(axis=1)
        return cls(successes, trials, np.clip(mean, margin, 1 - margin))

    @property
    def variance(self) -> FloatArray:
        return self.mean * (1 - self.mean)


class Tests(NamedTuple):
    """An entry an outcome, in units of the model's last column. `theta` is NaN where a fit failed."""

    p_value: FloatArray
    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray
    variance: FloatArray  # of the last coefficient
    theta: FloatArray
    block_sd: FloatArray
    rungs: FloatArray  # the posterior probability of each of `ratio_rungs`
    coefficients: FloatArray  # large but finite where an estimate is infinite


def survey(
    model: Model, block: Block, cmb: bool, grid: FloatArray, moved: FloatArray, shifts: FloatArray
) -> FloatArray:
    """The Cox-Reid log-likelihood, (outcomes, grid), with dispersions of theta · `moved` + `shifts`.

    Blocks are taken as fixed, so that theta is judged from the variation within them alone.
    """
    model = model._replace(random=False)
    scratch, out = scratch_for(model), np.empty((len(block.mean), len(grid)))
    scratch.sheet[MOVED] = moved
    _survey(model, scratch, block, _starts(model, block), grid, shifts, out, workspace() if cmb else None)
    return out


def test(model: Model, block: Block, cmb: bool, priors: FloatArray, null: FloatArray, area: float) -> Tests:
    """Test that the last coefficients equal `null`. With one, and a tail `area`, find its limits too."""
    scratch, coefficients = scratch_for(model), _starts(model, block)
    scratch.sheet[MOVED] = 1.0
    ratios, work = ratio_rungs(model), workspace() if cmb else None
    out = np.zeros((len(block.mean), _RUNGS + len(ratios)))
    out[:, :_RUNGS] = np.nan
    _test(model, scratch, lattice_for(model), block, priors, ratios, null, area, coefficients, out, work)
    return Tests._make((*out.T[:_RUNGS], out[:, _RUNGS:], coefficients))


def _starts(model: Model, block: Block) -> FloatArray:
    """Coefficients that give every sample the outcome's mean."""
    logit, columns = special.logit(block.mean)[:, None], model.matrix
    fixed = logit * columns.mean(axis=0) - model.offset @ columns / len(columns)
    level = (logit - model.offset.mean() - fixed @ columns.mean(axis=0)[:, None]) * (not model.random)
    return np.hstack([fixed, level.repeat(model.n_blocks, axis=1)])


@inner
def _load(model: Model, sheet: FloatArray, block: Block, outcome: int) -> float:
    """Put an outcome on the sheet, and return its mu (1 − mu)."""
    typical: float = block.mean[outcome] * (1 - block.mean[outcome])
    shift = (1 - model.power) * math.log(typical)
    for i in range(sheet.shape[1]):
        sheet[SUCCESSES, i], sheet[TRIALS, i] = block.successes[outcome, i], block.trials[outcome, i]
        sheet[SHIFT, i] = shift
    return typical


@kernel
def _survey(
    model: Model,
    scratch: Scratch,
    block: Block,
    starts: FloatArray,
    grid: FloatArray,
    shifts: FloatArray,
    out: FloatArray,
    work: FloatArray | None,
) -> None:
    for outcome in range(len(out)):
        _load(model, scratch.sheet, block, outcome)
        at = starts[outcome]
        for i in range(shifts.shape[1]):
            scratch.sheet[SHIFT, i] += shifts[outcome, i]
        for point in range(len(grid)):
            value = maximise(model, scratch, at, model.matrix.shape[1], grid[point], 0.0, work)[0]
            out[outcome, point] = value + log_volume(model, scratch, 0.0)


@inner
def _average(lattice: Lattice, count: int, coefficients: FloatArray, out: FloatArray) -> float:
    """Turn MASS into probabilities and take the posterior means. Returns the last coefficient's variance."""
    nodes, best, total, variance = lattice.nodes, -math.inf, 0.0, 0.0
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
        out[_RUNGS + int(node[RUNG])] += node[MASS]
        out[_THETA] += node[MASS] * node[THETA]
        out[_BLOCK_SD] += node[MASS] / math.sqrt(node[PENALTY])
        variance += node[MASS] * math.log(node[ESTIMATE_VARIANCE] * node[INFLATION])
        for j in range(len(coefficients)):
            coefficients[j] += node[MASS] * lattice.full[index, j]
    return math.exp(variance)


@kernel
def _test(
    model: Model,
    scratch: Scratch,
    lattice: Lattice,
    block: Block,
    priors: FloatArray,
    ratios: FloatArray,
    null: FloatArray,
    area: float,
    coefficients: FloatArray,
    results: FloatArray,
    work: FloatArray | None,
) -> None:
    _, full, held = lattice
    last = model.matrix.shape[1] - 1
    reach = math.sqrt(max(-2 * math.log(area) - 3.2, 0.5))  # roughly the quantile of a t
    moving = np.empty((len(full) + 1, full.shape[1]))
    for outcome in range(len(results)):
        typical = _load(model, scratch.sheet, block, outcome)
        at, out = coefficients[outcome], results[outcome]
        for j in range(len(at)):
            full[0, j] = at[j]
            held[0, j] = null[j - last + model.tested - 1] if last - model.tested < j <= last else at[j]
        count = lay(model, scratch, lattice, priors[outcome], ratios, typical, work)
        if not count:
            continue
        variance = out[_VARIANCE] = _average(lattice, count, at, out)
        allow_for_outliers(model, scratch, lattice, count, at, out[_THETA], out[_BLOCK_SD] ** -2, work)
        p_value, below, above, statistic = tail_areas(model, lattice, count, null[-1])
        finite = variance < _UNDETERMINED
        out[_P_VALUE] = p_value if finite or statistic > 1e-5 else math.nan
        if model.tested > 1 or math.isnan(out[_P_VALUE]):
            continue
        out[_ESTIMATE] = at[last] if finite else math.copysign(math.inf, above - below)
        unit = min(math.sqrt(variance), 1.0)
        for side in range(-1, 2 if area > 0 else -1, 2):
            near, far, tested = side * out[_ESTIMATE], math.inf, side * null[-1]
            if near < math.inf:
                guess = (near if finite else tested) + reach * unit
                # The null value's own test bounds the search, so the interval agrees with the p-value.
                if (above if side > 0 else below) < area:
                    far = tested
                else:
                    near = max(near, tested)
                for index in range(count):
                    for j in range(len(at)):
                        moving[index, j] = full[index, j] if finite else held[index, j]
                far = limit(
                    model, scratch, lattice, count, moving, float(side), (near, far), guess, unit, area, work
                )
            out[_UPPER if side > 0 else _LOWER] = side * far
