"""Climbing where the likelihood has kinks, as the CMB's has at whole-number means when ν is infinite.

Newton's model sees no kink until it is on one. BFGS with a bisecting weak-Wolfe search learns it from the
jump in the gradient (Lewis and Overton, 2013).
"""

import numpy as np

from outof.arrays import FloatArray
from outof.engine.objective import Objective, Point

# At a kink the gradient never vanishes, so a peak is where several steps together gain next to nothing.
_PROGRESS, _PATIENCE = 1e-7, 5  # log-likelihood; steps, and one more for each parameter
_MAX_STEPS, _TRIES = 400, 30  # of the climb and of each line search; they only end a hopeless one
_CURVATURE_RANGE = (1e-2, 1e10)  # of the first Hessian, which can be anything on a kink
_LONGEST_STEP = 3  # further off, rows can land on a plateau
_SUFFICIENT_RISE, _SUFFICIENT_FLATTENING = 1e-4, 0.9  # Wolfe's conditions, at their usual values
_NO_SLOPE = 1e-13  # rounding
_CONVEX = -1e-4  # a curvature that is not the rounding of zero
_FALL_STEPS = (0.1, 0.01, 0.001)  # the longest is of the order of a standard error


def climb_kinks(objective: Objective, point: Point, information: FloatArray) -> tuple[Point, bool]:
    """The highest point reached, and whether it is a peak and not the edge of what can be evaluated."""
    eigenvalues, axes = np.linalg.eigh(np.nan_to_num(information))
    inverse = axes / np.clip(np.abs(eigenvalues), *_CURVATURE_RANGE) @ axes.T
    values, blocked = [point.value], False
    for _ in range(_MAX_STEPS):
        trial, blocked = _line_search(objective, point, inverse @ point.gradient)
        step, slope_change = trial.parameters - point.parameters, point.gradient - trial.gradient
        point = trial
        values.append(point.value)
        patience = _PATIENCE + len(step)
        if not step.any() or (len(values) > patience and values[-1] - values[-patience] < _PROGRESS):
            return point, not blocked
        if (curvature := step @ slope_change) > 0:
            projection = np.eye(len(step)) - np.outer(step, slope_change / curvature)
            inverse = projection @ inverse @ projection.T + np.outer(step, step / curvature)
        elif blocked:
            break
    return point, False


def peak_information(objective: Objective, point: Point, information: FloatArray) -> FloatArray:
    """On a kink the Hessian can curve upwards at a peak. The fall on both sides then gives the curvature."""
    curvatures, axes = np.linalg.eigh(information)
    for curvature, axis in zip(curvatures, axes.T, strict=True):
        for step in _FALL_STEPS if curvature < _CONVEX else ():
            sides = [objective.at(point.parameters + move * axis, point).value for move in (step, -step)]
            if 0 < (fall := 2 * point.value - sum(sides)) < np.inf:
                information = information + (fall / step**2 - curvature) * np.outer(axis, axis)
                break
    return information


def _line_search(objective: Objective, point: Point, direction: FloatArray) -> tuple[Point, bool]:
    """The point reached, and whether the way ahead could not be evaluated."""
    slope = point.gradient @ direction
    if not slope > _NO_SLOPE:
        return point, False
    longest = _LONGEST_STEP / max(float(np.linalg.norm(direction)), 1e-300)
    too_short, too_long, length = 0.0, np.inf, min(1.0, longest)
    best, blocked = point, False
    for _ in range(_TRIES):
        trial = objective.at(point.parameters + length * direction, point)
        if not trial.value > point.value + _SUFFICIENT_RISE * length * slope:
            too_long, blocked = length, not np.isfinite(trial.value)
        elif trial.gradient @ direction > _SUFFICIENT_FLATTENING * slope and length < longest:
            too_short, best = length, trial
        else:
            return trial, False
        if too_long == np.inf:
            length = min(2 * length, longest)
        else:
            length = (too_short + too_long) / 2 if too_short else too_long / 4
    return best, blocked
