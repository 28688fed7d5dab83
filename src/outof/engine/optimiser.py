"""A trust-region Newton method. Where the information is dear, secant updates stand in while they work."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from outof.arrays import FloatArray
from outof.engine.objective import Objective, Point

TOLERANCE = 1e-10  # log-likelihood still to gain: about 1e-5 standard errors
_STALLED_TOLERANCE = 1e-5  # what may be left when rounding stops all progress
_MAX_STEPS = 250
_MAX_SETBACKS = 25


@dataclass(frozen=True)
class Optimum:
    point: Point
    information: FloatArray
    converged: bool


def maximise(
    objective: Objective,
    start: Point,
    free: FloatArray | None = None,
    information: FloatArray | None = None,
    tolerance: float = TOLERANCE,
    exact_information: bool = True,
) -> Optimum:
    """Climb from `start`, along the orthonormal columns of `free` if given.

    `information` seeds the search. Without `exact_information` the result may hold a secant estimate of it,
    and a saddle point can pass for a maximum.
    """
    point, radius, last_gain, setbacks = start, 1.0, np.inf, 0
    if not np.isfinite(point.value):
        return Optimum(point, np.eye(len(point.parameters)), False)
    fresh = information is None
    curvature = objective.information(point) if information is None else information
    for _ in range(_MAX_STEPS):
        if setbacks > _MAX_SETBACKS or not np.isfinite(curvature).all():
            break
        step, gain = _propose(point.gradient, curvature, free, radius)
        lagging = gain > 0.25 * last_gain
        if not fresh and (lagging or (gain < tolerance and (exact_information or radius < 0.1))):
            curvature, fresh, last_gain = objective.information(point), True, np.inf
            continue
        if gain < tolerance:
            left = gain if radius >= 1 else _left_to_gain(point.gradient, curvature, free)
            return Optimum(point, curvature, left < max(tolerance, _STALLED_TOLERANCE))
        if (excess := _excess(objective, point, step)) > 1:
            radius = 0.9 * float(np.linalg.norm(step)) / excess
            step, gain = _propose(point.gradient, curvature, free, radius)
        trial = objective.at(point.parameters + step, point)
        ratio, length = _share_gained(point, trial, step, gain), float(np.linalg.norm(step))
        if ratio < 0.1:
            radius = length / 4 if fresh else radius
            last_gain, setbacks = -np.inf, setbacks + fresh
            continue
        radius = max(radius, 3 * length) if ratio > 0.7 else length / 2 if ratio < 0.3 else radius
        if objective.information_is_cheap:
            curvature, fresh = objective.information(trial), True
        else:
            curvature, fresh = _secant_update(curvature, step, point.gradient - trial.gradient), False
        point, last_gain = trial, gain
    return Optimum(point, curvature, False)


def _share_gained(point: Point, trial: Point, step: FloatArray, gain: float) -> float:
    """The share of the promised gain that a step made."""
    made = trial.value - point.value
    if max(gain, abs(made)) < 1e-7 + 1e-12 * abs(point.value):  # lost in rounding, where gradients are not
        made = float((point.gradient + trial.gradient) @ step / 2)
    return made / gain


def _excess(objective: Objective, point: Point, step: FloatArray) -> float:
    """Above 1 if a step could throw some row past a peak onto a plateau, where no slope leads back."""
    if step @ step < 0.01:
        return 0.0
    return float((np.abs(objective.model.change(step)) / (3 + np.abs(point.predictors))).max())


def _propose(
    gradient: FloatArray, curvature: FloatArray, free: FloatArray | None, radius: float
) -> tuple[FloatArray, float]:
    """The quadratic model's best step within `radius`, and what it promises."""
    if free is not None:
        step, gain = _propose(free.T @ gradient, free.T @ curvature @ free, None, radius)
        return free @ step, gain
    if not len(gradient):
        return gradient, 0.0
    _, step, failed = lapack.dposv(curvature, gradient)
    if not failed and np.abs(step).max() <= radius and step @ step <= radius**2:
        return step, float(step @ gradient / 2)
    bends, axes = np.linalg.eigh(curvature)
    slopes = gradient @ axes
    moves = _moves_within(slopes, bends, radius)
    return axes @ moves, float(moves @ (slopes - bends * moves / 2))


def _moves_within(slopes: FloatArray, bends: FloatArray, radius: float) -> FloatArray:
    """Solve |slopes / (bends + damping)| = radius by Newton steps on its reciprocal, from below."""
    shifted = bends - min(bends[0], 0.0)
    damping = max(float((np.abs(slopes) / radius - shifted).max()), 1e-13)
    for _ in range(30):
        moves = slopes / (shifted + damping)
        if (length := np.sqrt(moves @ moves)) < 1.05 * radius:
            break
        damping += (length / radius - 1) * length**2 / (moves @ (moves / (shifted + damping)))
    if bends[0] < -1e-7 and length < radius:  # a saddle, as at a variance of zero that should be positive
        moves[0] = np.copysign(np.sqrt(radius**2 - moves[1:] @ moves[1:]), slopes[0])
    return moves


def _left_to_gain(gradient: FloatArray, curvature: FloatArray, free: FloatArray | None) -> float:
    if free is not None:
        gradient, curvature = free.T @ gradient, free.T @ curvature @ free
    bends, axes = np.linalg.eigh(curvature)
    slopes = np.abs(gradient @ axes)
    return float((slopes**2 / (np.abs(bends) + slopes + 1e-300)).sum() / 2)


def _secant_update(curvature: FloatArray, step: FloatArray, slope_change: FloatArray) -> FloatArray:
    """BFGS"""
    expected = curvature @ step
    seen, promised = step @ slope_change, step @ expected
    if seen <= 0 or promised <= 0:
        return curvature
    return np.asarray(
        curvature + np.outer(slope_change, slope_change / seen) - np.outer(expected, expected / promised)
    )
