"""New counts from a fitted model, and fits to them."""

from dataclasses import dataclass, replace

import numpy as np

from outof.arrays import Counts, FloatArray
from outof.engine.model import build_model
from outof.errors import OutofError
from outof.estimands.expectations import linear_predictor
from outof.estimands.rows import TargetRows
from outof.families import Likelihood
from outof.inference.delta import linearise
from outof.inference.fitted import Fitted, fit_model
from outof.options import Options
from outof.terms.draws import EffectSampler

_MOST_REPEATED_ROWS = 5_000_000


@dataclass(frozen=True)
class Sampler:
    """Draws one count for each of some rows, whatever its weight; NaN where a value is missing."""

    likelihood: Likelihood
    trials: FloatArray
    centre: FloatArray  # (predictors, rows)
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
    predictors = [
        linear_predictor(model, name, part, "zero" if random == "zero" else "include")
        for name, part in rows.parts(random != "zero").items()
    ]
    if newdata is None:
        sides = [limit.sides + 1 for limit in estimates.limits]
        centre = np.choose(sides, [-np.inf, model.fixed(estimates.parameters), np.inf])
    else:
        known = (
            predictors
            if random == "estimated"
            else [replace(predictor, effects={}) for predictor in predictors]
        )
        centre = np.array([linearise(estimates, predictor).value for predictor in known])
    effects = tuple(
        (
            position,
            EffectSampler(
                term, design, estimates.parameters[model.theta_span(term)], ~design.seen | (random == "new")
            ),
        )
        for position, predictor in enumerate(predictors)
        for term, design in predictor.effects.items()
    )
    return Sampler(model.likelihood, rows.trials, centre, effects)


def refit(fitted: Fitted, successes: FloatArray, options: Options | None = None) -> Fitted:
    """The same design fitted to other counts. Its `design.frame` still holds the first response."""
    counts, estimates = replace(fitted.design.counts, successes=successes), fitted.estimates
    design, model = replace(fitted.design, counts=counts), replace(estimates.whole, counts=counts)
    return fit_model(design, options or fitted.options, model, estimates.bases)


def unweighted(fitted: Fitted) -> Fitted:
    """The fit with each row repeated by its weight, so that every repeat can get a count of its own."""
    design = fitted.design
    if (weights := design.counts.weights) is None:
        return fitted
    if fitted.n_obs > _MOST_REPEATED_ROWS or (weights % 1).any():
        raise OutofError(
            "A simulation repeats each row by its weight, so the weights must be whole numbers that add "
            f"up to no more than {_MOST_REPEATED_ROWS:,}. Use a method that does not simulate."
        )
    rows = np.repeat(np.arange(len(weights)), weights.astype(np.intp))
    counts = Counts(design.counts.successes[rows], design.counts.trials[rows])
    design = replace(
        design, counts=counts, parts={name: part.take(rows) for name, part in design.parts.items()}
    )
    return fit_model(design, fitted.options, *build_model(design, fitted.likelihood))
