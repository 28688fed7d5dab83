"""Importance sampling, for the few directions of the field that are too far from normal for a series.

Rare events and groups of all zeros give such directions. Along each, evenly spread points follow the exact
posterior's slice; the rest of the field is drawn from the normal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.posterior.designs import Design
from outof.posterior.gaussian import Linear
from outof.posterior.nodes import Nodes
from outof.posterior.problem import Problem
from outof.posterior.propagation import Approximation
from outof.posterior.scales import LOG_ROOT_TWO_PI
from outof.posterior.sequences import even_points
from outof.posterior.surface import Station

_ROUGH = 0.3  # skewness
_MOST_PROBES, _MOST_AXES = 64, 24
_DRAWS, _LEAST_DRAWS, _LEAST_BLOCK = 40_000, 3_000, 64
_MOST_EVALUATIONS, _MOST_STORED = 4_000_000, 8_000_000
_SLICE = np.linspace(-12, 12, 145)
_CHUNK = 200_000


@dataclass(frozen=True)
class Plan:
    """Which directions get the even points, and which rows are put back exactly."""

    axes: IntArray  # among the probes
    roughness: FloatArray
    rows: BoolArray


@dataclass(frozen=True)
class Sample:
    plan: Plan
    blocks: dict[
        int, tuple[FloatArray, FloatArray]
    ]  # by station: draws of the field, and weights that sum to 1
    corrections: FloatArray  # of each station's log density


def probes(approximation: Approximation) -> Linear:
    """The mean's coefficients, as the user has them, and then the rows' means."""
    problem, rows = approximation.problem, approximation.rows[0]
    transform = problem.coefficients["cond"].transform
    border = np.zeros((len(rows.border), len(transform)))
    border[problem.span("cond")] = transform.T
    none = np.zeros((len(rows.columns), len(transform)), np.int32)
    return Linear(
        np.hstack([none, rows.columns]), np.hstack([none, rows.values]), np.hstack([border, rows.border])
    )


def draw_sample(problem: Problem, design: Design) -> Sample | None:
    """None if no direction needs it."""
    weights = design.weights()
    if not (plan := _plan(problem, design.stations[weights.argmax()])):
        return None
    total = min(_MOST_EVALUATIONS // plan.rows.sum(), _MOST_STORED // problem.field.size)
    counts = (np.clip(total, _LEAST_DRAWS, _DRAWS) * weights**0.7 / (weights**0.7).sum()).astype(int)
    blocks, corrections, start = {}, np.zeros(len(weights)), 0
    for index in np.flatnonzero(weights > 1e-5):
        station, count = design.stations[index], max(counts[index], _LEAST_BLOCK)
        approximation = station.approximation(problem)
        latent, log_ratios = _draw(approximation, plan, count, start)
        blocks[int(index)], start = (latent, softmax(log_ratios)), start + count
        replaced = station.corrections(approximation).log_likelihood(plan.rows)
        corrections[index] = logsumexp(log_ratios) - np.log(count) - replaced
    # A correction from few draws is noisy, and leans on the average of all.
    average, trust = weights @ corrections, np.zeros(len(weights))
    for index, (_, own) in blocks.items():
        trust[index] = 1 / (1 + 25 * (own @ own - 1 / len(own)))
    return Sample(plan, blocks, average + trust * (corrections - average))


def _plan(problem: Problem, station: Station) -> Plan | None:
    approximation = station.approximation(problem)
    gaussian, corrections, every = (
        approximation.gaussian,
        station.corrections(approximation),
        probes(approximation),
    )
    sds, coefficients = np.sqrt(np.abs(gaussian.covariance(every, every))), len(every) - len(problem.weights)
    distinct = coefficients + np.unique(sds[coefficients:].round(9), return_index=True)[1]
    chosen = np.append(np.argsort(-sds[:coefficients])[:_MOST_PROBES], distinct[::-1][:_MOST_PROBES])
    chosen = chosen[sds[chosen] > 0.15]
    if not len(chosen):
        return None
    linked = corrections.correlations(every.take(chosen), sds[chosen])
    skews, tails = (corrections.first_order(linked, order) for order in (3, 4))
    roughness = np.sqrt(skews**2 + np.abs(tails) / 4)
    if roughness.max() < _ROUGH:
        return None
    among = every.take(chosen).at(gaussian.responses(every.take(chosen))) / np.outer(sds[chosen], sds[chosen])
    axes = []
    for index in np.argsort(-roughness):
        if roughness[index] > _ROUGH / 2 and among[index, index] > 0.2 and len(axes) < _MOST_AXES:
            axes.append(index)
            among = among - np.outer(among[index], among[index]) / among[index, index]
    closeness = np.abs(linked[axes]).max(axis=0).reshape(-1, len(problem.weights)).max(axis=0)
    rows = (problem.weights > 0) & (
        closeness > (0.3 if problem.field.size > 60 or len(closeness) > 200 else -1)
    )
    return Plan(chosen[axes], roughness[axes], rows) if rows.any() else None


def _draw(approximation: Approximation, plan: Plan, count: int, start: int) -> tuple[FloatArray, FloatArray]:
    """Draws of the field, and the logarithms of their importance ratios."""
    gaussian, axes = approximation.gaussian, probes(approximation).take(plan.axes)
    responses = gaussian.responses(axes)
    among = axes.at(responses)
    whitening = np.linalg.inv(np.linalg.cholesky(among + np.diag(1e-9 * among.diagonal())))
    moves = whitening @ responses
    noise = np.random.default_rng(start).standard_normal((count, len(gaussian.mean)))
    offsets = gaussian.factor.colour(noise)
    offsets -= axes.at(offsets) @ whitening.T @ moves
    slices = _log_ratios(
        approximation, plan.rows, (moves[:, None] * _SLICE[:, None]).reshape(-1, moves.shape[1])
    )
    log_ratios = np.zeros(count)
    points = even_points(count, len(moves), start).T
    for move, heights, own in zip(moves, slices.reshape(len(moves), -1), points, strict=True):
        scores, log_densities = _follow(heights - _SLICE**2 / 2, own)
        offsets += scores[:, None] * move
        log_ratios -= scores**2 / 2 + LOG_ROOT_TWO_PI + log_densities
    log_ratios += _log_ratios(approximation, plan.rows, offsets) - _log_means(approximation, plan.rows)
    return gaussian.mean + offsets, log_ratios


def _follow(heights: FloatArray, uniforms: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Points from a histogram of the slice, mixed with a wide one for safety, and their log densities."""
    cells = softmax(np.maximum(heights[1:], heights[:-1]))
    cells = 0.88 * cells + 0.12 * softmax(-np.hypot(1.5, _SLICE[1:] + _SLICE[:-1]) / 3)
    edges = np.append(0, np.cumsum(cells))
    which = np.minimum(np.searchsorted(edges, uniforms) - 1, len(cells) - 1)
    return np.interp(uniforms, edges, _SLICE), np.log(cells[which] / (_SLICE[1] - _SLICE[0]))


def _log_ratios(approximation: Approximation, rows: BoolArray, offsets: FloatArray) -> FloatArray:
    """Σ log(likelihood / site) over some rows, at offsets of the field from its mean."""
    problem, sites, owners = approximation.problem, approximation.sites, approximation.problem.owners
    centre, functions = approximation.spread.centre[:, rows], [own.take(rows) for own in approximation.rows]
    precision, counts = sites.precision[:, :, rows], problem.model.counts.take(rows)
    slope = sites.shift[:, rows] - np.einsum("abr,br->ar", precision, centre[owners])
    found = []
    for piece in np.array_split(offsets, 1 + len(offsets) * len(counts) // _CHUNK):
        changes = np.array([own.at(piece) for own in functions])
        predictors = np.repeat(centre[:, None], len(piece), axis=1)
        predictors[owners] += changes
        likelihood = problem.likelihood.on(counts.take(np.tile(np.arange(len(counts)), len(piece))))
        values = likelihood(predictors.reshape(len(centre), -1), 0).reshape(len(piece), -1).sum(axis=1)
        quadratics = changes * (slope[:, None] - np.einsum("abr,bdr->adr", precision, changes) / 2)
        found.append(values - quadratics.sum(axis=0) @ counts.frequencies)
    return np.nan_to_num(np.concatenate(found), nan=-np.inf, neginf=-np.inf)


def _log_means(approximation: Approximation, rows: BoolArray) -> float:
    """What expectation propagation has already counted for these rows."""
    weights = approximation.problem.weights * rows
    tilted = approximation.tilted(Nodes(approximation.problem))
    return float(sum(log_means @ weights[batch.rows] for batch, log_means, _, _ in tilted))
