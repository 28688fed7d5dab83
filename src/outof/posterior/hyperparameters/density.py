"""The log posterior of the hyperparameters, evaluated point by point.

The field is integrated out by expectation propagation (Minka, 2001), with the corrections of its series.
"""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.integrate.propagation.corrections import Corrections
from outof.engine.integrate.propagation.propagator import Approximation, Propagator, Sites
from outof.posterior.bayesian_model import BayesianModel
from outof.progress import Advance

_IN_LINE = 0.1  # of a squared step: a node so near to where a line would have it counts as on the line
_SAME_POINT = 1e-12  # a squared distance in sds that is only rounding


@dataclass(frozen=True)
class HyperNode:
    """All that is kept of the latent field at one value of the hyperparameters."""

    hyper: FloatArray
    value: float  # the log of prior times likelihood; −∞ where it cannot be evaluated
    sites: Sites | None = None  # the normal factor that stands for each row's likelihood
    hermite: FloatArray | None = None  # how each row departs from it
    converged: bool = False

    def approximation(self, bayesian: BayesianModel) -> Approximation:
        """The normal approximation of the field, which is too large to keep and is factorised again."""
        assert self.sites
        parameters = bayesian.parameters(self.hyper)
        shape = bayesian.field.shape(parameters[bayesian.model.theta])
        found = Approximation.of(bayesian.model, shape, bayesian.model.fixed(parameters), self.sites)
        assert found
        return found

    def corrections(self, approximation: Approximation) -> Corrections:
        assert self.hermite is not None
        return Corrections(approximation, self.hermite)


class HyperDensity:
    """Starts each point from the sites of those near it, as `information` measures distance."""

    def __init__(self, bayesian: BayesianModel, information: FloatArray, advance: Advance) -> None:
        self._advance = advance
        self.bayesian, self._propagator, self._information = bayesian, Propagator(bayesian.model), information
        self.known: list[HyperNode] = []
        self._hypers = np.empty((0, bayesian.size))

    def at(self, hyper: FloatArray, start: Sites | None = None) -> HyperNode:
        if self.known:
            offsets = self._hypers - hyper
            distances = (offsets @ self._information * offsets).sum(axis=1)
            if distances.min() < _SAME_POINT:
                return self.known[int(distances.argmin())]
            start = start or self._start(offsets, distances)
        log_prior = self.bayesian.log_prior(hyper)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # such points are refused
            found = self._propagator.at(self.bayesian.parameters(hyper), start)
            if not found:
                return HyperNode(hyper, -np.inf)
            correction = Corrections(found.approximation, found.hermite).log_likelihood()
            value = log_prior + found.log_likelihood + correction
        if not np.isfinite(value):
            return HyperNode(hyper, -np.inf)
        hermite: np.ndarray = found.hermite.astype(np.float32)  # halves what a thousand nodes must keep
        node = HyperNode(hyper, value, found.approximation.sites, hermite, found.converged)
        self.known.append(node)
        self._hypers = np.vstack([self._hypers, hyper])
        self._advance(len(self.known))
        return node

    def _start(self, offsets: FloatArray, distances: FloatArray) -> Sites:
        """The nearest node's sites, carried on in a straight line if a node stands as far behind it."""
        nearest = int(distances.argmin())
        beyond = offsets - 2 * offsets[nearest]
        gaps = (beyond @ self._information * beyond).sum(axis=1)
        near, far = self.known[nearest].sites, self.known[int(gaps.argmin())].sites
        assert near
        assert far
        if gaps.min() > _IN_LINE * distances[nearest]:
            return near
        return near.plus(near.plus(far, -1), 1)
