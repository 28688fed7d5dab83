"""Importance sampling, for the few directions of the field that are too far from normal for a series.

Rare events and groups of all zeros give such directions. Along each, evenly spread points follow the exact
posterior's slice through the mean, in a defensive mixture (Hesterberg, 1995). The rest of the field is drawn
from the normal of expectation propagation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.engine.integrate.propagation.corrections import Corrections
from outof.engine.integrate.propagation.propagator import Approximation
from outof.engine.integrate.propagation.row_quadrature import RowQuadrature
from outof.engine.latent.loadings import Loadings
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.designs import HyperDesign
from outof.posterior.hyperparameters.sequences import even_points
from outof.posterior.priors.transformed import LOG_ROOT_TWO_PI

_NON_NORMAL = 0.28  # the skewness, or its like in kurtosis, past which the series is not trusted
_NARROW = 0.1  # a predictor with a smaller sd meets no edge of the likelihood
_MOST_CANDIDATES, _MOST_AXES = 64, 24  # each costs a solve, and each axis a slice
_NEW_VARIANCE = 0.2  # a direction with a smaller share that earlier axes leave open adds little
_CORRELATED = 0.3  # a row less correlated with every axis keeps its normal site
_SMALL_FIELD, _FEW_ROWS = 100, 500  # so small a model may afford the exact likelihood of every row...
_PILOT, _MOST_WASTE, _MOST_JOINT_WASTE = 500, 2, 8  # ...if a pilot needs few draws for each effective one
_DRAWS, _LEAST_DRAWS = 40_000, 3_000  # over all nodes, as far as the next two allow
_MOST_EVALUATIONS, _MOST_STORED = 4_000_000, 8_000_000  # draws times rows for time, times effects for memory
_LEAST_WEIGHT, _LEAST_NODE_DRAWS = 1e-5, 64  # a lighter node gets no draws, and any other enough to average
_ALLOCATION_POWER = 0.7  # of a node's weight: below 1, so that the tails get more than their share of draws
_CORRECTION_SD = 0.25  # how much corrections vary between nodes, per squared non-normality
_SLICE = np.linspace(-12, 12, 145)  # in sds of the normal, whose tails may be far too short
_DEFENSIVE = softmax(-np.hypot(1.5, _SLICE[1:] + _SLICE[:-1]) / 3)  # exponential tails, to bound the ratios
_DEFENSIVE_SHARE = 0.1  # of the draws: little is lost where the slice was a good guide
_RIDGE = 1e-9  # relative, as the axes may be nearly dependent
_CHUNK = 200_000  # draws times rows that are held at a time


@dataclass(frozen=True)
class SamplingPlan:
    """Which directions get the even points, and which rows their exact likelihood in place of their site."""

    axes: IntArray  # among the candidate directions
    non_normality: FloatArray  # of each axis
    rows: BoolArray
    serves_all: bool  # every marginal comes from the sample, and not only those along the axes


class WeightedDraws(NamedTuple):
    latent: FloatArray  # (draws, the field)
    weights: FloatArray  # they sum to 1


@dataclass(frozen=True)
class ImportanceSample:
    plan: SamplingPlan
    by_node: dict[int, WeightedDraws]
    corrections: FloatArray  # of each node's log density


def candidate_directions(bayesian: BayesianModel, approximation: Approximation) -> Loadings:
    """The mean's coefficients, as the user has them, and then the rows' predictors."""
    rows, transform = approximation.rows, bayesian.coefficient_priors["cond"].transform
    coefficients = np.zeros((len(rows[0].coefficients), len(transform)))
    coefficients[len(coefficients) - len(bayesian.field.coefficient_index) :][bayesian.span("cond")] = (
        transform.T
    )
    no_effects = np.zeros((len(rows[0].columns), len(transform)), np.int32)
    return Loadings.joined([Loadings(no_effects, np.zeros(no_effects.shape), coefficients), *rows])


def draw_sample(bayesian: BayesianModel, design: HyperDesign) -> ImportanceSample | None:
    """Draws of the field at each node that matters. None if no direction needs them."""
    weights = design.weights()
    at_mode = design.nodes[weights.argmax()].approximation(bayesian)
    if not (plan := _plan(bayesian, at_mode, design.nodes[weights.argmax()].corrections(at_mode))):
        return None
    shares = weights**_ALLOCATION_POWER
    counts = (_affordable(bayesian, plan.rows) * shares / shares.sum()).astype(int)
    corrections, trust = np.zeros((2, len(weights)))
    modal_slices, quadrature = _slices(bayesian, at_mode, plan), RowQuadrature(bayesian.model)
    variation = (_CORRECTION_SD * plan.non_normality.max() ** 2) ** 2
    by_node, start = {}, 0
    for index in np.flatnonzero(weights > _LEAST_WEIGHT):
        node, count = design.nodes[index], max(counts[index], _LEAST_NODE_DRAWS)
        approximation = node.approximation(bayesian)
        # A node with few draws is not worth slices of its own.
        slices = _slices(bayesian, approximation, plan) if 2 * count > modal_slices.size else modal_slices
        latent, log_ratios = _draw(bayesian, approximation, plan, slices, count, start)
        draws = by_node[int(index)] = WeightedDraws(latent, softmax(log_ratios))
        start += count
        # These rows' terms, single and in pairs, give way to the exact integral.
        replaced = node.corrections(approximation).log_likelihood(plan.rows) + sum(
            log_means @ (bayesian.weights * plan.rows)[batch.rows]
            for batch, log_means, _, _ in approximation.tilted(quadrature)
        )
        corrections[index] = logsumexp(log_ratios) - np.log(count) - replaced
        trust[index] = 1 / (1 + (draws.weights @ draws.weights - 1 / count) / variation)
    # A correction from few draws can be noisier than corrections vary, and then leans on the average of all.
    average = weights @ corrections
    return ImportanceSample(plan, by_node, average + trust * (corrections - average))


def _affordable(bayesian: BayesianModel, rows: BoolArray) -> int:
    """How many draws to make in all, if these rows get their exact likelihood."""
    count = min(_MOST_EVALUATIONS // max(rows.sum(), 1), _MOST_STORED // bayesian.field.size)
    return int(np.clip(count, _LEAST_DRAWS, _DRAWS))


def _plan(bayesian: BayesianModel, approximation: Approximation, series: Corrections) -> SamplingPlan | None:
    """What to sample, judged at the heaviest node. None where the series is at least as accurate."""
    gaussian, observed = approximation.gaussian, bayesian.weights > 0
    every = candidate_directions(bayesian, approximation)
    sds = np.sqrt(np.abs(gaussian.covariance(every, every)))
    if not len(chosen := _widest(sds, len(bayesian.coefficient_priors["cond"].origin))):
        return None
    candidates, sds = every.take(chosen), sds[chosen]
    with_rows = series.correlations(candidates, sds)
    skewness, kurtosis = (series.first_order(with_rows, order) for order in (3, 4))
    non_normality = np.sqrt(skewness**2 + np.abs(kurtosis) / 4)
    axes = _distinct_axes(candidates.at(gaussian.responses(candidates)) / np.outer(sds, sds), non_normality)
    # The series leaves out how one predictor's spread depends on another, so with two it may fail anywhere.
    is_skewed, is_joint = non_normality.max() > _NON_NORMAL, len(bayesian.model.latent_predictors) > 1
    if (is_skewed or is_joint) and bayesian.field.size <= _SMALL_FIELD and observed.sum() <= _FEW_ROWS:
        plan = SamplingPlan(chosen[axes], non_normality[axes], observed, is_joint)
        slices = _slices(bayesian, approximation, plan)
        weights = softmax(_draw(bayesian, approximation, plan, slices, _PILOT, 0)[1])
        if _PILOT * (weights @ weights) < (_MOST_JOINT_WASTE if is_joint else _MOST_WASTE):
            return plan
    closeness = np.abs(with_rows[axes]).max(axis=0).reshape(-1, len(observed)).max(axis=0)
    rows = observed & (closeness > _CORRELATED)
    # The series errs as the cube of the non-normality, and sampling as one over the root of the draws.
    series_error = (non_normality.max() / _NON_NORMAL) ** 3
    if is_skewed and rows.any() and series_error**2 * _affordable(bayesian, rows) > _DRAWS / 2:
        return SamplingPlan(chosen[axes], non_normality[axes], rows, serves_all=False)
    return None


def _widest(sds: FloatArray, coefficients: int) -> IntArray:
    """The least certain coefficients, and then rows. Rows with the same sd are taken to be copies."""
    rows = coefficients + np.unique(sds[coefficients:].round(9), return_index=True)[1]
    chosen = np.append(np.argsort(-sds[:coefficients])[:_MOST_CANDIDATES], rows[::-1][:_MOST_CANDIDATES])
    return np.asarray(chosen[sds[chosen] > _NARROW])


def _distinct_axes(correlations: FloatArray, non_normality: FloatArray) -> list[int]:
    """The least normal candidates, without those that earlier ones nearly determine."""
    axes: list[int] = []
    for index in np.argsort(-non_normality):
        variance_left = correlations[index, index]
        if not axes or (non_normality[index] > _NON_NORMAL / 2 and variance_left > _NEW_VARIANCE):
            axes.append(int(index))
            correlations = correlations - np.outer(correlations[index], correlations[index]) / variance_left
    return axes[:_MOST_AXES]


def _axes(
    bayesian: BayesianModel, approximation: Approximation, plan: SamplingPlan
) -> tuple[Loadings, FloatArray, FloatArray]:
    """The axes, the matrix that whitens them, and the field's move for one sd along each whitened one."""
    axes = candidate_directions(bayesian, approximation).take(plan.axes)
    responses = approximation.gaussian.responses(axes)
    covariance = axes.at(responses)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(_RIDGE * covariance.diagonal())))
    return axes, whitening, whitening @ responses


def _slices(bayesian: BayesianModel, approximation: Approximation, plan: SamplingPlan) -> FloatArray:
    """The log posterior along each axis through the mean, (axes, _SLICE)."""
    _, _, moves = _axes(bayesian, approximation, plan)
    offsets = (moves[:, None] * _SLICE[:, None]).reshape(-1, moves.shape[1])
    return _log_ratios(approximation, plan.rows, offsets).reshape(len(moves), -1) - _SLICE**2 / 2


def _draw(
    bayesian: BayesianModel,
    approximation: Approximation,
    plan: SamplingPlan,
    slices: FloatArray,
    count: int,
    start: int,
) -> tuple[FloatArray, FloatArray]:
    """Antithetic draws of the field, and their log importance ratios. `start` counts the earlier draws."""
    gaussian = approximation.gaussian
    axes, whitening, moves = _axes(bayesian, approximation, plan)
    noise = np.random.default_rng(start).standard_normal(((count + 1) // 2, len(gaussian.mean)))
    offsets = gaussian.factor.colour(noise)
    offsets -= axes.at(offsets) @ whitening.T @ moves
    offsets, log_ratios = np.vstack([offsets, -offsets])[:count], np.zeros(count)
    for move, heights, uniforms in zip(moves, slices, even_points(count, len(moves), start).T, strict=True):
        scores, log_densities = _from_slice(heights, uniforms)
        offsets += scores[:, None] * move
        log_ratios -= scores**2 / 2 + LOG_ROOT_TWO_PI + log_densities
    return gaussian.mean + offsets, log_ratios + _log_ratios(approximation, plan.rows, offsets)


def _from_slice(heights: FloatArray, uniforms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Points from a histogram of the slice, mixed with a wide one for safety, and their log densities."""
    cells = softmax(np.maximum(heights[1:], heights[:-1]))
    cells = (1 - _DEFENSIVE_SHARE) * cells + _DEFENSIVE_SHARE * _DEFENSIVE
    edges = np.append(0, np.cumsum(cells))
    which = np.minimum(np.searchsorted(edges, uniforms) - 1, len(cells) - 1)
    return np.interp(uniforms, edges, _SLICE), np.log(cells[which] / (_SLICE[1] - _SLICE[0]))


def _log_ratios(approximation: Approximation, rows: BoolArray, offsets: FloatArray) -> FloatArray:
    """Σ log(likelihood / site) over some rows, at offsets of the field from its mean."""
    model, sites = approximation.model, approximation.sites
    centre = approximation.row_normals.centre[:, rows]
    loadings = [predictor.take(rows) for predictor in approximation.rows]
    precision, counts = sites.precision[:, :, rows], model.counts.take(rows)
    slope = sites.shift[:, rows] - np.einsum("abr,br->ar", precision, centre[model.latent_predictors])
    found = []
    for piece in np.array_split(offsets, 1 + len(offsets) * len(counts) // _CHUNK):
        changes = np.array([predictor.at(piece) for predictor in loadings])
        predictors = np.repeat(centre[:, None], len(piece), axis=1)
        predictors[model.latent_predictors] += changes
        likelihood = model.likelihood.on(counts.take(np.tile(np.arange(len(counts)), len(piece))))
        values = likelihood(predictors.reshape(len(centre), -1), 0).reshape(len(piece), -1).sum(axis=1)
        log_sites = changes * (slope[:, None] - np.einsum("abr,bdr->adr", precision, changes) / 2)
        found.append(values - log_sites.sum(axis=0) @ counts.frequencies)
    return np.asarray(np.nan_to_num(np.concatenate(found), nan=-np.inf, neginf=-np.inf))
