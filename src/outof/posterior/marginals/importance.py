"""Importance sampling, for the few directions of the field that are too far from normal for a series.

Rare events and groups of all zeros give such directions. Along each, evenly spread points follow the exact
posterior's slice; the rest of the field is drawn from the normal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.engine.integrate.propagation.propagator import Approximation
from outof.engine.integrate.propagation.row_quadrature import RowQuadrature
from outof.engine.latent.loadings import Loadings
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.density import HyperNode
from outof.posterior.hyperparameters.designs import HyperDesign
from outof.posterior.hyperparameters.sequences import even_points
from outof.posterior.priors.transformed import LOG_ROOT_TWO_PI

_ROUGH = 0.28  # skewness
_NARROW = 0.1  # a predictor with a smaller sd meets no edge of the likelihood
_MOST_PROBES, _MOST_AXES = 64, 24
_SMALL_FIELD, _FEW_ROWS, _PILOT = 100, 500, 500
_DRAWS, _LEAST_DRAWS, _LEAST_BLOCK = 40_000, 3_000, 64
_MOST_EVALUATIONS, _MOST_STORED = 4_000_000, 8_000_000
_SLICE = np.linspace(-12, 12, 145)
_CHUNK = 200_000


@dataclass(frozen=True)
class SamplingPlan:
    """Which directions get the even points, and which rows are put back exactly."""

    axes: IntArray  # among the probes
    roughness: FloatArray
    rows: BoolArray
    serves_all: bool  # every marginal comes from the sample, and not only those along the axes


@dataclass(frozen=True)
class ImportanceSample:
    plan: SamplingPlan
    blocks: dict[int, tuple[FloatArray, FloatArray]]  # by node: draws of the field, and weights that sum to 1
    corrections: FloatArray  # of each node's log density


def probes(bayesian: BayesianModel, approximation: Approximation) -> Loadings:
    """The mean's coefficients, as the user has them, and then the rows' predictors."""
    rows, transform = approximation.rows, bayesian.coefficient_priors["cond"].transform
    border = np.zeros((len(rows[0].coefficients), len(transform)))
    border[bayesian.span("cond")] = transform.T
    none = np.zeros((len(rows[0].columns), len(transform)), np.int32)
    return Loadings.joined([Loadings(none, np.zeros(none.shape), border), *rows])


def draw_sample(bayesian: BayesianModel, design: HyperDesign) -> ImportanceSample | None:
    """None if no direction needs it."""
    weights = design.weights()
    top = design.nodes[weights.argmax()]
    if not (plan := _plan(bayesian, top)):
        return None
    counts = (_affordable(bayesian, plan.rows) * weights**0.7 / (weights**0.7).sum()).astype(int)
    blocks, (corrections, trust), start = {}, np.zeros((2, len(weights))), 0
    usual, quadrature = _slices(bayesian, top.approximation(bayesian), plan), RowQuadrature(bayesian.model)
    for index in np.flatnonzero(weights > 1e-5):
        node, count = design.nodes[index], max(counts[index], _LEAST_BLOCK)
        approximation = node.approximation(bayesian)
        slices = _slices(bayesian, approximation, plan) if 2 * count > usual.size else usual
        latent, log_ratios = _draw(bayesian, approximation, plan, slices, count, start)
        own = softmax(log_ratios)
        blocks[int(index)], start = (latent, own), start + count
        # These rows' terms, single and in pairs, give way to the exact integral.
        replaced = node.corrections(approximation).log_likelihood(plan.rows) + sum(
            log_means @ (bayesian.weights * plan.rows)[batch.rows]
            for batch, log_means, _, _ in approximation.tilted(quadrature)
        )
        corrections[index] = logsumexp(log_ratios) - np.log(count) - replaced
        trust[index] = 1 / (1 + (own @ own - 1 / count) / (0.25 * plan.roughness.max() ** 2) ** 2)
    # A correction from few draws can be noisier than corrections vary, and then leans on the average of all.
    average = weights @ corrections
    return ImportanceSample(plan, blocks, average + trust * (corrections - average))


def _affordable(bayesian: BayesianModel, rows: BoolArray) -> int:
    count = min(_MOST_EVALUATIONS // max(rows.sum(), 1), _MOST_STORED // bayesian.field.size)
    return int(np.clip(count, _LEAST_DRAWS, _DRAWS))


def _plan(bayesian: BayesianModel, node: HyperNode) -> SamplingPlan | None:
    approximation = node.approximation(bayesian)
    gaussian, every, observed = approximation.gaussian, probes(bayesian, approximation), bayesian.weights > 0
    sds = np.sqrt(np.abs(gaussian.covariance(every, every)))
    coefficients = len(bayesian.coefficient_priors["cond"].origin)
    distinct = coefficients + np.unique(sds[coefficients:].round(9), return_index=True)[1]
    chosen = np.append(np.argsort(-sds[:coefficients])[:_MOST_PROBES], distinct[::-1][:_MOST_PROBES])
    if not len(chosen := chosen[sds[chosen] > _NARROW]):
        return None
    corrections, candidates, sds = node.corrections(approximation), every.take(chosen), sds[chosen]
    linked = corrections.correlations(candidates, sds)
    skews, tails = (corrections.first_order(linked, order) for order in (3, 4))
    roughness = np.sqrt(skews**2 + np.abs(tails) / 4)
    axes = _distinct_axes(candidates.at(gaussian.responses(candidates)) / np.outer(sds, sds), roughness)
    # The series leaves out how one predictor's spread depends on another, so any direction may be rough.
    is_rough, is_joint = roughness.max() > _ROUGH, len(bayesian.model.latent_predictors) > 1
    if (is_rough or is_joint) and bayesian.field.size <= _SMALL_FIELD and observed.sum() <= _FEW_ROWS:
        plan = SamplingPlan(chosen[axes], roughness[axes], observed, is_joint)
        weights = softmax(
            _draw(bayesian, approximation, plan, _slices(bayesian, approximation, plan), _PILOT, 0)[1]
        )
        if _PILOT * (weights @ weights) < (8 if is_joint else 2):
            return plan
    closeness = np.abs(linked[axes]).max(axis=0).reshape(-1, len(observed)).max(axis=0)
    rows = observed & (closeness > 0.3)
    # Sampling must be more accurate than the series, whose error grows as the cube of the roughness.
    worthwhile = (roughness.max() / _ROUGH) ** 6 * _affordable(bayesian, rows) > _DRAWS / 2
    return (
        SamplingPlan(chosen[axes], roughness[axes], rows, False)
        if is_rough and worthwhile and rows.any()
        else None
    )


def _distinct_axes(correlations: FloatArray, roughness: FloatArray) -> list[int]:
    """The roughest probes, without those that earlier ones nearly determine."""
    axes: list[int] = []
    for index in np.argsort(-roughness):
        if not axes or (roughness[index] > _ROUGH / 2 and correlations[index, index] > 0.2):
            axes.append(int(index))
            correlations = (
                correlations - np.outer(correlations[index], correlations[index]) / correlations[index, index]
            )
    return axes[:_MOST_AXES]


def _axes(
    bayesian: BayesianModel, approximation: Approximation, plan: SamplingPlan
) -> tuple[Loadings, FloatArray, FloatArray]:
    """The probes, the matrix that whitens them, and the field's move for one sd along each whitened one."""
    axes = probes(bayesian, approximation).take(plan.axes)
    responses = approximation.gaussian.responses(axes)
    among = axes.at(responses)
    whitening = np.linalg.inv(np.linalg.cholesky(among + np.diag(1e-9 * among.diagonal())))
    return axes, whitening, whitening @ responses


def _slices(bayesian: BayesianModel, approximation: Approximation, plan: SamplingPlan) -> FloatArray:
    """The log posterior along each axis through the mean, (axes, _SLICE)."""
    moves = _axes(bayesian, approximation, plan)[2]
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
    """Draws of the field, and the logarithms of their importance ratios."""
    gaussian, (axes, whitening, moves) = approximation.gaussian, _axes(bayesian, approximation, plan)
    noise = np.random.default_rng(start).standard_normal(((count + 1) // 2, len(gaussian.mean)))
    offsets = gaussian.factor.colour(noise)
    offsets -= axes.at(offsets) @ whitening.T @ moves
    offsets, log_ratios = np.vstack([offsets, -offsets])[:count], np.zeros(count)
    for move, heights, own in zip(moves, slices, even_points(count, len(moves), start).T, strict=True):
        scores, log_densities = _follow(heights, own)
        offsets += scores[:, None] * move
        log_ratios -= scores**2 / 2 + LOG_ROOT_TWO_PI + log_densities
    return gaussian.mean + offsets, log_ratios + _log_ratios(approximation, plan.rows, offsets)


def _follow(heights: FloatArray, uniforms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Points from a histogram of the slice, mixed with a wide one for safety, and their log densities."""
    cells = softmax(np.maximum(heights[1:], heights[:-1]))
    cells = 0.9 * cells + 0.1 * softmax(-np.hypot(1.5, _SLICE[1:] + _SLICE[:-1]) / 3)
    edges = np.append(0, np.cumsum(cells))
    which = np.minimum(np.searchsorted(edges, uniforms) - 1, len(cells) - 1)
    return np.interp(uniforms, edges, _SLICE), np.log(cells[which] / (_SLICE[1] - _SLICE[0]))


def _log_ratios(approximation: Approximation, rows: BoolArray, offsets: FloatArray) -> FloatArray:
    """Σ log(likelihood / site) over some rows, at offsets of the field from its mean."""
    model, sites, owners = approximation.model, approximation.sites, approximation.model.latent_predictors
    centre, functions = (
        approximation.row_normals.centre[:, rows],
        [own.take(rows) for own in approximation.rows],
    )
    precision, counts = sites.precision[:, :, rows], model.counts.take(rows)
    slope = sites.shift[:, rows] - np.einsum("abr,br->ar", precision, centre[owners])
    found = []
    for piece in np.array_split(offsets, 1 + len(offsets) * len(counts) // _CHUNK):
        changes = np.array([own.at(piece) for own in functions])
        predictors = np.repeat(centre[:, None], len(piece), axis=1)
        predictors[owners] += changes
        likelihood = model.likelihood.on(counts.take(np.tile(np.arange(len(counts)), len(piece))))
        values = likelihood(predictors.reshape(len(centre), -1), 0).reshape(len(piece), -1).sum(axis=1)
        quadratics = changes * (slope[:, None] - np.einsum("abr,bdr->adr", precision, changes) / 2)
        found.append(values - quadratics.sum(axis=0) @ counts.frequencies)
    return np.asarray(np.nan_to_num(np.concatenate(found), nan=-np.inf, neginf=-np.inf))
