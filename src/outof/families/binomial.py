"""The binomial, in logit mu, in the saddle-point form that keeps its digits at large n (Loader, 2000)."""

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import inlined, kernel
from outof.families.blocks import BLOCK, load, new_block, put, unload
from outof.families.components import MEAN
from outof.families.family import Family, Moments, Tails
from outof.families.special import clipped, expit_pair, half_deviance, saturated

_LOGIT_RANGE = 600.0  # further out mu nears underflow, and the log-likelihood is a straight line
NEARLY_ALL = 0.99  # one minus a larger tail has lost digits, so the other tail is computed too


@inlined
def binomial_row(y: float, n: float, constant: float, logit: float) -> tuple[float, float, float, float]:
    """The log-likelihood and three derivatives. `constant` is saturated(y, n)."""
    logit, outside = clipped(logit, -_LOGIT_RANGE, _LOGIT_RANGE)
    mu, rest = expit_pair(logit)
    score, variance = y * rest - (n - y) * mu, n * mu * rest
    value = constant - half_deviance(y, n - y, n * mu, n * rest, score) + outside * score
    return value, score, -variance, variance * (mu - rest)


@kernel
def _fill(data: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int) -> None:
    block = new_block()
    for first in range(start, stop, BLOCK):
        size = min(BLOCK, stop - first)
        load(block, data, at, first, size)
        for row in range(size):
            jet = binomial_row(block[row], block[BLOCK + row], block[2 * BLOCK + row], block[3 * BLOCK + row])
            put(block, row, 0, jet[0], jet[1])
            put(block, row, 2, jet[2], jet[3])
        unload(block, out, first, size)


@kernel
def _saturate(successes: FloatArray, trials: FloatArray, out: FloatArray) -> None:
    for row in range(len(out)):
        out[row] = saturated(successes[row], trials[row])


def saturated_rows(successes: FloatArray, trials: FloatArray) -> FloatArray:
    """Each row's binomial log-likelihood at mu = y/n."""
    out = np.empty(len(trials))
    _saturate(successes, trials, out)
    return out


class Binomial(Family):
    """n independent trials with one probability."""

    name = "binomial"
    title = "binomial"
    max_trials = 1e12
    grain = 10_000

    constants = staticmethod(saturated_rows)
    fill = staticmethod(_fill)

    def moments(self, trials: FloatArray, coordinates: FloatArray) -> Moments:
        mean = trials * special.expit(coordinates[MEAN])
        return Moments(mean, mean * special.expit(-coordinates[MEAN]))

    def tails(self, values: FloatArray, trials: FloatArray, coordinates: FloatArray) -> Tails:
        # Count the rarer outcome, whose probability is held without rounding to 1.
        flip = coordinates[MEAN] > 0
        a, b = np.where(flip, trials - values, values + 1), np.where(flip, values + 1, trials - values)
        rare = special.expit(-np.abs(coordinates[MEAN]))
        many = special.betainc(a, b, rare)
        few = 1 - many
        inexact = many > NEARLY_ALL
        few[inexact] = special.betaincc(a[inexact], b[inexact], rare[inexact])
        return Tails(np.where(flip, many, few), np.where(flip, few, many))

    def draw(self, rng: np.random.Generator, trials: FloatArray, coordinates: FloatArray) -> FloatArray:
        rare = rng.binomial(trials.astype(np.int64), special.expit(-np.abs(coordinates[MEAN])))
        return np.where(coordinates[MEAN] > 0, trials - rare, rare)
