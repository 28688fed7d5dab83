"""Turn an optimum that is running towards a boundary into the boundary itself, if that is as high."""

from dataclasses import dataclass, replace

import numpy as np

from outof.engine.boundaries.limits import Limit, find_limits, no_limit, pin, pinned_parameters
from outof.engine.integrate.integrator import Integrator
from outof.engine.model import Model
from outof.engine.optimise.search import climb
from outof.engine.optimise.trust_region import Optimum, maximise

_AS_HIGH = 1e-6


@dataclass(frozen=True)
class Settled:
    limits: tuple[Limit, ...]
    model: Model
    optimum: Optimum


def settle(whole: Model, integrator: Integrator, optimum: Optimum) -> Settled:
    settled = _settle_rows(whole, integrator, optimum)
    return replace(settled, optimum=_settle_variances(settled.model, integrator, settled.optimum))


def _settle_rows(whole: Model, integrator: Integrator, optimum: Optimum) -> Settled:
    settled = Settled(tuple(map(no_limit, whole.predictors)), whole, optimum)
    if not (np.isfinite(optimum.point.value) and _has_weak_direction(whole, optimum)):
        return settled
    tried: list[bytes] = []
    # The wide tolerance finds slow approaches; the narrow ones leave out a peak that is close to its plateau.
    for tolerance in (1e-3, 1e-5, 1e-7):
        limits = find_limits(whole, optimum.point.predictors, tolerance)
        if not any(limit.null.shape[1] for limit in limits):
            break
        if (sides := [limit.sides.tobytes() for limit in limits]) == tried:
            continue
        tried = sides
        model = pin(whole, limits)
        objective = integrator.objective(model)
        start = objective.at(pinned_parameters(whole, limits, optimum.point.parameters))
        if not start.value > optimum.point.value - 1:
            continue
        pinned = maximise(objective, start)
        if not pinned.converged:  # on a kink
            stayed = optimum.converged and pinned.point.value < optimum.point.value + 1e-4
            pinned = replace(pinned, converged=True) if stayed else climb(objective, pinned.point.parameters)
        if pinned.point.value > optimum.point.value - _AS_HIGH:
            return Settled(limits, model, pinned)
    return settled


def _has_weak_direction(model: Model, optimum: Optimum) -> bool:
    information = optimum.information[: model.theta.start, : model.theta.start]
    if not (optimum.converged and information.size):
        return not optimum.converged
    floor = 1e-3 + 1e-8 * len(model.counts) + 1e-6 * np.abs(information.diagonal())
    return bool(np.linalg.eigvalsh(information - np.diag(floor))[0] < 0)


def _settle_variances(model: Model, integrator: Integrator, optimum: Optimum) -> Optimum:
    if not (model.field and model.field.terms and optimum.converged):
        return optimum
    point, objective = optimum.point, None
    theta = point.parameters[model.theta]
    edges = model.field.nearest_boundary(theta)
    losses = optimum.information.diagonal()[model.theta] * (theta - edges) ** 2 / 2
    for which in np.flatnonzero(losses < 1e-4):
        objective, parameters = objective or integrator.objective(model), point.parameters.copy()
        parameters[model.theta][which] = edges[which]
        if (trial := objective.at(parameters, point)).value > optimum.point.value - _AS_HIGH / 10:
            point = trial
    if objective and np.abs(point.parameters - optimum.point.parameters).max() > 1e-3:
        return Optimum(point, objective.information(point), True)
    return replace(optimum, point=point)
