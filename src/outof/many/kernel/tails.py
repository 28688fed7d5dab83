"""Tail areas averaged over the grid: the p-value, and the limits at which it reaches a level."""

import math

from outof.arrays import FloatArray
from outof.compiled import inner
from outof.many.kernel.grid import (
    BLOCK_PRECISION,
    LOGLIK,
    MASS,
    STATISTIC,
    STATISTIC_INFLATION,
    THETA,
    DispersionGrid,
)
from outof.many.kernel.newton import NewtonScratch, OutcomeDesign, maximise
from outof.many.kernel.rows import FamilyRows

_SLIGHT = 0.02  # nodes that together could not hold this share of the tail area are not refitted
_FARTHEST = 60.0  # a limit this far out is infinite
_MOST_STEPS = 60  # enough to bisect any bracket
# The search measures lengths in `unit`s, of about a standard error.
_LONGEST_STEP = 4
_LAST_STEP = 0.12  # a Newton step this short leaves an error of about its square,
_NEAR_AREAS = 0.7, 1.4  # if the tail area is already within these multiples of the target
_NARROWEST_BRACKET = 1e-4
_TAIL_RANGE = 1e-300, 0.999  # keeps √(−2 log tail) finite and positive
_LEAST_DROP = 1e-12  # in log-likelihood, so that its root can be divided by


@inner
def _normal_tail(z: float) -> float:
    return 0.5 * math.erfc(z / math.sqrt(2))


@inner
def _chi_squared_tail(statistic: float, df: int) -> float:
    """By the finite series that whole degrees of freedom have."""
    half = statistic / 2
    if half == 0:
        return 1.0
    total = math.erfc(math.sqrt(half)) if df % 2 else 0.0
    for term in range(df // 2):
        power = term + df % 2 / 2
        total += math.exp(power * math.log(half) - half - math.lgamma(power + 1))
    return total


@inner
def limit(
    model: OutcomeDesign,
    scratch: NewtonScratch,
    grid: DispersionGrid,
    count: int,
    starts: FloatArray,
    side: float,
    bracket: tuple[float, float],
    guess: float,
    unit: float,
    tail_area: float,
    family: FamilyRows,
) -> float:
    """The value of the last coefficient, on this side, whose test has the tail area `tail_area`.

    `side` is −1 or 1. `bracket`, `guess` and the result are values times `side`, so that they grow outwards.
    `starts` holds starts for each of the `count` nodes, and is overwritten. Newton's method works on the
    nearly straight √(−2 log tail).
    """
    nodes, last = grid.nodes, model.matrix.shape[1] - 1
    near, far = bracket
    change = starts[count]  # what the node before needed, as a start for the next
    for _ in range(_MOST_STEPS):
        if not near < guess < far:
            guess = near + unit if far == math.inf else max((near + far) / 2, far - 2 * unit)
        if far == math.inf and guess - max(bracket[0], 0.0) > _FARTHEST:
            return math.inf
        tail = density = 0.0
        for j in range(len(change)):
            change[j] = 0.0
        for index in range(count):
            node, at = nodes[index], starts[index]
            if node[MASS] * count < _SLIGHT * tail_area:
                continue
            for j in range(len(at)):
                at[j], change[j] = at[j] + change[j], at[j]
            at[last] = side * guess
            value, slope = maximise(model, scratch, at, last, node[THETA], node[BLOCK_PRECISION], family)
            for j in range(len(at)):
                change[j] = at[j] - change[j]
            size = math.sqrt(2 * max(node[LOGLIK] - value, _LEAST_DROP) / node[STATISTIC_INFLATION])
            if math.isnan(value):
                return math.nan
            tail += node[MASS] * _normal_tail(math.copysign(size, guess - side * grid.full[index, last]))
            density += (
                node[MASS] * math.exp(-size * size / 2) * abs(slope) / (size * node[STATISTIC_INFLATION])
            )
        near, far = (guess, far) if tail > tail_area else (near, guess)
        height = math.sqrt(-2 * math.log(min(max(tail, _TAIL_RANGE[0]), _TAIL_RANGE[1])))
        step = (
            (math.sqrt(-2 * math.log(tail_area)) - height) * height * tail * math.sqrt(2 * math.pi) / density
        )
        is_near = _NEAR_AREAS[0] < tail / tail_area < _NEAR_AREAS[1]
        if abs(step) < _LAST_STEP * unit and is_near and near <= guess + step <= far:
            return guess + step
        if far - near < _NARROWEST_BRACKET * unit:
            return (near + far) / 2
        guess += min(max(step, -_LONGEST_STEP * unit), _LONGEST_STEP * unit)
    return math.inf if far == math.inf else math.nan


@inner
def tail_areas(
    model: OutcomeDesign, grid: DispersionGrid, count: int, null: float
) -> tuple[float, float, float, float]:
    """The p-value; the weight below and above `null`; and the mean statistic."""
    joint = above = below = statistic = 0.0
    for index in range(count):
        mass, square = grid.nodes[index, MASS], grid.nodes[index, STATISTIC]
        statistic += mass * square
        if model.n_tested > 1:
            joint += mass * _chi_squared_tail(square, model.n_tested)
        else:
            z = math.copysign(math.sqrt(square), grid.full[index, model.matrix.shape[1] - 1] - null)
            below, above = below + mass * _normal_tail(z), above + mass * _normal_tail(-z)
    return min(joint if model.n_tested > 1 else 2 * min(above, below), 1.0), below, above, statistic
