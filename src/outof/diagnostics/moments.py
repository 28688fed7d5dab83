"""Tests that a sum over rows has the mean of zero that the model gives it.

Each sum is cleared of what the estimated coefficients explain (the C(α) test of Neyman, 1959). Its bias,
variance and skewness are sums of the rows' moments, from counts drawn at the fitted values, with no refit.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from outof.arrays import Counts, FloatArray
from outof.basis import pseudo_inverse
from outof.families import MEAN, packed_index
from outof.inference.conditional_draws import ConditionalDraws, conditional_draws
from outof.inference.fitted import Fitted
from outof.inference.linearised import Linearised

_DRAWN_ROWS = 20_000  # enough to get a variance within about 3%
_MOST_COPIES = 1_000  # of tiny data, since each copy has a cost of its own
_STEP = 1e-4  # of a difference in the mean's predictor
_LEAST_SKEWNESS = 1e-3  # a gamma so little skewed is a normal
_LEAST_SIMULATED_VARIANCE = 1e-3  # a sum with less hardly varied in the draws, so its variance is unknown
_LEAST_VARIANCE = 1e-9  # a row with less is certain, and says nothing
# An estimated parameter can take up nearly all of a sum. What it leaves is second-order error, not evidence.
_LEAST_SHARE_LEFT = 0.1
_LEAST_SHARE_KNOWN = 0.3


class RowStatistic(NamedTuple):
    """A function of each row's count with mean zero, as (copies, rows)."""

    observed: FloatArray
    simulated: FloatArray
    cumulants: tuple[FloatArray, FloatArray] | None = None  # each row's second and third, where known


class Sums(NamedTuple):
    """Weighted sums of a row statistic, with their null distributions."""

    excess: FloatArray  # over what the model expects
    variance: FloatArray  # NaN where the sum cannot vary
    skewness: FloatArray

    def p_values(self, inflation: float = 1.0, continuity: float = 0.0) -> FloatArray:
        """Two-sided. The long tail is a gamma's, which is exact for a χ²; the short one is a normal's."""
        size = np.maximum(np.abs(self.excess) - continuity, 0) / np.sqrt(self.variance * inflation)
        shape = 4 / np.maximum(self.skewness * np.sign(self.excess), _LEAST_SKEWNESS) ** 2
        tail = np.maximum(special.gammaincc(shape, shape + size * np.sqrt(shape)), special.ndtr(-size))
        return np.asarray(np.minimum(2 * tail, 1))


def variance_of_average(by_copy: FloatArray, variance: FloatArray | float) -> FloatArray:
    """Averaging over draws removes the variance between them, of which this allows for the error."""
    between = by_copy.var(axis=0) * max(1 - 2 / np.sqrt(len(by_copy)), 0)
    return np.asarray(np.maximum(variance - between, _LEAST_SHARE_KNOWN * variance))


@dataclass(frozen=True)
class Evidence:
    """The observed counts beside counts drawn from the fit. Arrays end in (copies, rows)."""

    fitted: Fitted
    linear: Linearised
    draws: ConditionalDraws
    mean: FloatArray
    variance: FloatArray
    variance_slope: FloatArray  # in the mean
    simulated: FloatArray
    observed_rows: FloatArray  # log-likelihoods, then scores
    simulated_rows: FloatArray  # and second derivatives

    @classmethod
    def gather(cls, fitted: Fitted, linear: Linearised, rng: np.random.Generator) -> "Evidence":
        likelihood, rows = fitted.likelihood, linear.predictors.shape[1]
        copies = min(ceil(_DRAWN_ROWS / rows), _MOST_COPIES)
        draws = conditional_draws(linear, copies, rng)
        # Without random effects the copies differ only in their simulated counts.
        distinct = slice(None if linear.latent else rows)
        counts, predictors = draws.counts.take(distinct), draws.predictors[:, distinct].copy()
        observed = likelihood.on(counts)(predictors, 1)
        mean, variance = likelihood.moments(counts.trials, predictors)
        predictors[MEAN] -= _STEP
        lower = likelihood.moments(counts.trials, predictors)
        slope = np.nan_to_num((variance - lower.variance) / (mean - lower.mean), posinf=0, neginf=0)
        simulated = likelihood.draw(rng, draws.counts.trials, draws.predictors)
        derivatives = likelihood.on(Counts(simulated, draws.counts.trials))(draws.predictors, 2)
        arrays = mean, variance, slope, simulated, observed, np.nan_to_num(derivatives, posinf=0, neginf=0)
        return cls(fitted, linear, draws, *(array.reshape(*array.shape[:-1], -1, rows) for array in arrays))

    @property
    def counts(self) -> Counts:
        return self.linear.model.counts

    @property
    def observed_scores(self) -> FloatArray:
        """For each predictor."""
        return self.observed_rows[1:]

    @property
    def simulated_scores(self) -> FloatArray:
        return self.simulated_rows[1 : len(self.observed_rows)]

    @cached_property
    def informative(self) -> FloatArray:
        """1 where a count has more to it than its mean, as a single trial has not."""
        several = (self.counts.trials > 1) | (not self.fitted.likelihood.family.bounded)
        return np.asarray(several & (self.variance.mean(axis=0) > _LEAST_VARIANCE), float)

    @cached_property
    def spread_weights(self) -> FloatArray:
        """They even out the variances of the squared residuals, so that no long-tailed row decides a sum.

        For a gamma that variance is 2(1 + 3s²), with s = (dV/dm) / √V. A binomial's rows all get 1.
        """
        steeper = np.maximum(np.abs(self.variance_slope) - 1, 0)
        squared = steeper**2 / np.maximum(self.variance, _LEAST_VARIANCE)
        return np.asarray(self.informative / np.sqrt(1 + 3 * squared))

    @cached_property
    def spread(self) -> RowStatistic:
        """The squared Pearson residual, less 1 and its regression on the residual itself, and weighted.

        In an exponential family that regression's slope is dV/dm, and any other keeps the mean at zero. It
        stops at one count, since with a steeper one a count far out in the long tail would lower the sum.
        """
        slope = np.clip(self.variance_slope, -1, 1)

        def statistic(successes: FloatArray) -> FloatArray:
            residual = successes - self.mean
            excess = residual * (residual - slope) / self.variance - 1
            return np.where(self.variance > _LEAST_VARIANCE, excess, 0) * self.spread_weights

        return RowStatistic(statistic(self.counts.successes), statistic(self.simulated))

    def at_value(self, value: FloatArray) -> tuple[RowStatistic, FloatArray]:
        """Whether each count has this value, less the chance that it would; and that chance."""
        copies, rows = self.mean.shape
        counts = Counts(np.tile(value, copies), np.tile(self.counts.trials, copies))
        logliks = self.fitted.likelihood.on(counts)(self.draws.predictors[:, : copies * rows].copy(), 0)[0]
        chance = np.exp(np.minimum(logliks, 0)).reshape(copies, rows)
        variance = chance * (1 - chance) * self.informative
        observed = ((self.counts.successes == value) - chance) * self.informative
        simulated = ((self.simulated == value) - chance) * self.informative
        cumulants = variance.mean(axis=0), (variance * (1 - 2 * chance)).mean(axis=0)
        return RowStatistic(observed, simulated, cumulants), chance.mean(axis=0)

    @cached_property
    def leverages(self) -> FloatArray:
        """The degrees of freedom that the coefficients take from each row's squared residual."""
        return np.asarray((self._overfit * self.spread.simulated).mean(axis=0))

    @cached_property
    def _overfit(self) -> FloatArray:
        """q = ½ Var(η̂) (ℓ'² + ℓ''), for the mean's predictor η. Fitting it lowers a statistic g by E[gq]."""
        second = self.simulated_rows[packed_index(len(self.linear.predictors), 2)[MEAN, MEAN]]
        return np.asarray(self.linear.variances / 2 * (self.simulated_scores[MEAN] ** 2 + second))

    @cached_property
    def given_coefficients(self) -> "Nuisance":
        """For sums that are judged as they stand."""
        scores = map(RowStatistic, self.observed_scores, self.simulated_scores)
        columns = [predictor.columns for predictor in self.linear.model.predictors]
        return Nuisance(list(zip(scores, columns, strict=True)), self.counts.frequencies, self._overfit)

    @cached_property
    def given_spread(self) -> "Nuisance":
        """For sums that are judged beside the overall spread, whether or not the model has that right."""
        overall = self.spread, np.ones((1, len(self.counts)))
        return Nuisance([*self.given_coefficients.scores, overall], self.counts.frequencies, self._overfit)


@dataclass(frozen=True)
class Nuisance:
    """Sums that others are cleared of: the scores of the nuisance parameters."""

    scores: list[tuple[RowStatistic, FloatArray]]  # each statistic is weighted by each of its columns
    frequencies: FloatArray
    overfit: FloatArray

    def _expect(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return np.asarray(np.einsum("ki,ki->i", first, second) * self.frequencies / len(first))

    def _covariances(self, simulated: FloatArray, weights: FloatArray | sparse.csr_array) -> FloatArray:
        """With sums of another statistic under weights (rows, sums)."""
        return np.vstack(
            [columns * self._expect(score.simulated, simulated) @ weights for score, columns in self.scores]
        )

    def _excess(self, statistic: RowStatistic) -> FloatArray:
        return np.asarray(
            statistic.observed * self.frequencies + self._expect(statistic.simulated, self.overfit)
        )

    @cached_property
    def _precision(self) -> FloatArray:
        blocks = [self._covariances(score.simulated, columns.T) for score, columns in self.scores]
        return pseudo_inverse(np.hstack(blocks))

    @cached_property
    def _totals(self) -> FloatArray:
        return np.hstack([self._excess(score) @ columns.T for score, columns in self.scores])

    def sums(self, statistic: RowStatistic, weights: FloatArray | sparse.csr_array | None = None) -> Sums:
        """A sum for each column of `weights`; by default the plain one."""
        weights = np.ones((len(self.frequencies), 1)) if weights is None else weights
        covariances = self._covariances(statistic.simulated, weights)
        slopes = self._precision @ covariances
        by_copy = self._excess(statistic) @ weights - self._totals @ slopes
        second = self._expect(statistic.simulated, statistic.simulated)
        third = self._expect(statistic.simulated, statistic.simulated**2)
        explained = (slopes * covariances).sum(axis=0) / np.maximum(second @ weights**2, 1e-300)
        if statistic.cumulants:
            second, third = (cumulant * self.frequencies for cumulant in statistic.cumulants)
        whole = np.maximum(second @ weights**2, 1e-100)
        variance = variance_of_average(by_copy, whole * np.maximum(1 - explained, _LEAST_SHARE_LEFT))
        varies = whole > (0 if statistic.cumulants else _LEAST_SIMULATED_VARIANCE)
        return Sums(by_copy.mean(axis=0), np.where(varies, variance, np.nan), third @ weights**3 / whole**1.5)
