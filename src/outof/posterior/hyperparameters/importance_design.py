"""Integration over many hyperparameters, by adaptive multiple importance sampling (Cornuet et al., 2012).

The nodes come in rounds, each from a normal fitted to all before it, and are weighted against the mixture of
those normals.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import logsumexp, softmax

from outof.arrays import FloatArray
from outof.posterior.hyperparameters.density import HyperDensity, HyperNode
from outof.posterior.hyperparameters.designs import POINTS, HyperDesign, HyperNormal, WeightedPoints
from outof.posterior.hyperparameters.interpolation import interpolate
from outof.posterior.hyperparameters.sequences import even_normals

_BUDGET, _NODES_PER_AXIS = 600_000, 200  # nodes times the cost of one; and the nodes that are ample
_LEAST_NODES_PER_TERM = 6  # of the interpolant's quadratic trend, whatever they cost
_FIRST_WIDENING = 1.1  # a proposal must be wider than its target
_LATER_WIDENINGS = np.array([2.2, 1.2, 0.3])  # over √dimensions: wide to find the tails, then narrow
_LEAST_SIDE_DIVISOR, _SIDES_DIVISOR = 8, 3  # a lesser mode or tail adds an eighth at most, and all a third
_FITTING_POINTS, _INERTIA = 4096, 0.1  # to fit the next normal; the last one's share keeps it from collapsing
_MOST_GROUPS = 12  # more distinct rows than this are a covariate's, and too many to probe
_TAIL_DISTANCE, _TAIL_DROP = 6, 10  # a normal's log density has dropped by 18 at that many sds
_TAIL_VARIANCE = 12  # added along a tail, so that its proposal reaches back to the mode
_MOST_EXCESS = 0.5  # of an interpolated log ratio over the nodes' largest: beyond them it is a guess
_MOST_DEGREE, _NODES_PER_MOMENT = 4, 10  # moments up to kurtosis are matched, as far as the nodes can bear
_SQUASH = 2.5  # sds at which the matched moments level off, so that outlying nodes do not rule them
_TILTING_STEPS, _TILTING_RIDGE = 8, 0.002  # damped Newton steps, as an exact match may not exist


@dataclass(frozen=True)
class ImportanceDesign(HyperDesign):
    """The nodes are an importance sample from a mixture of normals."""

    proposals: tuple[HyperNormal, ...]
    shares: FloatArray

    def weights(self) -> FloatArray:
        """The importance weights, tilted as little as gives them the interpolated posterior's low moments."""
        weights = softmax(self._log_ratios())
        errors = self._moment_errors()
        for _ in range(_TILTING_STEPS):
            centred = errors - weights @ errors
            covariance = (centred.T * weights) @ centred + _TILTING_RIDGE * np.eye(errors.shape[1])
            step = np.linalg.solve(covariance, weights @ errors)
            weights = weights * np.exp(np.clip(-centred @ step, -1, 1))
            weights /= weights.sum()
        return np.asarray(weights)

    def interpolated(self, count: int = 2 * POINTS) -> WeightedPoints:
        counts, parts = np.ceil(self.shares * count).astype(int), []
        for index, proposal in enumerate(self.proposals):
            standard = even_normals(counts[index], len(proposal.centre), index * count)
            parts.append(proposal.unstandardise(standard))
        hyper, standardise = np.vstack(parts), self.normal.standardise
        values = interpolate(standardise(self.hypers), self.values, standardise(hyper))
        log_ratios = np.minimum(values - self._log_proposal(hyper), self._log_ratios().max() + _MOST_EXCESS)
        return WeightedPoints(hyper, log_ratios - np.log(len(hyper)))

    def _moment_errors(self) -> FloatArray:
        """(nodes, moments): products of each node's coordinates, less their interpolated posterior mean."""
        points, size = self.interpolated(POINTS), len(self.normal.centre)
        at_nodes = _SQUASH * np.tanh(self.normal.standardise(self.hypers).T / _SQUASH)
        at_points = _SQUASH * np.tanh(self.normal.standardise(points.hyper).T / _SQUASH)
        weights, errors = points.weights, []
        for order in range(1, _MOST_DEGREE + 1):
            if order == 1 or _NODES_PER_MOMENT * comb(size + order, order) < len(self.nodes):
                for axes in map(list, combinations_with_replacement(range(size), order)):
                    errors.append(at_nodes[axes].prod(axis=0) - at_points[axes].prod(axis=0) @ weights)
        return np.transpose(errors)

    def _log_ratios(self) -> FloatArray:
        return self.values - self._log_proposal(self.hypers)

    def _log_proposal(self, hyper: FloatArray) -> FloatArray:
        densities = [proposal.log_density(hyper) for proposal in self.proposals]
        return np.asarray(logsumexp(densities, axis=0, b=self.shares[:, None]))


def importance_design(
    density: HyperDensity, normal: HyperNormal, others: list[HyperNormal], most_nodes: int
) -> ImportanceDesign:
    """A few nodes from each of the `others`, at lesser modes and long tails, and then the main rounds."""
    size = len(normal.centre)
    total = min(_BUDGET // density.bayesian.node_cost, _NODES_PER_AXIS * size, most_nodes)
    total = max(total, _LEAST_NODES_PER_TERM * comb(size + 2, 2))
    per_round = total // (1 + len(_LATER_WIDENINGS))
    proposals, counts, nodes = list[HyperNormal](), list[int](), list[HyperNode]()

    def add_round(source: HyperNormal, count: int, widening: float) -> ImportanceDesign:
        proposals.append(source.widened(widening))
        standard = even_normals(count, size, len(nodes))
        outwards = standard[np.argsort((standard**2).sum(axis=1))]  # so each node starts from a near one
        nodes.extend(map(density.at, proposals[-1].unstandardise(outwards)))
        counts.append(count)
        return ImportanceDesign(source, tuple(nodes), tuple(proposals), np.array(counts) / sum(counts))

    for other in others:
        add_round(other, total // max(_LEAST_SIDE_DIVISOR, _SIDES_DIVISOR * len(others)), _FIRST_WIDENING)
    design = add_round(normal, per_round, _FIRST_WIDENING)
    for widening in 1 + _LATER_WIDENINGS / size**0.5:
        points = design.interpolated(_FITTING_POINTS)
        centre = points.weights @ points.hyper
        covariance = ((points.hyper - centre).T * points.weights) @ (points.hyper - centre)
        covariance = (1 - _INERTIA) * covariance + _INERTIA * design.normal.axes.T @ design.normal.axes
        design = add_round(HyperNormal.of(centre, np.asarray(np.linalg.inv(covariance))), per_round, widening)
    return design


def long_tails(density: HyperDensity, normal: HyperNormal) -> Iterator[HyperNormal]:
    """A proposal wherever the likelihood levels off, as one group's dispersion or zeros near their limit."""
    model, covariance = density.bayesian.model, normal.axes.T @ normal.axes
    top = density.at(normal.centre).value
    for predictor, span in zip(model.predictors, model.spans, strict=True):
        if not len(predictor.columns):
            continue
        groups = np.unique(predictor.columns.round(12), axis=1).T
        for group in groups if len(groups) <= _MOST_GROUPS else ():
            move = covariance[:, span] @ group
            for step in np.outer([-1, 1], move / np.sqrt(move[span] @ group + 1e-300)):
                far = normal.centre + _TAIL_DISTANCE * step
                if move.any() and density.at(far).value > top - _TAIL_DROP:
                    stretched = covariance + _TAIL_VARIANCE * np.outer(step, step)
                    yield HyperNormal.of(far, np.linalg.inv(stretched))
