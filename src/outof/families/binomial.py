"""The binomial, in logit mu."""

import math

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import kernel
from outof.families.family import Family, Moments, Tails
from outof.families.special import clipped, half_deviance, log_ratio, saturated

# Past this n, log C(n, y) + y log mu + (n − y) log(1 − mu) cancels, and the deviance takes its place.
_DIRECT_UP_TO = 1000.0


@kernel
def binomial_row(y: float, n: float, constant: float, logit: float) -> tuple[float, float, float, float]:
    """The log-likelihood and three derivatives. `constant` is zero when y is 0 or n."""
    logit, outside = clipped(logit, -600.0, 600.0)
    odds = math.exp(-abs(logit))
    larger = 1 / (1 + odds)
    mu, rest = (larger, odds * larger) if logit > 0 else (odds * larger, larger)
    score = y * rest - (n - y) * mu
    if n > _DIRECT_UP_TO and 0 < y < n:
        value = -half_deviance(y, n - y, n * mu, n * rest, score)
    else:
        value = (y - n if logit > 0 else y) * logit - n * log_ratio(1 + odds, odds)
    variance = n * mu * rest
    return constant + value + outside * score, score, -variance, variance * (mu - rest)


@kernel
def _fill(data: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int) -> None:
    for row in range(start, stop):
        value, first, second, third = binomial_row(data[0, row], data[1, row], data[2, row], at[0, row])
        out[0, row] = value
        if len(out) > 1:
            out[1, row] = first
        if len(out) > 2:
            out[2, row] = second
        if len(out) > 3:
            out[3, row] = third


@kernel
def saturated_rows(successes: FloatArray, trials: FloatArray, out: FloatArray) -> None:
    for row in range(len(out)):
        out[row] = saturated(successes[row], trials[row])


class Binomial(Family):
    name = "binomial"
    title = "Binomial"
    max_trials = 1e12
    grain = 10_000

    def constants(self, successes: FloatArray, trials: FloatArray) -> FloatArray:
        out: FloatArray = special.gammaln(trials + 1) - special.gammaln(successes + 1)
        out -= special.gammaln(trials - successes + 1)
        if (large := trials > _DIRECT_UP_TO).any():
            peaks = np.empty(large.sum())
            saturated_rows(successes[large], trials[large], peaks)
            out[large] = peaks
        return out

    fill = staticmethod(_fill)

    def moments(self, trials: FloatArray, coordinates: FloatArray) -> Moments:
        mean = trials * special.expit(coordinates[0])
        return Moments(mean, mean * special.expit(-coordinates[0]))

    def tails(self, values: FloatArray, trials: FloatArray, coordinates: FloatArray) -> Tails:
        # Count the rarer outcome, whose probability is held without rounding to 1.
        flip = coordinates[0] > 0
        a, b = np.where(flip, trials - values, values + 1), np.where(flip, values + 1, trials - values)
        rare = special.expit(-np.abs(coordinates[0]))
        many = special.betainc(a, b, rare)
        few = 1 - many
        slow = many > 0.99
        few[slow] = special.betaincc(a[slow], b[slow], rare[slow])
        return Tails(np.where(flip, many, few), np.where(flip, few, many))

    def draw(self, rng: np.random.Generator, trials: FloatArray, coordinates: FloatArray) -> FloatArray:
        rare = rng.binomial(trials.astype(np.int64), special.expit(-np.abs(coordinates[0])))
        return np.where(coordinates[0] > 0, trials - rare, rare)
