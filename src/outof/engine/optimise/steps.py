"""Trust-region steps on a quadratic model of the log-likelihood (Moré and Sorensen, 1983)."""

import numpy as np
from scipy.linalg import lapack

from outof.arrays import FloatArray

_FLAT = 0.1  # a curvature with a standard error above 3, as on the way to a limit
_STRETCH = 4.0  # short enough that the slope back to a peak that was overshot is still seen
_NEAR_THE_RADIUS, _DAMPING_STEPS = 1.05, 30  # the radius is itself a guess, so it need not be met exactly
_LEAST_DAMPING = 1e-13  # keeps a direction without curvature finite
_SADDLE = -1e-6  # a curvature more negative than rounding


def propose(
    gradient: FloatArray, curvature: FloatArray, free: FloatArray | None, radius: float, on_tail: bool
) -> tuple[FloatArray, float, bool]:
    """The model's best step within `radius`, what it promises, and whether it was then stretched.

    On a tail towards a limit Newton's steps fall short, so those in flat directions are stretched.
    """
    if free is not None:
        step, gain, stretched = propose(free.T @ gradient, free.T @ curvature @ free, None, radius, on_tail)
        return free @ step, gain, stretched
    if not len(gradient):
        return gradient, 0.0, False
    _, step, failed = lapack.dposv(curvature, gradient)
    if not (failed or on_tail) and np.abs(step).max() <= radius and step @ step <= radius**2:
        return step, float(step @ gradient / 2), False
    eigenvalues, axes = np.linalg.eigh(curvature)
    slopes = gradient @ axes
    moves = _moves_within(slopes, eigenvalues, radius)
    gain = float(moves @ (slopes - eigenvalues * moves / 2))
    flat = on_tail & (eigenvalues > 0) & (eigenvalues < _FLAT)
    if stretched := bool(flat.any()):
        moves[flat] *= np.clip(2 * radius / (np.linalg.norm(moves[flat]) + 1e-300), 1, _STRETCH)
    return axes @ moves, gain, stretched


def _moves_within(slopes: FloatArray, eigenvalues: FloatArray, radius: float) -> FloatArray:
    """Solve |slopes / (eigenvalues + damping)| = radius by Newton steps on its reciprocal, from below."""
    shifted = eigenvalues - min(eigenvalues[0], 0.0)
    damping = max(float((np.abs(slopes) / radius - shifted).max()), _LEAST_DAMPING)
    for _ in range(_DAMPING_STEPS):
        moves = slopes / (shifted + damping)
        if (length := np.sqrt(moves @ moves)) < _NEAR_THE_RADIUS * radius:
            break
        damping += (length / radius - 1) * length**2 / (moves @ (moves / (shifted + damping)))
    if eigenvalues[0] < _SADDLE and length < radius:  # as at a variance of zero that should be positive
        moves[0] = np.copysign(np.sqrt(radius**2 - moves[1:] @ moves[1:]), slopes[0])
    return moves


def left_to_gain(gradient: FloatArray, curvature: FloatArray, free: FloatArray | None) -> float:
    """What steps of up to 1 in each direction would gain, if every direction curved down."""
    if free is not None:
        gradient, curvature = free.T @ gradient, free.T @ curvature @ free
    eigenvalues, axes = np.linalg.eigh(curvature)
    slopes = np.abs(gradient @ axes)
    return float((slopes**2 / (np.abs(eigenvalues) + slopes + 1e-300)).sum() / 2)


def secant_update(curvature: FloatArray, step: FloatArray, slope_change: FloatArray) -> FloatArray:
    """The BFGS update of the curvature, skipped where it would not stay positive definite."""
    expected = curvature @ step
    seen, promised = step @ slope_change, step @ expected
    if seen <= 0 or promised <= 0:
        return curvature
    learnt, unlearnt = np.outer(slope_change, slope_change / seen), np.outer(expected, expected / promised)
    return np.asarray(curvature + learnt - unlearnt)
