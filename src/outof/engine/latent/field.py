"""The latent field: all random effects, and any coefficients integrated with them, as one vector."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.engine.latent import row_loops
from outof.engine.sparse.cholesky import Factor, factorise
from outof.engine.sparse.pattern import analyse
from outof.terms.grouped import Precision, Structure


@dataclass(frozen=True)
class Term:
    """A random term in the engine's scaling."""

    owner: int  # the predictor that it adds to
    structure: Structure
    levels: int
    codes: IntArray
    effects: IntArray  # (slots, rows or 1): which of its level's effects a slot holds
    values: FloatArray  # (slots, rows)
    transform: FloatArray  # (slots, slots): the user's effects are this times ours


@dataclass(frozen=True)
class Border:
    """Coefficients in the latent vector, with a Normal(0, precision⁻¹) prior whose constant is left out."""

    owner: IntArray
    columns: FloatArray  # (coefficients, rows)
    precision: FloatArray


@dataclass(frozen=True)
class Shape:
    """What θ decides."""

    loadings: FloatArray  # ZΛ, (slots, rows)
    factor_slopes: list[FloatArray]
    precisions: list[Precision | None]
    prior: FloatArray  # Q at `Field.prior_entries`
    log_determinant: float


class Field:
    """Index arrays that tie rows to latent variables and to the factor. Never changed once built."""

    def __init__(self, terms: tuple[Term, ...], border: Border | None = None) -> None:
        border = border or Border(np.empty(0, np.int64), np.empty((0, len(terms[0].codes))), np.empty((0, 0)))
        self.terms, self.border = terms, border
        self.term_slots = consecutive([term.structure.slots for term in terms])
        self.term_parameters = consecutive([term.structure.size for term in terms])
        self.parameters = sum(term.structure.size for term in terms)
        owners = [term.owner for term in terms for _ in term.values]
        self.random_slots = len(owners)
        self.owner = np.array([*owners, *border.owner], np.int64)
        self.values = np.ascontiguousarray(np.vstack([*(term.values for term in terms), border.columns]))

        unordered = _number_largest_first(terms)
        random_size = sum(index.size for index in unordered)
        first, second = np.hstack([np.empty((2, 0), np.int32), *self._meetings(unordered)])
        places, self.pattern = analyse(random_size, len(border.owner), first, second)
        self.size = self.pattern.size
        self.index = [places[index] for index in unordered]  # of each term: (levels, width)
        self.border_index = np.arange(random_size, self.size, dtype=np.int32)
        repeated = np.broadcast_to(self.border_index[:, None], border.columns.shape)
        self.columns = np.ascontiguousarray(np.vstack([*self._columns(self.index), repeated]))
        self.pairs, self.positions = self._locate_pairs()
        self._lay_out_prior()

    def shape(self, theta: FloatArray) -> Shape:
        loadings, prior, log_determinant = np.empty_like(self.values), self._constant_prior, 0.0
        loadings[self.random_slots :] = self.border.columns
        slopes, precisions = [], []
        for term, own, span, entries in self._spans():
            factor, slope = term.structure.factor(theta[span])
            np.dot(factor.T, term.values, out=loadings[own])
            if precision := term.structure.precision(theta[span]):
                prior = prior.copy()
                prior[entries] = np.tile(precision.values, term.levels)
                log_determinant += term.levels * precision.log_determinant
            slopes.append(slope)
            precisions.append(precision)
        return Shape(loadings, slopes, precisions, prior, log_determinant)

    def nearest_boundary(self, theta: FloatArray) -> FloatArray:
        """For each θ, the nearest value at which its term's covariance can be singular."""
        pairs = zip(self.terms, self.term_parameters, strict=True)
        return np.concatenate([term.structure.nearest_boundary(theta[span]) for term, span in pairs])

    def spread(self, loadings: FloatArray, latent: FloatArray, onto: FloatArray) -> FloatArray:
        """Add the latent vector's share to the predictors `onto`, in place."""
        row_loops.spread(self.owner, self.columns, loadings, latent, onto)
        return onto

    def score(self, shape: Shape, row_scores: FloatArray, latent: FloatArray) -> FloatArray:
        """Λ'Z' row_scores − Q latent"""
        score = -self.times_prior(shape.prior, latent)
        row_loops.gather(self.owner, self.columns, shape.loadings, row_scores, score)
        return score

    def times_prior(self, prior: FloatArray, latent: FloatArray) -> FloatArray:
        product = prior[self.prior_diagonal] * latent
        if len(self._off_diagonal):
            values, (first, second) = prior[self._off_diagonal], self.prior_entries[:, self._off_diagonal]
            product += np.bincount(first, values * latent[second], self.size)
            product += np.bincount(second, values * latent[first], self.size)
        return product

    def factorise(self, shape: Shape, rows: FloatArray, second: IntArray) -> Factor | None:
        """The factor of H = Q − Λ'Z'WZΛ, where W[a, b] is `rows[second[a, b]]`."""
        values = np.zeros(self.pattern.entries)
        values[self._prior_positions] = shape.prior
        row_loops.assemble(self.owner, self.pairs, self.positions, shape.loadings, rows, second, values)
        return factorise(self.pattern, values)

    def theta_gradient(
        self,
        shape: Shape,
        by_loading: FloatArray,
        inverse: FloatArray,
        latent: FloatArray,
        adjoint: FloatArray,
    ) -> FloatArray:
        """Chain the slopes in the loadings to θ, and add Q's: ½ d log det Q − ½ tr dQ (uu' + H⁻¹ + 2uv')."""
        gradient = np.empty(self.parameters)
        for (term, own, span, entries), slopes, precision in zip(
            self._spans(), shape.factor_slopes, shape.precisions, strict=True
        ):
            gradient[span] = slopes.reshape(len(slopes), -1) @ (term.values @ by_loading[own].T).ravel()
            if precision:
                first, second = self.prior_entries[:, entries]
                moments = latent[first] * (latent + adjoint)[second] + adjoint[first] * latent[second]
                moments += inverse[self._prior_positions[entries]]
                moments[first == second] /= 2
                gradient[span] += term.levels * precision.log_determinant_slopes / 2
                gradient[span] -= precision.slopes @ moments.reshape(term.levels, -1).sum(axis=0)
        return gradient

    def _spans(self) -> Iterator[tuple[Term, slice, slice, slice]]:
        return zip(self.terms, self.term_slots, self.term_parameters, self._term_entries, strict=True)

    def _columns(self, index: list[IntArray]) -> list[IntArray]:
        return [own[term.codes, term.effects] for term, own in zip(self.terms, index, strict=True)]

    def _meetings(self, index: list[IntArray]) -> Iterator[IntArray]:
        """Pairs of latent variables that share a row or an entry of Q."""
        for term, own in zip(self.terms, index, strict=True):
            first, second = term.structure.entries
            pairs = [*zip(first[first != second], second[first != second], strict=True)]
            if pairs := pairs + list(combinations(range(term.structure.slots), 2)):
                yield own.T[np.transpose(pairs)].reshape(2, -1)
        if len(self.terms) > 1:
            for left, right in combinations(self._columns(index), 2):
                yield np.reshape(np.broadcast_arrays(left[:, None], right), (2, -1))

    def _locate_pairs(self) -> tuple[IntArray, IntArray]:
        """The border closes every column, so its positions are shifts of the first one's."""
        random, border = self.random_slots, self.border_index
        pairs = np.zeros((len(self.owner), len(self.owner), 2), np.int64)
        positions: list[IntArray] = []
        for slot in range(min(random + 1, len(self.owner))):
            for other in range(slot + 1):
                pairs[slot, other, 0] = len(positions)
                positions.append(self.pattern.positions(self.columns[slot], self.columns[other]))
        if len(border):
            pairs[random:, :random, 0] = pairs[random, :random, 0]
            pairs[random:, :random, 1] = np.arange(len(border))[:, None]
            corner = self.pattern.positions(*np.meshgrid(border, border)).reshape(len(border), -1)
            pairs[random:, random:, 0] = pairs[random, random, 0]
            pairs[random:, random:, 1] = corner - corner[0, 0]
        return pairs, np.array(positions)

    def _lay_out_prior(self) -> None:
        own_entries = [
            own[:, np.array(term.structure.entries)].transpose(1, 0, 2).reshape(2, -1)
            for term, own in zip(self.terms, self.index, strict=True)
        ]
        self._term_entries = consecutive([entries.shape[1] for entries in own_entries])
        precision = self.border.precision
        corner = np.nonzero(np.tril(precision != 0) | np.eye(len(precision), dtype=bool))
        self.prior_entries = np.hstack([*own_entries, self.border_index[np.array(corner)]])
        first, second = self.prior_entries
        self._prior_positions = self.pattern.positions(first, second)
        self._constant_prior = np.append(np.ones(len(first) - len(corner[0])), precision[corner])
        self._off_diagonal = np.flatnonzero(first != second)
        self.prior_diagonal = np.empty(self.size, np.intp)
        self.prior_diagonal[first[first == second]] = np.flatnonzero(first == second)


def consecutive(lengths: list[int]) -> list[slice]:
    spans, start = [], 0
    for length in lengths:
        spans.append(slice(start, start + length))
        start += length
    return spans


def _number_largest_first(terms: tuple[Term, ...]) -> list[IntArray]:
    """Terms on one grouping factor are eliminated in turn, which fills only that level's own block."""
    sizes = [term.levels * term.structure.width for term in terms]
    index: list[IntArray] = [np.empty(0, np.int32)] * len(terms)
    order = sorted(range(len(terms)), key=lambda which: -sizes[which])
    for which, span in zip(order, consecutive([sizes[which] for which in order]), strict=True):
        index[which] = np.arange(span.start, span.stop, dtype=np.int32).reshape(terms[which].levels, -1)
    return index
