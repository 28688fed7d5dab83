"""Adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994) for a model with one scalar random effect.

Each level's nodes are centred on its mode and scaled by its curvature there. The information of an
accurate rule is by the formula of Louis (1982).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from outof.arrays import FloatArray
from outof.engine.integrate.laplace import LaplaceObjective
from outof.engine.model import Model
from outof.engine.objective import Point, differenced_information
from outof.families import Rows, packed_index
from outof.normal import gauss_hermite

MAX_NODES = 200  # the outer weights of a much longer rule underflow
_NODE_COUNTS = (3, 5, 7, 11, 15, 21, 31, 45, 67, 101, 151, MAX_NODES)  # each about half as many again
_ACCURACY = 0.005  # in the log-likelihood: too little to change a test
# Second derivatives need a longer rule than the value does.
_EXTRA_INFORMATION_NODES, _FEWEST_INFORMATION_NODES = 2, 7
_LARGEST_EXPONENT = 300  # so that a product of two weights is finite
_INFORMATION_STEP = 1e-4  # large enough that the error of the modes does not show
_BATCH_ROWS = 30_000  # rows × nodes in one call of the likelihood, which bounds the memory
_WIDEST = 1.2  # the prior, of sd 1, bounds the integrand however flat its top is


def has_one_scalar_effect(model: Model) -> bool:
    """Whether the likelihood is a product of one-dimensional integrals, one for each level."""
    return bool(model.field and len(model.field.slot_predictors) == 1 and model.terms[0].width == 1)


@dataclass(frozen=True)
class _NodeBatch:
    """Some nodes of the rule, for every level."""

    standard: FloatArray  # (nodes, 1)
    latent: FloatArray  # (nodes, levels)
    weights: FloatArray  # (nodes, levels); their sum is the integral over its Laplace approximation
    rows: FloatArray  # (derivatives, nodes, rows)


class QuadratureObjective:
    """The marginal log-likelihood by a rule of so many nodes. The last parameter is the effect's sd.

    `accurate` says that more nodes would change nothing, which allows a much cheaper information.
    """

    information_is_cheap = False

    def __init__(self, model: Model, nodes: int, accurate: bool = False) -> None:
        self.model, self.nodes, self.accurate = model, nodes, accurate
        self._laplace = LaplaceObjective(model)
        field = self._laplace.field
        self._position, self._values = field.slot_predictors[0], field.values[0]
        self._codes, self._levels = field.columns[0].astype(np.intp), field.size
        self._diagonal = field.pattern.positions(np.arange(field.size), np.arange(field.size))
        self._first = slice(1, 1 + len(model.predictors))
        self._batches = {1: self._laplace.rows}

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point:
        point = self._laplace.at_mode(parameters, near)
        if not (mode := point.mode):
            return point
        total, shift, square = np.zeros((3, self._levels))
        scores, scores_by_node = np.zeros_like(point.predictors), np.zeros(len(self._codes))
        for nodes in self._sweep(point, self.nodes, 1):
            total += nodes.weights.sum(axis=0)
            shift += nodes.standard[:, 0] @ nodes.weights
            square += nodes.standard[:, 0] ** 2 @ nodes.weights
            weighted = nodes.rows[self._first] * nodes.weights[:, self._codes]
            scores += weighted.sum(axis=1)
            scores_by_node += nodes.standard[:, 0] @ weighted[self._position]
        if not (total > 0).all():
            return Point.impossible(parameters)
        inverse = mode.factor.selected_inverse()
        sd = np.minimum(np.sqrt(inverse[self._diagonal]), _WIDEST)
        scores /= total[self._codes]
        by_sd = self._level_sums(scores_by_node * self._values) * sd / total  # Σ z E[(u − û) ℓ']
        shift *= sd / total
        # The nodes spread with 1/√H, so log det H counts with the weight 1 + E[(u − û) h'(u)].
        inverse[self._diagonal] *= 1 + parameters[-1] * by_sd - mode.mean * shift - sd**2 * square / total
        inverse[self._diagonal] *= sd < _WIDEST
        gradient = self._laplace.gradient(mode, point.rows, inverse, (scores, mode.mean + shift))[0]
        gradient[-1] += by_sd.sum()
        value = point.value + np.log(total).sum()
        if not np.isfinite(value + gradient.sum()):
            return Point.impossible(parameters)
        return replace(point, value=float(value), gradient=gradient)

    def information(self, point: Point) -> FloatArray:
        if self.accurate:
            count = max(self.nodes + _EXTRA_INFORMATION_NODES, _FEWEST_INFORMATION_NODES)
            return self._louis_information(point, count)
        return differenced_information(self, point, _INFORMATION_STEP, central=True)

    def _louis_information(self, point: Point, count: int) -> FloatArray:
        """−E[∂²h] − Var[∂h] of each level's log integrand h, at fixed nodes."""
        model, second = self.model, packed_index(len(self.model.predictors), 2)
        total = self.totals(point, count)
        rows = np.zeros((second.max() + 1, len(self._codes)))
        crossed, by_sd = np.zeros_like(point.predictors), 0.0
        means, squares = np.zeros((model.size, self._levels)), np.zeros((model.size, model.size))
        for nodes in self._sweep(point, count, 2):
            weights, effects = nodes.weights / total, nodes.latent[:, self._codes] * self._values
            row_weights = weights[:, self._codes]
            for derivative in np.unique(second):
                rows[derivative] += np.einsum("kr,kr->r", nodes.rows[derivative], row_weights)
            row_weights *= effects
            for predictor, derivative in enumerate(second[self._position]):
                crossed[predictor] += np.einsum("kr,kr->r", nodes.rows[derivative], row_weights)
            by_sd += np.einsum(
                "kr,kr,kr", nodes.rows[second[self._position, self._position]], row_weights, effects
            )
            row_scores = nodes.rows[self._first]
            scores = np.array(
                [
                    self._level_sums(column * score)
                    for predictor, score in zip(model.predictors, row_scores, strict=True)
                    for column in predictor.columns
                ]
                + [self._level_sums(effects * row_scores[self._position])]
            )
            means += (scores * weights).sum(axis=1)
            squares += (scores * weights).reshape(model.size, -1) @ scores.reshape(model.size, -1).T
            del nodes, row_scores
        information = means @ means.T - squares
        information[:-1, :-1] += model.coefficient_information(rows)
        information[-1] -= np.append(model.coefficient_gradient(crossed), by_sd)
        information[:, -1] = information[-1]
        return information

    def totals(self, point: Point, count: int) -> FloatArray:
        """Each level's integral by a rule of `count` nodes, over its Laplace approximation."""
        return np.asarray(sum(nodes.weights.sum(axis=0) for nodes in self._sweep(point, count, 0)))

    def _sweep(self, point: Point, count: int, order: int) -> Iterator[_NodeBatch]:
        """The rule in batches, so that small data need one call and large data little memory."""
        assert point.mode
        mode, size = point.mode, len(self._codes)
        laplace_sd = mode.factor.pivots**-0.5
        sd = np.minimum(laplace_sd, _WIDEST)
        reach = mode.shape.loadings[0] * sd[self._codes]
        rule, batch = _rule(count), max(1, _BATCH_ROWS // size)
        for start in range(0, count, batch):
            standard, log_weights = rule[:, start : start + batch, None]
            predictors = np.repeat(point.predictors[:, None], len(standard), axis=1)
            predictors[self._position] += standard * reach
            rows = self._batch(len(standard))(predictors.reshape(len(predictors), -1), order)
            rows = rows.reshape(-1, len(standard), size)
            latent = mode.mean + standard * sd
            drop = self._level_sums(rows[0] - point.rows[0]) - (latent**2 - mode.mean**2) / 2
            weights = np.exp(np.minimum(log_weights + drop, _LARGEST_EXPONENT)) * (sd / laplace_sd)
            yield _NodeBatch(standard, latent, weights, rows)
            del rows, weights

    def _batch(self, nodes: int) -> Rows:
        """The likelihood on the rows repeated for several nodes."""
        if nodes not in self._batches:
            repeated = np.tile(np.arange(len(self._codes)), nodes)
            self._batches[nodes] = self.model.likelihood.on(self.model.counts.take(repeated))
        return self._batches[nodes]

    def _level_sums(self, values: FloatArray) -> FloatArray:
        """Sums over each level's rows, along the last axis."""
        layers = values.size // len(self._codes)
        codes = self._codes
        if layers > 1:
            codes = (codes + self._levels * np.arange(layers)[:, None]).ravel()
        sums = np.bincount(codes, values.ravel(), layers * self._levels)
        return np.asarray(sums, np.float64).reshape(*values.shape[:-1], self._levels)


def enough_nodes(model: Model, point: Point, least: int = 0) -> int:
    """The fewest nodes, from `least` up, with which finer rules agree at `point`."""
    if not point.mode:
        return MAX_NODES
    quadrature, values = QuadratureObjective(model, least), []
    counts = [nodes for nodes in _NODE_COUNTS if nodes >= least]
    for index, nodes in enumerate(counts):
        values.append(np.log(quadrature.totals(point, nodes) + 1e-300))
        if index >= 2 and np.ptp(np.sum(values[-3:], axis=1)) < _ACCURACY:
            return counts[index - 2]
        # Two sums can agree by chance, but not level by level.
        if index >= 1 and np.abs(values[-1] - values[-2]).sum() < _ACCURACY / 2:
            return counts[index - 1]
    return MAX_NODES


@cache
def _rule(count: int) -> FloatArray:
    """Nodes x for a standard normal, and the logarithms of their weights times exp(x²/2)."""
    nodes, weights = gauss_hermite(count)
    return np.array([nodes, np.log(weights) + nodes**2 / 2])
