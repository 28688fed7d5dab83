"""Averages over a standard normal."""

from scipy.special import roots_hermitenorm

from outof.arrays import FloatArray


def gauss_hermite(count: int) -> tuple[FloatArray, FloatArray]:
    """Nodes, and weights that sum to 1."""
    nodes, weights = roots_hermitenorm(count)
    return nodes, weights / weights.sum()
