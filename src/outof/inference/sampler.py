"""Draws new counts from a fitted model."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.estimands.expectations import linear_predictor
from outof.estimands.rows import TargetRows
from outof.families import Likelihood
from outof.inference.delta import linearise
from outof.inference.fitted import Fitted
from outof.terms.draws import EffectSampler


@dataclass(frozen=True)
class Sampler:
    """Draws one count for each of some rows, whatever its weight; NaN where a value is missing."""

    likelihood: Likelihood
    trials: FloatArray
    centre: FloatArray  # (predictors, rows), without the random effects that are drawn
    effects: tuple[tuple[int, EffectSampler], ...] = ()  # each with the position of its predictor

    def predictors(self, rng: np.random.Generator) -> FloatArray:
        predictors = self.centre.copy()
        for position, effects in self.effects:
            predictors[position] += effects.draw(rng)[0]
        return predictors

    def draw(self, rng: np.random.Generator) -> FloatArray:
        return self.likelihood.draw(rng, self.trials, self.predictors(rng))


def sampler(fitted: Fitted, random: str = "new", newdata: object = None) -> Sampler:
    """For the rows used, or those of `newdata`.

    `random` is "new" for fresh random effects in every draw, "zero" for none, or "estimated" for the fitted
    ones, with fresh ones for levels that were not fitted.
    """
    fitted.options.check_has_distribution()
    estimates, model, rows = fitted.estimates, fitted.estimates.model, TargetRows(fitted.design, newdata)
    if newdata is None and random == "estimated":
        return Sampler(model.likelihood, rows.trials, estimates.predictors)
    parts, kept = rows.parts(random != "zero"), "zero" if random == "zero" else "include"
    predictors = [linear_predictor(model, name, part, kept) for name, part in parts.items()]
    effects = []
    for position, predictor in enumerate(predictors):
        for term, design in predictor.effects.items():
            if term.belongs_to_mean:
                continue
            theta, fresh = estimates.parameters[model.theta_span(term)], ~design.seen | (random == "new")
            effects.append((position, EffectSampler(term, design, theta, fresh)))
    if newdata is None:
        sides = np.array([limit.sides for limit in estimates.limits])
        centre = np.where(sides == 0, estimates.without_effects, np.copysign(np.inf, sides))
    else:
        if random != "estimated":
            predictors = [linear_predictor(model, name, part, "zero") for name, part in parts.items()]
        centre = np.array([linearise(estimates, predictor).value for predictor in predictors])
    return Sampler(model.likelihood, rows.trials, centre, tuple(effects))
