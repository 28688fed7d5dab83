"""The posterior of one outcome's dispersion, as weights on a grid, with the likelihood ratio at each node.

The grid runs over theta and, with random blocks, over log F = log(1 + the blocks' variance / the
variance of a block's mean), after the F ratio of a balanced analysis of variance. The coefficients are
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
THETA = 0
LOG_F_INDEX = 1  # the node's place in `log_f_nodes`
BLOCK_PRECISION = 2  # one over the variance between random blocks; 0 for fixed ones
MASS = 3  # the posterior weight: its logarithm at first, and a probability once the grid is complete
LOGLIK = 4  # the full model's maximum
ESTIMATE_VARIANCE = 5  # of the last coefficient
STATISTIC = 6  # the likelihood ratio statistic, after division by the next column
STATISTIC_INFLATION = 7  # how many times too large the raw statistic runs, from small counts and outliers

# An outcome's `prior` holds theta's t distribution, then the log-probability of each of `log_f_nodes`.
_CENTRE, _SCALE, _DF, _FIRST_LOG_F = range(4)

_NEGLIGIBLE_DROP = 7.5  # nodes are laid until their log-weight is this far below the largest
_LARGEST_LOG_F = 14.0  # an F ratio of a million
_LOG_F_SPACINGS = 0.1, 0.45  # the least bounds the work with many blocks, and the most the error with few
_LEAST_VARIANCE = 1e-6  # of the blocks, relative to that of a block's mean; it stands for zero
_MOST_NODES = 4096  # bounds the memory and time of one outcome
_MOST_IN_A_WALK = 150  # nodes on one side of the mode; at the usual spacing, far more than theta's range
_SPACING = 1.4  # in posterior sds; the trapezoid rule then errs by 1e-4
_WIDEST_SPACING = 0.7  # in theta, over which the likelihood ratio itself changes
_FEW_DF = 16  # up to these residual df, theta's posterior is wide enough for a spacing that is set in advance
_MOST_PARABOLAS = 30  # enough to cross theta's whole range
_LONGEST_MOVE = 2.0  # of one parabola, in spacings
_LEAST_CURVATURE = 1e-3  # so that a convex stretch is climbed, not descended
_SPACING_SLACK = 1.3  # a spacing is kept unless its square is this many times too large
_LARGEST_EXTRAPOLATION = 0.5  # a coefficient that moves more between two nodes is not on a smooth path
_CLEAR_RISE = 0.5  # in log-likelihood, from one node to the next


class DispersionGrid(NamedTuple):
    nodes: FloatArray  # a row a node
    full: FloatArray  # the coefficients at each node
    restricted: FloatArray  # the same, with the tested ones held at their null values


def grid_for(model: OutcomeDesign) -> DispersionGrid:
    size = _MOST_NODES if model.random else 2 * _MOST_IN_A_WALK
    width = model.matrix.shape[1] + model.n_blocks
    return DispersionGrid(
        np.empty((size, STATISTIC_INFLATION + 1)), np.empty((size, width)), np.empty((size, width))
    )


def log_f_nodes(model: OutcomeDesign) -> FloatArray:
    """The values of log F on the grid."""
    if not model.random:
        return np.zeros(1)
    return np.arange(0.0, _LARGEST_LOG_F, np.clip(2 / math.sqrt(model.n_blocks), *_LOG_F_SPACINGS))


@inner
def _block_precision(
    model: OutcomeDesign,
    by_sample: FloatArray,
    mean_variance: float,
    theta: float,
    log_f: float,
    family: FamilyRows,
) -> float:
    """One over the blocks' variance. `mean_variance` is mu (1 − mu) for the outcome as a whole."""
    if not model.random:
        return 0.0
    total = 0.0
    for i in range(by_sample.shape[1]):
        total += working_weight(
            family, by_sample[TRIALS, i], mean_variance, theta + by_sample[SHIFT, i], model.exponent
        )
    return total / model.n_blocks / max(math.expm1(log_f), _LEAST_VARIANCE)


@inner
def _log_prior(theta: float, prior: FloatArray) -> float:
    """Student's t, up to a constant."""
    centre, scale, df = prior[_CENTRE], prior[_SCALE], prior[_DF]
    return float(-0.5 * (df + 1) * math.log1p(((theta - centre) / scale) ** 2 / df))


@inner
def _find_mode(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    at: FloatArray,
    prior: FloatArray,
    mean_variance: float,
    log_f: float,
    theta: float,
    spacing: float,
    family: FamilyRows,
) -> tuple[float, float]:
    """Roughly the posterior mode of theta, and a spacing that resolves the peak, by successive parabolas."""
    for _ in range(_MOST_PARABOLAS):
        low = middle = high = 0.0
        for side in range(-1, 2):
            place = theta + side * spacing
            precision = _block_precision(model, scratch.by_sample, mean_variance, place, log_f, family)
            height = maximise(model, scratch, at, model.matrix.shape[1], place, precision, family)[0]
            low, middle = middle, high
            high = height + log_volume(model, scratch, precision) + _log_prior(place, prior)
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
    precision: float,
    family: FamilyRows,
) -> None:
    """Divide the likelihood ratios by the scores' variance over their information, if that is above 1.

    This is the robust scaling of Kent (1982). Real tails are often heavier than the family's, but only many
    samples can show it, so the factor is phased in.
    """
    by_sample, columns = scratch.by_sample, model.matrix.shape[1]
    residual_df = _observed(by_sample) - columns
    if residual_df <= _FEW_DF or math.isnan(
        maximise(model, scratch, at, columns, theta, precision, family)[0]
    ):
        return
    squares = information = 0.0
    for i in range(by_sample.shape[1]):
        squares, information = squares + by_sample[SCORE, i] ** 2, information + by_sample[WEIGHT, i]
    excess = squares * (1 + columns / residual_df) / (information + RIDGE) - 1
    factor = 1 + max(excess, 0.0) * (1 - _FEW_DF / residual_df)
    for index in range(count):
        grid.nodes[index, STATISTIC_INFLATION] *= factor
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
    log_fs: FloatArray,
    mean_variance: float,
    family: FamilyRows,
) -> int:
    """Fit the full and the null model on the grid, from the starts in its first row.

    Returns the number of nodes, or 0 if a fit failed. MASS is a log-weight. A small p-value comes from large
    dispersions, so each walk goes on until the weight has died away under the null model too.
    """
    nodes, full, restricted = grid
    columns = model.matrix.shape[1]
    residual_df = _observed(scratch.by_sample) - columns - (0 if model.random else model.n_blocks)
    widest = min(
        _WIDEST_SPACING, _SPACING / math.sqrt(min(max(residual_df, 0), _FEW_DF) / 2 + 1 / prior[_SCALE] ** 2)
    )
    count, origin, centre = 0, 0, prior[_CENTRE]
    best = best_null = -math.inf
    for log_f_index, log_f in enumerate(log_fs):
        first, spacing, peak, peak_null = count, widest, -math.inf, -math.inf
        _guess(full, first, origin, origin)
        _guess(restricted, first, origin, origin)
        if residual_df > _FEW_DF:
            centre, spacing = _find_mode(
                model, scratch, full[first], prior, mean_variance, log_f, centre, widest, family
            )
        start = centre
        for direction in (1, -1):
            skipped = 1 if direction < 0 else 0  # the walk upwards has laid the central node
            last, before = first, first + skipped
            for index in range(skipped, _MOST_IN_A_WALK):
                if index:
                    _guess(full, count, last, before)
                    _guess(restricted, count, last, before)
                node, theta = nodes[count], start + direction * index * spacing
                precision = _block_precision(model, scratch.by_sample, mean_variance, theta, log_f, family)
                loglik = maximise(model, scratch, full[count], columns, theta, precision, family)[0]
                mass = loglik + log_volume(model, scratch, precision) + _log_prior(theta, prior)
                mass += math.log(spacing) + prior[_FIRST_LOG_F + log_f_index]
                node[LOG_F_INDEX] = log_f_index
                node[THETA], node[BLOCK_PRECISION], node[MASS], node[LOGLIK] = theta, precision, mass, loglik
                node[ESTIMATE_VARIANCE] = scratch.factor[columns - 1, columns - 1] ** -2
                null = maximise(
                    model, scratch, restricted[count], columns - model.n_tested, theta, precision, family
                )[0]
                if math.isnan(mass + null):
                    return 0
                node[STATISTIC_INFLATION] = bartlett_factor(model, scratch, theta, precision, family)
                node[STATISTIC] = 2 * max(loglik - null, 0.0) / node[STATISTIC_INFLATION]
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
                if (
                    index
                    and not rising
                    and mass < best - _NEGLIGIBLE_DROP
                    and mass_null < best_null - _NEGLIGIBLE_DROP
                ):
                    break
        has_died_away = peak < best - _NEGLIGIBLE_DROP and peak_null < best_null - _NEGLIGIBLE_DROP
        if has_died_away or count + 2 * _MOST_IN_A_WALK > len(nodes):
            break
    return count
