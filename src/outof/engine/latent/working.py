"""The working linear model of one predictor, with covariance V = W⁻¹ + ZGZ'. V itself is never formed."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import lapack

from outof.arrays import FloatArray, IntArray
from outof.engine.latent import row_loops
from outof.engine.latent.field import Field, Shape, Term
from outof.engine.model import Model
from outof.engine.sparse.cholesky import Factor

_CURVATURE_ROW = np.zeros((1, 1), np.int64)


@dataclass(frozen=True)
class Solution:
    """Generalised least squares at some weights and variances."""

    weights: FloatArray
    covariance: FloatArray  # C = (X'V⁻¹X)⁻¹
    log_determinant: float  # of X'V⁻¹X
    remainder: FloatArray  # R = X − ZΛS, (coefficients, rows), so that V⁻¹X = WR
    absorbed: FloatArray  # S = H⁻¹Λ'Z'WX, (coefficients, latent variables)
    shape: Shape | None
    factor: Factor | None

    @cached_property
    def leverages(self) -> FloatArray:
        """The share of each row's degrees of freedom that the coefficients take."""
        return np.asarray(
            self.weights * np.einsum("pr,pr->r", self.covariance @ self.remainder, self.remainder)
        )


@dataclass(frozen=True)
class Working:
    columns: FloatArray  # (coefficients, rows)
    field: Field | None  # only this predictor's terms, as if it were the only predictor
    own: IntArray  # their θ among the model's

    @classmethod
    def of(cls, model: Model, owner: int) -> "Working":
        columns, field = model.predictors[owner].columns, model.field
        if not field:
            return cls(columns, None, np.empty(0, np.intp))
        owners = np.repeat(
            [term.owner for term in field.terms], [term.structure.size for term in field.terms]
        )
        if owner or owners.any():
            field = field_of([term for term in field.terms if term.owner == owner])
        return cls(columns, field, np.flatnonzero(owners == owner))

    def shape(self, theta: FloatArray) -> Shape | None:
        return self.field.shape(theta[self.own]) if self.field else None

    def solve(self, weights: FloatArray, shape: Shape | None) -> Solution:
        """Raises `LinAlgError` where the weights leave the model singular."""
        field, remainder, factor = self.field, self.columns, None
        absorbed = remainder[:, :0]
        information: FloatArray | float = 0.0
        if field and shape:
            if not (factor := field.factorise(shape, -weights[None], _CURVATURE_ROW)):
                raise np.linalg.LinAlgError
            layout = field.owner, field.columns, shape.loadings
            remainder, absorbed = remainder.copy(), np.zeros((len(remainder), field.size))
            for column, latent in zip(remainder, absorbed, strict=True):
                row_loops.gather(*layout, (weights * column)[None], latent)
                latent[:] = factor.solve(latent)
                row_loops.spread(*layout, -latent, column[None])
            # RWR' + SQS' is X'V⁻¹X without cancellation.
            weighed = [field.times_prior(shape.prior, latent) for latent in absorbed]
            information = absorbed @ np.reshape(weighed, absorbed.shape).T
        covariance, log_determinant = _invert(remainder * weights @ remainder.T + information)
        return Solution(weights, covariance, log_determinant, remainder, absorbed, shape, factor)

    def responses(self, solution: Solution) -> FloatArray:
        """H⁻¹Λ'z of each row, at the row's own latent variables: (slots, rows)."""
        if not (solution.factor and solution.shape):
            return np.empty((0, len(solution.weights)))
        inverse, loadings = solution.factor.selected_inverse(), solution.shape.loadings
        responses = np.zeros_like(loadings)
        for (first, second), positions in self._positions.items():
            entries = inverse[positions]
            responses[first] += entries * loadings[second]
            if first != second:
                responses[second] += entries * loadings[first]
        return responses

    def random_leverages(self, solution: Solution, responses: FloatArray) -> FloatArray | float:
        """The share of each row's degrees of freedom that the random effects take."""
        return solution.weights * (responses * solution.shape.loadings).sum(axis=0) if solution.shape else 0.0

    def noise(self, weights: FloatArray) -> list[float]:
        """For each term, the variance with which a typical level's effect is measured."""
        total = max(weights.sum(), 1e-3)
        return [term.levels / total for term in (self.field.terms if self.field else ())]

    @cached_property
    def _positions(self) -> dict[tuple[int, int], IntArray]:
        assert self.field
        columns, pattern = self.field.columns, self.field.pattern
        pairs = ((first, second) for first in range(len(columns)) for second in range(first + 1))
        return {
            (first, second): pattern.positions(columns[first], columns[second]) for first, second in pairs
        }


def field_of(terms: list[Term]) -> Field | None:
    if not terms:
        return None
    return Field(tuple(replace(term, owner=0) for term in terms))


_identity = lru_cache(4)(np.eye)


def _invert(information: FloatArray) -> tuple[FloatArray, float]:
    """A direction that no row informs gets a huge variance that nothing changes."""
    if not len(information):
        return information, 0.0
    identity = _identity(len(information))
    factor, inverse, failed = lapack.dposv(
        information + 1e-13 * (information.trace() + 1e-9) * identity, identity
    )
    if failed or not np.isfinite(log_determinant := 2 * np.log(factor.diagonal()).sum()):
        raise np.linalg.LinAlgError
    return inverse, float(log_determinant)
