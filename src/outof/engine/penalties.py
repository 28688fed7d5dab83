"""A log-likelihood with a cheap function of the parameters added to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.objective import Objective, Point


@dataclass(frozen=True)
class TiltedPoint(Point):
    plain: Point | None = None  # without the addition


class Tilted(ABC):
    information_is_cheap = False  # it is only approximate, so secant updates improve on it

    def __init__(self, plain: Objective) -> None:
        self.plain, self.model = plain, plain.model

    @abstractmethod
    def tilt(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        """What is added, and its gradient."""

    @abstractmethod
    def bend(self, parameters: FloatArray) -> FloatArray:
        """Roughly, minus its Hessian."""

    def at(self, parameters: FloatArray, near: Point | None = None, plain: Point | None = None) -> Point:
        """`plain` is the point without the addition, if that is known."""
        plain = plain or self.plain.at(parameters, near.plain if isinstance(near, TiltedPoint) else None)
        if not np.isfinite(plain.value):
            return plain
        value, gradient = self.tilt(parameters)
        if not np.isfinite(value + gradient.sum()):
            return Point.impossible(parameters)
        value, gradient = plain.value + value, plain.gradient + gradient
        return TiltedPoint(parameters, value, gradient, plain.predictors, plain.rows, plain.mode, plain=plain)

    def information(self, point: Point) -> FloatArray:
        assert isinstance(point, TiltedPoint) and point.plain
        return self.plain.information(point.plain) + self.bend(point.parameters)
