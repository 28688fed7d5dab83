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
        elsewhere = np.abs(rough.point.parameters - best.point.parameters).max() > 0.1
        hope = 0.0 if not elsewhere else 5 * _ROUGH if rough.converged else 0.5
        if not best.converged or rough.point.value + hope > best.point.value + _HIGHER:
            rival = climb(objective, rough.point)
            best = rival if _merit(rival) > _merit(best) + _HIGHER else best
    return best


def climb(objective: Objective, start: Point, information: FloatArray | None = None) -> Optimum:
    optimum = maximise(objective, start, information=information)
    if optimum.converged or not np.isfinite(optimum.point.value):
        return optimum
    point, is_peak = climb_kinks(objective, optimum.point, optimum.information)
    polished = maximise(objective, point)
    stayed = polished.point.value < point.value + 1e-4
    return Optimum(polished.point, polished.information, polished.converged or (is_peak and stayed))


def _merit(optimum: Optimum) -> float:
    return optimum.point.value - (0.0 if optimum.converged else _SPIKE)
