"""The modes of the hyperparameters' posterior under the Laplace approximation, where exploration starts."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.integrate.laplace import LaplaceObjective
from outof.engine.objective import Point, differenced_information
from outof.engine.optimise.trust_region import maximise
from outof.engine.penalties import WrappedPoint, inner_point
from outof.errors import OutofError
from outof.posterior.priors.scales import GammaPrecision
from outof.posterior.problem import Problem

_STEP = 1e-6  # for the slopes of the priors and of θ, which are cheap and smooth
_INFORMATION_STEP = 1e-3  # large enough that the error of the modes does not show
_WIDEST = 4.0  # sd of a coordinate, where the posterior is flat at its mode
_NEGLIGIBLE_DROP = 12.0


@dataclass(frozen=True)
class Peak:
    hyper: FloatArray
    value: float
    information: FloatArray  # positive definite


class _LogPosterior:
    """An `Objective` in the coordinates of the priors."""

    information_is_cheap = False

    def __init__(self, problem: Problem) -> None:
        self.model, self._problem, self._laplace = problem.model, problem, LaplaceObjective(problem.model)

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point:
        problem, nudges = self._problem, _STEP * np.eye(len(parameters))
        inner = self._laplace.at(problem.parameters(parameters), inner_point(near))
        if not inner.mode:
            return Point.impossible(parameters)

        def tangent(hyper: FloatArray) -> float:
            return float(
                problem.log_prior(hyper) + inner.gradient @ (problem.parameters(hyper) - inner.parameters)
            )

        gradient = np.array([tangent(parameters + nudge) - tangent(parameters - nudge) for nudge in nudges])
        value = inner.value + problem.log_prior(parameters)
        return WrappedPoint.around(inner, parameters, value, gradient / (2 * _STEP))

    def information(self, point: Point) -> FloatArray:
        return differenced_information(self, point, _INFORMATION_STEP, central=False)


def find_peaks(problem: Problem) -> list[Peak]:
    """The highest first. A Gamma prior on a precision often makes a second peak at its own mode."""
    objective = _LogPosterior(problem)
    first = _climb(objective, objective.at(_start(problem)))
    if not first:
        raise OutofError(
            "The posterior cannot be evaluated at its starting values. Check the offsets and priors."
        )
    peaks = [first]
    scales = [scale for own in problem.term_priors for scale in own.free]
    for index, scale in enumerate(scales, problem.model.theta.start):
        if not isinstance(scale, GammaPrecision):
            continue
        start = max(peaks, key=lambda peak: peak.value).hyper.copy()
        if start[index] < scale.mode + 0.5:
            continue
        start[index] = scale.mode
        point = objective.at(start)
        # The other hyperparameters may gain much once this term is out of the way.
        if point.value > first.value - 20 * _NEGLIGIBLE_DROP and (peak := _climb(objective, point)):
            apart = [
                (peak.hyper - other.hyper) @ other.information @ (peak.hyper - other.hyper) for other in peaks
            ]
            peaks += [peak] * bool(min(apart) > 1)
    peaks.sort(key=lambda peak: -peak.value)
    return [peak for peak in peaks if peak.value > peaks[0].value - _NEGLIGIBLE_DROP]


def _climb(objective: _LogPosterior, start: Point) -> Peak | None:
    if not np.isfinite(start.value):
        return None
    optimum = maximise(objective, start, tolerance=0.02)
    bends, axes = np.linalg.eigh(np.nan_to_num(optimum.information))
    information = axes * np.maximum(np.abs(bends), _WIDEST**-2) @ axes.T
    return Peak(optimum.point.parameters, optimum.point.value, information)


def _start(problem: Problem) -> FloatArray:
    """Coefficients between their prior and a rough value of their predictor, and moderate variances."""
    model, start = problem.model, []
    guesses = problem.likelihood.start(model.counts)
    for (name, own), predictor, guess in zip(
        problem.coefficients.items(), model.predictors, guesses, strict=True
    ):
        if name not in problem.latent:
            columns = predictor.columns
            start.append(
                np.linalg.solve(columns @ columns.T + own.precision, columns @ (guess - predictor.offset))
            )
    return np.concatenate([[], *start, *(own.start() for own in problem.term_priors)])
