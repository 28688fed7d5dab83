"""Residuals given the estimated random effects. The randomised quantile ones are Dunn and Smyth's (1996)."""

import numpy as np
from scipy import special

from outof.arrays import Counts, FloatArray
from outof.errors import check_choice
from outof.families import Likelihood
from outof.inference.fitted import Fitted
from outof.validation import generator


def residuals(fitted: Fitted, kind: str, seed: int | None) -> FloatArray:
    check_choice("type", kind, ("quantile", "pearson", "response"))
    counts, predictors = fitted.design.counts, fitted.estimates.predictors
    if kind == "quantile":
        return quantile_residuals(fitted.likelihood, counts, predictors, generator(seed))
    mean, variance = fitted.likelihood.moments(counts.trials, predictors)
    scale = np.sqrt(np.maximum(variance, 1e-300)) if kind == "pearson" else counts.denominators
    return np.asarray((counts.successes - mean) / scale)


def quantile_residuals(
    likelihood: Likelihood, counts: Counts, predictors: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Φ⁻¹ of a uniform draw between F(y − 1) and F(y), taken from the smaller tail."""
    below = likelihood.tails(counts.successes - 1, counts.trials, predictors)
    above = likelihood.tails(counts.successes, counts.trials, predictors)
    share = rng.random(len(counts))
    lower, upper = (first + share * (second - first) for first, second in zip(below, above, strict=True))
    size = special.ndtri(np.maximum(np.minimum(lower, upper), 1e-300))
    return np.asarray(np.copysign(size, lower - upper))
