"""What the optimiser climbs, and its simplest case: a model with no latent field."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from outof.arrays import FloatArray
from outof.engine.latent.field import Shape
from outof.engine.model import Model
from outof.engine.sparse.cholesky import Factor


@dataclass(frozen=True)
class Mode:
    """The latent field at its conditional mode."""

    shape: Shape
    latent: FloatArray
    factor: Factor  # of the curvature there
    remainder: FloatArray  # the Newton step that was too small to take


@dataclass(frozen=True)
class Point:
    """A log-likelihood and its gradient; −∞ where it cannot be evaluated."""

    parameters: FloatArray
    value: float
    gradient: FloatArray
    predictors: FloatArray  # (predictors, rows), at the mode
    rows: FloatArray  # the likelihood's packed derivatives there
    mode: Mode | None = None

    @staticmethod
    def impossible(parameters: FloatArray) -> "Point":
        return Point(parameters, -np.inf, np.zeros(len(parameters)), np.empty((0, 0)), np.empty((0, 0)))


class Objective(Protocol):
    """Holds a likelihood's work arrays, so each thread needs its own."""

    model: Model
    information_is_cheap: bool

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point: ...

    def information(self, point: Point) -> FloatArray:
        """Minus the Hessian."""
        ...


class FixedEffects:
    information_is_cheap = True

    def __init__(self, model: Model) -> None:
        self.model = model
        self._rows = model.likelihood.on(model.counts)

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point:
        predictors = self.model.fixed(parameters)
        rows = self._rows(predictors, 2)
        value, gradient = rows[0].sum(), self.model.coefficient_gradient(rows[1 : 1 + len(predictors)])
        if not np.isfinite(value + gradient.sum()):
            return Point.impossible(parameters)
        return Point(parameters, float(value), gradient, predictors, rows)

    def information(self, point: Point) -> FloatArray:
        return self.model.coefficient_information(point.rows)
