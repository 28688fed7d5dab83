"""Tests that a sum over rows has the mean of zero that the model gives it.

Each sum is cleared of what the estimated coefficients explain (Neyman's C(α) test). Its bias, variance and
skewness are sums of the rows' own moments, from counts drawn at the fitted values: nothing is refitted.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from outof.arrays import Counts, FloatArray
from outof.families import packed_index
from outof.inference.conditional_draws import ConditionalDraws, conditional_draws
from outof.inference.fitted import Fitted
from outof.inference.linearised import Linearised, pseudo_inverse

_DRAWN_ROWS = 20_000  # enough to get a variance within about 3%
_MOST_COPIES = 1_000
_STEP = 1e-4
_LEAST_VARIANCE = 1e-9  # a row with less is certain, and says nothing
# An estimated parameter can take up nearly all of a sum. What it leaves is second-order error, not evidence.
_LEAST_SHARE_LEFT = 0.1
_LEAST_SHARE_KNOWN = 0.3


class Terms(NamedTuple):
    """A function of each row's count with mean zero, as (copies, rows)."""

    observed: FloatArray
    simulated: FloatArray
    cumulants: tuple[FloatArray, FloatArray] | None = None  # each row's second and third, where known


class Sums(NamedTuple):
    excess: FloatArray  # over what the model expects
    variance: FloatArray  # NaN where the sum cannot vary
    skewness: FloatArray

    def p_values(self, inflation: float = 1.0, continuity: float = 0.0) -> FloatArray:
        """Two-sided. The long tail is a gamma's, which is exact for a χ²; the short one is a normal's."""
        size = np.maximum(np.abs(self.excess) - continuity, 0) / np.sqrt(self.variance * inflation)
        shape = 4 / np.maximum(self.skewness * np.sign(self.excess), 1e-3) ** 2
        tail = np.maximum(special.gammaincc(shape, shape + size * np.sqrt(shape)), special.ndtr(-size))
        return np.asarray(np.minimum(2 * tail, 1))


@dataclass(frozen=True)
class Evidence:
    """The observed counts beside counts drawn from the fit. Arrays end in (copies, rows)."""

    fitted: Fitted
    linear: Linearised
    draws: ConditionalDraws
    mean: FloatArray
    variance: FloatArray
    skewness: FloatArray
    simulated: FloatArray
    observed_rows: FloatArray  # log-likelihoods, then scores
    simulated_rows: FloatArray  # and second derivatives

    @classmethod
    def gather(cls, fitted: Fitted, linear: Linearised, rng: np.random.Generator) -> "Evidence":
        likelihood, rows = fitted.likelihood, linear.predictors.shape[1]
        copies = min(-(-_DRAWN_ROWS // rows), _MOST_COPIES)
        draws = conditional_draws(linear, copies, rng)
        # Without random effects the copies differ only in their simulated counts.
        distinct = slice(None if linear.latent else rows)
        counts, predictors = draws.counts.take(distinct), draws.predictors[:, distinct].copy()
        observed = likelihood.on(counts)(predictors, 1)
        mean, variance = likelihood.moments(counts.trials, predictors)
        predictors[0] -= _STEP
        lower = likelihood.moments(counts.trials, predictors)
        # In an exponential family the third cumulant is V dV/dm. In others any value would keep tests valid.
        skewness = np.nan_to_num(
            (variance - lower.variance) / (mean - lower.mean) / np.sqrt(variance), posinf=0, neginf=0
        )
        simulated = likelihood.draw(rng, draws.counts.trials, draws.predictors)
        derivatives = likelihood.on(Counts(simulated, draws.counts.trials))(draws.predictors, 2)
        arrays = mean, variance, skewness, simulated, observed, np.nan_to_num(derivatives, posinf=0, neginf=0)
        return cls(fitted, linear, draws, *(own.reshape(*own.shape[:-1], -1, rows) for own in arrays))

    @property
    def counts(self) -> Counts:
        return self.linear.model.counts

    @cached_property
    def informative(self) -> FloatArray:
        """1 where a count has more to it than its mean, as a single trial has not."""
        several = (self.counts.trials > 1) | (not self.fitted.likelihood.family.bounded)
        return np.asarray(several & (self.variance.mean(axis=0) > _LEAST_VARIANCE), float)

    @cached_property
    def spread(self) -> Terms:
        """The squared Pearson residual, less 1 and its regression on the residual itself."""

        def terms(successes: FloatArray) -> FloatArray:
            pearson = (successes - self.mean) / np.sqrt(self.variance)
            own = pearson * (pearson - self.skewness) - 1
            return np.where(self.variance > _LEAST_VARIANCE, own, 0) * self.informative

        return Terms(terms(self.counts.successes), terms(self.simulated))

    def at_value(self, value: FloatArray) -> tuple[Terms, FloatArray]:
        """Whether each count has this value, less the chance that it would; and that chance."""
        copies, rows = self.mean.shape
        counts = Counts(np.tile(value, copies), np.tile(self.counts.trials, copies))
        logliks = self.fitted.likelihood.on(counts)(self.draws.predictors[:, : copies * rows].copy(), 0)[0]
        chance = np.exp(np.minimum(logliks, 0)).reshape(copies, rows)
        variance = chance * (1 - chance) * self.informative
        observed, simulated = (
            ((own == value) - chance) * self.informative for own in (self.counts.successes, self.simulated)
        )
        cumulants = variance.mean(axis=0), (variance * (1 - 2 * chance)).mean(axis=0)
        return Terms(observed, simulated, cumulants), chance.mean(axis=0)

    @cached_property
    def leverages(self) -> FloatArray:
        """The degrees of freedom that the coefficients take from each row's squared residual."""
        return np.asarray((self._overfit * self.spread.simulated).mean(axis=0))

    @cached_property
    def _overfit(self) -> FloatArray:
        """q = ½ Var(η̂) (ℓ'² + ℓ''), for the mean's predictor η. Fitting it lowers any term g by E[gq]."""
        rows, second = self.simulated_rows, packed_index(len(self.linear.predictors), 2)
        return np.asarray(self.linear.variances / 2 * (rows[1] ** 2 + rows[second[0, 0]]))

    @cached_property
    def fitted_out(self) -> "Nuisance":
        """For sums that are judged as they stand."""
        count = len(self.linear.predictors)
        scores = zip(self.observed_rows[1 : 1 + count], self.simulated_rows[1 : 1 + count], strict=True)
        columns = [own.columns for own in self.linear.model.predictors]
        return Nuisance([Terms(*own) for own in scores], columns, self.counts.frequencies, self._overfit)

    @cached_property
    def spread_out(self) -> "Nuisance":
        """For sums that are judged beside the overall spread, whether or not the model has that right."""
        own, ones = self.fitted_out, np.ones((1, len(self.counts)))
        return Nuisance([*own.terms, self.spread], [*own.columns, ones], own.frequencies, own.overfit)


@dataclass(frozen=True)
class Nuisance:
    """Sums that others are cleared of: each of the terms, weighted by each of its columns."""

    terms: list[Terms]
    columns: list[FloatArray]
    frequencies: FloatArray
    overfit: FloatArray

    def _expect(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return np.asarray(np.einsum("ki,ki->i", first, second) * self.frequencies / len(first))

    def _covariances(self, simulated: FloatArray, weights: FloatArray | sparse.csr_array) -> FloatArray:
        """With sums of other terms under weights (rows, sums)."""
        pairs = zip(self.terms, self.columns, strict=True)
        return np.vstack(
            [columns * self._expect(own.simulated, simulated) @ weights for own, columns in pairs]
        )

    def _excess(self, terms: Terms) -> FloatArray:
        return np.asarray(terms.observed * self.frequencies + self._expect(terms.simulated, self.overfit))

    @cached_property
    def _precision(self) -> FloatArray:
        pairs = zip(self.terms, self.columns, strict=True)
        return pseudo_inverse(
            np.hstack([self._covariances(own.simulated, columns.T) for own, columns in pairs])
        )

    @cached_property
    def _totals(self) -> FloatArray:
        pairs = zip(self.terms, self.columns, strict=True)
        return np.hstack([self._excess(own) @ columns.T for own, columns in pairs])

    def sums(self, terms: Terms, weights: FloatArray | sparse.csr_array | None = None) -> Sums:
        """A sum for each column of `weights`; by default the plain one."""
        weights = np.ones((len(self.frequencies), 1)) if weights is None else weights
        covariances = self._covariances(terms.simulated, weights)
        slopes = self._precision @ covariances
        by_copy = self._excess(terms) @ weights - self._totals @ slopes
        second, third = (self._expect(terms.simulated, own) for own in (terms.simulated, terms.simulated**2))
        explained = (slopes * covariances).sum(axis=0) / np.maximum(second @ weights**2, 1e-300)
        if terms.cumulants:
            second, third = (own * self.frequencies for own in terms.cumulants)
        whole = np.maximum(second @ weights**2, 1e-100)
        variance = whole * np.maximum(1 - explained, _LEAST_SHARE_LEFT)
        # Averaging over draws of the random effects removes the variance between them. Allow for its error.
        between = by_copy.var(axis=0) * max(1 - 2 / np.sqrt(len(by_copy)), 0)
        variance = np.maximum(variance - between, _LEAST_SHARE_KNOWN * variance)
        varies = whole > (0 if terms.cumulants else 1e-3)
        return Sums(by_copy.mean(axis=0), np.where(varies, variance, np.nan), third @ weights**3 / whole**1.5)
