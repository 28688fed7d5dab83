"""Profile likelihood: the likelihood maximised with one function of the parameters held fixed.

A limit is where the root of the likelihood ratio reaches a critical value (Venzon and Moolgavkar, 1988).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outof.arrays import BoolArray, FloatArray
from outof.engine.estimates import Estimates
from outof.engine.model import Model
from outof.engine.objective import Objective, Point
from outof.engine.optimise.starts import first_start
from outof.engine.optimise.trust_region import Optimum, maximise
from outof.engine.penalties import WrappedPoint, inner_point
from outof.families import DISPERSION

_STEPS = 40  # of the search for a limit; each doubles its stride or narrows its bracket
_ROOT_TOLERANCE = 3e-3  # before one last Newton step, which squares the error
_ROUGH_ROOT_TOLERANCE = 0.1  # where the fit stalled, as at a kink, and cannot be refined
_LAST_STEP = 0.2  # in strides; a longer Newton step is not trusted unseen
_JUMP = 1e-4  # in strides; a bracket so narrow holds a jump, as from one peak to another
_LONGEST_STRIDE = 3  # on the link scale, since a huge standard error says nothing of where the limit is
# A limit counts as infinite past so many link units and multiples of the estimate, added up. That far out,
# only the errors of integration still bend a profile that has levelled off.
_FAR_UNITS, _FAR_ESTIMATES = 100, 20
_POOR_START = 20  # log-likelihood below the peak at which another start is tried
_RIDGE = 1e-3  # added to the information, so that a flat direction gives no huge step
_OFF_ZERO = 0.05  # the most that a θ of zero is moved by: enough to have a slope
_NEAR_ZERO = 50  # a θ this many times smaller counts as zero
_FIT_TOLERANCE, _TEST_TOLERANCE = 1e-6, 1e-8  # of a log-likelihood; a test has no Newton step to follow
_REPEATED = 1e-9  # a singular value that is zero but for rounding
_BUDGET, _BUDGET_A_PARAMETER = 50, 5  # evaluations for one point of a profile


def spread_parameters(model: Model) -> BoolArray:
    """Which are the dispersion's coefficients or θ."""
    chosen = np.zeros(model.size, bool)
    chosen[model.theta] = True
    if model.likelihood.dispersion:
        chosen[model.spans[DISPERSION]] = True
    return chosen


class _SpreadHeld:
    """An objective whose dispersion and variances stay as in `parameters`, whatever a search asks for."""

    def __init__(self, plain: Objective, parameters: FloatArray) -> None:
        self._plain, self._parameters, self.model = plain, parameters, plain.model
        self.information_is_cheap, self.resolution = plain.information_is_cheap, plain.resolution
        self._held = spread_parameters(plain.model)

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point:
        plain = self._plain.at(np.where(self._held, self._parameters, parameters), inner_point(near))
        return WrappedPoint.around(plain, parameters, plain.value, np.where(self._held, 0.0, plain.gradient))

    def information(self, point: Point) -> FloatArray:
        plain = inner_point(point)
        assert plain
        either = self._held[:, None] | self._held
        return np.where(either, np.eye(len(either)), self._plain.information(plain))


@dataclass(frozen=True)
class LikelihoodSurface:
    """A log-likelihood with its highest point."""

    objective: Objective
    peak: Point
    scale: float = 1.0  # of a quasi-likelihood
    supremum: float = -np.inf  # where the highest point only comes close to a limit
    information: FloatArray | None = None  # roughly, if it is known already

    @classmethod
    def of(cls, estimates: Estimates, spread_held: bool = False) -> "LikelihoodSurface":
        """The whole model, with no row pinned. A REML fit gives that of its maximum-likelihood fit."""
        objective = estimates.integrator.objective(estimates.whole)
        objective = _SpreadHeld(objective, estimates.approach) if spread_held else objective
        supremum = -np.inf if estimates.scale or estimates.reml else estimates.loglik
        return cls(objective, objective.at(estimates.approach), estimates.scale or 1.0, supremum)

    @cached_property
    def optimum(self) -> Optimum:
        known = self.information
        return Optimum(self.peak, self.objective.information(self.peak) if known is None else known, True)

    @cached_property
    def neutral(self) -> FloatArray:
        """A start that is on no plateau."""
        return first_start(self.objective.model)

    def root(self, value: float) -> float:
        """The square root of the likelihood-ratio statistic of a log-likelihood."""
        return float(np.sqrt(max(2 * (max(self.peak.value, self.supremum) - value) / self.scale, 1e-300)))


class Profile:
    """Of a linear function. One that `diverges` is far out on a plateau, from which no slope leads back."""

    def __init__(self, surface: LikelihoodSurface, function: FloatArray, diverges: bool = False) -> None:
        self._surface, self._function, self._diverges = surface, function, diverges
        self._free = np.linalg.qr(function[:, None], mode="complete")[0][:, 1:]
        self._normal = function / (function @ function)
        self._visited = [surface.optimum]

    def root(self, value: float) -> float:
        """The square root of the likelihood-ratio statistic for `value`."""
        return self._root_and_slope(value)[0]

    def limit(self, side: int, critical: float, edge: float | None = None) -> float:
        """Where the root reaches `critical`, above (+1) or below (−1) the estimate; ±∞ if it never does."""
        surface, stride = self._surface, float(np.linalg.norm(self._function))

        def root_and_slope(value: float) -> tuple[float, float]:
            root, slope = self._root_and_slope(value)
            rough = not self._visited[-1].converged and abs(root - critical) < _ROUGH_ROOT_TOLERANCE
            return (critical, side) if rough else (root, slope)

        estimate = float(self._function @ (surface.neutral if self._diverges else surface.peak.parameters))
        if edge is None:
            edge = estimate + side * (_FAR_UNITS * stride + _FAR_ESTIMATES * abs(estimate))
        if self._diverges:
            return find_limit(root_and_slope, None, estimate, side * stride, critical, edge)
        variance = float(self._function @ self._direction(surface.optimum)) * surface.scale
        stride = side * min(critical * max(variance, 1e-300) ** 0.5, _LONGEST_STRIDE * stride)
        return find_limit(root_and_slope, estimate, estimate + stride, stride, critical, edge)

    def _root_and_slope(self, value: float) -> tuple[float, float]:
        surface, objective = self._surface, self._surface.objective
        nearest = min(self._visited, key=lambda seen: abs(self._function @ seen.point.parameters - value))
        origin, direction = nearest.point.parameters, self._direction(nearest)
        step = (value - self._function @ origin) * direction / (self._function @ direction)
        start = objective.at(origin + step, nearest.point)
        information = None if self._diverges and nearest is surface.optimum else nearest.information
        if not start.value > surface.peak.value - _POOR_START * surface.scale:
            neutral = surface.neutral if self._diverges else surface.peak.parameters
            other = objective.at(neutral + (value - self._function @ neutral) * self._normal)
            start, information = max(start, other, key=lambda point: point.value), None
        optimum = maximise_near(objective, start, self._free, information)
        if not np.isfinite(optimum.point.value):
            return np.inf, 0.0
        self._visited.append(optimum)
        root = surface.root(optimum.point.value)
        return root, float(-optimum.point.gradient @ self._normal / (root * surface.scale))

    def _direction(self, optimum: Optimum) -> FloatArray:
        """How the other parameters follow the function: the inverse information times it."""
        eigenvalues, axes = np.linalg.eigh(np.nan_to_num(optimum.information))
        return np.asarray(axes @ (self._function @ axes / (np.abs(eigenvalues) + _RIDGE)))


def maximise_near(
    objective: Objective,
    start: Point,
    free: FloatArray | None,
    information: FloatArray | None,
    tolerance: float = _FIT_TOLERANCE,
) -> Optimum:
    """Over the `free` directions, from a nearby start with any variance moved off zero.

    A variance of zero has no slope, yet may have to grow as a function is held away from its estimate.
    """
    theta, nudge = objective.model.theta, min(_OFF_ZERO, len(objective.model.counts) ** -0.5)
    small = np.abs(start.parameters[theta]) < nudge / _NEAR_ZERO
    if small.any() and np.isfinite(start.value):
        parameters = start.parameters.copy()
        parameters[theta][small] = nudge
        start = objective.at(parameters, start)
    # A search that creeps along a ridge of a degenerate fit has little left to gain.
    budget = _BUDGET + _BUDGET_A_PARAMETER * objective.model.size
    return maximise(objective, start, free, information, tolerance, exact_information=False, budget=budget)


def find_limit(
    root_and_slope: Callable[[float], tuple[float, float]],
    inside: float | None,
    value: float,
    stride: float,
    critical: float,
    edge: float,
    tolerance: float = _ROOT_TOLERANCE,
) -> float:
    """Where a root that grows in the direction of `stride` reaches `critical`; ±∞ if not before `edge`.

    By safeguarded Newton steps from `value`. `inside` is a value known to lie within the interval.
    """
    side, stride, outside = np.sign(stride), abs(stride), None
    for _ in range(_STEPS):
        value = side * min(side * value, side * edge)
        root, slope = root_and_slope(value)
        if np.isnan(root):
            return np.nan
        if root < critical and value == edge:
            break
        inside, outside = (value, outside) if root < critical else (inside, value)
        newton = (critical - root) / slope if side * slope > 0 else np.inf
        if abs(root - critical) < tolerance and abs(newton) < _LAST_STEP * stride:
            return float(side * min(side * (value + newton), side * edge))
        if inside is None or outside is None:
            value += (side if outside is None else -side) * min(abs(newton), stride)
            stride *= 2
        elif abs(inside - outside) < _JUMP * stride:
            break
        elif min(inside, outside) < value + newton < max(inside, outside):
            value += newton
        else:
            value = (inside + outside) / 2
    if outside is None:
        return float(side * np.inf)
    return np.nan if inside is None else float(value)


def likelihood_ratio(
    surface: LikelihoodSurface, functions: FloatArray, values: FloatArray
) -> tuple[float, int]:
    """χ² and its degrees of freedom, for linear functions of the parameters taking these values."""
    if not len(functions):
        return 0.0, 0
    objective, lengths = surface.objective, np.maximum(np.linalg.norm(functions, axis=1), 1e-300)
    functions, values = functions / lengths[:, None], values / lengths
    _, sizes, axes = np.linalg.svd(functions)
    rank = int((sizes > _REPEATED).sum())
    step = np.linalg.lstsq(functions, values - functions @ surface.neutral, rcond=_REPEATED)[0]
    start = objective.at(surface.neutral + step)
    held = maximise(objective, start, axes[rank:].T, tolerance=_TEST_TOLERANCE).point.value
    return (surface.root(held) ** 2 if np.isfinite(held) else np.nan), rank
