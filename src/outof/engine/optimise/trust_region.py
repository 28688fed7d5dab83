"""A trust-region Newton method. Where the information is dear, secant updates stand in while they work."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.objective import Objective, Point
from outof.engine.optimise.steps import left_to_gain, propose, secant_update

TOLERANCE = 1e-10  # log-likelihood still to gain: about 1e-5 standard errors
_STALLED_TOLERANCE = 1e-5  # what may be left when rounding stops all progress
_MAX_STEPS = 250
_MAX_SETBACKS = 20
_INFORMATION_COST = 3  # in evaluations, roughly


@dataclass(frozen=True)
class Optimum:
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
    radius, last_gain, setbacks, on_tail = 1.0, np.inf, 0, False
    if not np.isfinite(point.value):
        return Optimum(point, np.eye(len(point.parameters)), False)
    fresh = information is None
    information_cost = 0 if objective.information_is_cheap else _INFORMATION_COST
    budget -= fresh * information_cost
    curvature = objective.information(point) if information is None else information
    for _ in range(_MAX_STEPS):
        if budget <= 0 or setbacks > _MAX_SETBACKS or not np.isfinite(curvature).all():
            break
        step, gain, stretched = propose(point.gradient, curvature, free, radius, on_tail)
        lagging = gain > 0.25 * last_gain
        if not fresh and (lagging or (gain < tolerance and (exact_information or radius < 0.1))):
            curvature, fresh, last_gain = objective.information(point), True, np.inf
            budget -= information_cost
            continue
        if gain < tolerance:
            left = gain if radius >= 1 else left_to_gain(point.gradient, curvature, free)
            return Optimum(point, curvature, left < max(tolerance, _STALLED_TOLERANCE))
        if (excess := _excess(objective, point, step)) > 1:
            radius = 0.9 * float(np.linalg.norm(step)) / excess
            step, gain, stretched = propose(point.gradient, curvature, free, radius, on_tail)
        trial, budget = objective.at(point.parameters + step, point), budget - 1
        ratio, length = _share_gained(point, trial, step, gain), float(np.linalg.norm(step))
        # Newton's step gains 1.26 times its promise on a tail like −exp(−t).
        on_tail = fresh and ratio > 1.15 and gain < 0.05
        if ratio < 0.1:
            if fresh and not stretched:
                radius, setbacks = length / 4, setbacks + 1
            last_gain = -np.inf
            continue
        radius = max(radius, 3 * length) if ratio > 0.7 else length / 2 if ratio < 0.3 else radius
        if objective.information_is_cheap or (on_tail and gain < 0.1 * length**2):
            curvature, fresh, budget = objective.information(trial), True, budget - information_cost
        else:
            curvature, fresh = secant_update(curvature, step, point.gradient - trial.gradient), False
        point, last_gain, on_tail = trial, gain, on_tail and fresh
    return Optimum(point, curvature, False)


def _share_gained(point: Point, trial: Point, step: FloatArray, gain: float) -> float:
    """The share of the promised gain that a step made."""
    made = trial.value - point.value
    if max(gain, abs(made)) < 1e-8 + 1e-12 * abs(point.value):  # lost in rounding, where gradients are not
        made = float((point.gradient + trial.gradient) @ step / 2)
    return made / gain


def _excess(objective: Objective, point: Point, step: FloatArray) -> float:
    """Above 1 if a step could throw some row past a peak onto a plateau, where no slope leads back."""
    if step @ step < 0.01:
        return 0.0
    return float((np.abs(objective.model.change(step)) / (3 + np.abs(point.predictors))).max())
