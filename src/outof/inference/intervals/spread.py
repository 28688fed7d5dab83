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
from outof.families import DISPERSION
from outof.inference.fitted import Fitted
from outof.inference.intervals.profile import LikelihoodSurface, Profile, find_limit, maximise_near
from outof.inference.reference.cox_reid import MANY_ROWS, CoxReid
from outof.inference.reference.distribution import critical_value
from outof.inference.reference.small_sample import Satterthwaite
from outof.inference.wald import infer, ratio_scale

WIDEST_WALD = 0.36  # the standard error of a log variance with about 15 degrees of freedom
_MOST_PROFILES = 50  # each takes several fits
_MOST_STALLS = 6  # searches that end short of a maximum, each after its whole budget
_STIFFNESS = 1000  # of the penalty, per squared step: far above the likelihood's curvature
_AT_EDGE = 1e-3  # in steps: an estimate so near to the edge of its range has no limit on that side
_FIT_TOLERANCE = 1e-4  # of a log-likelihood; loose, since a limit is read to a few digits
_ROOT_TOLERANCE = 0.05  # of the root of the likelihood ratio, before one last Newton step
_STEP = 1e-8  # of a forward difference in θ

Quantity = Callable[[FloatArray], float]  # of θ


class SpreadIntervals:
    """The intervals of one table, which share a profiled likelihood and a budget of searches."""

    def __init__(self, fitted: Fitted, level: float) -> None:
        self.fitted, self.level, self.critical = fitted, level, float(critical_value(level)[()])
        estimates = fitted.estimates
        self._restricted = estimates.reml or isinstance(fitted.reference, Satterthwaite)
        self._profiles_left = (
            _MOST_PROFILES if estimates.converged and estimates.integrator.affords_profiles else 0
        )
        self._stalls = 0

    def may_profile(self) -> bool:
        """Whether one more profile is within the budget. It counts as spent."""
        self._profiles_left -= 1
        is_affordable = self._profiles_left >= 0 and self._stalls <= _MOST_STALLS
        return is_affordable and bool(np.isfinite(self.surface.peak.value))

    @cached_property
    def cox_reid(self) -> CoxReid:
        """From the maximum-likelihood θ, since REML's can be far out on a ridge."""
        estimates = self.fitted.estimates
        if not estimates.reml:
            return CoxReid(estimates).unpenalised if self._restricted else CoxReid(estimates)
        parameters = estimates.parameters.copy()
        parameters[estimates.model.theta] = estimates.approach[estimates.whole.theta]
        return CoxReid(replace(estimates, parameters=parameters))

    @cached_property
    def surface(self) -> LikelihoodSurface:
        estimates, reference = self.fitted.estimates, self.fitted.reference
        if not self._restricted:
            return LikelihoodSurface.of(estimates)
        cox_reid = self.cox_reid
        if isinstance(reference, Satterthwaite) and cox_reid.estimates is estimates:
            peak = reference.peak
        else:
            peak = cox_reid.peak
        information = cox_reid.known_information if len(estimates.model.counts) > MANY_ROWS else None
        return LikelihoodSurface(cox_reid.objective, cox_reid.objective.at(peak), information=information)

    def dispersion(self, linear: Linear) -> FloatArray:
        """Of dispersion predictors: the REML-like estimate, that of the fit itself, and the limits."""
        assert linear.exact is not None
        fitted, whole = self.fitted, self.fitted.estimates.whole
        wald = infer(fitted, replace(linear, exact=None), self.level, test=False)
        centre = adjusted_dispersion(fitted, linear)
        with np.errstate(invalid="ignore"):
            bias = np.nan_to_num(centre - linear.value, posinf=0, neginf=0)
        limits = np.array([wald.lower, wald.upper]) + bias
        shift, edges = np.broadcast_to(linear.shift, bias.shape), fitted.likelihood.components["disp"].limits
        weak = np.flatnonzero(~np.isnan(linear.value) & ~(wald.se < WIDEST_WALD) & linear.exact.any(axis=1))
        if fitted.part("disp").curves:  # a profile of the coefficients would leave the curve's error out
            weak = weak[np.isinf(linear.value[weak])]
        if fitted.options.robust_argument:  # an estimate at a limit shows no scatter to rescale a profile by
            weak = weak[np.isfinite(wald.se[weak])]
        for row in weak if len(weak) <= _MOST_PROFILES else ():
            if not self.may_profile():
                continue
            model = self.surface.objective.model
            function = np.zeros(model.size)
            function[model.spans[DISPERSION]] = linear.exact[row, whole.spans[DISPERSION]]
            profile = Profile(self.surface, function, np.isinf(linear.value[row]) and not self._restricted)
            for end, side in enumerate((-1, 1)):
                if centre[row] == side * np.inf:
                    limits[end, row] = centre[row]
                else:
                    edge = edges[end] - shift[row]
                    limits[end, row] = (
                        profile.limit(side, self._root(linear.take([int(row)])), edge) + shift[row]
                    )
        return np.array([centre, linear.value, np.minimum(limits[0], centre), np.maximum(limits[1], centre)])

    def _root(self, linear: Linear) -> float:
        """That of the likelihood ratio at a limit of one function. Robust errors rescale it."""
        if not self.fitted.options.robust_argument:
            return self.critical
        critical = self.fitted.reference.errors(linear)[1].critical(self.level)[0]
        return ratio_scale(self.fitted, linear.gradient).root_for(critical)

    def profile_limit(self, quantity: Quantity, stride: float, edge: float) -> float:
        """The profile limit of a function of θ, about `stride` from its estimate; ±∞ if it reaches `edge`.

        A stiff quadratic penalty pulls the function to a target, and the penalised maximum lies on the
        profile. The result is NaN once too many searches have stalled.
        """
        surface, theta = self.surface, self.surface.objective.model.theta
        estimate = quantity(surface.peak.parameters[theta])
        shown = quantity(adjusted_parameters(self.fitted)[self.fitted.estimates.model.theta])
        if (edge - estimate) / stride < _AT_EDGE or shown == edge:
            return float(np.copysign(np.inf, stride))
        point, stiffness, shortfall = surface.peak, _STIFFNESS / stride**2, 0.0

        def root_and_slope(target: float) -> tuple[float, float]:
            nonlocal point, shortfall
            penalty = _QuadraticPenalty(quantity, theta, target, stiffness)
            information = surface.optimum.information + penalty.information(point.parameters)
            if self._stalls > _MOST_STALLS:
                return np.nan, np.nan
            penalised = Penalised(surface.objective, penalty)
            found = maximise_near(penalised, penalised.penalise(point), None, information, _FIT_TOLERANCE)
            self._stalls += not found.converged
            if not (unpenalised := inner_point(found.point)):
                return np.inf, 0.0
            point, shortfall = unpenalised, target - quantity(unpenalised.parameters[theta])
            root = surface.root(point.value)
            return root, stiffness * shortfall / root

        first = estimate + stride
        target = find_limit(root_and_slope, estimate, first, stride, self.critical, edge, _ROOT_TOLERANCE)
        return target - shortfall


@dataclass(frozen=True)
class _QuadraticPenalty:
    """A quadratic penalty on the distance of a function of θ from a target."""

    quantity: Quantity
    theta: slice
    target: float
    stiffness: float

    def at(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        shortfall = self.quantity(parameters[self.theta]) - self.target
        return -self.stiffness * shortfall**2 / 2, -self.stiffness * shortfall * self._slopes(parameters)

    def information(self, parameters: FloatArray) -> FloatArray:
        slopes = self._slopes(parameters)
        return self.stiffness * np.outer(slopes, slopes)

    def _slopes(self, parameters: FloatArray) -> FloatArray:
        return theta_gradient(self.quantity, parameters, self.theta, _STEP)


def theta_gradient(quantity: Quantity, parameters: FloatArray, span: slice, step: float) -> FloatArray:
    """In all the parameters, of which θ is the `span`, by forward differences."""
    theta, gradient = parameters[span], np.zeros(len(parameters))
    here = quantity(theta)
    gradient[span] = [(quantity(theta + move) - here) / step for move in step * np.eye(len(theta))]
    return gradient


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
    adjusted = linear.exact[:, estimates.whole.spans[DISPERSION]] @ reference.dispersion + linear.shift
    stays = np.isnan(linear.value) | np.isneginf(linear.value)  # the adjustment only adds variance
    # Counts that cannot vary less have a level likelihood, where any adjusted peak is the adjustment's own.
    dispersion = fitted.likelihood.dispersion
    cannot_vary_less = bool(dispersion and dispersion.allows_underdispersion)
    stays |= np.isposinf(linear.value) & (cannot_vary_less | (adjusted > reference.least_dispersed))
    return np.where(stays, linear.value, adjusted)
