"""The error variance of predictions in a working linear mixed model (Henderson, 1975)."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Linear
from outof.engine.latent.field import Factors
from outof.engine.latent.working import LeastSquares
from outof.inference.reference.distribution import quadratic_forms
from outof.terms import RandomDesign, RandomTerm

Effects = tuple[tuple[RandomTerm, RandomDesign], ...]  # each term's rows, times the function's slope in them


@dataclass(frozen=True, kw_only=True)
class Predicted(Linear):
    """Functions that take in random effects."""

    direct: FloatArray  # their gradient while the random effects stay as they are
    effects: Effects


def error_variances(
    solution: LeastSquares, theta: FloatArray, factors: Factors, fixed: FloatArray, effects: Effects
) -> FloatArray:
    """Of `fixed` times the coefficients, plus the effects of the working model's terms at its θ and Λ."""
    if not (latent := solution.latent):
        return quadratic_forms(fixed, solution.covariance)
    field = latent.field
    # By name, since a copy of a series acts on the same rows.
    acting = [(term, rows) for term in field.terms for other, rows in effects if other.name == term.name]
    loadings = field.loadings(acting, theta, len(fixed), factors)
    left = fixed - loadings.at(solution.absorbed).T
    of_effects = latent.variance(loadings) + field.remaining_variances(acting, theta, factors)
    return np.asarray(quadratic_forms(left, solution.covariance) + of_effects)
