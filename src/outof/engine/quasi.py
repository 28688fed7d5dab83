"""The quasi-binomial (Wedderburn, 1974): binomial estimates, with a covariance scaled by Pearson's χ²/df."""

from dataclasses import replace

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.engine.estimates import Estimates
from outof.engine.model import Model
from outof.errors import OutofError
from outof.families import MEAN
from outof.families.links import LOGIT

_EXACT_FIT = 1e-8  # a smaller χ² is rounding


def binomial_rows(model: Model, predictor: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each row's expected information and score as a binomial count. Both are 0 at a limit."""
    counts, link = model.counts, model.likelihood.link
    logit, slope = (predictor, 1.0) if link == LOGIT else link.chain(predictor)[:2]
    mean, rest = special.expit(logit), special.expit(-logit)
    scale = counts.frequencies * slope
    residuals = counts.successes * rest - (counts.trials - counts.successes) * mean
    return scale * slope * counts.trials * mean * rest, scale * residuals


def expected_information(model: Model, parameters: FloatArray) -> FloatArray:
    """Of a binomial with no random effects."""
    columns, (weights, _) = (
        model.predictors[MEAN].columns,
        binomial_rows(model, model.fixed(parameters)[MEAN]),
    )
    return np.asarray(columns * weights @ columns.T)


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
    covariance = scale * np.linalg.inv(expected_information(model, binomial.parameters))
    return replace(binomial, covariance=covariance, loglik=np.nan, scale=scale)
