"""The posterior of one outcome's dispersion, as weights on a lattice, with the likelihood ratio at each node.

The lattice runs over theta and, with random blocks, over the `ratio` log(1 + the blocks' variance / the
variance of a block's mean), which is the log F ratio of a balanced analysis of variance.
"""

import math
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import inner
from outof.many.newton import (
    SCORE,
    SHIFT,
    TRIALS,
    WEIGHT,
    Model,
    Scratch,
    inflation,
    log_volume,
    maximise,
    working_weight,
)

# The columns of `Lattice.nodes`.
THETA, RUNG, PENALTY, MASS, LOGLIK, ESTIMATE_VARIANCE, STATISTIC, INFLATION = range(8)

_DEPTH = 7.5  # nodes are laid until their log-weight is this far below the largest
_LARGEST_RATIO = 14.0
_MOST_NODES = 4096
_MOST_IN_A_WALK = 150
_SPACING = 1.4  # in posterior sds; the trapezoid rule then errs by 1e-4
_FEW_DF = 16


class Lattice(NamedTuple):
    nodes: FloatArray
    full: FloatArray  # the coefficients at each node
    held: FloatArray  # the same, with the tested ones held at their null values


def lattice_for(model: Model) -> Lattice:
    size = _MOST_NODES if model.random else 2 * _MOST_IN_A_WALK
    width = model.matrix.shape[1] + model.n_blocks
    return Lattice(np.empty((size, INFLATION + 1)), np.empty((size, width)), np.empty((size, width)))


def ratio_rungs(model: Model) -> FloatArray:
    """The values of the ratio on the lattice."""
    if not model.random:
        return np.zeros(1)
    return np.arange(0.0, _LARGEST_RATIO, np.clip(2 / math.sqrt(model.n_blocks), 0.1, 0.45))


@inner
def _penalty(
    model: Model, sheet: FloatArray, typical: float, theta: float, ratio: float, work: FloatArray | None
) -> float:
    """One over the blocks' variance. `typical` is mu (1 − mu) for the outcome as a whole."""
    if not model.random:
        return 0.0
    total = 0.0
    for i in range(sheet.shape[1]):
        total += working_weight(sheet[TRIALS, i], typical, theta + sheet[SHIFT, i], model.power, work)
    return total / model.n_blocks / max(math.expm1(ratio), 1e-6)


@inner
def _log_prior(theta: float, prior: FloatArray) -> float:
    """Student's t, with a centre, a scale and degrees of freedom."""
    return float(-0.5 * (prior[2] + 1) * math.log1p(((theta - prior[0]) / prior[1]) ** 2 / prior[2]))


@inner
def _summit(
    model: Model,
    scratch: Scratch,
    at: FloatArray,
    prior: FloatArray,
    typical: float,
    ratio: float,
    theta: float,
    spacing: float,
    work: FloatArray | None,
) -> tuple[float, float]:
    """Roughly the posterior mode of theta, and a spacing that resolves the peak, by successive parabolas."""
    for _ in range(30):
        low = middle = high = 0.0
        for side in range(-1, 2):
            place = theta + side * spacing
            penalty = _penalty(model, scratch.sheet, typical, place, ratio, work)
            height = maximise(model, scratch, at, model.matrix.shape[1], place, penalty, work)[0]
            low, middle = middle, high
            high = height + log_volume(model, scratch, penalty) + _log_prior(place, prior)
        bend = 2 * middle - low - high
        if math.isnan(bend):
            break
        move = min(max((high - low) / (2 * max(bend, 1e-3)), -2.0), 2.0)
        theta += move * spacing
        if abs(move) < 1:
            if bend < 1.3 * _SPACING**2:
                break
            spacing *= _SPACING / math.sqrt(bend)
    return theta, spacing


@inner
def _observed(sheet: FloatArray) -> int:
    count = 0
    for i in range(sheet.shape[1]):
        count += sheet[TRIALS, i] > 0
    return count


@inner
def allow_for_outliers(
    model: Model,
    scratch: Scratch,
    lattice: Lattice,
    count: int,
    at: FloatArray,
    theta: float,
    penalty: float,
    work: FloatArray | None,
) -> None:
    """Divide the likelihood ratios by the scores' variance over their information, if that is above 1.

    Real tails are often heavier than the family's. Only many samples can show it, so the factor is phased in.
    """
    sheet, columns = scratch.sheet, model.matrix.shape[1]
    spare = _observed(sheet) - columns
    if spare <= _FEW_DF or math.isnan(maximise(model, scratch, at, columns, theta, penalty, work)[0]):
        return
    squares = information = 0.0
    for i in range(sheet.shape[1]):
        squares, information = squares + sheet[SCORE, i] ** 2, information + sheet[WEIGHT, i]
    excess = squares * (1 + columns / spare) / (information + 0.01) - 1
    factor = 1 + max(excess, 0.0) * (1 - _FEW_DF / spare)
    for index in range(count):
        lattice.nodes[index, INFLATION] *= factor
        lattice.nodes[index, STATISTIC] /= factor


@inner
def _guess(solutions: FloatArray, node: int, last: int, before: int) -> None:
    """Start a node on the line through two earlier ones."""
    for j in range(solutions.shape[1]):
        change = solutions[last, j] - solutions[before, j]
        solutions[node, j] = solutions[last, j] + (change if abs(change) < 0.5 else 0.0)


@inner
def lay(
    model: Model,
    scratch: Scratch,
    lattice: Lattice,
    prior: FloatArray,
    ratios: FloatArray,
    typical: float,
    work: FloatArray | None,
) -> int:
    """Fit the full and the null model on the lattice, from the starts in its first row.

    `prior` is theta's centre, scale and degrees of freedom, then the log-probability of each of `ratios`.
    Returns the number of nodes, or 0 if a fit failed. MASS is a log-weight. A small p-value comes from large
    dispersions, so each walk goes on until the weight has died away under the null model too.
    """
    nodes, full, held = lattice
    columns = model.matrix.shape[1]
    spare = _observed(scratch.sheet) - columns - (0 if model.random else model.n_blocks)
    widest = min(0.7, _SPACING / math.sqrt(min(max(spare, 0), _FEW_DF) / 2 + 1 / prior[1] ** 2))
    count, origin, centre = 0, 0, prior[0]
    best = best_null = -math.inf
    for rung, ratio in enumerate(ratios):
        first, spacing, peak, peak_null = count, widest, -math.inf, -math.inf
        _guess(full, first, origin, origin)
        _guess(held, first, origin, origin)
        if spare > _FEW_DF:
            centre, spacing = _summit(
                model, scratch, full[first], prior, typical, ratio, centre, widest, work
            )
        start = centre
        for direction in (1, -1):
            last, before = first, first + (direction < 0)
            for index in range(direction < 0, _MOST_IN_A_WALK):
                if index:
                    _guess(full, count, last, before)
                    _guess(held, count, last, before)
                node, theta = nodes[count], start + direction * index * spacing
                penalty = _penalty(model, scratch.sheet, typical, theta, ratio, work)
                loglik = maximise(model, scratch, full[count], columns, theta, penalty, work)[0]
                mass = loglik + log_volume(model, scratch, penalty) + _log_prior(theta, prior)
                mass += math.log(spacing) + prior[3 + rung]
                node[RUNG] = rung
                node[THETA], node[PENALTY], node[MASS], node[LOGLIK] = theta, penalty, mass, loglik
                node[ESTIMATE_VARIANCE] = scratch.factor[columns - 1, columns - 1] ** -2
                null = maximise(model, scratch, held[count], columns - model.tested, theta, penalty, work)[0]
                if math.isnan(mass + null):
                    return 0
                node[INFLATION] = inflation(model, scratch, theta, penalty, work)
                node[STATISTIC] = 2 * max(loglik - null, 0.0) / node[INFLATION]
                mass_null = mass - node[STATISTIC] / 2
                # The prior's tails are heavy, so a likelihood that still rises may lead to a second peak.
                rising = mass > nodes[last, MASS] or (direction > 0 and loglik > nodes[last, LOGLIK] + 0.5)
                rising = rising or mass_null > nodes[last, MASS] - nodes[last, STATISTIC] / 2
                if mass > peak:
                    peak, origin, centre = mass, count, theta
                peak_null = max(peak_null, mass_null)
                best, best_null = max(best, peak), max(best_null, peak_null)
                last, before, count = count, last, count + 1
                if index and not rising and mass < best - _DEPTH and mass_null < best_null - _DEPTH:
                    break
        if (peak < best - _DEPTH and peak_null < best_null - _DEPTH) or count + 2 * _MOST_IN_A_WALK > len(
            nodes
        ):
            break
    return count
