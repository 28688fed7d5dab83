"""The posterior of one outcome's dispersion, as weights on a grid, with the likelihood ratio at each node.

The grid runs over theta and, with random blocks, over the `ratio` log(1 + the blocks' variance / the
variance of a block's mean), which is the log F ratio of a balanced analysis of variance. The coefficients are
integrated out by the adjusted profile likelihood of Cox and Reid (1987).
"""

import math
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import inner
from outof.many.kernel.newton import (
    RIDGE,
    SCORE,
    SHIFT,
    TRIALS,
    WEIGHT,
    NewtonScratch,
    OutcomeDesign,
    bartlett_factor,
    log_volume,
    maximise,
)
from outof.many.kernel.rows import FamilyRows, working_weight

# The columns of `DispersionGrid.nodes`.
THETA, RATIO_INDEX, PENALTY, MASS, LOGLIK, ESTIMATE_VARIANCE, STATISTIC, INFLATION = range(8)

_DEPTH = 7.5  # nodes are laid until their log-weight is this far below the largest
_LARGEST_RATIO = 14.0  # an F ratio of a million
_RATIO_SPACINGS = 0.1, 0.45  # the least bounds the work with many blocks, and the most the error with few
_LEAST_VARIANCE = 1e-6  # of the blocks, relative to that of a block's mean; it stands for zero
_MOST_NODES = 4096  # bounds the memory and time of one outcome
_MOST_IN_A_WALK = 150  # nodes on one side of the mode; at the usual spacing, far more than theta's range
_SPACING = 1.4  # in posterior sds; the trapezoid rule then errs by 1e-4
_WIDEST_SPACING = 0.7  # in theta, over which the likelihood ratio itself changes
_FEW_DF = 16  # up to these residual df, theta's posterior is wide enough for a spacing that is set in advance
_MOST_PARABOLAS = 30  # with moves of at most
_LONGEST_MOVE = 2.0  # spacings, they can cross theta's whole range
_LEAST_CURVATURE = 1e-3  # so that a convex stretch is climbed, not descended
_SPACING_SLACK = 1.3  # a spacing is kept unless its square is this many times too large
_LARGEST_EXTRAPOLATION = 0.5  # a coefficient that has_theta more between two nodes is not on a smooth path
_CLEAR_RISE = 0.5  # in log-likelihood, from one node to the next


class DispersionGrid(NamedTuple):
    nodes: FloatArray
    full: FloatArray  # the coefficients at each node
    restricted: FloatArray  # the same, with the tested ones held at their null values


def grid_for(model: OutcomeDesign) -> DispersionGrid:
    size = _MOST_NODES if model.random else 2 * _MOST_IN_A_WALK
    width = model.matrix.shape[1] + model.n_blocks
    return DispersionGrid(np.empty((size, INFLATION + 1)), np.empty((size, width)), np.empty((size, width)))


def ratio_nodes(model: OutcomeDesign) -> FloatArray:
    """The values of the ratio on the grid."""
    if not model.random:
        return np.zeros(1)
    return np.arange(0.0, _LARGEST_RATIO, np.clip(2 / math.sqrt(model.n_blocks), *_RATIO_SPACINGS))


@inner
def _penalty(
    model: OutcomeDesign,
    by_sample: FloatArray,
    mean_variance: float,
    theta: float,
    ratio: float,
    family: FamilyRows,
) -> float:
    """One over the blocks' variance. `mean_variance` is mu (1 − mu) for the outcome as a whole."""
    if not model.random:
        return 0.0
    total = 0.0
    for i in range(by_sample.shape[1]):
        total += working_weight(
            family, by_sample[TRIALS, i], mean_variance, theta + by_sample[SHIFT, i], model.power
        )
    return total / model.n_blocks / max(math.expm1(ratio), _LEAST_VARIANCE)


@inner
def _log_prior(theta: float, prior: FloatArray) -> float:
    """Student's t, with a centre, a scale and degrees of freedom."""
    return float(-0.5 * (prior[2] + 1) * math.log1p(((theta - prior[0]) / prior[1]) ** 2 / prior[2]))


@inner
def _find_mode(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    at: FloatArray,
    prior: FloatArray,
    mean_variance: float,
    ratio: float,
    theta: float,
    spacing: float,
    family: FamilyRows,
) -> tuple[float, float]:
    """Roughly the posterior mode of theta, and a spacing that resolves the peak, by successive parabolas."""
    for _ in range(_MOST_PARABOLAS):
        low = middle = high = 0.0
        for side in range(-1, 2):
            place = theta + side * spacing
            penalty = _penalty(model, scratch.by_sample, mean_variance, place, ratio, family)
            height = maximise(model, scratch, at, model.matrix.shape[1], place, penalty, family)[0]
            low, middle = middle, high
            high = height + log_volume(model, scratch, penalty) + _log_prior(place, prior)
        curvature = 2 * middle - low - high
        if math.isnan(curvature):
            break
        move = min(max((high - low) / (2 * max(curvature, _LEAST_CURVATURE)), -_LONGEST_MOVE), _LONGEST_MOVE)
        theta += move * spacing
        if abs(move) < 1:
            if curvature < _SPACING_SLACK * _SPACING**2:
                break
            spacing *= _SPACING / math.sqrt(curvature)
    return theta, spacing


@inner
def _observed(by_sample: FloatArray) -> int:
    count = 0
    for i in range(by_sample.shape[1]):
        count += by_sample[TRIALS, i] > 0
    return count


@inner
def allow_for_outliers(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    grid: DispersionGrid,
    count: int,
    at: FloatArray,
    theta: float,
    penalty: float,
    family: FamilyRows,
) -> None:
    """Divide the likelihood ratios by the scores' variance over their information, if that is above 1.

    This is the robust scaling of Kent (1982). Real tails are often heavier than the family's, but only many
    samples can show it, so the factor is phased in.
    """
    by_sample, columns = scratch.by_sample, model.matrix.shape[1]
    residual_df = _observed(by_sample) - columns
    if residual_df <= _FEW_DF or math.isnan(maximise(model, scratch, at, columns, theta, penalty, family)[0]):
        return
    squares = information = 0.0
    for i in range(by_sample.shape[1]):
        squares, information = squares + by_sample[SCORE, i] ** 2, information + by_sample[WEIGHT, i]
    excess = squares * (1 + columns / residual_df) / (information + RIDGE) - 1
    factor = 1 + max(excess, 0.0) * (1 - _FEW_DF / residual_df)
    for index in range(count):
        grid.nodes[index, INFLATION] *= factor
        grid.nodes[index, STATISTIC] /= factor


@inner
def _guess(solutions: FloatArray, node: int, last: int, before: int) -> None:
    """Start a node on the line through two earlier ones."""
    for j in range(solutions.shape[1]):
        change = solutions[last, j] - solutions[before, j]
        solutions[node, j] = solutions[last, j] + (change if abs(change) < _LARGEST_EXTRAPOLATION else 0.0)


@inner
def fill_grid(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    grid: DispersionGrid,
    prior: FloatArray,
    ratios: FloatArray,
    mean_variance: float,
    family: FamilyRows,
) -> int:
    """Fit the full and the null model on the grid, from the starts in its first row.

    `prior` is theta's centre, scale and degrees of freedom, then the log-probability of each of `ratios`.
    Returns the number of nodes, or 0 if a fit failed. MASS is a log-weight. A small p-value comes from large
    dispersions, so each walk goes on until the weight has died away under the null model too.
    """
    nodes, full, restricted = grid
    columns = model.matrix.shape[1]
    residual_df = _observed(scratch.by_sample) - columns - (0 if model.random else model.n_blocks)
    widest = min(
        _WIDEST_SPACING, _SPACING / math.sqrt(min(max(residual_df, 0), _FEW_DF) / 2 + 1 / prior[1] ** 2)
    )
    count, origin, centre = 0, 0, prior[0]
    best = best_null = -math.inf
    for ratio_index, ratio in enumerate(ratios):
        first, spacing, peak, peak_null = count, widest, -math.inf, -math.inf
        _guess(full, first, origin, origin)
        _guess(restricted, first, origin, origin)
        if residual_df > _FEW_DF:
            centre, spacing = _find_mode(
                model, scratch, full[first], prior, mean_variance, ratio, centre, widest, family
            )
        start = centre
        for direction in (1, -1):
            last, before = first, first + (direction < 0)
            for index in range(direction < 0, _MOST_IN_A_WALK):
                if index:
                    _guess(full, count, last, before)
                    _guess(restricted, count, last, before)
                node, theta = nodes[count], start + direction * index * spacing
                penalty = _penalty(model, scratch.by_sample, mean_variance, theta, ratio, family)
                loglik = maximise(model, scratch, full[count], columns, theta, penalty, family)[0]
                mass = loglik + log_volume(model, scratch, penalty) + _log_prior(theta, prior)
                mass += math.log(spacing) + prior[3 + ratio_index]
                node[RATIO_INDEX] = ratio_index
                node[THETA], node[PENALTY], node[MASS], node[LOGLIK] = theta, penalty, mass, loglik
                node[ESTIMATE_VARIANCE] = scratch.factor[columns - 1, columns - 1] ** -2
                null = maximise(
                    model, scratch, restricted[count], columns - model.tested, theta, penalty, family
                )[0]
                if math.isnan(mass + null):
                    return 0
                node[INFLATION] = bartlett_factor(model, scratch, theta, penalty, family)
                node[STATISTIC] = 2 * max(loglik - null, 0.0) / node[INFLATION]
                mass_null = mass - node[STATISTIC] / 2
                # The prior's tails are heavy, so a likelihood that still rises may lead to a second peak.
                rising = mass > nodes[last, MASS] or (
                    direction > 0 and loglik > nodes[last, LOGLIK] + _CLEAR_RISE
                )
                rising = rising or mass_null > nodes[last, MASS] - nodes[last, STATISTIC] / 2
                if mass > peak:
                    peak, origin, centre = mass, count, theta
                peak_null = max(peak_null, mass_null)
                best, best_null = max(best, peak), max(best_null, peak_null)
                last, before, count = count, last, count + 1
                if index and not rising and mass < best - _DEPTH and mass_null < best_null - _DEPTH:
                    break
        has_died_away = peak < best - _DEPTH and peak_null < best_null - _DEPTH
        if has_died_away or count + 2 * _MOST_IN_A_WALK > len(nodes):
            break
    return count
