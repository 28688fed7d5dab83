"""Quasi-random points, the same in every run, from the sequence of Richtmyer (1951).

scipy.stats.qmc would do, but importing scipy.stats adds half a second to a posterior.
"""

from math import isqrt

import numpy as np
from scipy.special import ndtri

from outof.arrays import FloatArray

_EDGE = 1e-12  # keeps normal scores finite
_PRIMES_BELOW = 400  # 78 of them, more than any design has dimensions
_PRIMES = [n for n in range(2, _PRIMES_BELOW) if all(n % factor for factor in range(2, isqrt(n) + 1))]


def even_points(count: int, dimensions: int, start: int = 0) -> FloatArray:
    """Points of the unit cube: the fractional parts of multiples of the primes' square roots."""
    points = (np.arange(start + 1, start + count + 1)[:, None] * np.sqrt(_PRIMES[:dimensions]) + 0.5) % 1
    return np.clip(points, _EDGE, 1 - _EDGE)


def even_normals(count: int, dimensions: int, start: int = 0) -> FloatArray:
    """Standard normal points in opposite pairs."""
    half = ndtri(even_points((count + 1) // 2, dimensions, start))
    return np.stack([half, -half], axis=1).reshape(-1, dimensions)[:count]
