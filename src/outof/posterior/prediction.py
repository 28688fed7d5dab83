"""Predictions. A monotone function of one predictor has its marginal; any other comes from draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from outof.arrays import FloatArray
from outof.engine.integrate.row_quadrature import normal_rule
from outof.errors import OutofError, check_choice
from outof.families import Likelihood
from outof.formula import Part
from outof.posterior.draws import MAX_VALUES, Draws, draw
from outof.posterior.functions import Functions
from outof.posterior.marginals.quantiles import SCORES, Marginals, of_points
from outof.posterior.problem import Problem
from outof.posterior.solution import Solution
from outof.terms.walks import Walk

_DRAWS, _LEAST_DRAWS, _AFFORDABLE = 20_000, 2_000, 10**7
_CHUNK = 2**20


@dataclass(frozen=True)
class Quantity:
    """The product of a function of each of some predictors, for some rows."""

    solution: Solution
    predictors: tuple[Functions, ...]
    linked: bool = False  # whether the one predictor stays on its own scale
    averaged: bool = False  # over the random effects of new levels

    def __len__(self) -> int:
        return len(self.predictors[0])

    @property
    def is_monotone(self) -> bool:
        first, problem = self.predictors[0], self.solution.problem
        smooth = first.component in problem.latent or not first.effects
        return len(self.predictors) == 1 and smooth and not (self.averaged and first.effects)

    def marginals(self) -> Marginals:
        first = self.predictors[0]
        if self.is_monotone:
            function = self._function(first.component)
            below, above = function(np.array([-2.0, -1.0]))
            return self.solution.marginals(first).transformed(function, above > below)
        values, slopes = np.full((2, len(self), len(SCORES)), np.nan)
        known = np.flatnonzero(np.all([own.known for own in self.predictors], axis=0))
        draws, rng = enough_draws(self.solution, len(known))
        for rows in np.array_split(known, 1 + len(known) * len(draws.hyper) // _CHUNK):
            own = replace(self, predictors=tuple(own.take(rows) for own in self.predictors))
            found = of_draws(own.drawn(draws, rng))
            values[rows], slopes[rows] = found.values, found.slopes
        return Marginals(values, slopes)

    def drawn(self, draws: Draws, rng: np.random.Generator) -> FloatArray:
        """(draws, rows)"""
        product = np.ones((len(draws.hyper), len(self)))
        for own in self.predictors:
            function = self._function(own.component)
            if self.averaged and own.effects:
                centre, sds = draws.of(own), draws.unseen_sds(own)
                rule = zip(*normal_rule(13 if np.nanmax(sds, initial=0) < 1.5 else 53), strict=True)
                product *= sum(weight * function(centre + node * sds) for node, weight in rule)
            else:
                product *= function(draws.of(own, rng))
        return product

    def _function(self, component: str) -> Callable[[FloatArray], FloatArray]:
        likelihood = self.solution.problem.likelihood
        if self.linked:
            return np.positive
        if component == "zi":
            return expit if len(self.predictors) == 1 else lambda logit: expit(-logit)
        return likelihood.dispersion if component == "disp" else inverse_link(likelihood)


def inverse_link(likelihood: Likelihood) -> Callable[[FloatArray], FloatArray]:
    """Under the log link a normal's tail can pass a probability of 1."""
    return lambda link: np.minimum(likelihood.link.inverse(link), 1 if likelihood.family.bounded else np.inf)


def row_predictors(problem: Problem, parts: dict[str, Part], random: str) -> tuple[Functions, ...]:
    """With "include", a level that was not fitted has an effect drawn afresh; with "average", all have."""
    check_choice("random", random, ("include", "zero", "average"))
    predictors = [Functions.of_rows(problem, name, part, random != "zero") for name, part in parts.items()]
    if random == "average":
        predictors = [
            replace(own, effects=tuple(replace(term, codes=np.full(len(own), -1)) for term in own.effects))
            for own in predictors
        ]
    for own in predictors:
        for term in own.effects:
            covariance = problem.covariances[term.term]
            if isinstance(covariance.held.structure, Walk) and (term.codes[own.known] < 0).any():
                raise OutofError(
                    f"The walk {covariance.name} is known only at its fitted time points. To forecast, fit "
                    "with the new rows added and their response missing; or leave the walk out with "
                    'random="zero".'
                )
    return tuple(predictors)


def replicate(
    draws: Draws, predictors: tuple[Functions, ...], trials: FloatArray, rng: np.random.Generator
) -> Iterator[FloatArray]:
    """A new count for each draw and row, (draws, rows), some rows at a time."""
    likelihood, count = draws.solution.problem.likelihood, len(draws.hyper)
    for rows in np.array_split(np.arange(len(trials)), 1 + len(trials) * count // _CHUNK):
        values = np.array([draws.of(own.take(rows), rng).ravel() for own in predictors])
        yield likelihood.draw(rng, np.tile(trials[rows], count), values).reshape(count, -1)


def enough_draws(solution: Solution, width: int) -> tuple[Draws, np.random.Generator]:
    """Seeded, so that the same question gets the same answer."""
    rng, size = np.random.default_rng(0), solution.problem.field.size
    count = int(np.clip(_AFFORDABLE // max(width, size), _LEAST_DRAWS, _DRAWS))
    return draw(solution, min(count, MAX_VALUES // size), rng), rng


def of_draws(values: FloatArray) -> Marginals:
    return of_points(values.T, np.full(len(values), 1 / len(values)))
