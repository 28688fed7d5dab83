"""Where the hyperparameters' posterior is evaluated, and how it is integrated from there.

A lattice for up to three, a star along the axes where the data are many and the posterior is close to normal,
and otherwise a cloud of points. Each interpolates its values onto many more points, for the marginals.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.special import logsumexp, softmax

from outof.arrays import FloatArray
from outof.posterior.hyperparameters.density import HyperNode
from outof.posterior.hyperparameters.sequences import even_normals, even_points

_FINE_POINTS = 2**15
_DEEPEST = 25.0  # drop in log density; a cliff beyond it would make the interpolant ring
_CHUNK = 2**18


@dataclass(frozen=True)
class HyperNormal:
    """Coordinates z in which the posterior is roughly standard normal."""

    centre: FloatArray
    axes: FloatArray  # a row an axis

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
    normal: HyperNormal
    nodes: tuple[HyperNode, ...]

    @property
    def values(self) -> FloatArray:
        return np.array([node.value for node in self.nodes])

    @property
    def hypers(self) -> FloatArray:
        return np.array([node.hyper for node in self.nodes])

    def shifted(self, changes: FloatArray) -> "HyperDesign":
        pairs = zip(self.nodes, changes, strict=True)
        return replace(self, nodes=tuple(replace(own, value=own.value + change) for own, change in pairs))

    @abstractmethod
    def weights(self) -> FloatArray:
        """Of the nodes, for averages over the hyperparameters."""

    @abstractmethod
    def interpolated(self) -> WeightedPoints: ...


@dataclass(frozen=True)
class GridDesign(HyperDesign):
    """The nodes stand at whole values of z."""

    def weights(self) -> FloatArray:
        return np.asarray(softmax(self.values))

    def interpolated(self) -> WeightedPoints:
        standard, values = self.normal.standardise(self.hypers), self.values
        dimensions = standard.shape[1]
        if not dimensions:
            return WeightedPoints(self.hypers, values)
        shares = softmax(values / 2)
        counts = np.ceil(shares * (_FINE_POINTS if dimensions > 1 else _FINE_POINTS // 8)).astype(int)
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
        drops = self.values[1:].reshape(-1, len(self.steps)) - self.values[0]
        slope, bend, skew = np.linalg.lstsq(powers, drops.T)[0]
        return np.asarray(at * (slope + at * bend) + skew * np.clip(at, -5, 5) ** 3)

    def weights(self) -> FloatArray:
        """Those of −h and h give each axis its mean and variance."""
        grid, reach = np.linspace(-6, 6, 49), self.steps[1]
        densities = softmax(self.profiles(grid[:, None]), axis=0)
        mean, square = grid @ densities / reach, grid**2 @ densities / reach**2
        weights = np.zeros((len(mean), len(self.steps)))
        weights[:, 0], weights[:, 1] = (square - mean) / 2, (square + mean) / 2
        weights = np.maximum(np.append(1 - weights.sum(), weights), 0)
        return np.asarray(weights / weights.sum())

    def interpolated(self) -> WeightedPoints:
        wider = HyperNormal(self.normal.centre, 1.15 * self.normal.axes)
        hyper = wider.unstandardise(even_normals(_FINE_POINTS, len(wider.centre)))
        values = self.values[0] + self.profiles(self.normal.standardise(hyper)).sum(axis=1)
        return WeightedPoints(hyper, values - wider.log_density(hyper) - np.log(len(hyper)))


@dataclass(frozen=True)
class ImportanceDesign(HyperDesign):
    """The nodes are an importance sample from a mixture of normals."""

    proposals: tuple[HyperNormal, ...]
    shares: FloatArray

    def log_ratios(self) -> FloatArray:
        return self.values - self._log_proposal(self.hypers)

    def weights(self) -> FloatArray:
        """Tilted as little as gives them the low moments of the finer points."""
        fine, weights, size = (
            self.interpolated(_FINE_POINTS),
            softmax(self.log_ratios()),
            len(self.normal.centre),
        )
        degree = max(own for own in (1, 2, 3, 4) if own == 1 or 10 * comb(size + own, own) < len(weights))
        products = [
            list(own)
            for order in range(1, degree + 1)
            for own in combinations_with_replacement(range(size), order)
        ]
        ours, theirs = (
            2.5 * np.tanh(self.normal.standardise(own).T / 2.5) for own in (self.hypers, fine.hyper)
        )
        fine_weights = fine.weights
        features = np.transpose(
            [ours[own].prod(axis=0) - theirs[own].prod(axis=0) @ fine_weights for own in products]
        )
        for _ in range(8):
            centred = features - weights @ features
            step = np.linalg.solve(
                (centred.T * weights) @ centred + 0.002 * np.eye(features.shape[1]), weights @ features
            )
            weights = weights * np.exp(np.clip(-centred @ step, -1, 1))
            weights /= weights.sum()
        return np.asarray(weights)

    def interpolated(self, count: int = 2 * _FINE_POINTS) -> WeightedPoints:
        counts = np.ceil(self.shares * count).astype(int)
        hyper = np.vstack(
            [
                normal.unstandardise(even_normals(own, len(normal.centre), index * count))
                for index, (normal, own) in enumerate(zip(self.proposals, counts, strict=True))
            ]
        )
        values = interpolate(
            self.normal.standardise(self.hypers), self.values, self.normal.standardise(hyper)
        )
        # Beyond the nodes the interpolant is a guess, and must not outweigh them.
        log_ratios = np.minimum(values - self._log_proposal(hyper), self.log_ratios().max() + 0.5)
        return WeightedPoints(hyper, log_ratios - np.log(len(hyper)))

    def _log_proposal(self, hyper: FloatArray) -> FloatArray:
        densities = [normal.log_density(hyper) for normal in self.proposals]
        return np.asarray(logsumexp(densities, axis=0, b=self.shares[:, None]))


def interpolate(known: FloatArray, values: FloatArray, wanted: FloatArray) -> FloatArray:
    """A cubic radial spline with a quadratic trend, so that a normal's log density is exact."""
    top, deepest = values.max(), _DEEPEST + known.shape[1]
    drops = np.minimum(top - values, 1e4)
    drops = np.minimum(drops, deepest) + np.log1p(np.maximum(drops - deepest, 0))
    trend = _quadratic(known)
    system = np.block([[_cubed_distances(known, known), trend], [trend.T, -1e-9 * np.eye(trend.shape[1])]])
    solution = np.linalg.solve(system, np.append(drops, np.zeros(trend.shape[1])))
    pieces = np.array_split(wanted, 1 + len(wanted) * len(system) // _CHUNK)
    radial, smooth = solution[: len(known)], solution[len(known) :]
    return np.asarray(
        top
        - np.concatenate([_cubed_distances(own, known) @ radial + _quadratic(own) @ smooth for own in pieces])
    )


def squared_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    squares = first @ (-2 * second.T)
    squares += (first**2).sum(axis=1)[:, None]
    squares += (second**2).sum(axis=1)
    return np.abs(squares, out=squares)


def _cubed_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    squares = squared_distances(first, second)
    squares *= np.sqrt(squares)
    return squares


def _quadratic(points: FloatArray) -> FloatArray:
    terms = np.hstack([np.ones((len(points), 1)), points])
    first, second = np.triu_indices(terms.shape[1])
    return np.asarray(terms[:, first] * terms[:, second])
