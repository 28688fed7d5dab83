"""The search for the highest peak: one climb, and others from elsewhere if there may be more peaks."""

import numpy as np

from outof.arrays import FloatArray
from outof.engine.kinks import climb_kinks
from outof.engine.model import Model
from outof.engine.objective import FixedEffects, Objective, Point
from outof.engine.optimiser import Optimum, maximise
from outof.engine.rivals import rival_starts
from outof.engine.starts import first_start

_HIGHER = 1e-6
_ROUGH = (0.05, 1e-3)  # a rival is given up early if it is on the best peak's own slope
# How far an optimum that is no peak can rise above the peaks, on a spike of the Laplace approximation.
_SPIKE = 2.0


def search(objective: Objective, start: Point, information: FloatArray | None = None) -> Optimum:
    best = climb(objective, start, information)
    for parameters in rival_starts(objective.model, best, start.parameters, _best_fixed):
        point = objective.at(parameters)
        seed = None if objective.information_is_cheap else best.information + 0.1 * np.eye(len(parameters))
        for tolerance in _ROUGH if best.converged else ():
            rough = maximise(objective, point, information=seed, tolerance=tolerance, exact_information=False)
            point, seed = rough.point, None
            if _rises_to(point, best.point, objective.model.theta):
                break
        else:
            if not best.converged or point.value > best.point.value - (0.02 if rough.converged else 0.5):
                rival = climb(objective, point)
                best = rival if _merit(rival) > _merit(best) + _HIGHER else best
    return best


def climb(objective: Objective, start: Point, information: FloatArray | None = None) -> Optimum:
    optimum = maximise(objective, start, information=information)
    if optimum.converged or not np.isfinite(optimum.point.value):
        return optimum
    point, is_peak = climb_kinks(objective, optimum.point, optimum.information)
    return Optimum(point, objective.information(point), is_peak)


def _best_fixed(model: Model) -> FloatArray:
    objective = FixedEffects(model)
    return search(objective, objective.at(first_start(model))).point.parameters


def _rises_to(point: Point, peak: Point, theta: slice) -> bool:
    """Whether the cubic through both values and slopes climbs all the way. The sign of θ does not matter."""
    target = peak.parameters.copy()
    target[theta] = np.copysign(target[theta], point.parameters[theta])
    way = target - point.parameters
    slope, rise = point.gradient @ way, peak.value - point.value
    # Along a tail to a limit the slope falls exponentially, over a long way.
    return bool(rise > -_HIGHER and -_HIGHER < slope < (3 + np.linalg.norm(way)) * rise + _HIGHER)


def _merit(optimum: Optimum) -> float:
    return optimum.point.value - (0.0 if optimum.converged else _SPIKE)
