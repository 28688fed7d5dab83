"""The nodes for many hyperparameters: all of a survey's points, or some if it took the shortcut."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import softmax

from outof.arrays import FloatArray, IntArray
from outof.posterior.hyperparameters.density import HyperDensity, HyperNode
from outof.posterior.hyperparameters.designs import HyperDesign, HyperNormal, WeightedPoints
from outof.posterior.hyperparameters.shortcut import Shortcut
from outof.posterior.hyperparameters.survey import Survey, take_survey

_BUDGET, _NODES_PER_AXIS = 600_000, 200  # nodes times the cost of one; and the nodes that are ample
_LEAST_NODES_PER_TERM = 6  # of the interpolant's quadratic trend, whatever they cost
_SHORTCUT_GAIN, _POINTS_PER_AXIS = 5, 250  # it affords this many times the points; and those that are ample
_MOST_MODES = 4  # each of which adds as many points again
# Nodes times the cost of one, for each variance parameter, as those move the field most; and the nodes.
_CHOSEN_BUDGET, _CHOSEN_LIMITS = 20_000, (100, 800)
_CHOICE_POWER = 0.7  # of a point's weight: below 1, so that the tails get more than their share of nodes
_MOST_PILOT_ERROR, _MOST_ERROR = 0.5, 0.15  # sds of the shortcut's log density: at the axes' ends, and in all
_MOST_DEGREE, _NODES_PER_MOMENT = 4, 10  # moments up to kurtosis are matched, as far as the nodes can bear
_SQUASH = 2.5  # sds at which the matched moments level off, so that outlying nodes do not rule them
_TILTING_STEPS, _TILTING_RIDGE = 8, 0.002  # damped Newton steps, as an exact match may not exist


@dataclass(frozen=True)
class ImportanceDesign(HyperDesign):
    """The nodes are some or all of a survey's points."""

    survey: Survey
    chosen: IntArray  # each node's place in the survey
    log_shares: FloatArray  # a node's weight over its point's

    @property
    def is_rough(self) -> bool:
        return self._mended.is_rough

    def weights(self) -> FloatArray:
        """The importance weights, tilted as little as gives them the whole survey's low moments."""
        weights = softmax(self.values - self.survey.log_proposals[self.chosen] + self.log_shares)
        errors = self._moment_errors()
        for _ in range(_TILTING_STEPS):
            centred = errors - weights @ errors
            covariance = (centred.T * weights) @ centred + _TILTING_RIDGE * np.eye(errors.shape[1])
            step = np.linalg.solve(covariance, weights @ errors)
            weights = weights * np.exp(np.clip(-centred @ step, -1, 1))
            weights /= weights.sum()
        return np.asarray(weights)

    def interpolated(self) -> WeightedPoints:
        return self._points

    @cached_property
    def _points(self) -> WeightedPoints:
        return self._mended.points()

    @cached_property
    def shortcut_errors(self) -> tuple[FloatArray, float]:
        """The nodes' values less the survey's, as a plane over all its points, and their sd about it."""
        weights = softmax(self.survey.log_ratios[self.chosen] + self.log_shares)
        columns = np.column_stack(
            [np.ones(len(self.survey.values)), self.normal.standardise(self.survey.hypers)]
        )
        errors, known = self.values - self.survey.values[self.chosen], columns[self.chosen]
        errors = np.median(errors) + np.clip(errors - np.median(errors), -1, 1)  # a far node must not tilt it
        plane = np.linalg.lstsq(known * np.sqrt(weights)[:, None], errors * np.sqrt(weights))[0]
        return columns @ plane, float(np.sqrt(weights @ (errors - known @ plane) ** 2))

    @cached_property
    def _mended(self) -> Survey:
        """The survey with the nodes' own values."""
        values = self.survey.values.copy()
        if len(self.chosen) < len(values):
            values += self.shortcut_errors[0]
        values[self.chosen] = self.values
        return replace(self.survey, values=values)

    def _moment_errors(self) -> FloatArray:
        """(nodes, moments): products of each node's coordinates, less their posterior mean."""
        points, size = self._points, len(self.normal.centre)
        at_nodes = _SQUASH * np.tanh(self.normal.standardise(self.hypers).T / _SQUASH)
        at_points = _SQUASH * np.tanh(self.normal.standardise(points.hyper).T / _SQUASH)
        products = [[axis] * order for order in (1, 2) for axis in range(size)]
        for order in range(2, _MOST_DEGREE + 1):
            if _NODES_PER_MOMENT * comb(size + order, order) < len(self.nodes):
                every = map(list, combinations_with_replacement(range(size), order))
                products += [axes for axes in every if axes not in products]
        weights = points.weights
        return np.transpose(
            [at_nodes[axes].prod(axis=0) - at_points[axes].prod(axis=0) @ weights for axes in products]
        )


def importance_design(density: HyperDensity, modes: list[HyperNormal], most_nodes: int) -> ImportanceDesign:
    """By the shortcut where it proves close to the density, and otherwise by the density alone."""
    bayesian, size = density.bayesian, len(modes[0].centre)
    affordable = max(_BUDGET // bayesian.node_cost, _LEAST_NODES_PER_TERM * comb(size + 2, 2))
    shortcut = Shortcut.of(bayesian, density.at(modes[0].centre), modes[0])
    if shortcut and _passes_pilot(shortcut, density.known):
        total = min(_SHORTCUT_GAIN * affordable, _POINTS_PER_AXIS * size * min(len(modes), _MOST_MODES))
        design = _thinned(
            density, shortcut, take_survey(shortcut.log_density, bayesian.model, modes, int(total))
        )
        if design.shortcut_errors[1] < _MOST_ERROR:
            return design

    def log_density(hypers: FloatArray) -> FloatArray:
        return np.array([density.at(hyper).value for hyper in hypers])

    total = max(
        min(affordable, _NODES_PER_AXIS * size, most_nodes), _LEAST_NODES_PER_TERM * comb(size + 2, 2)
    )
    survey = take_survey(log_density, bayesian.model, modes, int(total * len(modes) ** 0.5))
    nodes = tuple(
        density.at(hyper) if np.isfinite(value) else HyperNode(hyper, value)
        for hyper, value in zip(survey.hypers, survey.values, strict=True)
    )
    return ImportanceDesign(survey.normal, nodes, survey, np.arange(len(nodes)), np.zeros(len(nodes)))


def _passes_pilot(shortcut: Shortcut, nodes: list[HyperNode]) -> bool:
    errors = [node.value for node in nodes] - shortcut.log_density(np.array([node.hyper for node in nodes]))
    return bool(np.isfinite(errors).all() and errors.std() < _MOST_PILOT_ERROR)


def _thinned(density: HyperDensity, shortcut: Shortcut, survey: Survey) -> ImportanceDesign:
    """Nodes at a systematic sample of the points, taken in order of their density."""
    variances = max(density.bayesian.field.theta_size, 1)
    count = int(np.clip(_CHOSEN_BUDGET * variances // density.bayesian.node_cost, *_CHOSEN_LIMITS))
    order, chances = np.argsort(-survey.values), softmax(_CHOICE_POWER * survey.log_ratios)
    picks = order[np.searchsorted(np.cumsum(chances[order]), (np.arange(count) + 0.5) / count)]
    chosen, repeats = np.unique(picks, return_counts=True)
    starts = (sites for _, sites in shortcut.at_each(survey.hypers[chosen]))
    nodes = tuple(map(density.at, survey.hypers[chosen], starts))
    return ImportanceDesign(survey.normal, nodes, survey, chosen, np.log(repeats / chances[chosen]))
