"""Other starts."""

from outof.engine.objective import Objective
from outof.engine.optimiser import Optimum


def best_peak(objective: Objective, optimum: Optimum) -> Optimum:
    return optimum
