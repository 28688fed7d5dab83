"""Tail areas averaged over the lattice: the p-value, and the limits at which it reaches a level."""

import math

from outof.arrays import FloatArray
from outof.compiled import inner
from outof.many.lattice import INFLATION, LOGLIK, MASS, PENALTY, STATISTIC, THETA, Lattice
from outof.many.newton import Model, Scratch, maximise

_SLIGHT = 0.02  # nodes that together could not hold this share of the tail area are not refitted
_FARTHEST = 60.0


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
    model: Model,
    scratch: Scratch,
    lattice: Lattice,
    count: int,
    moving: FloatArray,
    side: float,
    bracket: tuple[float, float],
    guess: float,
    unit: float,
    area: float,
    work: FloatArray | None,
) -> float:
    """The value of the last coefficient, on this side, whose test has the tail area `area`.

    `bracket`, `guess` and the result are values times `side`, so that they grow outwards. `moving` holds
    starts for each node, and is overwritten. Newton's method works on the nearly straight √(−2 log tail).
    """
    nodes, last = lattice.nodes, model.matrix.shape[1] - 1
    near, far = bracket
    change = moving[count]  # what the node before needed, as a start for the next
    for _ in range(60):
        if not near < guess < far:
            guess = near + unit if far == math.inf else max((near + far) / 2, far - 2 * unit)
        if far == math.inf and guess - max(bracket[0], 0.0) > _FARTHEST:
            return math.inf
        tail = density = 0.0
        for j in range(len(change)):
            change[j] = 0.0
        for index in range(count):
            node, at = nodes[index], moving[index]
            if node[MASS] * count < _SLIGHT * area:
                continue
            for j in range(len(at)):
                at[j], change[j] = at[j] + change[j], at[j]
            at[last] = side * guess
            value, slope = maximise(model, scratch, at, last, node[THETA], node[PENALTY], work)
            for j in range(len(at)):
                change[j] = at[j] - change[j]
            size = math.sqrt(2 * max(node[LOGLIK] - value, 1e-12) / node[INFLATION])
            if math.isnan(value):
                return math.nan
            tail += node[MASS] * _normal_tail(math.copysign(size, guess - side * lattice.full[index, last]))
            density += node[MASS] * math.exp(-size * size / 2) * abs(slope) / (size * node[INFLATION])
        near, far = (guess, far) if tail > area else (near, guess)
        height = math.sqrt(-2 * math.log(min(max(tail, 1e-300), 0.999)))
        step = (math.sqrt(-2 * math.log(area)) - height) * height * tail * math.sqrt(2 * math.pi) / density
        if abs(step) < 0.12 * unit and 0.7 < tail / area < 1.4 and near <= guess + step <= far:
            return guess + step
        if far - near < 1e-4 * unit:
            return (near + far) / 2
        guess += min(max(step, -4 * unit), 4 * unit)
    return math.inf if far == math.inf else math.nan


@inner
def tail_areas(model: Model, lattice: Lattice, count: int, null: float) -> tuple[float, float, float, float]:
    """The p-value; the weight below and above `null`; and the mean statistic."""
    joint = above = below = statistic = 0.0
    for index in range(count):
        mass, square = lattice.nodes[index, MASS], lattice.nodes[index, STATISTIC]
        statistic += mass * square
        if model.tested > 1:
            joint += mass * _chi_squared_tail(square, model.tested)
        else:
            z = math.copysign(math.sqrt(square), lattice.full[index, model.matrix.shape[1] - 1] - null)
            below, above = below + mass * _normal_tail(z), above + mass * _normal_tail(-z)
    return min(joint if model.tested > 1 else 2 * min(above, below), 1.0), below, above, statistic
