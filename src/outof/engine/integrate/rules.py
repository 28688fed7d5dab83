"""Quadrature rules for a standard normal vector."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from outof.arrays import FloatArray
from outof.normal import gauss_hermite

# The coarsest trapezoid rule is exact for a normal to about 1e-5. Each refinement shortens its step by a
# factor, and lengthens its radius by an amount.
_STEP, _SHORTEN = 1.2, 1.3
_RADIUS, _LENGTHEN = 4.8, 0.35
_STRETCH = 4.0  # past this radius the nodes thin out, to reach a tail that is longer than the normal's


class Rule(NamedTuple):
    nodes: FloatArray  # (nodes, dimensions)
    log_weights: FloatArray  # each plus ½|node|², so that they apply to a density in place of the normal's


@cache
def hermite_rule(count: int) -> Rule:
    nodes, weights = gauss_hermite(count)
    return Rule(nodes[:, None], np.log(weights) + nodes**2 / 2)


@cache
def trapezoid_rule(dimensions: int, refinement: int) -> Rule:
    """An even grid on a ball (Trefethen and Weideman, 2014).

    A level of all zeros has a posterior with a wall on one side, which no polynomial follows, so that
    Gauss-Hermite needs far more nodes.
    """
    step, radius = _STEP / _SHORTEN**refinement, _RADIUS + _LENGTHEN * refinement
    reach = int(radius / step)
    points = step * (np.indices((2 * reach + 1,) * dimensions).reshape(dimensions, -1).T - reach)
    radii = np.linalg.norm(points, axis=1)
    points, angles = points[radii <= radius], np.maximum(radii[radii <= radius] / _STRETCH, 1e-8)
    growth = np.sinh(angles) / angles
    nodes, log_volumes = points * growth[:, None], np.log(np.cosh(angles) * growth ** (dimensions - 1))
    return Rule(nodes, log_volumes - logsumexp(log_volumes - (nodes**2).sum(axis=1) / 2))
