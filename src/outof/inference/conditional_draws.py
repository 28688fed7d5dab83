"""Draws of the random effects given the data.

Residuals from the modes are too small, since the modes chase the noise. Counts and one such draw are
jointly a sample from the model, so residuals given the draw have the distribution that the family states
(Waagepetersen, 2006).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from outof.arrays import BoolArray, Counts, FloatArray, IntArray
from outof.engine.latent.gaussian import LatentGaussian
from outof.inference.linearised import Linearised

_SWEEPS = 4  # few, since the chain starts from the normal approximation
_PROPOSAL_SCALE = 0.65  # of a logistic, in standard deviations: a little wider than the normal


@dataclass(frozen=True)
class ConditionalDraws:
    """Copies of the data laid end to end, each with its own random effects."""

    counts: Counts
    predictors: FloatArray  # (predictors, copies × rows)
    latent: FloatArray  # (copies, latent variables)

    def by_copy(self, values: FloatArray) -> FloatArray:
        """The last axis split into (copies, rows)."""
        return values.reshape(*values.shape[:-1], len(self.latent), -1)


def conditional_draws(linear: Linearised, copies: int, rng: np.random.Generator) -> ConditionalDraws:
    """The normal approximation, then Metropolis steps, which matter where groups hold little information."""
    counts, latent = linear.model.counts, linear.latent
    tiled = counts.repeated(copies)
    if not latent:
        return ConditionalDraws(tiled, np.tile(linear.predictors, copies), np.empty((copies, 0)))
    field = latent.field
    shifts = latent.deviations(rng, copies)
    moved = [field.add_effects(latent.shape.loadings, shift, linear.predictors.copy()) for shift in shifts]
    draws = ConditionalDraws(tiled, np.hstack(moved), latent.mean + shifts)
    _metropolis(linear, latent, draws, rng)
    return draws


def _independent_sets(latent: LatentGaussian) -> Iterator[tuple[int, BoolArray]]:
    """Each slot, with latent variables in it that share no row and no entry of Q."""
    field = latent.field
    for term, index in field.index.items():
        for slot, effects in term.independent_sets():
            chosen = np.zeros(field.size, bool)
            chosen[index[:, effects]] = True
            yield field.slot_spans[term].start + slot, chosen


def _metropolis(
    linear: Linearised, latent: LatentGaussian, draws: ConditionalDraws, rng: np.random.Generator
) -> None:
    """In place. Each variable is proposed from about its normal approximation given the others."""
    field, prior, copies = latent.field, latent.prior_precision, len(draws.latent)
    rows, frequencies = linear.model.likelihood.on(draws.counts), linear.model.counts.frequencies
    predictors, values = draws.by_copy(draws.predictors), draws.latent

    def logliks() -> FloatArray:
        return np.asarray(np.nan_to_num(rows(draws.predictors, 0)[0], nan=-1e100).reshape(copies, -1))

    def total(places: IntArray, by_row: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(places, by_row.ravel(), values.size), float).reshape(values.shape)

    current, sets = logliks(), list(_independent_sets(latent))
    for slot, chosen in sets * _SWEEPS:
        position = field.slot_predictors[slot]
        columns, loadings = field.columns[slot], latent.shape.loadings[slot]
        places = (np.arange(copies)[:, None] * field.size + columns).ravel()
        weighted = linear.curvatures[position] * loadings
        curvature = np.bincount(columns, weighted * loadings, field.size) + prior.diagonal()
        moved = predictors[position] - linear.predictors[position]
        slope = total(places, weighted * moved) + (values - latent.mean) @ prior
        scale = _PROPOSAL_SCALE / np.sqrt(curvature)
        origin, proposal = slope / curvature / scale, rng.logistic(size=values.shape)
        step, before = (proposal - origin) * scale * chosen, predictors[position].copy()
        predictors[position] += loadings * step[:, columns]
        proposed = logliks()
        log_ratio = total(places, (proposed - current) * frequencies)
        log_ratio -= step * (values @ prior + step * prior.diagonal() / 2)
        log_ratio += _log_logistic(origin) - _log_logistic(proposal)
        accepted = log_ratio > -rng.exponential(size=values.shape)
        values += step * accepted
        np.copyto(predictors[position], before, where=~accepted[:, columns])
        np.copyto(current, proposed, where=accepted[:, columns])


def _log_logistic(at: FloatArray) -> FloatArray:
    return np.asarray(-np.abs(at) - 2 * np.log1p(np.exp(-np.abs(at))))
