"""Where a prior, and not the data, decides a result.

A parameter's posterior over its prior is its marginal likelihood. If the data decide, the posterior sits on
that likelihood's peak, and the log-likelihood there is about ½ above its posterior mean. A prior that holds
the estimate z standard errors from the peak adds z²/2 to that gap.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp, ndtr

from outof.arrays import FloatArray
from outof.engine.integrate.propagation.propagator import Propagator
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.joint import JointPosterior
from outof.posterior.marginals.quantiles import SCORES, Marginals
from outof.priors import Normal, StudentT

_EDGES = slice(6, -6, 4)  # of SCORES: from −3.6 to 3.6, past which a marginal is too rough
_BINS, _LEAST_MASS = 40, 2e-4  # the same for weighted points
_POINTS_IN_A_BIN = (np.arange(16) + 0.5) / 16  # for the prior's mass there
_ORDINARY_SDS = np.array([0.1, 0.35, 1.2])  # on the link scale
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


def hyper_pulls(joint: JointPosterior) -> Iterator[Pull]:
    """For the dispersion, the extra zeros, and the random terms' sds and correlations.

    Near zero the likelihood is level, however high it rises further on. So where a posterior lies on such a
    level, some ordinary values are tried too.
    """
    bayesian, points = joint.bayesian, joint.hyper_points
    model, weights, centre = bayesian.model, points.weights, joint.hyper_design.normal.centre
    for name, prior in bayesian.hyper_priors.items():
        stated, span = prior.stated, bayesian.span(name)
        for column in np.flatnonzero(prior.sds > 0):
            # Before they are warped, these coefficients have normal priors.
            weighting = prior.transform[column] / prior.sds[column] * stated.signs[column]
            scores, log_prior = points.hyper[:, span] @ weighting, partial(_log_density, Normal(0, 1))
            pull = _pull(stated.labels[column], stated.texts[column], *_binned(scores, weights), log_prior)
            if prior.size == 1 and any(pull.open_sides):
                position, here = model.likelihood.position(name), bayesian.parameters(centre)[span]
                usual = model.likelihood.start(model.counts)[position] - model.predictors[position].offset
                ordinary = np.linalg.lstsq(model.predictors[position].columns.T, usual)[0]
                pull = _probed(pull, joint, span, [ordinary], int(np.sign(weighting @ (ordinary - here))))
            yield pull
    for term, span in zip(bayesian.term_priors, bayesian.spans, strict=True):
        free = [index for index in range(len(term.priors)) if not term.is_fixed(index)]
        for index, transformed, label, values in zip(
            free, term.free, term.free_labels, points.hyper[:, span].T, strict=True
        ):
            pull = _pull(label, term.described[label], *_binned(values, weights), transformed.log_density)
            if index < term.term.sd_count and pull.open_sides[1]:
                natural = np.tile(term.values(centre[span]), (len(_ORDINARY_SDS), 1))
                natural[:, index] = np.maximum(_ORDINARY_SDS * term.term.sd_units[index], natural[:, index])
                pull = _probed(pull, joint, model.theta_span(term.term), map(term.term.theta_for, natural), 1)
            yield pull


def _binned(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The edges and masses of bins over all but the far tails."""
    masses, edges = np.histogram(values, _BINS, weights=weights)
    kept = np.flatnonzero(masses > _LEAST_MASS)
    masses, edges = np.histogram(values, _BINS, (edges[kept[0]], edges[kept[-1] + 1]), weights=weights)
    return edges, masses


def _probed(
    pull: Pull, joint: JointPosterior, span: slice, trials: Iterable[FloatArray], direction: int
) -> Pull:
    """With the gain in log-likelihood from other values of some engine parameters, if that is more."""
    propagator, parameters = (
        Propagator(joint.bayesian.model),
        joint.bayesian.parameters(joint.hyper_design.normal.centre),
    )
    values = []
    for trial in (parameters[span].copy(), *trials):
        parameters[span] = trial
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            values.append(found.log_likelihood if (found := propagator.at(parameters)) else np.nan)
    gain = float(np.nan_to_num(np.fmax.reduce(values) - values[0]))
    return replace(pull, gap=gain, direction=direction) if gain > pull.gap else pull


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
