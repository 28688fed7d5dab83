"""A survey of many hyperparameters, by adaptive multiple importance sampling (Cornuet et al., 2012).

The points come in rounds. Each round has a normal for each mode, fitted to all the points before it, and
every point is weighted against the mixture of all those normals.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from outof.arrays import FloatArray
from outof.engine.model import Model
from outof.posterior.hyperparameters.designs import POINTS, HyperNormal, WeightedPoints
from outof.posterior.hyperparameters.interpolation import interpolate
from outof.posterior.hyperparameters.sequences import even_normals

LogDensity = Callable[[FloatArray], FloatArray]  # at each row

_FIRST_WIDENING = 1.1  # a proposal must be wider than its target
_LATER_WIDENINGS = np.array([2.2, 1.2, 0.3])  # over √dimensions: wide to find the tails, then narrow
_MOST_OF_A_TAIL, _MOST_OF_TAILS = 1 / 8, 1 / 4  # as shares of the other points
_LEAST_IN_A_ROUND = 4  # points of any one normal
_FITTING_POINTS, _INERTIA = 4096, 0.1  # to fit the next normal; the last one's share keeps it from collapsing
_MOST_GROUPS = 12  # more distinct rows than this are a covariate's, and too many to probe
_TAIL_DISTANCE, _TAIL_DROP = 6, 10  # a normal's log density has dropped by 18 at that many sds
_TAIL_VARIANCE = 12  # added along a tail, so that its proposal reaches back to the mode
_MOST_EXCESS = 0.5  # of an interpolated log ratio over the points' largest: beyond them it is a guess
_AMPLE = 2_000  # points; more need no interpolation, whose cost grows as their cube
_HELD_OUT, _MOST_INTERPOLATION_ERROR = 8, 0.5  # every eighth point tests the interpolant's log density
_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_INTERPOLATED = 200, 15  # below which Monte Carlo error shows


@dataclass(frozen=True)
class Survey:
    """Points from a mixture of normals, with the log posterior at each."""

    normal: HyperNormal  # in whose coordinates the density is interpolated
    hypers: FloatArray
    values: FloatArray
    is_ample: bool  # whether it will have so many points that they need no interpolation
    proposals: tuple[HyperNormal, ...] = ()
    counts: tuple[int, ...] = ()  # of the points from each

    @cached_property
    def log_proposals(self) -> FloatArray:
        return self._log_proposal(self.hypers)

    @property
    def log_ratios(self) -> FloatArray:
        return self.values - self.log_proposals

    @cached_property
    def is_interpolated(self) -> bool:
        """Whether the points are few, and those left out of an interpolant are close to it."""
        if self.is_ample:
            return False
        standard, held = self.normal.standardise(self.hypers), np.arange(len(self.values)) % _HELD_OUT == 0
        weights = softmax(self.log_ratios[held])
        errors = interpolate(standard[~held], self.values[~held], standard[held]) - self.values[held]
        return bool(weights[weights > 0] @ errors[weights > 0] ** 2 < _MOST_INTERPOLATION_ERROR**2)

    @property
    def is_rough(self) -> bool:
        least = _LEAST_EFFECTIVE_INTERPOLATED if self.is_interpolated else _LEAST_EFFECTIVE
        return bool(1 / np.square(softmax(self.log_ratios)).sum() < least)

    def points(self, count: int = 2 * POINTS) -> WeightedPoints:
        """Its own points or, if it is interpolated, about `count` from the same mixture."""
        if not self.is_interpolated:
            return WeightedPoints(self.hypers, self.log_ratios - np.log(len(self.values)))
        parts, standardise = [], self.normal.standardise
        for index, (proposal, own) in enumerate(zip(self.proposals, self.counts, strict=True)):
            standard = even_normals(-(-own * count // len(self.values)), len(proposal.centre), index * count)
            parts.append(proposal.unstandardise(standard))
        hyper = np.vstack(parts)
        values = interpolate(standardise(self.hypers), self.values, standardise(hyper))
        log_ratios = np.minimum(values - self._log_proposal(hyper), self.log_ratios.max() + _MOST_EXCESS)
        return WeightedPoints(hyper, log_ratios - np.log(len(hyper)))

    def extended(self, log_density: LogDensity, proposal: HyperNormal, count: float) -> "Survey":
        standard = even_normals(max(int(count), _LEAST_IN_A_ROUND), len(proposal.centre), len(self.values))
        # Outwards, so that each evaluation can start from a near one.
        hypers = proposal.unstandardise(standard[np.argsort((standard**2).sum(axis=1))])
        return replace(
            self,
            hypers=np.vstack([self.hypers, hypers]),
            values=np.append(self.values, log_density(hypers)),
            proposals=(*self.proposals, proposal),
            counts=(*self.counts, len(hypers)),
        )

    def _log_proposal(self, hyper: FloatArray) -> FloatArray:
        densities = [proposal.log_density(hyper) for proposal in self.proposals]
        return np.asarray(logsumexp(densities, axis=0, b=np.array(self.counts)[:, None] / len(self.values)))


def take_survey(log_density: LogDensity, model: Model, modes: list[HyperNormal], total: int) -> Survey:
    """About `total` points round the modes, of which the highest is first, and a few along its long tails."""
    size, tails = len(modes[0].centre), list(_long_tails(log_density, model, modes[0]))
    survey = Survey(modes[0], np.empty((0, size)), np.empty(0), is_ample=total >= _AMPLE)
    per_round = total / (1 + len(_LATER_WIDENINGS))
    for tail in tails:
        survey = survey.extended(log_density, tail, total * min(_MOST_OF_A_TAIL, _MOST_OF_TAILS / len(tails)))
    centres = np.array([mode.centre for mode in modes])
    masses = softmax(log_density(centres) + np.array([mode.log_volume for mode in modes]))
    for number, widening in enumerate([_FIRST_WIDENING, *(1 + _LATER_WIDENINGS / size**0.5)]):
        if number:
            modes, masses = _refitted(modes, masses, survey.points(_FITTING_POINTS))
        # By the root of their masses, since a light mode far away can decide a mean.
        for mode, share in zip(modes, np.sqrt(masses) / np.sqrt(masses).sum(), strict=True):
            survey = survey.extended(log_density, mode.widened(widening), share * per_round)
        survey = replace(survey, normal=modes[int(masses.argmax())])
    return survey


def _refitted(
    modes: list[HyperNormal], masses: FloatArray, points: WeightedPoints
) -> tuple[list[HyperNormal], FloatArray]:
    """One step of the EM algorithm for a mixture of normals."""
    closeness = (
        np.array([mode.log_density(points.hyper) for mode in modes]) + np.log(masses + 1e-300)[:, None]
    )
    shares, fitted = softmax(closeness, axis=0) * points.weights + 1e-300, []
    for mode, weights in zip(modes, shares / shares.sum(axis=1, keepdims=True), strict=True):
        # The fewer effective points a mode has, the less it moves.
        inertia = max(_INERTIA, 1 / (1 + 1 / (weights @ weights * len(mode.centre))))
        centre = weights @ points.hyper
        covariance = ((points.hyper - centre).T * weights) @ (points.hyper - centre)
        covariance = (1 - inertia) * covariance + inertia * mode.axes.T @ mode.axes
        fitted.append(HyperNormal.of(centre, np.asarray(np.linalg.inv(covariance))))
    return fitted, shares.sum(axis=1)


def _long_tails(log_density: LogDensity, model: Model, normal: HyperNormal) -> Iterator[HyperNormal]:
    """A proposal wherever the likelihood levels off, as one group's dispersion or zeros near their limit."""
    covariance, top = normal.axes.T @ normal.axes, log_density(normal.centre[None])[0]
    for predictor, span in zip(model.predictors, model.spans, strict=True):
        if not len(predictor.columns):
            continue
        groups = np.unique(predictor.columns[:, model.frequencies > 0].round(12), axis=1).T
        for group in groups if len(groups) <= _MOST_GROUPS else ():
            move = covariance[:, span] @ group
            for step in np.outer([-1, 1], move / np.sqrt(move[span] @ group + 1e-300)):
                far = normal.centre + _TAIL_DISTANCE * step
                if move.any() and log_density(far[None])[0] > top - _TAIL_DROP:
                    stretched = covariance + _TAIL_VARIANCE * np.outer(step, step)
                    yield HyperNormal.of(far, np.linalg.inv(stretched)).widened(_FIRST_WIDENING)
