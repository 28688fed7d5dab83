"""Turn an optimum that is running towards a boundary into the boundary itself, if that is as high."""

from dataclasses import dataclass, replace

import numpy as np

from outof.engine.boundaries.limits import find_limits, no_limit, pin, pinned_parameters
from outof.engine.boundaries.separation import Limit
from outof.engine.integrate.integrator import Integrator
from outof.engine.model import Model
from outof.engine.optimise.search import climb
from outof.engine.optimise.trust_region import Optimum, maximise

# In log-likelihood.
_AS_HIGH, _AS_HIGH_IN_THETA = 1e-6, 1e-7  # a boundary this close to the optimum is the simpler model
_ROW_TOLERANCES = (1e-3, 1e-5, 1e-7)  # the wide finds slow approaches; the narrow spare a peak near a plateau
_HOPELESS_START = 1  # pinning that costs more than this has caught a wrong row
_SAME_PEAK = 1e-4  # a pinned climb that gains less has stayed where the first converged
_WORTH_TRYING = 1e-4  # the loss, by the quadratic model, of moving a θ to its boundary
# A direction is weak if its curvature is below an absolute floor, plus the rounding of rows and of entries.
_WEAK, _WEAK_A_ROW, _WEAK_SHARE = 1e-3, 1e-8, 1e-6
_STALE_INFORMATION = 1e-3  # a longer move of θ needs the information afresh


@dataclass(frozen=True)
class Settled:
    """The rows at a limit, the model with them pinned, and its optimum."""

    limits: tuple[Limit, ...]
    model: Model
    optimum: Optimum


def settle(whole: Model, integrator: Integrator, optimum: Optimum) -> Settled:
    settled = _settle_rows(whole, integrator, optimum)
    return replace(settled, optimum=settle_variances(settled.model, integrator, settled.optimum))


def _settle_rows(whole: Model, integrator: Integrator, optimum: Optimum) -> Settled:
    """Pin the rows that are running to a limit, and climb again without them."""
    settled = Settled(tuple(map(no_limit, whole.predictors)), whole, optimum)
    if not (np.isfinite(optimum.point.value) and _has_weak_direction(whole, optimum)):
        return settled
    tried: list[bytes] = []
    height = optimum.point.value
    for tolerance in _ROW_TOLERANCES:
        limits = find_limits(whole, optimum.point.predictors, tolerance)
        if not any(limit.null.shape[1] for limit in limits):
            break
        if (sides := [limit.sides.tobytes() for limit in limits]) == tried:
            continue
        if not tried and whole.field:  # a climb finds the random effects' mode only roughly
            again = integrator.objective(whole).at(optimum.point.parameters, optimum.point).value
            height = min(height, again) if np.isfinite(again) else height
        tried = sides
        model = pin(whole, limits)
        objective = integrator.objective(model)
        start = objective.at(pinned_parameters(whole, limits, optimum.point.parameters))
        if not start.value > height - _HOPELESS_START:
            continue
        pinned = maximise(objective, start)
        if not pinned.converged:  # on a kink
            stayed = optimum.converged and pinned.point.value < optimum.point.value + _SAME_PEAK
            pinned = replace(pinned, converged=True) if stayed else climb(objective, pinned.point.parameters)
        if pinned.point.value > height - _AS_HIGH - objective.resolution:
            return Settled(limits, model, pinned)
    return settled


def _has_weak_direction(model: Model, optimum: Optimum) -> bool:
    """Whether the likelihood is nearly flat in some coefficients, as it is on the way to a limit."""
    information = optimum.information[: model.theta.start, : model.theta.start]
    if not (optimum.converged and information.size):
        return not optimum.converged
    floor = _WEAK + _WEAK_A_ROW * len(model.counts) + _WEAK_SHARE * np.abs(information.diagonal())
    return bool(np.linalg.eigvalsh(information - np.diag(floor))[0] < 0)


def settle_variances(model: Model, integrator: Integrator, optimum: Optimum) -> Optimum:
    """Put a variance at exactly 0, or a correlation at ±1, where the likelihood is as high there."""
    if not (model.field and model.field.terms and optimum.converged):
        return optimum
    point, objective = optimum.point, None
    theta = point.parameters[model.theta]
    boundary = model.field.nearest_boundary(theta)
    losses = optimum.information.diagonal()[model.theta] * (theta - boundary) ** 2 / 2
    for which in np.flatnonzero(losses < _WORTH_TRYING):
        objective = objective or integrator.objective(model)
        parameters = point.parameters.copy()
        parameters[model.theta][which] = boundary[which]
        trial = objective.at(parameters, point)
        if trial.value > optimum.point.value - _AS_HIGH_IN_THETA - objective.resolution:
            point = trial
    if objective and np.abs(point.parameters - optimum.point.parameters).max() > _STALE_INFORMATION:
        return Optimum(point, objective.information(point), True)
    return replace(optimum, point=point)
