"""The joint posterior of the hyperparameters and the latent field, by nested integration.

As in INLA (Rue, Martino and Chopin, 2009), the field is approximated at each of some weighted values of the
hyperparameters, the nodes. Here expectation propagation does that, with importance sampling where it must.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outof.arrays import FloatArray
from outof.engine.integrate.propagation.propagator import Approximation
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.density import HyperNode
from outof.posterior.hyperparameters.designs import HyperDesign, WeightedPoints
from outof.posterior.hyperparameters.exploration import explore
from outof.posterior.marginals.importance import ImportanceSample, draw_sample
from outof.posterior.marginals.quantiles import Marginals, of_points
from outof.posterior.propriety import check_proper
from outof.terms import RandomTerm

_LEAST_WEIGHT = 1e-6  # a lighter node is not worth a factorisation of the field


@dataclass(frozen=True)
class JointPosterior:
    """What the integration leaves. Every marginal, draw and criterion is computed from it."""

    bayesian: BayesianModel
    hyper_design: HyperDesign
    sample: ImportanceSample | None  # None where the field is close enough to normal

    @staticmethod
    def of(bayesian: BayesianModel) -> "JointPosterior":
        check_proper(bayesian)
        design = explore(bayesian)
        sample = draw_sample(bayesian, design)
        return JointPosterior(bayesian, design.shifted(sample.corrections) if sample else design, sample)

    @cached_property
    def weights(self) -> FloatArray:
        """The nodes' weights, with the negligible ones at zero."""
        weights = self.hyper_design.weights()
        weights[weights < _LEAST_WEIGHT] = 0
        return np.asarray(weights / weights.sum())

    @cached_property
    def hyper_points(self) -> WeightedPoints:
        return self.hyper_design.interpolated()

    @cached_property
    def term_marginals(self) -> dict[RandomTerm, Marginals]:
        """The marginals of each random term's standard deviations and correlations."""
        points = self.hyper_points
        return {
            prior.term: of_points(prior.values(points.hyper[:, span]).T, points.weights)
            for prior, span in zip(self.bayesian.term_priors, self.bayesian.spans, strict=True)
        }

    def nodes(self) -> Iterator[tuple[float, HyperNode]]:
        """Each node that counts, after its weight."""
        pairs = zip(self.weights, self.hyper_design.nodes, strict=True)
        return ((weight, node) for weight, node in pairs if weight)

    def approximations(self) -> Iterator[tuple[float, Approximation]]:
        """The normal approximation of the field at each of those nodes, after its weight."""
        return ((weight, node.approximation(self.bayesian)) for weight, node in self.nodes())
