"""The delta method: an estimand's value at the estimates, with its gradient by the chain rule."""

from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Estimates, Linear
from outof.engine.latent.loadings import Loadings
from outof.errors import OutofError
from outof.estimands.estimand import (
    Combination,
    Estimand,
    Function,
    LinearPredictor,
    RandomVariance,
    weighted_sums,
)


@dataclass(frozen=True)
class _FirstOrder:
    """To first order in the parameters and, given those, in the errors of the random effects."""

    linear: Linear
    loadings: list[Loadings] = field(default_factory=list)
    new_level_variance: FloatArray | float = 0.0


def linearise(estimates: Estimates, estimand: Estimand) -> Linear:
    """Random effects stand at their modes, which move with the parameters (Booth and Hobert, 1998)."""
    expansion = _expand(estimates, estimand)
    if not (expansion.loadings and estimates.latent):
        return estimates.determined(expansion.linear)
    fitted_levels = estimates.latent.variance(reduce(Loadings.plus, expansion.loadings))
    # On a ridge, a level's own counts still give it a prediction, but that has no standard error.
    unknown = np.where(estimates.is_flat(expansion.linear.gradient), np.nan, 0.0)
    return replace(expansion.linear, latent_variance=fitted_levels + expansion.new_level_variance + unknown)


def _expand(estimates: Estimates, estimand: Estimand) -> _FirstOrder:
    if isinstance(estimand, LinearPredictor):
        return _linear_predictor(estimates, estimand)
    if isinstance(estimand, RandomVariance):
        return _FirstOrder(_random_variance(estimates, estimand))
    inputs = [_expand(estimates, inner) for inner in estimand.inputs]
    values = [inner.linear.value for inner in inputs]
    if isinstance(estimand, Combination):
        assert not inputs[0].loadings, "a sum over rows needs its random effects averaged, or at zero"
        gradient = np.nan_to_num(weighted_sums(estimand.weights, inputs[0].linear.gradient))
        return _FirstOrder(Linear(estimand.apply(values[0]), gradient))
    assert isinstance(estimand, Function)
    slopes = [
        np.nan_to_num(slope, posinf=0, neginf=0) for slope in np.broadcast_arrays(*estimand.slopes(*values))
    ]
    pairs = list(zip(slopes, inputs, strict=True))
    total = sum(slope[:, None] * inner.linear.gradient for slope, inner in pairs)
    return _FirstOrder(
        Linear(estimand.apply(*values), np.asarray(total)),
        [loadings.scaled(slope) for slope, inner in pairs for loadings in inner.loadings],
        sum(slope**2 * inner.new_level_variance for slope, inner in pairs),
    )


def _linear_predictor(estimates: Estimates, predictor: LinearPredictor) -> _FirstOrder:
    """Zb depends on the parameters twice: through the modes of b, and through θ in the loadings."""
    fixed = estimates.at_maximum(predictor.component, predictor.matrix, predictor.offset)
    if not predictor.effects:
        return _FirstOrder(fixed)
    if not (latent := estimates.latent):
        raise OutofError(
            'The fit did not converge, and has no random effects to predict with. Use random="zero".'
        )
    model, theta = estimates.model, estimates.parameters[estimates.model.theta]
    loadings = latent.field.loadings(predictor.effects, theta, len(predictor))
    gradient = fixed.gradient + loadings.at(estimates.mode_slopes.T).T
    for term, rows in predictor.effects.items():
        span, modes = model.theta_span(term), latent.mean[latent.field.variables(term, rows)] * rows.seen
        for which, slope in enumerate(term.loading_slopes(rows, estimates.parameters[span]), span.start):
            gradient[:, which] += (slope * modes).sum(axis=0)
    effects = loadings.at(latent.mean)
    linear = Linear(fixed.value + effects, gradient, fixed.exact, fixed.shift + effects)
    return _FirstOrder(linear, [loadings], latent.field.new_level_variances(predictor.effects, theta))


def _random_variance(estimates: Estimates, variance: RandomVariance) -> Linear:
    value, gradient = np.zeros(len(variance)), np.zeros((len(variance), estimates.model.size))
    for term, rows in variance.effects.items():
        span = estimates.model.theta_span(term)
        theta = estimates.parameters[span]
        value += term.variances(rows, theta)
        loadings = term.loadings(rows, theta)
        for which, slope in enumerate(term.loading_slopes(rows, theta), span.start):
            gradient[:, which] = 2 * (loadings * slope).sum(axis=0)
    return Linear(value, gradient)
