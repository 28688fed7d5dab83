"""The search for the highest peak: one climb, and others from elsewhere if there may be more peaks."""

import numpy as np

from outof.arrays import FloatArray
from outof.engine.integrate.laplace_error import overstatement
from outof.engine.model import Model
from outof.engine.objective import FixedEffects, Objective, Point
from outof.engine.optimise.kinks import climb_kinks
from outof.engine.optimise.multistart import other_starts
from outof.engine.optimise.starts import first_start
from outof.engine.optimise.trust_region import Optimum, maximise

_HIGHER = 1e-6
_ROUGH = (0.05, 1e-3)
# How far an optimum that is no peak can rise above the peaks, on a spike of the Laplace approximation.
_SPIKE = 2.0


def search(objective: Objective, start: FloatArray, information: FloatArray | None = None) -> Optimum:
    model, best, merit = objective.model, climb(objective, start, information), None
    for parameters in other_starts(model, best, start, _best_fixed):
        merit = _merit(model, best) if merit is None else merit
        if point := _scout(objective, objective.at(parameters), best, merit):
            rival = climb(objective, point.parameters)
            if (rival_merit := _merit(model, rival)) > merit + _HIGHER:
                best, merit = rival, rival_merit
    return best


def climb(objective: Objective, start: FloatArray, information: FloatArray | None = None) -> Optimum:
    optimum = maximise(objective, first_point(objective, start), information=information)
    if optimum.converged or not np.isfinite(optimum.point.value):
        return optimum
    point, is_peak = climb_kinks(objective, optimum.point, optimum.information)
    return Optimum(point, objective.information(point), is_peak)


def first_point(objective: Objective, start: FloatArray) -> Point:
    """The start, with smaller random effects if it cannot be evaluated as it is."""
    for share in (1.0, 0.1, 0.001) if objective.model.field else (1.0,):
        parameters = start.copy()
        parameters[objective.model.theta] *= share
        if np.isfinite((point := objective.at(parameters)).value):
            break
    return point


def _scout(objective: Objective, point: Point, best: Optimum, merit: float) -> Point | None:
    """Climb roughly. None if the way leads to the best peak, or to nothing as good."""
    seed = None
    if best.converged and not objective.information_is_cheap:
        seed = best.information + 0.1 * np.eye(len(point.parameters))
    for tolerance in _ROUGH:
        rough = maximise(objective, point, information=seed, tolerance=tolerance, exact_information=False)
        point, seed = rough.point, None
        if merit == best.point.value and _rises_to(point, best.point, objective.model.theta):
            return None
        if (doubt := overstatement(objective.model, point)) > abs(point.value - merit) + 2:
            return None
    return point if point.value - doubt > merit - (0.02 if rough.converged else 0.5) else None


def _best_fixed(model: Model) -> FloatArray:
    return search(FixedEffects(model), first_start(model)).point.parameters


def _rises_to(point: Point, peak: Point, theta: slice) -> bool:
    """Whether the cubic through both values and slopes climbs all the way. The sign of θ does not matter."""
    target = peak.parameters.copy()
    target[theta] = np.copysign(target[theta], point.parameters[theta])
    way = target - point.parameters
    slope, rise = point.gradient @ way, peak.value - point.value
    # Along a tail to a limit the slope falls exponentially, over a long way.
    return bool(rise > -_HIGHER and -_HIGHER < slope < (3 + np.linalg.norm(way)) * rise + _HIGHER)


def _merit(model: Model, optimum: Optimum) -> float:
    return optimum.point.value - overstatement(model, optimum.point) - (0.0 if optimum.converged else _SPIKE)
