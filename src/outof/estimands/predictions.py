"""Predictions. Each is a monotone function of a quantity on a link scale, where its interval is formed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import Counts, FloatArray
from outof.engine.estimates import Linear
from outof.errors import OutofError, check_choice
from outof.families import Likelihood
from outof.families.links import MEAN_LINKS, Link
from outof.formula import Design, Part, as_frame
from outof.formula.columns import spread
from outof.inference.delta import Predictors, conditional_predictors, fixed_predictors, random_variance
from outof.inference.fitted import Fitted
from outof.inference.intervals.new_counts import count_limits
from outof.inference.resampling import new_trials
from outof.inference.wald import infer
from outof.normal import gauss_hermite

# The predictors that each type of prediction needs, if the model has them.
_COMPONENTS = {
    "response": ("cond", "zi"),
    "count": ("cond", "zi"),
    "conditional": ("cond",),
    "link": ("cond",),
    "zprob": ("zi",),
    "disp": ("disp",),
}
_COLUMNS = ["estimate", "se", "lower", "upper"]
_MOST_PROFILES = 20
_AVERAGING_NODES = 61


@dataclass(frozen=True)
class Linked:
    """A quantity on the scale of `link`."""

    linear: Linear
    link: Link
    latent_variance: FloatArray | float = 0.0


def needed_components(design: Design, kind: str) -> list[str]:
    check_choice("type", kind, _COMPONENTS)
    design.part(_COMPONENTS[kind][0])
    return [name for name in _COMPONENTS[kind] if name in design.parts]


def predict(
    fitted: Fitted, newdata: object, kind: str, random: str, level: float, interval: str = "confidence"
) -> pd.DataFrame:
    design = fitted.design
    components = needed_components(design, kind)
    check_choice("random", random, ("include", "zero", "average"))
    check_choice("interval", interval, ("confidence", "prediction"))
    trials: FloatArray | None = design.counts.trials
    if newdata is None:
        parts = {name: design.parts[name] for name in components}
    else:
        parts = design.recipe.parts(newdata, random == "include", components)
        needs_trials = kind == "count" or not fitted.likelihood.family.bounded
        trials = design.recipe.trials(newdata) if needs_trials else None
    linked = linked_quantity(fitted, parts, random, on_link_scale=kind == "link")
    inferred = infer(fitted, linked.linear, level, linked.latent_variance, False, _MOST_PROFILES)
    table = np.array([inferred.estimate, inferred.se, inferred.lower, inferred.upper])
    if kind == "disp":
        table = _transformed(
            table, fitted.likelihood.dispersion, _numerical_slope(fitted.likelihood.dispersion)
        )
    elif kind != "link":
        table = _transformed(table, linked.link.inverse, linked.link.slope)
        if fitted.likelihood.family.bounded:  # the log link can pass 1
            table[[0, 2, 3]] = np.minimum(table[[0, 2, 3]], 1)
        table *= _multiplier(fitted, kind, trials)
    if interval == "prediction":
        table[2:] = _prediction_limits(fitted, newdata, kind, random, level)
    if newdata is None:
        return pd.DataFrame(spread(table.T, design.used), design.index, _COLUMNS)
    return pd.DataFrame(table.T, as_frame(newdata).index, _COLUMNS)


def _prediction_limits(fitted: Fitted, newdata: object, kind: str, random: str, level: float) -> FloatArray:
    if kind not in ("response", "count"):
        raise OutofError(
            f'interval="prediction" bounds a new observation, which type={kind!r} is not. Use '
            'type="response" or "count".'
        )
    if fitted.options.is_quasi:
        raise OutofError('The quasi-binomial has no distribution for a new count. Use family="betabinomial".')
    parts, trials = fitted.design.parts, fitted.design.counts.trials
    if newdata is not None:
        parts, trials = fitted.design.recipe.parts(newdata, random == "include"), new_trials(fitted, newdata)
    zero_logit = linked_quantity(fitted, {"zi": parts["zi"]}, random).linear.value if "zi" in parts else None
    limits = count_limits(fitted, parts, trials, random, level, zero_logit)
    if kind == "count" or np.isnan(fitted.design.counts.trials).all():
        return limits
    return np.asarray(limits / np.where(trials > 0, trials, np.nan))


def linked_quantity(
    fitted: Fitted, parts: dict[str, Part], random: str, on_link_scale: bool = False
) -> Linked:
    """One part's predictor or, given "cond" and "zi", the link of the mean with its extra zeros."""
    likelihood, first = fitted.likelihood, next(iter(parts))
    links = {"cond": likelihood.link, "disp": likelihood.displink, "zi": MEAN_LINKS["logit"]}
    predictors = (conditional_predictors if random == "include" else fixed_predictors)(fitted, parts)
    if random == "average" and not on_link_scale:
        predictors = Predictors(
            {
                name: _averaged(linear, random_variance(fitted, name, parts[name]), links[name])
                if parts[name].random
                else linear
                for name, linear in predictors.linear.items()
            }
        )
    if len(parts) == 1:
        return Linked(predictors.linear[first], links[first], predictors.latent_variance({first: 1.0}))
    link, mean, zero = links["cond"], predictors.linear["cond"], predictors.linear["zi"]
    conditional, ordinary = link.inverse(mean.value), links["zi"].inverse(-zero.value)
    with np.errstate(divide="ignore", invalid="ignore"):  # at a limit
        value = link.forward(np.where((ordinary == 0) | (conditional == 0), 0.0, conditional * ordinary))
        by_mean = np.nan_to_num(ordinary * link.slope(mean.value) / link.slope(value), posinf=0)
        by_zero = np.nan_to_num(-conditional * links["zi"].slope(zero.value) / link.slope(value), neginf=0)
    gradient = by_mean[:, None] * mean.gradient + by_zero[:, None] * zero.gradient
    return Linked(Linear(value, gradient), link, predictors.latent_variance({"cond": by_mean, "zi": by_zero}))


def _averaged(centre: Linear, variance: Linear, link: Link) -> Linear:
    """The link of E g(η + sZ). Its slope in s² is E[Z g'] / 2s."""
    sd = np.sqrt(np.maximum(variance.value, 1e-12))
    mean, by_centre, by_sd = np.zeros((3, len(sd)))
    nodes, weights = gauss_hermite(_AVERAGING_NODES * (1 if not (sd > 3).any() else 5))
    for node, weight in zip(nodes, weights, strict=True):
        shifted = centre.value + sd * node
        slope = weight * link.slope(shifted)
        mean = mean + weight * link.inverse(shifted)
        by_centre = by_centre + slope
        by_sd = by_sd + node * slope
    with np.errstate(divide="ignore", invalid="ignore"):  # at a limit
        value = np.where(np.isfinite(centre.value), link.forward(mean), centre.value)
        slopes = np.nan_to_num(
            np.array([by_centre, by_sd / (2 * sd)]) / link.slope(value), posinf=0, neginf=0
        )
    return Linear(value, slopes[0, :, None] * centre.gradient + slopes[1, :, None] * variance.gradient)


def _transformed(
    table: FloatArray, function: Callable[[FloatArray], FloatArray], slope: Callable[[FloatArray], FloatArray]
) -> FloatArray:
    estimate, se, lower, upper = table
    with np.errstate(over="ignore", invalid="ignore"):
        ends = [function(lower), function(upper)][:: 1 if slope(np.ones(1))[0] > 0 else -1]
        return np.array([function(estimate), np.abs(slope(estimate)) * se, *ends])


def _numerical_slope(function: Callable[[FloatArray], FloatArray]) -> Callable[[FloatArray], FloatArray]:
    return lambda at: (function(at + 1e-5) - function(at - 1e-5)) / 2e-5


def _multiplier(fitted: Fitted, kind: str, trials: FloatArray | None) -> FloatArray | float:
    """Between proportions and counts. An unbounded family's mean is a count, and stays one without trials."""
    if kind == "zprob" or (kind == "count") != fitted.likelihood.family.bounded:
        return 1.0
    if kind != "count":
        return 1.0 if trials is None or np.isnan(fitted.design.counts.trials).all() else 1 / trials
    if trials is None:
        raise OutofError(
            'type="count" needs the trials of the new rows. Add their column, or use type="response".'
        )
    return trials


def expected_proportions(likelihood: Likelihood, counts: Counts, predictors: FloatArray) -> FloatArray:
    return likelihood.moments(counts.trials, predictors).mean / counts.denominators


def fitted_proportions(fitted: Fitted) -> FloatArray:
    """Of the rows used, given the estimated random effects."""
    return expected_proportions(fitted.likelihood, fitted.design.counts, fitted.estimates.predictors)
