"""A design and a likelihood in the engine's coordinates.

The parameters are each predictor's coefficients in an orthogonal basis, then θ of the random terms.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from outof.arrays import Counts, FloatArray
from outof.basis import Basis, orthogonalise
from outof.compiled import in_chunks
from outof.engine.latent.field import Border, Field, Term, consecutive
from outof.errors import OutofError
from outof.families import Likelihood, packed_index
from outof.formula import Design, RandomTerm
from outof.terms.grouped import STRUCTURES, Structure, Structures

_CACHED_ROWS = 8192


@dataclass(frozen=True)
class Predictor:
    columns: FloatArray  # (coefficients, rows)
    offset: FloatArray


@dataclass(frozen=True)
class Model:
    likelihood: Likelihood
    counts: Counts
    predictors: tuple[Predictor, ...]  # in the order of `likelihood.components`
    field: Field | None

    @cached_property
    def spans(self) -> list[slice]:
        """Where each predictor's coefficients stand among the parameters."""
        return consecutive([len(predictor.columns) for predictor in self.predictors])

    @cached_property
    def theta(self) -> slice:
        return slice(self.spans[-1].stop, self.spans[-1].stop + (self.field.parameters if self.field else 0))

    @property
    def size(self) -> int:
        return int(self.theta.stop)

    @cached_property
    def _offsets(self) -> FloatArray:
        return np.array([predictor.offset for predictor in self.predictors])

    def change(self, step: FloatArray) -> FloatArray:
        """What a step in the parameters adds to the predictors' fixed parts, (predictors, rows)."""
        change = np.empty_like(self._offsets)
        for predictor, span, out in zip(self.predictors, self.spans, change, strict=True):
            np.dot(step[span], predictor.columns, out=out)
        return change

    def fixed(self, parameters: FloatArray) -> FloatArray:
        fixed = self.change(parameters)
        fixed += self._offsets
        return fixed

    def coefficient_gradient(self, scores: FloatArray) -> FloatArray:
        """X' scores"""
        return np.concatenate(
            [own.columns @ score for own, score in zip(self.predictors, scores, strict=True)]
        )

    def coefficient_information(self, rows: FloatArray) -> FloatArray:
        """−X'WX, from a likelihood's packed derivatives."""
        if (size := len(self.counts)) <= _CACHED_ROWS:
            return -self._cross_products(rows, slice(None))
        sums = {}

        def add_up(start: int, stop: int) -> None:
            pieces = (
                slice(first, min(first + _CACHED_ROWS, stop)) for first in range(start, stop, _CACHED_ROWS)
            )
            sums[start] = sum(self._cross_products(rows[:, piece], piece) for piece in pieces)

        in_chunks(add_up, size, 2 * _CACHED_ROWS)
        return -np.asarray(sum(sums[start] for start in sorted(sums)))

    def _cross_products(self, rows: FloatArray, piece: slice) -> FloatArray:
        second, products = packed_index(len(self.predictors), 2), np.empty((self.theta.start,) * 2)
        columns = [predictor.columns[:, piece] for predictor in self.predictors]
        for first, span in enumerate(self.spans):
            for other in range(first + 1):
                block = (columns[first] * rows[second[first, other]]) @ columns[other].T
                products[span, self.spans[other]], products[self.spans[other], span] = block, block.T
        return products

    def integrating(self, owners: tuple[int, ...], precision: FloatArray | None = None) -> "Model":
        """The model with these predictors' coefficients in the latent field, under a flat prior if none."""
        columns = [self.predictors[owner].columns for owner in owners]
        owner = np.repeat(owners, [len(own) for own in columns])
        if not len(owner):
            return self
        precision = np.zeros((len(owner), len(owner))) if precision is None else precision
        predictors = tuple(
            replace(own, columns=own.columns[:0]) if index in owners else own
            for index, own in enumerate(self.predictors)
        )
        field = Field(self.field.terms if self.field else (), Border(owner, np.vstack(columns), precision))
        return replace(self, predictors=predictors, field=field)


def build_model(
    design: Design, likelihood: Likelihood, structures: Structures = STRUCTURES
) -> tuple[Model, tuple[Basis, ...]]:
    """The model, and the basis of each of its predictors."""
    parts = [design.parts[component] for component in likelihood.components]
    bases = tuple(orthogonalise(part.matrix) for part in parts)
    predictors = tuple(
        Predictor(basis.transform.T @ part.matrix.T, part.offset)
        for part, basis in zip(parts, bases, strict=True)
    )
    terms = tuple(
        _scaled(term, owner, structures) for owner, part in enumerate(parts) for term in part.random
    )
    return Model(likelihood, design.counts, predictors, Field(terms) if terms else None), bases


def _scaled(term: RandomTerm, owner: int, structures: Structures) -> Term:
    width = len(term.names)
    structure = structures[term.structure](width) if width > 1 else Structure(1)
    basis = orthogonalise(term.values)
    if not basis.scales.all() or (term.structure == "us" and not basis.kept.all()):
        redundant = term.names[int(np.argmin(basis.kept if basis.scales.all() else basis.scales))]
        raise OutofError(
            f"The random effect {redundant} of {term.group} is zero or repeats the others in every row, so "
            "its variance cannot be estimated. Remove it from the random term."
        )
    # Only an unstructured covariance is the same model after its columns are mixed.
    transform = basis.transform if term.structure == "us" else np.diag(1 / basis.scales)
    effects = np.arange(width)[:, None] if term.times is None else term.times[None]
    values = transform.T @ term.values.T
    return Term(owner, structure, len(term.levels), term.codes, effects, values, transform)
