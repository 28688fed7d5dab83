"""An objective plus a cheap function of the parameters: a prior, or the adjustment of Cox and Reid (1987)."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from outof.arrays import FloatArray
from outof.engine.objective import Objective, Point


class Penalty(Protocol):
    def at(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        """What is added to the log-likelihood, and its gradient."""

    def information(self, parameters: FloatArray) -> FloatArray:
        """Roughly, minus its Hessian."""


@dataclass(frozen=True)
class WrappedPoint(Point):
    """A point of an objective that is built on another."""

    inner: Point | None = None

    @staticmethod
    def around(inner: Point, parameters: FloatArray, value: float, gradient: FloatArray) -> Point:
        if not np.isfinite(value + gradient.sum()):
            return Point.impossible(parameters)
        return WrappedPoint(
            parameters, value, gradient, inner.predictors, inner.rows, inner.mode, inner=inner
        )


def inner_point(point: Point | None) -> Point | None:
    return point.inner if isinstance(point, WrappedPoint) else None


class Penalised:
    """The sum of an objective and a penalty, itself an objective."""

    information_is_cheap = False  # it is only approximate, so secant updates improve on it

    def __init__(self, plain: Objective, penalty: Penalty) -> None:
        self.plain, self.penalty, self.model = plain, penalty, plain.model
        self.resolution = plain.resolution

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point:
        return self.penalise(self.plain.at(parameters, inner_point(near)))

    def penalise(self, plain: Point) -> Point:
        """From a point of the plain objective."""
        if not np.isfinite(plain.value):
            return plain
        value, gradient = self.penalty.at(plain.parameters)
        return WrappedPoint.around(plain, plain.parameters, plain.value + value, plain.gradient + gradient)

    def information(self, point: Point) -> FloatArray:
        plain = inner_point(point)
        assert plain
        return self.plain.information(plain) + self.penalty.information(point.parameters)
