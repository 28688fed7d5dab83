"""A trust-region Newton method (Nocedal and Wright, 2006, chapter 4).

Where the information is dear, secant updates stand in for it while they work. A "tail" is the approach to a
limit at infinity, as under separation.
"""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.objective import Objective, Point
from outof.engine.optimise.steps import left_to_gain, propose, secant_update

TOLERANCE = 1e-10  # log-likelihood still to gain: about 1e-5 standard errors
_STALLED_TOLERANCE = 1e-5  # what may be left when rounding stops all progress
_MAX_STEPS, _MAX_SETBACKS = 250, 20  # a climb that needs more is on a kink, or has no peak
_INFORMATION_COST = 3  # in evaluations, roughly
_LAGGING = 0.25  # secant steps that promise more than this share of the last are converging too slowly
_SMALL_RADIUS = 0.1  # a radius this short casts doubt on a secant estimate
# The share of its promise that a step gains: refused below the first, and good above the last.
_REFUSED, _POOR, _GOOD = 0.1, 0.3, 0.7
_AFTER_REFUSED, _AFTER_POOR, _AFTER_GOOD = 0.25, 0.5, 3  # the next radius, in lengths of that step
# Newton's step gains 1.26 times its promise on a tail like −exp(−t), where gain and curvature are small.
_TAIL_RATIO, _TAIL_GAIN, _TAIL_CURVATURE = 1.15, 0.05, 0.1
_ROUNDING, _RELATIVE_ROUNDING = 1e-8, 1e-12  # of a log-likelihood
_BLURRED = 100  # resolutions; within this the jumps of a value spoil its ratio to a promise
_HARMLESS = 0.01  # the squared length of a step too short to be worth checking row by row
_SAFE_MOVE = 3  # of a row's predictor, beyond its distance from zero
_MARGIN = 0.9  # a step that was unsafe is cut to a little less than would just do


@dataclass(frozen=True)
class Optimum:
    """Where a climb ended, and minus the Hessian there."""

    point: Point
    information: FloatArray
    converged: bool


def maximise(
    objective: Objective,
    point: Point,
    free: FloatArray | None = None,
    information: FloatArray | None = None,
    tolerance: float = TOLERANCE,
    exact_information: bool = True,
    budget: float = np.inf,
) -> Optimum:
    """Climb from `point`, along the orthonormal columns of `free` if given.

    `information` seeds the search. Without `exact_information` the result may hold a secant estimate of it,
    and a saddle point can pass for a maximum. The climb stops unconverged after `budget` evaluations.
    """
    if not np.isfinite(point.value):
        return Optimum(point, np.eye(len(point.parameters)), False)
    radius, last_gain, tolerance = 1.0, np.inf, max(tolerance, objective.resolution / 10)
    setbacks, on_tail = 0, False
    fresh = information is None  # whether `curvature` is the information at `point`
    information_cost = 0 if objective.information_is_cheap else _INFORMATION_COST
    budget -= information_cost if fresh else 0
    curvature = objective.information(point) if information is None else information
    for _ in range(_MAX_STEPS):
        if budget <= 0 or setbacks > _MAX_SETBACKS or not np.isfinite(curvature).all():
            break
        step, gain, stretched = propose(point.gradient, curvature, free, radius, on_tail)
        lagging = gain > _LAGGING * last_gain
        if not fresh and (lagging or (gain < tolerance and (exact_information or radius < _SMALL_RADIUS))):
            curvature, fresh, last_gain = objective.information(point), True, np.inf
            budget -= information_cost
            continue
        if gain < tolerance:
            left = gain if radius >= 1 else left_to_gain(point.gradient, curvature, free)
            return Optimum(point, curvature, left < max(tolerance, _STALLED_TOLERANCE))
        if (excess := _excess(objective, point, step)) > 1:
            radius = _MARGIN * float(np.linalg.norm(step)) / excess
            step, gain, stretched = propose(point.gradient, curvature, free, radius, on_tail)
        trial = objective.at(point.parameters + step, point)
        budget -= 1
        ratio = _share_gained(point, trial, step, gain, objective.resolution)
        length = float(np.linalg.norm(step))
        on_tail = fresh and ratio > _TAIL_RATIO and gain < _TAIL_GAIN
        if ratio < _REFUSED:
            if fresh and not stretched:  # otherwise the radius is not to blame
                radius = _AFTER_REFUSED * length
                setbacks += 1
            last_gain = -np.inf
            continue
        if ratio > _GOOD:
            radius = max(radius, _AFTER_GOOD * length)
        elif ratio < _POOR:
            radius = _AFTER_POOR * length
        fresh = objective.information_is_cheap or (on_tail and gain < _TAIL_CURVATURE * length**2)
        if fresh:
            curvature = objective.information(trial)
            budget -= information_cost
        else:
            curvature = secant_update(curvature, step, point.gradient - trial.gradient)
        point, last_gain, on_tail = trial, gain, on_tail and fresh
    return Optimum(point, curvature, False)


def _share_gained(point: Point, trial: Point, step: FloatArray, gain: float, resolution: float) -> float:
    """The share of the promised gain that a step made."""
    made = trial.value - point.value
    if max(gain, abs(made)) < _ROUNDING + _BLURRED * resolution + _RELATIVE_ROUNDING * abs(point.value):
        made = float((point.gradient + trial.gradient) @ step / 2)  # gradients outlast the values' digits
    return made / gain


def _excess(objective: Objective, point: Point, step: FloatArray) -> float:
    """Above 1 if a step could throw some row past a peak onto a plateau, where no slope leads back."""
    if step @ step < _HARMLESS:
        return 0.0
    return float((np.abs(objective.model.change(step)) / (_SAFE_MOVE + np.abs(point.predictors))).max())
