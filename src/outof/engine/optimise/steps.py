"""Steps on a quadratic model of the log-likelihood."""

import numpy as np
from scipy.linalg import lapack

from outof.arrays import FloatArray

_FLAT = 0.1
_STRETCH = 4.0  # short enough that the slope back to a peak that was overshot is still seen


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
    bends, axes = np.linalg.eigh(curvature)
    slopes = gradient @ axes
    moves = _moves_within(slopes, bends, radius)
    gain = float(moves @ (slopes - bends * moves / 2))
    flat = on_tail & (bends > 0) & (bends < _FLAT)
    if stretched := bool(flat.any()):
        moves[flat] *= np.clip(2 * radius / (np.linalg.norm(moves[flat]) + 1e-300), 1, _STRETCH)
    return axes @ moves, gain, stretched


def _moves_within(slopes: FloatArray, bends: FloatArray, radius: float) -> FloatArray:
    """Solve |slopes / (bends + damping)| = radius by Newton steps on its reciprocal, from below."""
    shifted = bends - min(bends[0], 0.0)
    damping = max(float((np.abs(slopes) / radius - shifted).max()), 1e-13)
    for _ in range(30):
        moves = slopes / (shifted + damping)
        if (length := np.sqrt(moves @ moves)) < 1.05 * radius:
            break
        damping += (length / radius - 1) * length**2 / (moves @ (moves / (shifted + damping)))
    if bends[0] < -1e-6 and length < radius:  # a saddle, as at a variance of zero that should be positive
        moves[0] = np.copysign(np.sqrt(radius**2 - moves[1:] @ moves[1:]), slopes[0])
    return moves


def left_to_gain(gradient: FloatArray, curvature: FloatArray, free: FloatArray | None) -> float:
    """What steps of up to 1 in each direction would gain, if every direction curved down."""
    if free is not None:
        gradient, curvature = free.T @ gradient, free.T @ curvature @ free
    bends, axes = np.linalg.eigh(curvature)
    slopes = np.abs(gradient @ axes)
    return float((slopes**2 / (np.abs(bends) + slopes + 1e-300)).sum() / 2)


def secant_update(curvature: FloatArray, step: FloatArray, slope_change: FloatArray) -> FloatArray:
    """BFGS"""
    expected = curvature @ step
    seen, promised = step @ slope_change, step @ expected
    if seen <= 0 or promised <= 0:
        return curvature
    learnt, unlearnt = np.outer(slope_change, slope_change / seen), np.outer(expected, expected / promised)
    return np.asarray(curvature + learnt - unlearnt)
