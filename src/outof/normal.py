"""Averages over a normal, by Gauss-Hermite or by the trapezoid rule (Trefethen and Weideman, 2014)."""

from collections.abc import Callable

import numpy as np
from scipy.special import roots_hermitenorm

from outof.arrays import FloatArray

# The trapezoid rule's error is about exp(−2πd / step), where the integrand's nearest pole is d off the axis.
_STEP = 0.5  # of the predictor: d is π for the logit, and at least 1 for every link
_NARROWEST, _WIDEST = 0.7, 90.0  # sds past which the same rule serves
_REACH = 6.5  # sds; the normal has 1e-10 of its mass further out


def gauss_hermite(count: int) -> tuple[FloatArray, FloatArray]:
    """Nodes, and weights that sum to 1."""
    nodes, weights = roots_hermitenorm(count)
    return nodes, weights / weights.sum()


def normal_average(
    function: Callable[[FloatArray], FloatArray], centre: FloatArray, sd: FloatArray, power: int = 0
) -> FloatArray:
    """E[Z^power f(centre + sd Z)] for an inverse link f, by the trapezoid rule with nodes to suit each sd."""
    centre, sd = np.broadcast_arrays(centre, sd)
    doublings = np.ceil(np.log2(np.clip(np.nan_to_num(sd), _NARROWEST, _WIDEST) / _NARROWEST))
    average = np.empty(centre.shape)
    for doubling in np.unique(doublings):
        chosen, widest = doublings == doubling, _NARROWEST * 2**doubling
        # An exponential tail of f moves the weight out by one sd for each unit of sd.
        count = np.ceil((_REACH + min(widest, _REACH)) * widest / _STEP)
        nodes = np.arange(-count, count + 1) * _STEP / widest
        weights = np.exp(-(nodes**2) / 2)
        centres, sds = centre[chosen], sd[chosen]
        terms = zip(nodes, weights * nodes**power / weights.sum(), strict=True)
        average[chosen] = sum(weight * function(centres + node * sds) for node, weight in terms)
    return average
