"""The dispersion on its own scale, for each distinct setting of its formula's variables."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.engine.quasi import residual_df
from outof.inference.fitted import Fitted
from outof.inference.intervals.spread import Ranges


@dataclass(frozen=True)
class Settings:
    table: pd.DataFrame  # a row a setting, in the order of the levels
    examples: IntArray  # a row of the data for each
    of_row: IntArray


def distinct_settings(fitted: Fitted, component: str) -> Settings:
    variables = fitted.design.recipe.variables(component)
    known = variables.offsets | variables.fixed
    frame, key = fitted.design.frame[list(known)], np.zeros(len(fitted.design.counts), np.int64)
    for name, levels in known.items():
        column = frame[name]
        codes = pd.Index(levels).get_indexer(column) if levels else pd.factorize(column, sort=True)[0]
        key = pd.factorize(key * (codes.max() + 2) + codes, sort=True)[0]
    examples = np.empty(key.max() + 1, np.int64)
    examples[key] = np.arange(len(key))
    return Settings(frame.iloc[examples].reset_index(drop=True), examples, key)


def dispersion_table(fitted: Fitted, level: float) -> pd.DataFrame:
    estimates, likelihood, ranges = fitted.estimates, fitted.likelihood, Ranges(fitted, level)
    if "disp" not in likelihood.components:
        scale = np.full(3, np.nan)
        if estimates.scale is not None:
            df, tails = residual_df(estimates), np.array([1 - level, 1 + level]) / 2
            scale = estimates.scale * np.append(1, df / special.chdtri(df, tails))
        columns = dict(zip(("estimate", "lower", "upper"), scale, strict=True))
        return pd.DataFrame(
            [columns | {"variance_ratio": np.nan_to_num(scale[0], nan=1), "at_boundary": False}]
        )
    part, settings = fitted.part("disp"), distinct_settings(fitted, "disp")
    linear = estimates.linear("disp", part.matrix[settings.examples], part.offset[settings.examples])
    limits = ranges.dispersion(linear)
    with np.errstate(over="ignore"):
        ends = likelihood.dispersion(limits)
        rising = likelihood.dispersion(2.0) > likelihood.dispersion(1.0)
        lower, upper = ends if rising else ends[::-1]
        results = {"estimate": likelihood.dispersion(linear.value), "lower": lower, "upper": upper}
        if likelihood.family.dispersion == "rho":
            results["phi"] = np.exp(linear.value)
    ratios = _variance_ratios(fitted)
    weights = fitted.design.counts.frequencies * np.isfinite(ratios)
    with np.errstate(invalid="ignore"):
        mean = np.bincount(settings.of_row, weights * np.nan_to_num(ratios)) / np.bincount(
            settings.of_row, weights
        )
    results["variance_ratio"] = np.where(np.isnan(linear.value), np.nan, mean)
    results["at_boundary"] = np.isinf(linear.value)
    return beside(settings.table, pd.DataFrame(results))


def beside(variables: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The user's variables, then ours. A variable with the name of a result gets an underscore."""
    renamed = variables.rename(columns=lambda name: f"{name}_" if name in results.columns else name)
    return pd.concat([renamed, results], axis=1)


def _variance_ratios(fitted: Fitted) -> FloatArray:
    """Each row's variance over a binomial's of the same mean; over a Poisson's where there are no trials."""
    trials, plain = fitted.design.counts.trials, replace(fitted.likelihood, zero_inflated=False)
    mean, variance = plain.moments(trials, fitted.estimates.predictors[:2])
    binomial = mean * (1 - np.nan_to_num(mean / trials))
    return np.asarray(variance / np.where(binomial > 0, binomial, np.nan))
