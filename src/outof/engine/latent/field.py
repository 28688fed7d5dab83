"""The latent field: all random effects, and any coefficients integrated with them, as one vector.

The predictors are Xβ + ZΛu, where u has the prior precision Q. W holds the second derivatives of the rows'
log-likelihoods, so H = Q − Λ'Z'WZΛ is the curvature in u. The variance parameters θ decide Λ and Q.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from outof.arrays import FloatArray, IntArray, consecutive
from outof.engine.latent import row_loops
from outof.engine.latent.loadings import Loadings
from outof.engine.sparse.cholesky import CholeskyFactor, factorise
from outof.engine.sparse.pattern import analyse
from outof.terms import RandomDesign, RandomTerm
from outof.terms.term import Precision

TermRows = Iterable[tuple[RandomTerm, RandomDesign]]
Factors = Mapping[RandomTerm, FloatArray]  # Λ


@dataclass(frozen=True)
class LatentCoefficients:
    """Coefficients that end the latent vector, with a Normal(0, precision⁻¹) prior less its constant."""

    predictors: IntArray  # the one that each adds to
    columns: FloatArray  # (coefficients, rows)
    precision: FloatArray
    scalable: FloatArray  # each row r adds exp(θ) rr' to the precision, with a θ of its own after the terms'


@dataclass(frozen=True)
class Shape:
    """What θ decides of the field: how the rows load on it, and its prior precision."""

    loadings: FloatArray  # ZΛ, (slots, rows)
    factor_slopes: list[FloatArray]  # ∂Λ/∂θ of each term
    precisions: list[Precision | None]  # of each term
    prior: FloatArray  # Q at `Field.prior_entries`
    log_determinant: float  # of Q
    log_scales: FloatArray  # the θ of `LatentCoefficients.scalable`


class Field:
    """Index arrays that tie rows to latent variables and to the factor. Never changed once built.

    A row touches a few latent variables, its slots: first those of each term, then the coefficients.
    """

    def __init__(
        self, terms: Mapping[RandomTerm, int], coefficients: LatentCoefficients | None = None
    ) -> None:
        """`terms` gives the position of the predictor that each term adds to."""
        if coefficients is None:
            no_columns = np.empty((0, len(next(iter(terms)).design.codes)))
            coefficients = LatentCoefficients(np.empty(0, np.int64), no_columns, *np.empty((2, 0, 0)))
        self.terms, self.coefficients = dict(terms), coefficients
        self.slot_spans = dict(zip(terms, consecutive([term.slots for term in terms]), strict=True))
        self.theta_spans = dict(zip(terms, consecutive([term.size for term in terms]), strict=True))
        self.theta_size = sum(term.size for term in terms) + len(coefficients.scalable)
        self._scales = slice(self.theta_size - len(coefficients.scalable), None)
        self.random_slots = sum(term.slots for term in terms)
        of_terms = [predictor for term, predictor in terms.items() for _ in range(term.slots)]
        self.slot_predictors = np.array([*of_terms, *coefficients.predictors], np.int64)
        scaled = (term.scaling.T @ term.design.values.T for term in terms)
        self.values = np.ascontiguousarray(np.vstack([*scaled, coefficients.columns]))

        unordered = self._numbered_largest_first()
        random_size = sum(index.size for index in unordered.values())
        first, second = np.hstack([np.empty((2, 0), np.int32), *_neighbours(unordered)])
        places, self.pattern = analyse(random_size, len(coefficients.columns), first, second)
        self.size = self.pattern.size
        self.index = {term: places[index] for term, index in unordered.items()}  # (levels, width)
        self.coefficient_index = np.arange(random_size, self.size, dtype=np.int32)
        repeated = np.broadcast_to(self.coefficient_index[:, None], coefficients.columns.shape)
        of_rows = (self.variables(term, term.design) for term in terms)
        self.columns = np.ascontiguousarray(np.vstack([*of_rows, repeated]))
        self.pairs, self.positions = self._locate_pairs(reordered=bool((np.diff(places) != 1).any()))
        self._lay_out_prior()

    def shape(self, theta: FloatArray) -> Shape:
        """The loadings and the prior precision at θ."""
        loadings, prior, log_determinant = np.empty_like(self.values), self._constant_prior, 0.0
        loadings[self.random_slots :] = self.coefficients.columns
        slopes, precisions = [], []
        for term, slots, span, entries in self._spans:
            factor, slope = term.factor(theta[span])
            np.dot(factor.T, self.values[slots], out=loadings[slots])
            if precision := term.precision(theta[span]):
                prior = prior.copy()
                prior[entries] = np.tile(precision.values, term.levels)
                log_determinant += term.levels * precision.log_determinant
            slopes.append(slope)
            precisions.append(precision)
        if len(self._scaled_entries):
            prior = prior.copy()
            prior[self._corner] += np.exp(theta[self._scales]) @ self._scaled_entries
            log_determinant += theta[self._scales].sum()
        return Shape(loadings, slopes, precisions, prior, log_determinant, theta[self._scales])

    def nearest_boundary(self, theta: FloatArray) -> FloatArray:
        """For each θ, the nearest value at which its term's covariance can be singular."""
        return np.concatenate([term.nearest_boundary(theta[span]) for term, span in self.theta_spans.items()])

    def variables(self, term: RandomTerm, rows: RandomDesign) -> IntArray:
        """(slots, rows): the latent variable in each of a term's slots."""
        return _variables(self.index[term], term, rows)

    def loadings(
        self, effects: TermRows, theta: FloatArray, rows: int, factors: Factors | None = None
    ) -> Loadings:
        """Of any rows on the fitted effects of some terms. A row in a new level has none.

        `factors` replace those that θ gives.
        """
        columns: list[IntArray] = [np.empty((0, rows), np.int32)]
        values = [np.empty((0, rows))]
        for term, design in effects:
            factor = factors.get(term) if factors else None
            columns.append(self.variables(term, design))
            values.append(term.loadings(design, theta[self.theta_spans[term]], factor) * design.seen)
        return Loadings(np.vstack(columns), np.vstack(values), np.zeros((len(self.coefficient_index), rows)))

    def remaining_variances(
        self, effects: TermRows, theta: FloatArray, factors: Factors | None = None
    ) -> FloatArray:
        """What those terms add to the variance of rows in new levels, or at new times."""
        spans, factors = self.theta_spans, factors or {}
        added = (
            term.remaining_variances(rows, theta[spans[term]], factors.get(term)) for term, rows in effects
        )
        return np.asarray(sum(added))

    def data_loadings(self, shape: Shape, predictor: int) -> Loadings:
        """What the field adds to one predictor of each fitted row."""
        adds, random = self.slot_predictors[:, None] == predictor, self.random_slots
        loadings = shape.loadings if adds.all() else shape.loadings * adds
        return Loadings(self.columns[:random], loadings[:random], loadings[random:], are_data_rows=True)

    def pair_positions(self, slot: int) -> IntArray:
        """(random slots, rows): where the factor stores the entries that join a slot to the row's others."""
        arrays, shifts = self.pairs[slot, : self.random_slots].T
        return np.asarray(self.positions[arrays] + shifts[:, None])

    def add_effects(self, loadings: FloatArray, latent: FloatArray, onto: FloatArray) -> FloatArray:
        """Add the latent vector's share to the predictors `onto`, in place."""
        row_loops.add_effects(self.slot_predictors, self.columns, loadings, latent, onto)
        return onto

    def add_scores(self, loadings: FloatArray, row_scores: FloatArray, onto: FloatArray) -> FloatArray:
        """Add Λ'Z' row_scores to the latent vector `onto`, in place."""
        row_loops.add_scores(self.slot_predictors, self.columns, loadings, row_scores, onto)
        return onto

    def score(self, shape: Shape, row_scores: FloatArray, latent: FloatArray) -> FloatArray:
        """Λ'Z' row_scores − Q latent"""
        return self.add_scores(shape.loadings, row_scores, -self.times_prior(shape.prior, latent))

    def times_prior(self, prior: FloatArray, latent: FloatArray) -> FloatArray:
        """Q latent, where `prior` holds Q at `prior_entries`."""
        product = prior[self.prior_diagonal] * latent
        if len(self._off_diagonal):
            values, (first, second) = prior[self._off_diagonal], self.prior_entries[:, self._off_diagonal]
            product += np.bincount(first, values * latent[second], self.size)
            product += np.bincount(second, values * latent[first], self.size)
        return product

    def factorise(self, shape: Shape, rows: FloatArray, second: IntArray) -> CholeskyFactor | None:
        """The factor of H = Q − Λ'Z'WZΛ, where W[a, b] is `rows[second[a, b]]`."""
        values = np.zeros(self.pattern.entries)
        values[self._prior_positions] = shape.prior
        row_loops.assemble(
            self.slot_predictors, self.pairs, self.positions, shape.loadings, rows, second, values
        )
        return factorise(self.pattern, values)

    def factorise_weighted(self, shape: Shape, weights: FloatArray) -> CholeskyFactor | None:
        """The same for W = −diag(weights), with (predictors, rows) weights."""
        if len(weights) == 1:
            return self.factorise(shape, -weights, np.zeros((1, 1), np.int64))
        curvatures = np.vstack([np.zeros(weights.shape[1]), -weights])
        return self.factorise(shape, curvatures, np.diag(np.arange(1, len(curvatures))))

    def add_outer_product(self, vector: FloatArray, onto: FloatArray) -> None:
        """Add vector vector' to a matrix that is stored like the factor, where Q has entries."""
        onto[self._prior_positions] += vector[self.prior_entries].prod(axis=0)

    def theta_gradient(
        self,
        shape: Shape,
        by_loading: FloatArray,
        inverse: FloatArray,
        latent: FloatArray,
        adjoint: FloatArray,
    ) -> FloatArray:
        """Chain the slopes in the loadings to θ, and add Q's: ½ d log det Q − ½ tr dQ (uu' + H⁻¹ + 2uv')."""
        gradient = np.empty(self.theta_size)

        def moments(entries: slice) -> FloatArray:
            first, second = self.prior_entries[:, entries]
            found = latent[first] * (latent + adjoint)[second] + adjoint[first] * latent[second]
            found += inverse[self._prior_positions[entries]]
            found[first == second] /= 2
            return np.asarray(found)

        for (term, slots, span, entries), slopes, precision in zip(
            self._spans, shape.factor_slopes, shape.precisions, strict=True
        ):
            by_factor = self.values[slots] @ by_loading[slots].T
            gradient[span] = slopes.reshape(len(slopes), -1) @ by_factor.ravel()
            if precision:
                gradient[span] += term.levels * precision.log_determinant_slopes / 2
                gradient[span] -= precision.slopes @ moments(entries).reshape(term.levels, -1).sum(axis=0)
        if len(self._scaled_entries):
            by_scale = self._scaled_entries @ moments(self._corner)
            gradient[self._scales] = 1 / 2 - np.exp(shape.log_scales) * by_scale
        return gradient

    def _numbered_largest_first(self) -> dict[RandomTerm, IntArray]:
        """Terms on one grouping factor are eliminated in turn, which fills only that level's block."""
        order = sorted(self.terms, key=lambda term: -term.levels * term.width)
        spans = dict(zip(order, consecutive([term.levels * term.width for term in order]), strict=True))
        return {
            term: np.arange(spans[term].start, spans[term].stop, dtype=np.int32).reshape(term.levels, -1)
            for term in self.terms
        }

    def _locate_pairs(self, reordered: bool) -> tuple[IntArray, IntArray]:
        """For each pair of slots, an array of positions in the factor and a shift: see `row_loops`.

        A level's variables are eliminated one after another, and so stand together in any column. One
        array for each earlier slot therefore serves a whole block of slots, where one for each pair would
        take memory in the square of their number.
        """
        count, random, columns = len(self.slot_predictors), self.random_slots, self.columns
        blocks = consecutive([1] * random) if reordered else list(self.slot_spans.values())
        blocks.sort(key=lambda block: columns[block.start, 0])
        pairs, positions = np.zeros((count, count, 2), np.int64), list[IntArray]()

        def locate(first: int, stop: int, other: int) -> None:
            shared = np.column_stack([np.full(stop - first, len(positions)), np.arange(stop - first)])
            pairs[first:stop, other] = pairs[other, first:stop] = shared
            positions.append(self.pattern.positions(columns[first], columns[other]))

        for number, block in enumerate(blocks):
            later = [*blocks[number + 1 :], *([slice(random, count)] if count > random else [])]
            for slot in range(block.start, block.stop):
                for partners in (slice(slot, block.stop), *later):
                    locate(partners.start, partners.stop, slot)
        if count > random:  # among the coefficients, every row has the same positions
            corner = self.pattern.positions(*np.meshgrid(self.coefficient_index, self.coefficient_index))
            pairs[random:, random:, 0] = len(positions)
            pairs[random:, random:, 1] = corner.reshape(count - random, -1)
            positions.append(np.zeros(columns.shape[1], np.int32))
        return pairs, np.array(positions)

    def _lay_out_prior(self) -> None:
        """List Q's entries, each term's and then the coefficients', and find them in the factor."""
        of_terms = [
            index[:, np.array(term.entries)].transpose(1, 0, 2).reshape(2, -1)
            for term, index in self.index.items()
        ]
        entry_spans = consecutive([entries.shape[1] for entries in of_terms])
        self._spans = list(
            zip(self.terms, self.slot_spans.values(), self.theta_spans.values(), entry_spans, strict=True)
        )
        precision, scalable = self.coefficients.precision, self.coefficients.scalable
        corner = np.nonzero(
            np.tril(np.abs(precision) + np.abs(scalable.T) @ np.abs(scalable) + np.eye(len(precision)))
        )
        self._corner = slice(sum(entries.shape[1] for entries in of_terms), None)
        self._scaled_entries = scalable[:, corner[0]] * scalable[:, corner[1]]
        self.prior_entries = np.hstack([*of_terms, self.coefficient_index[np.array(corner)]])
        first, second = self.prior_entries
        self._prior_positions = self.pattern.positions(first, second)
        self._constant_prior = np.append(np.ones(len(first) - len(corner[0])), precision[corner])
        self._off_diagonal = np.flatnonzero(first != second)
        self.prior_diagonal = np.empty(self.size, np.intp)
        self.prior_diagonal[first[first == second]] = np.flatnonzero(first == second)


def _variables(index: IntArray, term: RandomTerm, rows: RandomDesign) -> IntArray:
    """(slots, rows): the latent variable in each slot. A new level stands in the last fitted one's place."""
    return np.asarray(index[np.minimum(rows.codes, len(index) - 1), term.effects(rows)])


def _neighbours(index: Mapping[RandomTerm, IntArray]) -> Iterator[IntArray]:
    """Pairs of latent variables that share a row or an entry of Q, as (2, pairs)."""
    for term, variables in index.items():
        first, second = term.entries
        pairs = [*zip(first[first != second], second[first != second], strict=True)]
        pairs += combinations(range(term.slots), 2)
        if pairs:
            yield variables.T[np.transpose(pairs)].reshape(2, -1)
    for one, other in combinations(index, 2):
        left, right = (_variables(index[term], term, term.design) for term in (one, other))
        if len(left) > 1 and len(right) > 1:  # each row would list a whole block again
            pair_codes = left[0].astype(np.int64) << 32 | right[0]
            distinct = np.unique(pair_codes, return_index=True)[1]
            left, right = left[:, distinct], right[:, distinct]
        yield np.reshape(np.broadcast_arrays(left[:, None], right), (2, -1))
