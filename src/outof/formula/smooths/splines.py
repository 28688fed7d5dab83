"""Penalised splines of one variable between 0 and 1, as Wood (2017, chapter 5) defines them.

P-splines are those of Eilers and Marx (1996).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from outof.arrays import FloatArray

_OVERHANG = 0.001  # of a P-spline's knots past the data at each end, as in mgcv


class Spline(NamedTuple):
    """Basis functions, and the matrix that gives the roughness of a weighted sum of them."""

    functions: Callable[[FloatArray], FloatArray]  # from (rows, variables) to (rows, functions)
    penalty: FloatArray
    free: FloatArray  # (functions, some): the weights of the sums that have no roughness


@dataclass(frozen=True)
class Cubics:
    """Piecewise cubics that go on as straight lines past their ends, or else repeat."""

    pieces: Any  # one of SciPy's splines
    ends: tuple[float, float] = (0.0, 1.0)
    repeats: bool = False

    def __call__(self, points: FloatArray) -> FloatArray:
        x = points[:, 0]
        inside = x % 1 if self.repeats else np.clip(x, *self.ends)
        values = np.asarray(self.pieces(inside))
        if not self.repeats and (outside := x != inside).any():
            values[outside] += (x - inside)[outside, None] * self.pieces(inside[outside], nu=1)
        return values


def cubic(points: FloatArray, size: int) -> Spline:
    """Natural cubic splines, by their values at knots that are evenly spread through the distinct points."""
    from scipy.interpolate import CubicSpline

    knots = np.quantile(points, np.linspace(0, 1, size))
    pieces = CubicSpline(knots, np.eye(size), bc_type="natural")
    return Spline(Cubics(pieces), _squared_curvature(pieces), np.vander(knots, 2))


def cyclic(points: FloatArray, size: int) -> Spline:
    """The same with 0 and 1 as one point, so that the first and the last knot share a function."""
    from scipy.interpolate import CubicSpline

    knots = np.quantile(np.union1d(points, [0, 1]), np.linspace(0, 1, size))
    pieces = CubicSpline(knots, np.eye(size - 1)[np.arange(size) % (size - 1)], bc_type="periodic")
    return Spline(Cubics(pieces, repeats=True), _squared_curvature(pieces), np.ones((size - 1, 1)))


def p_spline(points: FloatArray, size: int) -> Spline:
    """Cubic B-splines on evenly spaced knots, whose roughness is in the weights' second differences."""
    from scipy.interpolate import BSpline

    ends = -_OVERHANG, 1 + _OVERHANG
    knots = ends[0] + np.ptp(ends) / (size - 3) * np.arange(-3, size + 1)
    differences = np.diff(np.eye(size), 2, axis=0)
    functions = Cubics(BSpline(knots, np.eye(size), 3), ends)
    return Spline(functions, differences.T @ differences, np.vander(np.arange(size, dtype=float), 2))


def by_values(spline: Spline) -> Spline:
    """The same curves, weighted by their values at evenly spaced points, as a tensor product needs."""
    at_points = spline.functions(np.linspace(0, 1, len(spline.penalty))[:, None])
    weights = np.linalg.inv(at_points)
    penalty = weights.T @ spline.penalty @ weights
    return Spline(Mixed(spline.functions, np.asarray(weights, float)), penalty, at_points @ spline.free)


@dataclass(frozen=True)
class Mixed:
    """Weighted sums of other functions."""

    functions: Callable[[FloatArray], FloatArray]
    weights: FloatArray

    def __call__(self, points: FloatArray) -> FloatArray:
        return self.functions(points) @ self.weights


def _squared_curvature(pieces: Any) -> FloatArray:
    """∫ f''g'' for each pair. A second derivative is straight between knots."""
    gaps, at_knots = np.diff(pieces.x)[:, None], pieces(pieces.x, nu=2)
    middles, rises = (at_knots[1:] + at_knots[:-1]) / 2, np.diff(at_knots, axis=0)
    return np.asarray(middles.T @ (gaps * middles) + rises.T @ (gaps * rises) / 12)
