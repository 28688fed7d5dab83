"""Climbing where the likelihood has kinks, as the CMB's has at whole-number means when ν is infinite.

Newton's model sees no kink until it is on one. BFGS with a bisecting weak-Wolfe search learns it from the
jump in the gradient (Lewis and Overton 2013).
"""

import numpy as np

from outof.arrays import FloatArray
from outof.engine.objective import Objective, Point

_PROGRESS = 1e-7
_MAX_STEPS = 400
_TRIES = 30


def climb_kinks(objective: Objective, point: Point, information: FloatArray) -> tuple[Point, bool]:
    """The highest point reached, and whether it is a peak and not the edge of what can be evaluated."""
    bends, axes = np.linalg.eigh(np.nan_to_num(information))
    inverse = axes / np.clip(np.abs(bends), 1e-2, 1e10) @ axes.T
    values, blocked = [point.value], False
    for _ in range(_MAX_STEPS):
        trial, blocked = _search(objective, point, inverse @ point.gradient)
        step, slope_change = trial.parameters - point.parameters, point.gradient - trial.gradient
        point = trial
        values.append(point.value)
        patience = 5 + len(step)
        if not step.any() or (len(values) > patience and values[-1] - values[-patience] < _PROGRESS):
            return point, not blocked
        if (seen := step @ slope_change) > 0:
            projection = np.eye(len(step)) - np.outer(step, slope_change / seen)
            inverse = projection @ inverse @ projection.T + np.outer(step, step / seen)
        elif blocked:
            break
    return point, False


def _search(objective: Objective, point: Point, direction: FloatArray) -> tuple[Point, bool]:
    slope, longest = point.gradient @ direction, 3 / max(float(np.linalg.norm(direction)), 1e-300)
    short, long, length, best, blocked = 0.0, np.inf, min(1.0, longest), point, False
    for _ in range(_TRIES if slope > 1e-13 else 0):
        trial = objective.at(point.parameters + length * direction, point)
        if not trial.value > point.value + 1e-4 * length * slope:
            long, blocked = length, not np.isfinite(trial.value)
        elif trial.gradient @ direction > 0.9 * slope and length < longest:
            short, best = length, trial
        else:
            return trial, False
        length = min(2 * length, longest) if long == np.inf else (short + long) / 2 if short else long / 4
    return best, blocked
