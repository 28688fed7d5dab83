"""The posterior of a bayesian, and the marginals of its linear functions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from outof.arrays import BoolArray, FloatArray, IntArray, chunks
from outof.estimands.estimand import LinearPredictor
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.density import HyperNode
from outof.posterior.hyperparameters.designs import HyperDesign, WeightedPoints
from outof.posterior.hyperparameters.exploration import explore
from outof.posterior.marginals.importance import ImportanceSample, draw_sample, probes
from outof.posterior.marginals.quantiles import SCORES, Marginals, of_mixtures, of_points
from outof.posterior.propriety import check_proper
from outof.terms import RandomTerm

_LEAST_WEIGHT = 1e-6
_FEW_FUNCTIONS = 200
_MOST_CORRELATIONS = 1e8  # of functions with rows, over all nodes
_CHUNK = 2**20


@dataclass(frozen=True)
class JointPosterior:
    bayesian: BayesianModel
    hyper_design: HyperDesign
    sample: ImportanceSample | None

    @staticmethod
    def of(bayesian: BayesianModel) -> "JointPosterior":
        check_proper(bayesian)
        design = explore(bayesian)
        sample = draw_sample(bayesian, design)
        return JointPosterior(bayesian, design.shifted(sample.corrections) if sample else design, sample)

    @cached_property
    def weights(self) -> FloatArray:
        """Of the nodes; zero for those that are not worth a pass."""
        weights = self.hyper_design.weights()
        weights[weights < _LEAST_WEIGHT] = 0
        return np.asarray(weights / weights.sum())

    @cached_property
    def hyper_points(self) -> WeightedPoints:
        return self.hyper_design.interpolated()

    @cached_property
    def term_marginals(self) -> dict[RandomTerm, Marginals]:
        """Of each random term's standard deviations and correlations."""
        pairs = zip(self.bayesian.term_priors, self.bayesian.spans, strict=True)
        return {
            prior.term: of_points(prior.values(self.hyper_points.hyper[:, span]).T, self.hyper_points.weights)
            for prior, span in pairs
        }

    def nodes(self) -> Iterator[tuple[float, HyperNode]]:
        return (
            (weight, own) for weight, own in zip(self.weights, self.hyper_design.nodes, strict=True) if weight
        )

    def marginals(self, functions: LinearPredictor) -> Marginals:
        """NaN for a function with a missing value."""
        values, slopes = np.full((2, len(functions), len(SCORES)), np.nan)
        transform = self.bayesian.coefficient_priors[functions.component].transform
        exact = (functions.matrix @ transform == 0).all(axis=1)
        for rows in functions.effects.values():
            exact &= (rows.values == 0).all(axis=1)
        values[exact] = self.bayesian.constant(functions.take(exact), self.hyper_design.normal.centre)[
            :, None
        ]
        slopes[exact] = 0
        if (known := np.isfinite(_as_table(functions)).all(axis=1) & ~exact).any():
            distinct, which = _distinct(functions.take(known))
            found = self._distinct_marginals(distinct).take(which).scaled(shift=functions.offset[known])
            values[known], slopes[known] = found.values, found.slopes
        return Marginals(values, slopes)

    def _distinct_marginals(self, functions: LinearPredictor) -> Marginals:
        bayesian = self.bayesian
        if functions.component not in bayesian.latent and not functions.effects:
            pieces = _pieces(functions, _CHUNK // len(self.hyper_points.hyper))
            return Marginals.joined(
                [
                    of_points(bayesian.constant(own, self.hyper_points.hyper).T, self.hyper_points.weights)
                    for own in pieces
                ]
            )
        rough = self._is_rough(functions)
        parts = [self._sampled(own) for own in _pieces(functions.take(rough), 100)]
        parts += [self._expanded(functions.take(~rough))] if not rough.all() else []
        return Marginals.joined(parts).take(np.argsort(np.argsort(~rough, kind="stable")))

    def _expanded(self, functions: LinearPredictor) -> Marginals:
        """A mixture over the nodes, each with its corrected cumulants."""
        weights, rows = (
            self.weights[self.weights > 0],
            len(self.bayesian.weights) * len(self.bayesian.model.latent_predictors),
        )
        local = len(functions) > _FEW_FUNCTIONS and len(functions) * rows * len(weights) > _MOST_CORRELATIONS
        moments = [self._moments(functions, node, local) for _, node in self.nodes()]
        return of_mixtures(weights, np.stack(moments, axis=1))

    def _moments(self, functions: LinearPredictor, node: HyperNode, local: bool) -> FloatArray:
        """The mean, sd, skewness and excess kurtosis at one node."""
        bayesian, approximation = self.bayesian, node.approximation(self.bayesian)
        gaussian, corrections = approximation.gaussian, node.corrections(approximation)
        linear = bayesian.loadings(functions, node.hyper)
        mean = bayesian.constant(functions, node.hyper) + linear.at(gaussian.mean)
        sd = np.sqrt(np.abs(gaussian.covariance(linear, linear))) + 1e-13 * np.abs(mean) + 1e-100
        if local:
            shift, excess, third, fourth = corrections.local_cumulants(linear, sd)
        else:
            pieces = chunks(len(linear), _CHUNK // max(len(corrections.rows), bayesian.field.size))
            shift, excess, third, fourth = np.hstack(
                [corrections.cumulants(linear.take(own), sd[own]) for own in pieces]
            )
        variance = sd**2 * np.clip(1 + excess, 0.5, 2) + bayesian.new_level_variances(functions, node.hyper)
        share = sd / np.sqrt(variance)
        return np.array(
            [
                mean + sd * np.clip(shift, -1, 1),
                sd / share,
                np.clip(third * share**3, -2, 2),
                fourth * share**4,
            ]
        )

    def _is_rough(self, functions: LinearPredictor) -> BoolArray:
        """Those that lie along a sampled direction."""
        if not self.sample or self.sample.plan.serves_all:
            return np.full(len(functions), bool(self.sample))
        node, plan = self.hyper_design.nodes[self.weights.argmax()], self.sample.plan
        approximation = node.approximation(self.bayesian)
        linear = self.bayesian.loadings(functions, node.hyper)
        gaussian, axes = approximation.gaussian, probes(self.bayesian, approximation).take(plan.axes)
        variances = np.outer(gaussian.covariance(axes, axes), gaussian.covariance(linear, linear))
        linked = np.abs(linear.at(gaussian.responses(axes))) / np.sqrt(np.abs(variances) + 1e-300)
        return np.asarray(plan.roughness @ linked**3 > 0.2)

    def _sampled(self, functions: LinearPredictor) -> Marginals:
        assert self.sample
        bayesian, points, weights, rng = self.bayesian, [], [], np.random.default_rng(0)
        for index, (latent, own) in self.sample.blocks.items():
            hyper = self.hyper_design.nodes[index].hyper
            points.append(
                bayesian.constant(functions, hyper) + bayesian.loadings(functions, hyper).at(latent)
            )
            points[-1] += np.sqrt(bayesian.new_level_variances(functions, hyper)) * rng.standard_normal(
                (len(own), 1)
            )
            weights.append(self.weights[index] * own)
        joined = np.concatenate(weights)
        return of_points(np.vstack(points).T, joined / joined.sum())


def _pieces(functions: LinearPredictor, width: int) -> list[LinearPredictor]:
    return [functions.take(own) for own in chunks(len(functions), width)]


def _distinct(functions: LinearPredictor) -> tuple[LinearPredictor, IntArray]:
    """Those that differ by more than their offset, without it, and which of them each one is."""
    plain = replace(functions, offset=np.zeros(len(functions)))
    table = np.ascontiguousarray(_as_table(plain))
    _, first, which = np.unique(
        table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True
    )
    return plain.take(first), which


def _as_table(functions: LinearPredictor) -> FloatArray:
    """All that decides each one's marginal, which is the same in any new level."""
    columns = [functions.matrix, functions.offset]
    for rows in functions.effects.values():
        columns += [
            np.where(rows.seen, rows.codes, -1),
            rows.values,
            *([] if rows.times is None else [rows.times]),
        ]
    return np.column_stack(columns)
