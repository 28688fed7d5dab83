"""Sets of nodes at which the hyperparameters' posterior is evaluated, and how each is integrated.

A grid serves up to three hyperparameters (Rue, Martino and Chopin, 2009), and a few nodes on each axis serve
where the data are many and the posterior is close to normal. importance_design.py serves the rest.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from outof.arrays import FloatArray
from outof.posterior.hyperparameters.density import HyperNode
from outof.posterior.hyperparameters.interpolation import interpolate
from outof.posterior.hyperparameters.sequences import even_normals, even_points

POINTS, _POINTS_ON_A_LINE = 2**15, 2**12  # interpolated ones, enough for the quantiles in a marginal's tails
_CUBIC_REACH = 5  # sds past which an axis's cubic term is held, lest it turn the density up again
_MOMENT_GRID = np.linspace(-6, 6, 49)  # sds, which hold all of a nearly normal density
_WIDENING = 1.15  # a proposal must be wider than its target


@dataclass(frozen=True)
class HyperNormal:
    """A normal distribution of the hyperparameters, and the coordinates z in which it is standard."""

    centre: FloatArray
    axes: FloatArray  # each row is the move for one sd along an axis

    @staticmethod
    def of(centre: FloatArray, information: FloatArray) -> "HyperNormal":
        """With the uncorrelated axes that lie closest to the hyperparameters' own."""
        scales = information.diagonal() ** -0.5
        eigenvalues, vectors = np.linalg.eigh(information * scales * scales[:, None])
        return HyperNormal(centre, (vectors / np.sqrt(eigenvalues)) @ vectors.T * scales)

    def widened(self, factor: FloatArray | float) -> "HyperNormal":
        return HyperNormal(self.centre, factor * self.axes)

    def unstandardise(self, standard: FloatArray) -> FloatArray:
        return self.centre + standard @ self.axes

    def standardise(self, hyper: FloatArray) -> FloatArray:
        return np.asarray(np.linalg.solve(self.axes.T, (hyper - self.centre).T).T)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.axes)[1])

    def log_density(self, hyper: FloatArray) -> FloatArray:
        squares = (self.standardise(hyper) ** 2).sum(axis=1)
        return np.asarray(-(squares + len(self.centre) * np.log(2 * np.pi)) / 2 - self.log_volume)


@dataclass(frozen=True)
class WeightedPoints:
    """The posterior of the hyperparameters as many weighted points."""

    hyper: FloatArray
    log_weights: FloatArray  # their exponentials sum to the marginal likelihood

    @property
    def weights(self) -> FloatArray:
        return np.asarray(softmax(self.log_weights))


@dataclass(frozen=True)
class HyperDesign(ABC):
    """Evaluated nodes, laid out in the standard coordinates of a normal."""

    normal: HyperNormal
    nodes: tuple[HyperNode, ...]

    @property
    def values(self) -> FloatArray:
        return np.array([node.value for node in self.nodes])

    @property
    def hypers(self) -> FloatArray:
        return np.array([node.hyper for node in self.nodes])

    @property
    def is_rough(self) -> bool:
        """Whether the nodes are too few for the posterior's shape."""
        return False

    def shifted(self, changes: FloatArray) -> "HyperDesign":
        """With a change added to each node's log density."""
        pairs = zip(self.nodes, changes, strict=True)
        return replace(self, nodes=tuple(replace(node, value=node.value + change) for node, change in pairs))

    @abstractmethod
    def weights(self) -> FloatArray:
        """The nodes' weights, for averages over the hyperparameters."""

    @abstractmethod
    def interpolated(self) -> WeightedPoints:
        """The density on many more points than the nodes, for the hyperparameters' own marginals."""


@dataclass(frozen=True)
class GridDesign(HyperDesign):
    """The nodes stand at whole values of z."""

    def weights(self) -> FloatArray:
        return np.asarray(softmax(self.values))

    def interpolated(self) -> WeightedPoints:
        """Each node's cell gets points in proportion to the root of its density, which favours the tails."""
        standard, values = self.normal.standardise(self.hypers), self.values
        dimensions = standard.shape[1]
        if not dimensions:
            return WeightedPoints(self.hypers, values)
        counts = np.ceil(softmax(values / 2) * (POINTS if dimensions > 1 else _POINTS_ON_A_LINE)).astype(int)
        cells = np.repeat(np.arange(len(counts)), counts)
        offsets = even_points(len(cells), dimensions)
        if dimensions == 1:
            offsets[:, 0] = np.concatenate([(np.arange(count) + 0.5) / count for count in counts[counts > 0]])
        points = standard[cells] + offsets - 0.5
        log_weights = interpolate(standard, values, points) - np.log(counts[cells]) + self.normal.log_volume
        return WeightedPoints(self.normal.unstandardise(points), log_weights)


@dataclass(frozen=True)
class AxialDesign(HyperDesign):
    """The centre, and then each axis at the `steps`, of which the first two are −h and h."""

    steps: FloatArray

    def profiles(self, at: FloatArray) -> FloatArray:
        """The log density along each axis, relative to the centre: a cubic, at (points, axes)."""
        powers = np.vander(self.steps, 4, increasing=True)[:, 1:]
        changes = self.values[1:].reshape(-1, len(self.steps)) - self.values[0]
        linear, quadratic, cubic = np.linalg.lstsq(powers, changes.T)[0]
        held = np.clip(at, -_CUBIC_REACH, _CUBIC_REACH)
        return np.asarray(at * (linear + at * quadratic) + cubic * held**3)

    def weights(self) -> FloatArray:
        """Those of −h and h give each axis its mean and variance, and the centre has the rest."""
        densities, reach = softmax(self.profiles(_MOMENT_GRID[:, None]), axis=0), self.steps[1]
        mean, square = _MOMENT_GRID @ densities / reach, _MOMENT_GRID**2 @ densities / reach**2
        weights = np.zeros((len(mean), len(self.steps)))
        weights[:, 0], weights[:, 1] = (square - mean) / 2, (square + mean) / 2
        weights = np.maximum(np.append(1 - weights.sum(), weights), 0)
        return np.asarray(weights / weights.sum())

    def interpolated(self) -> WeightedPoints:
        """The axes are taken to be independent."""
        proposal = self.normal.widened(_WIDENING)
        hyper = proposal.unstandardise(even_normals(POINTS, len(proposal.centre)))
        values = self.values[0] + self.profiles(self.normal.standardise(hyper)).sum(axis=1)
        return WeightedPoints(hyper, values - proposal.log_density(hyper) - np.log(len(hyper)))
