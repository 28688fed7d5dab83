"""The Cox-Reid adjustment, −½ log det X'V⁻¹X, of a fit's own marginal likelihood.

Its maximum gives the dispersion and the variances values that, like REML's, allow for the coefficients having
been estimated. The means in the working weights stay at their fitted values.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import lapack

from outof.arrays import BoolArray, FloatArray
from outof.engine.boundaries.limits import no_limit, pin, pinned_parameters
from outof.engine.estimates import Estimates
from outof.engine.latent.working import LeastSquares, WorkingModel
from outof.engine.optimise.starts import nearest_coefficients
from outof.engine.penalties import Penalised
from outof.inference.intervals.profile import climb
from outof.terms import RandomTerm

_NUDGE = 1e-5
_SMALL_CHANGE = 0.02  # of a log variance; one Newton step then errs by its square
MANY_ROWS = 5_000


class RowWeights:
    """The working weights of the mean, (dE/dη)² / Var, as the dispersion varies."""

    def __init__(self, estimates: Estimates) -> None:
        likelihood, counts = estimates.model.likelihood, estimates.model.counts
        self._likelihood, self._trials = replace(likelihood, zero_inflated=False), counts.trials
        usable = (estimates.limits[0].sides == 0) & ~estimates.limits[0].silent
        self._mean = np.where(usable, estimates.predictors[0], -1.0)
        self.frequencies = counts.frequencies * usable
        if likelihood.zero_inflated:  # a zero counts by the chance that it is not an extra one
            logit = estimates.predictors[-1]
            ordinary = self._likelihood.cdf(0, counts.trials, estimates.predictors[:-1])
            with np.errstate(divide="ignore", invalid="ignore"):
                kept = np.nan_to_num(special.expit(np.log(ordinary) - logit))
            self.frequencies = self.frequencies * np.where(counts.successes == 0, kept, 1.0)
        self._usable = self.frequencies > 0
        size = counts.trials if likelihood.family.bounded else 1.0
        squared: FloatArray = (size * likelihood.link.slope(self._mean)) ** 2
        self._squared_slopes = self.frequencies * squared
        # A count that cannot vary at all would have an infinite weight.
        self._least_variances = 1e-9 * np.minimum(squared, 1) + 1e-300

    def at(self, dispersion: FloatArray | None) -> FloatArray:
        return np.asarray(self._squared_slopes / self._variances(dispersion))

    def with_slopes(self, dispersion: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Also the slope of each row's log variance in its dispersion predictor."""
        here, ahead = self._variances(dispersion + np.array([[0], [_NUDGE]]))
        return self._squared_slopes / here, np.log(ahead / here) / _NUDGE * self._usable

    def with_bends(self, dispersion: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Also its second derivative."""
        behind, here, ahead = self._variances(dispersion + np.array([[-0.01], [0], [0.01]]))
        return self._squared_slopes / here, np.log(ahead / here * (behind / here)) / 0.01**2 * self._usable

    @cached_property
    def sloping(self) -> tuple[float, float]:
        """Dispersion predictors between which the variance has not yet levelled off."""
        likelihood = self._likelihood
        largest = self._trials.max() if likelihood.family.bounded else 1.0
        mild = likelihood.displink.inverse(likelihood.dispersion_for(1.25, largest))
        lowest = -8.0 if likelihood.displink.name == "log" else -2.0
        return lowest, float(likelihood.displink.forward(8 * mild))

    def _variances(self, dispersion: FloatArray | None) -> FloatArray:
        """For any layers of dispersions in one call, whose overhead is most of a small fit's cost."""
        shape = self._mean.shape if dispersion is None else dispersion.shape
        arguments = np.empty((2 + (dispersion is not None), *shape))
        arguments[0] = self._trials
        arguments[1] = self._mean
        arguments[2:] = 0 if dispersion is None else dispersion
        flat = arguments.reshape(len(arguments), -1)
        variances = self._likelihood.moments(flat[0], flat[1:]).variance
        return np.asarray(variances.reshape(shape) + self._least_variances)


@dataclass(frozen=True)
class Side:
    """The working model of the dispersion or of the extra zeros, whose weights stay as they are."""

    owner: int
    working: WorkingModel
    counts: FloatArray  # the observations that each row is worth
    unit_weights: FloatArray

    @cached_property
    def weights(self) -> FloatArray:
        return self.counts * self.unit_weights


class CoxReid:
    """A `Penalty`. No dispersion is pinned here, since it may leave a boundary where the fit stopped."""

    def __init__(self, estimates: Estimates) -> None:
        whole = estimates.whole
        self.disperses = "disp" in whole.likelihood.components
        limits = list(estimates.limits)
        if self.disperses and limits[1].null.shape[1]:
            limits[1] = no_limit(whole.predictors[1])
        model = pin(whole, tuple(limits)) if any(own.null.shape[1] for own in limits) else whole
        self.model, self.objective = model, Penalised(estimates.integrator.objective(model), self)
        self.estimates, self.rows, self.mean = estimates, RowWeights(estimates), WorkingModel.of(model, 0)
        self.unpinned = model.size > estimates.model.size
        self.origin = estimates.parameters
        if self.unpinned:
            self.origin = pinned_parameters(whole, tuple(limits), estimates.approach)
            self.origin[model.theta] = estimates.parameters[estimates.model.theta]
        weights = self.rows.at(estimates.predictors[1] if self.disperses else None)
        self.fitted = self.mean.solve(weights, self.origin[model.theta])
        if self.disperses:
            shares = estimates.predictors[1] - estimates.model.fixed(estimates.parameters)[1]
            self._offset = model.predictors[1].offset + np.where(np.isfinite(shares), shares, 0.0)

    def dispersion(self, parameters: FloatArray) -> FloatArray:
        """Each row's dispersion predictor."""
        return np.asarray(parameters[self.model.spans[1]] @ self.model.predictors[1].columns + self._offset)

    def solve(self, parameters: FloatArray) -> LeastSquares:
        weights = self.rows.at(self.dispersion(parameters)) if self.disperses else self.fitted.weights
        return self.mean.solve(weights, parameters[self.model.theta])

    def log_slopes(self, parameters: FloatArray) -> FloatArray:
        """Of the rows' variances in their dispersion predictors. Near a limit only their ratios count."""
        return self.rows.with_slopes(np.clip(self.dispersion(parameters), *self.rows.sloping))[1]

    @cached_property
    def sides(self) -> list[Side]:
        estimates, sides = self.estimates, []
        if self.disperses:
            taken = self.fitted.random_leverages
            counts = np.maximum(self.rows.frequencies - taken, 0)
            sides.append(Side(1, WorkingModel.of(estimates.model, 1), counts, self.fitted_slopes**2 / 2))
        if estimates.model.likelihood.zero_inflated:
            owner, logit = len(estimates.limits) - 1, estimates.predictors[-1]
            weights = special.expit(logit) * special.expit(-logit)
            sides.append(
                Side(owner, WorkingModel.of(estimates.model, owner), self.model.counts.frequencies, weights)
            )
        return sides

    @cached_property
    def fitted_slopes(self) -> FloatArray:
        return self.log_slopes(self.origin)

    def at(self, parameters: FloatArray) -> tuple[float, FloatArray]:
        model, gradient, theta = self.model, np.zeros(len(parameters)), parameters[self.model.theta]
        weights, slopes = self.fitted.weights, None
        if self.disperses:
            weights, slopes = self.rows.with_slopes(self.dispersion(parameters))
        try:
            solution = self.mean.solve(weights, theta)
            value = self._value(weights, theta, solution)
            for which, step in enumerate(1e-7 * np.eye(len(theta)), model.theta.start):
                gradient[which] = (self._value(weights, theta + step) - value) / 1e-7
        except np.linalg.LinAlgError:
            return -np.inf, gradient
        if slopes is not None:
            gradient[model.spans[1]] = model.predictors[1].columns @ (solution.leverages * slopes) / 2
        return value, gradient

    def information(self, parameters: FloatArray) -> FloatArray:
        model, theta, weights, bends = self.model, parameters[self.model.theta], self.fitted.weights, None
        if self.disperses:
            weights, bends = self.rows.with_bends(self.dispersion(parameters))
        solution = self.mean.solve(weights, theta)
        bend, centre = np.zeros((model.size, model.size)), self._value(weights, theta, solution)
        for which, step in enumerate(1e-3 * np.eye(len(theta)), model.theta.start):
            around = self._value(weights, theta + step) + self._value(weights, theta - step)
            bend[which, which] = (2 * centre - around) / 1e-6
        if bends is not None:
            span, columns = model.spans[1], model.predictors[1].columns
            bend[span, span] = -columns * (solution.leverages * bends / 2) @ columns.T
        return bend

    @cached_property
    def peak(self) -> FloatArray:
        """The parameters at the maximum. On large data they are one Newton step from the estimates."""
        if not self.unpinned and len(self.model.counts) > MANY_ROWS and not self._near_edges.any():
            step = self.estimates.covariance @ self.at(self.origin)[1]
            moved = np.abs(step[self.model.theta]) > _SMALL_CHANGE * self._sizes
            if not moved.any() and np.abs(self.model.change(step)).max() < _SMALL_CHANGE:
                return np.asarray(self.origin + step)
        tolerance = 1e-3 if len(self.model.counts) > MANY_ROWS else 3e-5
        seed = self.known_information if self.model.field else None
        found = climb(self.objective, self.objective.at(self.inside(self.origin)), None, seed, tolerance)
        _, last, failed = lapack.dposv(found.information, found.point.gradient)
        return np.asarray(
            found.point.parameters + (0 if failed or np.abs(last).max() > _SMALL_CHANGE else last)
        )

    @cached_property
    def known_information(self) -> FloatArray | None:
        """The fit's own, unless it stopped at or near a boundary."""
        if self.unpinned or self.estimates.flat.shape[1] or self._near_edges.any():
            return None
        return np.asarray(np.linalg.inv(self.estimates.covariance), float)

    def inside(self, parameters: FloatArray) -> FloatArray:
        """The parameters moved off any boundary, where there is no slope to follow."""
        model, start = self.model, parameters.copy()
        edges, margins = self._edges(parameters)
        theta = start[model.theta]
        theta[:] = edges + np.copysign(np.maximum(np.abs(theta - edges), margins), theta - edges)
        if self.disperses:
            fixed = model.fixed(parameters)[1]
            if ((held := np.clip(fixed, *self.rows.sloping)) != fixed).any():
                start[model.spans[1]] = nearest_coefficients(model, 1, held)
        return start

    @cached_property
    def _sizes(self) -> FloatArray:
        """For each θ, the largest of its term."""
        theta, field = np.abs(self.origin[self.model.theta]), self.model.field
        for span in field.theta_spans.values() if field else ():
            theta[span] = theta[span].max()
        return theta

    @cached_property
    def _near_edges(self) -> BoolArray:
        edges, margins = self._edges(self.origin)
        return np.asarray(np.abs(self.origin[self.model.theta] - edges) < margins)

    def _edges(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The boundary nearest to each θ, and its term's margin."""
        if not (field := self.model.field):
            return np.empty(0), np.empty(0)
        margins = [self.margin(term) for term in field.terms]
        sizes = [term.size for term in field.terms]
        return field.nearest_boundary(parameters[self.model.theta]), np.repeat(margins, sizes)

    def margin(self, term: RandomTerm) -> float:
        """A standard deviation that the data can hardly tell from zero."""
        variance = np.sqrt(term.levels) / max(self.fitted.weights.sum(), 1.0) / 2
        return float(np.sqrt(0.1 if term.component != "cond" else min(variance, 0.1)))

    def _value(self, weights: FloatArray, theta: FloatArray, solution: LeastSquares | None = None) -> float:
        total = (solution or self.mean.solve(weights, theta)).log_determinant
        if not (field := self.model.field):
            return -total / 2
        for side in self.sides if field.slot_predictors.any() else ():
            if side.working.field:
                total += side.working.solve(side.weights, theta).log_determinant
        excess = np.maximum(np.abs(theta) - self.wall, 0)
        return float(-total / 2 - excess @ excess)

    @cached_property
    def wall(self) -> float:
        """Holds θ back. With hardly a level to spare, the adjustment can outgrow the likelihood."""
        return float(6 + 3 * np.abs(self.origin[self.model.theta]).max())
