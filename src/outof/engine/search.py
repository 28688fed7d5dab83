"""The search for the highest peak: one climb, and others from elsewhere if there may be more peaks."""

import numpy as np

from outof.arrays import FloatArray
from outof.engine.kinks import climb_kinks
from outof.engine.objective import Objective, Point
from outof.engine.optimiser import Optimum, maximise
from outof.engine.rivals import rival_starts

_HIGHER = 1e-6
_ROUGH = 1e-3
# How far an optimum that is no peak can rise above the peaks, on a spike of the Laplace approximation.
_SPIKE = 2.0


def search(objective: Objective, start: Point, information: FloatArray | None = None) -> Optimum:
    best = climb(objective, start, information)
    for parameters in rival_starts(objective.model, best, start.parameters):
        rough = maximise(objective, objective.at(parameters), tolerance=_ROUGH, exact_information=False)
        if not best.converged or _may_lead_higher(objective, rough, best.point):
            rival = climb(objective, rough.point)
            best = rival if _merit(rival) > _merit(best) + _HIGHER else best
    return best


def climb(objective: Objective, start: Point, information: FloatArray | None = None) -> Optimum:
    optimum = maximise(objective, start, information=information)
    if optimum.converged or not np.isfinite(optimum.point.value):
        return optimum
    point, is_peak = climb_kinks(objective, optimum.point, optimum.information)
    return Optimum(point, objective.information(point), is_peak)


def _may_lead_higher(objective: Objective, rough: Optimum, best: Point) -> bool:
    shortfall = best.value - rough.point.value
    if not 0 < shortfall < (10 * _ROUGH if rough.converged else 0.5):
        return shortfall < -_HIGHER
    # With no dip on the way to the best peak, this is its own slope. The sign of θ does not matter.
    way, theta = best.parameters - rough.point.parameters, objective.model.theta
    way[theta] = np.copysign(best.parameters, rough.point.parameters)[theta] - rough.point.parameters[theta]
    between = objective.at(rough.point.parameters + way / 2, rough.point).value
    return not rough.point.value - _HIGHER < between < best.value + _HIGHER


def _merit(optimum: Optimum) -> float:
    return optimum.point.value - (0.0 if optimum.converged else _SPIKE)
