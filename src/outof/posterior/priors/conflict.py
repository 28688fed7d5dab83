"""Where a prior, and not the data, decides a result.

A parameter's posterior over its prior is its marginal likelihood. If the data decide, the posterior sits on
that likelihood's peak, and the log-likelihood there is about ½ above its posterior mean. A prior that holds
the estimate z standard errors from the peak adds z²/2 to that gap.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp, ndtr

from outof.arrays import FloatArray
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.designs import WeightedPoints
from outof.posterior.marginals.quantiles import SCORES, Marginals
from outof.priors import Normal, StudentT

_EDGES = slice(6, -6, 4)  # of SCORES: from −3.6 to 3.6, past which a marginal is too rough
_BINS, _LEAST_MASS = 40, 2e-4  # the same for weighted points
_POINTS_IN_A_BIN = (np.arange(16) + 0.5) / 16  # for the prior's mass there
_LEVEL_OFF = 1.0  # of log-likelihood: a tail that falls by less has not been ruled out by the data


@dataclass(frozen=True)
class Pull:
    """What the likelihood says of one parameter, over the range of its posterior."""

    label: str
    prior: str  # in words
    gap: float  # the highest log-likelihood, less its posterior mean
    direction: int  # the side of the posterior's mean on which that lies
    open_sides: tuple[bool, bool]  # whether the likelihood levels off below, and above


def coefficient_pulls(bayesian: BayesianModel, component: str, marginals: Marginals) -> dict[int, Pull]:
    """By column, for the coefficients of a component in the latent field that have a density."""
    prior, masses = bayesian.coefficient_priors[component], np.diff(ndtr(SCORES[_EDGES]))
    return {
        column: _pull(
            prior.stated.labels[column],
            prior.stated.texts[column],
            marginals.values[column, _EDGES],
            masses,
            partial(_log_density, prior.of_coefficient(column)),
        )
        for column in np.flatnonzero((prior.sds > 0) & ~prior.flat).tolist()
    }


def hyper_pulls(bayesian: BayesianModel, points: WeightedPoints) -> Iterator[Pull]:
    """For the dispersion, the extra zeros, and the random terms' sds and correlations."""
    weights = points.weights

    def pull(
        label: str, text: str, values: FloatArray, log_prior: Callable[[FloatArray], FloatArray]
    ) -> Pull:
        masses, edges = np.histogram(values, _BINS, weights=weights)
        kept = np.flatnonzero(masses > _LEAST_MASS)
        masses, edges = np.histogram(values, _BINS, (edges[kept[0]], edges[kept[-1] + 1]), weights=weights)
        return _pull(label, text, edges, masses, log_prior)

    for name, prior in bayesian.hyper_priors.items():
        # Before they are warped, these coefficients have normal priors.
        stated, hyper = prior.stated, points.hyper[:, bayesian.span(name)]
        for column in np.flatnonzero(prior.sds > 0):
            scores = hyper @ prior.transform[column] / prior.sds[column] * stated.signs[column]
            yield pull(
                stated.labels[column], stated.texts[column], scores, partial(_log_density, Normal(0, 1))
            )
    for term, span in zip(bayesian.term_priors, bayesian.spans, strict=True):
        for transformed, label, values in zip(
            term.free, term.free_labels, points.hyper[:, span].T, strict=True
        ):
            yield pull(label, term.described[label], values, transformed.log_density)


def _pull(
    label: str,
    text: str,
    edges: FloatArray,
    masses: FloatArray,
    log_prior: Callable[[FloatArray], FloatArray],
) -> Pull:
    """From the posterior's mass in each bin."""
    widths = np.diff(edges)
    used = (masses > _LEAST_MASS) & (widths > 0)
    if not used.any():
        return Pull(label, text, 0.0, 0, (False, False))
    inside = edges[:-1][used, None] + widths[used, None] * _POINTS_IN_A_BIN
    masses = masses[used] / masses[used].sum()
    heights = np.log(masses / widths[used]) - logsumexp(log_prior(inside), axis=1)
    direction = int(np.sign(inside[heights.argmax()].mean() - masses @ inside.mean(axis=1)))
    below, above = (heights[[0, -1]] > heights.max() - _LEVEL_OFF).tolist()
    return Pull(label, text, float(heights.max() - masses @ heights), direction, (below, above))


def _log_density(prior: Normal | StudentT, values: FloatArray) -> FloatArray:
    """Up to a constant."""
    if isinstance(prior, Normal):
        return -(((values - prior.mean) / prior.sd) ** 2) / 2
    return np.asarray(-(prior.df + 1) / 2 * np.log1p(((values - prior.mean) / prior.scale) ** 2 / prior.df))
