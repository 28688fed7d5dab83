"""Where the search begins."""

from dataclasses import replace

import numpy as np

from outof.arrays import FloatArray
from outof.engine.model import Model
from outof.engine.objective import FixedEffects, Point
from outof.engine.optimise.trust_region import maximise
from outof.families import packed_index


def first_start(model: Model) -> FloatArray:
    """A rough fit without the random effects, and moment estimates of their variances."""
    guess = model.likelihood.start(model.counts)
    coefficients = np.concatenate(
        [nearest_coefficients(model, owner, own) for owner, own in enumerate(guess)]
    )
    if "disp" in model.likelihood.components:
        coefficients[model.spans[1]] = nearest_coefficients(
            model, 1, _pearson_dispersion(model, coefficients)
        )
    if not model.field:
        return coefficients
    objective = FixedEffects(replace(model, field=None))
    point = maximise(objective, objective.at(coefficients), tolerance=0.3).point
    if not np.isfinite(point.value):
        return np.append(coefficients, uniform_theta(model, 0.5))
    return np.append(point.parameters, _moment_theta(model, point))


def nearest_coefficients(model: Model, owner: int, wanted: FloatArray | float) -> FloatArray:
    """The least-squares coefficients for these values of a predictor."""
    predictor = model.predictors[owner]
    return np.asarray(predictor.columns @ (wanted - predictor.offset) / len(predictor.offset))


def uniform_theta(model: Model, sd: float) -> FloatArray:
    return np.concatenate([[], *(term.start(np.full(term.slots, sd)) for term in model.terms)])


def _pearson_dispersion(model: Model, coefficients: FloatArray) -> float:
    """Errs towards more spread, from which side the likelihood has no plateau."""
    likelihood, counts, own = model.likelihood, model.counts, model.predictors[0]
    mean = likelihood.link.inverse(coefficients[model.spans[0]] @ own.columns + own.offset)
    variance, trials = mean, 1.0
    if likelihood.family.bounded:
        mean, variance, trials = counts.trials * mean, counts.trials * mean * (1 - mean), counts.trials.mean()
    ratio = ((counts.successes - mean) ** 2 / np.maximum(variance, 1)).mean()
    most = 1 + trials / 4 if likelihood.family.bounded else np.inf
    return float(likelihood.dispersion_for(max(min(ratio, most), 1.25), trials))


def _moment_theta(model: Model, point: Point) -> FloatArray:
    """A level's score g, with information w, has E g² = w + w²σ²."""
    assert model.field
    field, second = model.field, packed_index(len(model.predictors), 2)
    sds = np.empty(field.random_slots)
    for slot, owner in enumerate(field.slot_predictors[: field.random_slots]):
        columns, values = field.columns[slot], field.values[slot]
        score = np.bincount(columns, values * point.rows[1 + owner])
        weight = np.abs(np.bincount(columns, values**2 * point.rows[second[owner, owner]]))
        sds[slot] = np.sqrt(np.clip((score @ score - weight.sum()) / (weight @ weight + 1e-12), 0.02, 4))
    return np.concatenate([term.start(sds[slots]) for term, slots in field.slot_spans.items()])
