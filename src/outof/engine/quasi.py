"""The quasi-binomial (Wedderburn, 1974): binomial estimates, with a covariance scaled by Pearson's χ²/df."""

from dataclasses import replace

import numpy as np

from outof.engine.estimates import Estimates
from outof.errors import OutofError
from outof.families import MEAN

_EXACT_FIT = 1e-8  # a smaller χ² is rounding


def residual_df(estimates: Estimates) -> float:
    """Separated rows fit exactly whatever the scale, so they do not count."""
    informative = estimates.limits[MEAN].sides == 0
    return float(estimates.model.counts.frequencies[informative].sum() - estimates.model.size)


def with_pearson_scale(binomial: Estimates) -> Estimates:
    """The binomial's estimates, with the inverse of the expected information times the scale."""
    df, model, rows = residual_df(binomial), binomial.model, binomial.limits[MEAN].sides == 0
    counts, predictors = model.counts.take(rows), binomial.predictors[:, rows]
    moments = model.likelihood.moments(counts.trials, predictors)
    precision = counts.frequencies / np.maximum(moments.variance, 1e-300)
    pearson = float(precision @ (counts.successes - moments.mean) ** 2)
    if df <= 0 or pearson < _EXACT_FIT:
        raise OutofError(
            "The model fits every row exactly, so nothing is left to estimate the quasi-binomial's scale "
            'from. Drop a term, or use family="binomial".'
        )
    scale = pearson / df
    slopes = model.predictors[MEAN].columns[:, rows] * (
        counts.trials * model.likelihood.link.slope(predictors[MEAN])
    )
    covariance = scale * np.linalg.inv(slopes * precision @ slopes.T)
    return replace(binomial, covariance=covariance, loglik=np.nan, scale=scale)
