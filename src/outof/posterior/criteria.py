"""The marginal likelihood, DIC and WAIC, and each row's prediction from the others, without refitting."""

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
from outof.estimands.expectations import coefficients, linear_predictor
from outof.posterior.joint import JointPosterior

_LEAST_DRAWS = 500


@dataclass(frozen=True)
class _Cavity:
    """A row's predictors given the other rows: the normal with the row's own site taken out."""

    spread: RowNormals
    log_mean: FloatArray  # of 1 / site under the normal; NaN where the cavity is improper
    widths: FloatArray  # how much wider than the site it is

    @staticmethod
    def of(approximation: Approximation) -> "_Cavity":
        sites, spread = approximation.standard_sites, approximation.row_normals
        # Reversing the order of the predictors makes the covariance's root lower triangular.
        precision = np.eye(len(sites.shift))[:, :, None] - sites.precision
        root = invert_each(cholesky_each(precision[::-1, ::-1])).swapaxes(0, 1)[::-1, ::-1]
        pull = times_each(root.swapaxes(0, 1), sites.shift)
        log_mean = (pull**2).sum(axis=0) / 2 + np.log(root.diagonal()).sum(axis=1)
        widths = np.sqrt(np.abs((np.nan_to_num(root) ** 2).sum(axis=1) - 1))
        root, centre = np.nan_to_num(np.einsum("abr,bcr->acr", spread.root, root)), spread.centre.copy()
        centre[approximation.model.latent_predictors] -= times_each(root, np.nan_to_num(pull))
        return _Cavity(RowNormals(centre, root), log_mean, widths)


class Criteria:
    def __init__(self, joint: JointPosterior) -> None:
        self._joint, self._bayesian = joint, joint.bayesian

    def table(self) -> pd.Series:
        values = self.log_marginal_likelihood, self.dic[0], self.waic[0], self.total_log_cpo
        return pd.Series(values, ["mlik", "dic", "waic", "log_cpo"])

    @property
    def log_marginal_likelihood(self) -> float:
        return float(logsumexp(self._joint.hyper_points.log_weights))

    @cached_property
    def waic(self) -> tuple[float, float]:
        """With its effective number of parameters."""
        log_density, mean, square = self._moments[:3]
        effective = self._total(square - mean**2)
        return -2 * (self._total(log_density) - effective), effective

    @cached_property
    def dic(self) -> tuple[float, float]:
        """It plugs in the predictor's mean, and each hyperparameter's marginal mode, as INLA does."""
        bayesian, predictors = self._bayesian, self._moments[4:].copy()
        for owner, (name, part) in enumerate(bayesian.design.parts.items()):
            if name != "cond" and not part.random:
                modes = self._joint.marginals(coefficients(bayesian.design, name)).mode
                predictors[owner] = part.offset + part.matrix @ modes
        at_estimate = bayesian.likelihood.on(bayesian.model.counts)(predictors, 0)[0].sum()
        mean = self._total(self._moments[1])
        return float(2 * at_estimate - 4 * mean), float(2 * (at_estimate - mean))

    @property
    def log_cpo(self) -> FloatArray:
        """NaN for a row with no response, or one without which the posterior is improper."""
        return np.asarray(np.where(self._bayesian.weights > 0, self._moments[3], np.nan))

    @property
    def total_log_cpo(self) -> float:
        return self._total(self.log_cpo)

    @cached_property
    def pit(self) -> FloatArray:
        bayesian, counts = self._bayesian, self._bayesian.model.counts
        total, tilting, placing = (
            np.zeros(len(counts)),
            RowQuadrature(bayesian.model),
            RowQuadrature(bayesian.model),
        )
        for weight, approximation in self._approximations():
            cavity, below = _Cavity.of(approximation), np.empty(len(counts))
            for batch, predictors in placing.place(cavity.spread, 1.5 * cavity.widths):
                weights = np.exp(batch.rule.log_weights[:, 0])
                own = counts.take(batch.rows).repeated(len(weights))
                below[batch.rows] = weights @ bayesian.likelihood.cdf(
                    own.successes, own.trials, predictors
                ).reshape(len(weights), -1)
            log_cpo = _row_moments(approximation, tilting)[3] - cavity.log_mean
            total += np.nan_to_num(weight * np.exp(self._propagated[3] - log_cpo)) * below
        if self._joint.sample:
            rows, weighted = np.flatnonzero(self._joint.sample.plan.rows), 0.0
            for weights, own, predictors, values in self._draws():
                cdf = bayesian.likelihood.cdf(own.successes, own.trials, predictors).reshape(values.shape)
                weighted += weights @ (cdf * np.exp(np.minimum(self._sampled[3] - values, 300)))
            total[rows] = np.where(np.isnan(self._sampled[3]), total[rows], weighted)
        return np.where(np.isnan(self.log_cpo), np.nan, np.minimum(total, 1))

    @cached_property
    def _moments(self) -> FloatArray:
        """Of each row's likelihood p: log E p, E log p, E (log p)², log CPO; then its mean predictors."""
        moments = self._propagated.copy()
        if self._joint.sample:
            rows = self._joint.sample.plan.rows
            moments[:, rows] = np.where(np.isnan(self._sampled), moments[:, rows], self._sampled)
        return moments

    @cached_property
    def _propagated(self) -> FloatArray:
        bayesian, quadrature = self._bayesian, RowQuadrature(self._bayesian.model)
        moments = np.zeros((4 + len(bayesian.design.parts), len(bayesian.weights)))
        moments[[0, 3]], proper = -np.inf, np.zeros(len(bayesian.weights))
        for weight, approximation in self._approximations():
            own, log_mean = _row_moments(approximation, quadrature), _Cavity.of(approximation).log_mean
            moments[0] = np.logaddexp(moments[0], np.log(weight) + own[0])
            moments[1:3] += weight * own[1:3]
            moments[3] = np.logaddexp(
                moments[3], np.log(weight) + np.nan_to_num(log_mean - own[3], nan=-np.inf)
            )
            moments[4:] += weight * approximation.row_normals.centre
            proper += weight * np.isfinite(log_mean)
        moments[3] = np.where(proper > 0.5, -moments[3], np.nan)
        return moments

    @cached_property
    def _sampled(self) -> FloatArray:
        """The same for the rows that the sample puts back. CPO is 1 / E[1/p], if enough draws carry it."""
        found, squares = np.zeros(1), np.zeros(1)
        for weights, _, predictors, values in self._draws():
            inverse = np.exp(np.minimum(-values, 300))
            found = found + weights @ np.array(
                [np.exp(values), values, values**2, inverse, *predictors.reshape(-1, *values.shape)]
            )
            squares = squares + weights**2 @ inverse**2
        found[0] = np.log(found[0] + 1e-300)
        found[3] = np.where(found[3] ** 2 > _LEAST_DRAWS * squares, -np.log(found[3]), np.nan)
        return found

    def _draws(self) -> Iterator[tuple[FloatArray, Counts, FloatArray, FloatArray]]:
        """By node: the draws' weights, counts, predictors, and log-likelihoods as (draws, rows)."""
        joint, bayesian = self._joint, self._bayesian
        assert joint.sample
        rows, blocks = joint.sample.plan.rows, joint.sample.blocks
        functions = [
            linear_predictor(bayesian.model, name, part, "include").take(rows)
            for name, part in bayesian.design.parts.items()
        ]
        shares = joint.weights / joint.weights[list(blocks)].sum()
        for index, (latent, weights) in blocks.items():
            hyper = joint.hyper_design.nodes[index].hyper
            counts = bayesian.model.counts.take(rows).repeated(len(latent))
            predictors = np.array(
                [
                    (bayesian.constant(own, hyper) + bayesian.loadings(own, hyper).at(latent)).ravel()
                    for own in functions
                ]
            )
            values = bayesian.likelihood.on(counts)(predictors, 0).reshape(len(latent), -1)
            yield shares[index] * weights, counts, predictors, values

    def _approximations(self) -> Iterator[tuple[float, Approximation]]:
        return ((weight, node.approximation(self._bayesian)) for weight, node in self._joint.nodes())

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
