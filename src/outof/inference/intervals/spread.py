"""Intervals for dispersions, standard deviations and correlations.

Where one is well determined, its interval is Wald's on the log or Fisher's z scale. Elsewhere that is
useless, and the likelihood is profiled: the adjusted one under small-sample inference or REML.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Linear
from outof.engine.penalties import Penalised, inner_point
from outof.inference.fitted import Fitted
from outof.inference.intervals.profile import LikelihoodSurface, Profile, climb, find_limit
from outof.inference.reference.cox_reid import MANY_ROWS, CoxReid
from outof.inference.reference.distribution import critical_value
from outof.inference.reference.small_sample import Satterthwaite
from outof.inference.wald import infer

WIDEST_WALD = 0.36  # the standard error of a log variance with about 15 degrees of freedom
_MOST_PROFILES = 50
_MOST_STALLS = 6  # searches that end short of a maximum, each after its whole ration

Quantity = Callable[[FloatArray], float]  # of θ


class SpreadIntervals:
    def __init__(self, fitted: Fitted, level: float) -> None:
        self.fitted, self.level, self.critical = fitted, level, float(critical_value(level)[()])
        estimates = fitted.estimates
        self._restricted = estimates.reml or isinstance(fitted.reference, Satterthwaite)
        self._profiles_left = _MOST_PROFILES if estimates.converged else 0
        self._stalls = 0

    def may_profile(self) -> bool:
        self._profiles_left -= 1
        return (
            self._profiles_left >= 0
            and self._stalls <= _MOST_STALLS
            and bool(np.isfinite(self.surface.top.value))
        )

    @cached_property
    def cox_reid(self) -> CoxReid:
        return CoxReid(self.fitted.estimates)

    @cached_property
    def surface(self) -> LikelihoodSurface:
        estimates, reference = self.fitted.estimates, self.fitted.reference
        if not self._restricted:
            return LikelihoodSurface.of(estimates)
        if isinstance(reference, Satterthwaite) and not estimates.reml:
            peak = reference.peak
        else:
            peak = self.cox_reid.peak
        seed = self.cox_reid.known_information if len(estimates.model.counts) > MANY_ROWS else None
        return LikelihoodSurface(self.cox_reid.objective, self.cox_reid.objective.at(peak), information=seed)

    def dispersion(self, linear: Linear) -> FloatArray:
        """(lower, upper) of dispersion predictors."""
        assert linear.exact is not None
        fitted, whole = self.fitted, self.fitted.estimates.whole
        wald = infer(fitted, replace(linear, exact=None), self.level, test=False)
        with np.errstate(invalid="ignore"):
            bias = np.nan_to_num(adjusted_dispersion(fitted, linear) - linear.value, posinf=0, neginf=0)
        limits, shift = np.array([wald.lower, wald.upper]) + bias, np.broadcast_to(linear.shift, bias.shape)
        weak = np.flatnonzero(~np.isnan(linear.value) & ~(wald.se < WIDEST_WALD) & linear.exact.any(axis=1))
        for row in weak if len(weak) <= _MOST_PROFILES else ():
            if self.may_profile():
                model, diverges = self.surface.objective.model, np.isinf(linear.value[row])
                function = np.zeros(model.size)
                function[model.spans[1]] = linear.exact[row, whole.spans[1]]
                profile = Profile(self.surface, function, diverges and not self._restricted)
                for end, (side, edge) in enumerate(
                    zip((-1, 1), fitted.likelihood.components["disp"].limits, strict=True)
                ):
                    if linear.value[row] != side * np.inf:
                        limits[end, row] = profile.limit(side, self.critical, edge - shift[row]) + shift[row]
        return np.array([np.minimum(limits[0], linear.value), np.maximum(limits[1], linear.value)])

    def curved(self, quantity: Quantity, stride: float, edge: float) -> float:
        """The profile limit of a function of θ, about `stride` from its estimate; ±∞ if it reaches `edge`.

        A stiff spring pulls the function to a target. Wherever it comes to rest lies on the profile.
        The result is NaN once too many searches have stalled.
        """
        surface, theta = self.surface, self.surface.objective.model.theta
        estimate, estimates = quantity(surface.top.parameters[theta]), self.fitted.estimates
        if (edge - estimate) / stride < 1e-3 or quantity(estimates.parameters[estimates.model.theta]) == edge:
            return float(np.copysign(np.inf, stride))
        point, stiffness, stretch = surface.top, 1000 / stride**2, 0.0

        def root_and_slope(target: float) -> tuple[float, float]:
            nonlocal point, stretch
            spring = _Spring(quantity, theta, target, stiffness)
            information = surface.optimum.information + spring.information(point.parameters)
            if self._stalls > _MOST_STALLS:
                return np.nan, np.nan
            pulled = Penalised(surface.objective, spring)
            found = climb(pulled, pulled.penalise(point), None, information, 1e-4)
            self._stalls += not found.converged
            if not (rest := inner_point(found.point)):
                return np.inf, 0.0
            point, stretch = rest, target - quantity(rest.parameters[theta])
            root = surface.root(point.value)
            return root, stiffness * stretch / root

        return (
            find_limit(root_and_slope, estimate, estimate + stride, stride, self.critical, edge, 0.05)
            - stretch
        )


@dataclass(frozen=True)
class _Spring:
    """A quadratic penalty on the distance of a function of θ from a target."""

    quantity: Quantity
    theta: slice
    target: float
    stiffness: float

    def at(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        stretch = self.quantity(parameters[self.theta]) - self.target
        return -self.stiffness * stretch**2 / 2, -self.stiffness * stretch * self._slopes(parameters)

    def information(self, parameters: FloatArray) -> FloatArray:
        slopes = self._slopes(parameters)
        return self.stiffness * np.outer(slopes, slopes)

    def _slopes(self, parameters: FloatArray) -> FloatArray:
        theta, slopes = parameters[self.theta], np.zeros(len(parameters))
        here = self.quantity(theta)
        slopes[self.theta] = [
            (self.quantity(theta + step) - here) / 1e-8 for step in 1e-8 * np.eye(len(theta))
        ]
        return slopes


def adjusted_parameters(fitted: Fitted) -> FloatArray:
    """The estimates, with θ at its REML-like value where the fit's reference has one."""
    parameters, span = fitted.estimates.parameters.copy(), fitted.estimates.model.theta
    if isinstance(reference := fitted.reference, Satterthwaite):
        parameters[span] = reference.peak[len(reference.peak) - len(parameters[span]) :]
    return parameters


def adjusted_dispersion(fitted: Fitted, linear: Linear) -> FloatArray:
    """Dispersion predictors at their REML-like values, likewise."""
    reference, estimates = fitted.reference, fitted.estimates
    if not isinstance(reference, Satterthwaite) or estimates.reml or linear.exact is None:
        return linear.value
    adjusted = linear.exact[:, estimates.whole.spans[1]] @ reference.dispersion + linear.shift
    return np.asarray(adjusted)
