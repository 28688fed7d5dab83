"""The modes of the hyperparameters' posterior under the Laplace approximation, where exploration starts."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.integrate.laplace import LaplaceObjective
from outof.engine.objective import Point, differenced_information
from outof.engine.optimise.trust_region import maximise
from outof.engine.penalties import WrappedPoint, inner_point
from outof.errors import OutofError
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.priors.transformed import GammaPrecision

_STEP = 1e-6  # for the slopes of the priors and of θ, which are cheap and smooth
_INFORMATION_STEP = 1e-3  # large enough that the error of the modes does not show
_WIDEST = 4.0  # sd of a coordinate, where the posterior is flat at its mode
_NEGLIGIBLE_DROP = 12.0  # in log density: a peak so far below the highest has no weight
_HOPELESS_DROP = 240.0  # far more at a start, as the other hyperparameters may gain much once a term is gone
_SAME_MODE = 0.5  # in log sd: a peak so near the prior's mode is that mode
_MOST_STARTS = 128  # all the ways to switch seven terms; the highest peaks are followed first
_TOLERANCE = 0.02  # loose, since the design is centred again


@dataclass(frozen=True)
class Peak:
    hyper: FloatArray
    value: float
    information: FloatArray  # positive definite

    def squared_distance(self, hyper: FloatArray) -> float:
        return float((hyper - self.hyper) @ self.information @ (hyper - self.hyper))


class _LogPosterior:
    """An `Objective` in the coordinates of the priors."""

    information_is_cheap = False
    resolution = 0.0

    def __init__(self, bayesian: BayesianModel) -> None:
        self.model, self._bayesian, self._laplace = bayesian.model, bayesian, LaplaceObjective(bayesian.model)

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point:
        bayesian, nudges = self._bayesian, _STEP * np.eye(len(parameters))
        inner = self._laplace.at(bayesian.parameters(parameters), inner_point(near))
        if not inner.mode:
            return Point.impossible(parameters)

        def tangent(hyper: FloatArray) -> float:
            """Has the log posterior's gradient here, and needs no further fit of the field."""
            change = bayesian.parameters(hyper) - inner.parameters
            return float(bayesian.log_prior(hyper) + inner.gradient @ change)

        gradient = np.array([tangent(parameters + nudge) - tangent(parameters - nudge) for nudge in nudges])
        value = inner.value + bayesian.log_prior(parameters)
        return WrappedPoint.around(inner, parameters, value, gradient / (2 * _STEP))

    def information(self, point: Point) -> FloatArray:
        return differenced_information(self, point, _INFORMATION_STEP, central=False)


def find_peaks(bayesian: BayesianModel) -> list[Peak]:
    """The highest first.

    A Gamma prior on a precision often makes a second peak at its own mode, where the term is as good as gone.
    So from each peak that counts, each such term is switched off, or on, and the search goes on from there.
    """
    objective, start = _LogPosterior(bayesian), _start(bayesian)
    if not (first := _climb(objective, objective.at(start))):
        raise OutofError(
            "The posterior cannot be evaluated at its starting values. Check the offsets and priors."
        )
    priors = enumerate(
        (prior for term in bayesian.term_priors for prior in term.free), bayesian.model.theta.start
    )
    off = {index: prior.mode for index, prior in priors if isinstance(prior, GammaPrecision)}

    def switched_off(hyper: FloatArray) -> frozenset[int]:
        return frozenset(index for index, mode in off.items() if hyper[index] < mode + _SAME_MODE)

    peaks, waiting, tried = [first], [first], {switched_off(first.hyper)}
    while waiting and len(tried) < _MOST_STARTS:
        waiting.sort(key=lambda peak: peak.value)
        origin, top = waiting.pop(), max(peak.value for peak in peaks)
        for index in off if origin.value > top - _NEGLIGIBLE_DROP else ():
            hyper = origin.hyper.copy()
            hyper[index] = (
                max(start[index], *hyper[list(off)]) if index in switched_off(hyper) else off[index]
            )
            if switched_off(hyper) in tried:
                continue
            tried.add(switched_off(hyper))
            point = objective.at(hyper)
            peak = _climb(objective, point) if point.value > top - _HOPELESS_DROP else None
            if peak and all(other.squared_distance(peak.hyper) > 1 for other in peaks):
                peaks.append(peak)
                waiting.append(peak)
    peaks.sort(key=lambda peak: -peak.value)
    return [peak for peak in peaks if peak.value > peaks[0].value - _NEGLIGIBLE_DROP]


def _climb(objective: _LogPosterior, start: Point) -> Peak | None:
    if not np.isfinite(start.value):
        return None
    optimum = maximise(objective, start, tolerance=_TOLERANCE)
    eigenvalues, axes = np.linalg.eigh(np.nan_to_num(optimum.information))
    information = axes * np.maximum(np.abs(eigenvalues), _WIDEST**-2) @ axes.T
    return Peak(optimum.point.parameters, optimum.point.value, information)


def _start(bayesian: BayesianModel) -> FloatArray:
    """Coefficients between their prior and a rough value of their predictor, and moderate variances."""
    model, start = bayesian.model, []
    guesses = bayesian.likelihood.start(model.counts)
    for name, prior in bayesian.hyper_priors.items():
        position = bayesian.likelihood.position(name)
        predictor = model.predictors[position]
        weighted = predictor.columns * bayesian.weights
        information = weighted @ predictor.columns.T + prior.precision
        start.append(np.linalg.solve(information, weighted @ (guesses[position] - predictor.offset)))
    of_terms = (prior.start() for prior in bayesian.term_priors)
    return np.concatenate([*start, *of_terms, np.zeros(len(bayesian.mixings))])
