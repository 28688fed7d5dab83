"""Evenly spread points, the same in every run."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from outof.arrays import FloatArray


def even_points(count: int, dimensions: int, start: int = 0) -> FloatArray:
    """Points of the unit cube from Richtmyer's sequence, the fractions of multiples of the primes' roots."""
    points = (np.arange(start + 1, start + count + 1)[:, None] * _prime_roots()[:dimensions] + 0.5) % 1
    return np.clip(points, 1e-12, 1 - 1e-12)


def even_normals(count: int, dimensions: int, start: int = 0) -> FloatArray:
    """Standard normal points in opposite pairs."""
    half = ndtri(even_points((count + 1) // 2, dimensions, start))
    return np.stack([half, -half], axis=1).reshape(-1, dimensions)[:count]


@cache
def _prime_roots() -> FloatArray:
    return np.sqrt(
        [number for number in range(2, 400) if all(number % factor for factor in range(2, number))]
    )
