"""The quantiles of priors that are not normal, at normal scores z.

A parameter is integrated in its z, where its prior is standard normal and has no long tail or edge.
"""

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.priors import PC, Beta, HalfNormal, HalfT, Normal, Prior, StudentT, VarianceRatio

SD_PRIORS = (PC, HalfNormal, HalfT)
_LEAST_SD_SCORE, _MOST_SCORE = -8.0, 35.0  # an sd stays above zero, and a tail's probability too
_MOST_VALUE = 1e12  # of an sd or a t, whose far tails overflow
_MOST_LOGIT = 200.0  # far past any effect on a likelihood


def sd_at(prior: Prior, scores: FloatArray) -> FloatArray:
    """Of a prior among `SD_PRIORS`."""
    above = special.ndtr(-np.clip(scores, _LEAST_SD_SCORE, _MOST_SCORE))
    if isinstance(prior, PC):
        return np.asarray(-special.log_ndtr(-np.maximum(scores, _LEAST_SD_SCORE)) / prior.rate)
    if isinstance(prior, HalfNormal):
        return np.asarray(-prior.scale * special.ndtri(above / 2))
    assert isinstance(prior, HalfT)
    return np.asarray(
        prior.scale * np.clip(-special.stdtrit(prior.df, above / 2), 1 / _MOST_VALUE, _MOST_VALUE)
    )


def coefficient_at(prior: Prior, scores: FloatArray) -> FloatArray:
    """The coefficient or, under a prior of a probability, its logit."""
    if isinstance(prior, Normal):
        return prior.mean + prior.sd * scores
    scores = np.clip(scores, -_MOST_SCORE, _MOST_SCORE)
    if isinstance(prior, StudentT):
        size = np.minimum(np.abs(special.stdtrit(prior.df, special.ndtr(-np.abs(scores)))), _MOST_VALUE)
        return np.asarray(prior.mean + prior.scale * np.copysign(size, scores))
    with np.errstate(divide="ignore"):
        return np.asarray(np.clip(np.log(_odds_at(prior, scores)), -_MOST_LOGIT, _MOST_LOGIT))


def _odds_at(prior: Prior, scores: FloatArray) -> FloatArray:
    """Each side is computed from its own tail, so that neither rounds to 1."""
    below, above = special.ndtr(scores), special.ndtr(-scores)
    if isinstance(prior, VarianceRatio):
        reach = np.log(prior.trials)
        return np.asarray(np.expm1(below * reach) / (-prior.trials * np.expm1(-above * reach)))
    if isinstance(prior, Beta):
        low, high = special.betaincinv(prior.a, prior.b, below), special.betaincinv(prior.b, prior.a, above)
        return np.asarray(np.where(scores < 0, low / (1 - low), (1 - high) / high))
    assert isinstance(prior, PC)
    return np.asarray(prior.u / (1 - prior.u) * (special.log_ndtr(-scores) / np.log(prior.alpha)) ** 2)


def log_mixing_at(df: float, scores: FloatArray) -> FloatArray:
    """log λ, where λ is χ²/df. A normal whose precision is multiplied by λ is Student's t."""
    tail = special.ndtr(-np.minimum(np.abs(scores), _MOST_SCORE))
    gamma = np.where(scores < 0, special.gammaincinv(df / 2, tail), special.gammainccinv(df / 2, tail))
    return np.asarray(np.log(np.maximum(gamma / (df / 2), _MOST_VALUE**-2)))
