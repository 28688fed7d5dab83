"""The error variance of predictions in a working linear mixed model (Henderson, 1975)."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Linear
from outof.engine.latent.loadings import Loadings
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
    solution: LeastSquares, factors: Mapping[RandomTerm, FloatArray], fixed: FloatArray, effects: Effects
) -> FloatArray:
    """Of `fixed` times the coefficients, plus the effects of the working model's terms at their factors Λ."""
    if not (latent := solution.latent):
        return quadratic_forms(fixed, solution.covariance)
    columns, values, new_levels = [], [], np.zeros(len(fixed))
    for term, factor in factors.items():
        # By name, since a copy of a series acts on the same rows.
        for rows in (rows for other, rows in effects if other.name == term.name):
            loadings = (rows.values @ (term.scaling @ factor)).T
            columns.append(latent.field.variables(term, rows))
            values.append(loadings * rows.seen)
            new_levels += np.square(loadings).sum(axis=0) * ~rows.seen
    if not columns:
        return quadratic_forms(fixed, solution.covariance)
    fitted_levels = Loadings(np.vstack(columns), np.vstack(values), np.empty((0, len(fixed))))
    left = fixed - fitted_levels.at(solution.absorbed).T
    return np.asarray(
        quadratic_forms(left, solution.covariance) + latent.variance(fitted_levels) + new_levels
    )
