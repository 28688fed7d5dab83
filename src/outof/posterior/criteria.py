"""Criteria for comparing posteriors, and each row's prediction from the others, without refitting.

The marginal likelihood, DIC (Spiegelhalter et al., 2002), WAIC (Watanabe, 2010), and the leave-one-out CPO
and PIT (Held, Schrödle and Rue, 2010), which come from the cavities of expectation propagation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from outof.arrays import Counts, FloatArray
from outof.engine.integrate.propagation.propagator import Approximation
from outof.engine.integrate.propagation.row_quadrature import RowNormals, RowQuadrature
from outof.engine.integrate.propagation.small_matrices import cholesky_each, invert_each, times_each
from outof.estimands.expectations import coefficients
from outof.posterior.joint import JointPosterior
from outof.posterior.marginals.predictors import predictor_marginals

_LEAST_DRAWS = 500  # effective ones, for a CPO from the sample: a harmonic mean of fewer is unstable
_MOST_EXPONENT = 300  # its exponential can still be squared
_CDF_SHARPNESS = 1.5  # a distribution function is a step, and needs more quadrature points than a density
# The rows of a table of moments, for each data row's likelihood p: log E p, E log p, E (log p)², log CPO, and
# then the mean of each predictor.
_LOG_MEAN, _MEAN_LOG, _MEAN_SQUARE, _LOG_CPO, _PREDICTORS = 0, 1, 2, 3, slice(4, None)


@dataclass(frozen=True)
class _Cavity:
    """A row's predictors given the other rows: the normal with the row's own site taken out."""

    normals: RowNormals
    log_mean: FloatArray  # of 1 / site under the normal; NaN where the cavity is improper
    widths: FloatArray  # how much wider than the site it is

    @staticmethod
    def of(approximation: Approximation) -> "_Cavity":
        sites, normals = approximation.standard_sites, approximation.row_normals
        # Reversing the order of the predictors makes the covariance's root lower triangular.
        precision = np.eye(len(sites.shift))[:, :, None] - sites.precision
        root = invert_each(cholesky_each(precision[::-1, ::-1])).swapaxes(0, 1)[::-1, ::-1]
        pull = times_each(root.swapaxes(0, 1), sites.shift)
        log_mean = (pull**2).sum(axis=0) / 2 + np.log(root.diagonal()).sum(axis=1)
        widths = np.sqrt(np.abs((np.nan_to_num(root) ** 2).sum(axis=1) - 1))
        root = np.nan_to_num(np.einsum("abr,bcr->acr", normals.root, root))
        centre = normals.centre.copy()
        centre[approximation.model.latent_predictors] -= times_each(root, np.nan_to_num(pull))
        return _Cavity(RowNormals(centre, root), log_mean, widths)


class Criteria:
    """Each is computed on first use."""

    def __init__(self, joint: JointPosterior) -> None:
        self._joint, self._bayesian = joint, joint.bayesian

    def table(self) -> pd.Series:
        values = self.log_marginal_likelihood, self.dic[0], self.waic[0], self._total(self.log_cpo)
        return pd.Series(values, ["mlik", "dic", "waic", "log_cpo"])

    @property
    def log_marginal_likelihood(self) -> float:
        return float(logsumexp(self._joint.hyper_points.log_weights))

    @cached_property
    def waic(self) -> tuple[float, float]:
        """With its effective number of parameters."""
        log_density, mean, square = self._moments[[_LOG_MEAN, _MEAN_LOG, _MEAN_SQUARE]]
        effective = self._total(square - mean**2)
        return -2 * (self._total(log_density) - effective), effective

    @cached_property
    def dic(self) -> tuple[float, float]:
        """It plugs in the predictor's mean, and each hyperparameter's marginal mode, as INLA does."""
        bayesian, predictors = self._bayesian, self._moments[_PREDICTORS].copy()
        for position, (name, part) in enumerate(bayesian.design.parts.items()):
            if name != "cond" and not part.random:
                modes = predictor_marginals(self._joint, coefficients(bayesian.design, name)).mode
                predictors[position] = part.offset + part.matrix @ modes
        at_estimate = bayesian.likelihood.on(bayesian.model.counts)(predictors, 0)[0].sum()
        mean = self._total(self._moments[_MEAN_LOG])
        return float(2 * at_estimate - 4 * mean), float(2 * (at_estimate - mean))

    @property
    def log_cpo(self) -> FloatArray:
        """NaN for a row with no response, or one without which the posterior is improper."""
        return np.asarray(np.where(self._bayesian.weights > 0, self._moments[_LOG_CPO], np.nan))

    @cached_property
    def pit(self) -> FloatArray:
        """Each row's probability of a count no larger than its own, given the other rows."""
        model, cdf = self._bayesian.model, self._bayesian.likelihood.cdf
        tilted_rule, cavity_rule = RowQuadrature(model), RowQuadrature(model)
        total = np.zeros(len(model.counts))
        for weight, approximation in self._joint.approximations():
            cavity, below = _Cavity.of(approximation), np.empty(len(total))
            for batch, predictors in cavity_rule.place(cavity.normals, _CDF_SHARPNESS * cavity.widths):
                weights = np.exp(batch.rule.log_weights[:, 0])
                counts = model.counts.take(batch.rows).repeated(len(weights))
                at_points = cdf(counts.successes, counts.trials, predictors)
                below[batch.rows] = weights @ at_points.reshape(len(weights), -1)
            # Leaving a row out reweights each node by one over its CPO there.
            log_cpo = _row_moments(approximation, tilted_rule)[-1] - cavity.log_mean
            total += np.nan_to_num(weight * np.exp(self._propagated[_LOG_CPO] - log_cpo)) * below
        if self._joint.sample:
            rows, log_cpo, sampled = self._joint.sample.plan.rows, self._sampled[_LOG_CPO], 0.0
            for weights, counts, predictors, values in self._draws():
                drawn = cdf(counts.successes, counts.trials, predictors).reshape(values.shape)
                sampled += weights @ (drawn * np.exp(np.minimum(log_cpo - values, _MOST_EXPONENT)))
            total[rows] = np.where(np.isnan(log_cpo), total[rows], sampled)
        return np.where(np.isnan(self.log_cpo), np.nan, np.minimum(total, 1))

    @cached_property
    def _moments(self) -> FloatArray:
        """The table of moments: from the importance sample where it serves, and else from propagation."""
        moments = self._propagated.copy()
        if self._joint.sample:
            rows = self._joint.sample.plan.rows
            moments[:, rows] = np.where(np.isnan(self._sampled), moments[:, rows], self._sampled)
        return moments

    @cached_property
    def _propagated(self) -> FloatArray:
        bayesian, quadrature = self._bayesian, RowQuadrature(self._bayesian.model)
        moments = np.zeros((_PREDICTORS.start + len(bayesian.design.parts), len(bayesian.weights)))
        moments[[_LOG_MEAN, _LOG_CPO]] = -np.inf
        proper = np.zeros(len(bayesian.weights))  # the weight of the nodes where a row's cavity is proper
        for weight, approximation in self._joint.approximations():
            log_mean, mean_log, mean_square, log_over_site = _row_moments(approximation, quadrature)
            cavity = _Cavity.of(approximation)
            log_inverse_cpo = np.nan_to_num(cavity.log_mean - log_over_site, nan=-np.inf)
            moments[_LOG_MEAN] = np.logaddexp(moments[_LOG_MEAN], np.log(weight) + log_mean)
            moments[_MEAN_LOG] += weight * mean_log
            moments[_MEAN_SQUARE] += weight * mean_square
            moments[_LOG_CPO] = np.logaddexp(moments[_LOG_CPO], np.log(weight) + log_inverse_cpo)
            moments[_PREDICTORS] += weight * approximation.row_normals.centre
            proper += weight * np.isfinite(cavity.log_mean)
        moments[_LOG_CPO] = np.where(proper > 0.5, -moments[_LOG_CPO], np.nan)
        return moments

    @cached_property
    def _sampled(self) -> FloatArray:
        """The moments of the sampled rows. CPO is 1 / E[1/p], or NaN if too few draws carry it."""
        found, squares = np.zeros(1), np.zeros(1)
        for weights, _, predictors, values in self._draws():
            inverse = np.exp(np.minimum(-values, _MOST_EXPONENT))
            terms = [np.exp(values), values, values**2, inverse, *predictors.reshape(-1, *values.shape)]
            found = found + weights @ np.array(terms)
            squares = squares + weights**2 @ inverse**2
        found[_LOG_MEAN] = np.log(found[_LOG_MEAN] + 1e-300)
        stable = found[_LOG_CPO] ** 2 > _LEAST_DRAWS * squares
        found[_LOG_CPO] = np.where(stable, -np.log(found[_LOG_CPO]), np.nan)
        return found

    def _draws(self) -> Iterator[tuple[FloatArray, Counts, FloatArray, FloatArray]]:
        """By node: the draws' weights, counts, predictors, and log-likelihoods as (draws, rows)."""
        joint, bayesian = self._joint, self._bayesian
        assert joint.sample
        rows, by_node = joint.sample.plan.rows, joint.sample.by_node
        linear = [bayesian.row_predictor(name).take(rows) for name in bayesian.design.parts]
        shares = joint.weights / joint.weights[list(by_node)].sum()
        for index, (latent, weights) in by_node.items():
            hyper = joint.hyper_design.nodes[index].hyper
            counts = bayesian.model.counts.take(rows).repeated(len(latent))
            predictors = np.array([bayesian.predictor_at(part, hyper, latent).ravel() for part in linear])
            values = bayesian.likelihood.on(counts)(predictors, 0).reshape(len(latent), -1)
            yield shares[index] * weights, counts, predictors, values

    def _total(self, values: FloatArray) -> float:
        observed = self._bayesian.weights > 0
        return float(self._bayesian.weights[observed] @ values[observed])


def _row_moments(approximation: Approximation, quadrature: RowQuadrature) -> FloatArray:
    """log E p, E log p and E (log p)² under each row's tilted normal, and log E[p / site] untilted."""
    moments = np.empty((4, len(approximation.model.frequencies)))
    for batch, log_means, weights, values in approximation.tilted(quadrature):
        peak, weighted = values.max(axis=0), weights * values
        log_density = peak + np.log((weights * np.exp(values - peak)).sum(axis=0) + 1e-300)
        moments[:, batch.rows] = log_density, weighted.sum(axis=0), (weighted * values).sum(axis=0), log_means
    return moments
