"""Groups that differ in how much their samples vary: an allowance for that, and a test of it.

The allowance is that of Welch (1947), and of Box (1954) for a joint test, with each group's log variance
shrunk towards what the whole table shows. The test is that of Brown and Forsythe (1974).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.many.method.fits import Hypothesis, OutcomeBatch, Regression, ScoreFit, regress
from outof.many.method.prior import LEAST_SHARE, bias_of_log, variance_of_log

_LEAST_DF = 8  # residual; fewer cannot tell the groups' variances apart
_LEAST_GROUP_DF = 0.5
_MOST_SPARSITY = 0.2  # among zeros, a low mean looks like a low variance
_CHANCE_F = 2.0  # a difference between the groups is believed as far as its F ratio exceeds this
_CHANCE_SCATTER = 1.0  # likewise for differences between the outcomes, in standard errors
_KURTOSIS_RANGE = (2.0, 9.0)
_LEAST_SAMPLE_DF = 0.01  # a sample with less is fitted exactly
_TINY = 1e-12


class Residuals(NamedTuple):
    """Of the full fit, in units of their pooled standard deviation."""

    values: FloatArray
    df: FloatArray  # what each sample gives of the residual degrees of freedom; 0 if it is missing
    sampling: FloatArray  # the binomial variance
    sparsity: FloatArray  # see `OutcomeBatch`

    @classmethod
    def of(cls, batch: OutcomeBatch, full: Regression) -> "Residuals":
        variance, df = full.variance + LEAST_SHARE * full.sampling, batch.present - full.leverages
        values = full.residuals * np.sqrt(full.weights / variance[:, None])
        return cls(values, np.where(df > _LEAST_SAMPLE_DF, df, 0), full.sampling / variance, batch.sparsity)

    def standardised(self) -> FloatArray:
        return np.asarray(self.values / np.sqrt(np.where(self.df > 0, self.df, np.inf)))

    def log_variances(
        self, members: FloatArray, df_scale: float
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For each outcome and group: the log variance, its variance, and the degrees of freedom."""
        df = self.df @ members + _TINY
        variances = self.values**2 @ members / np.maximum(df, _LEAST_GROUP_DF)
        effective = np.maximum(df * df_scale, _LEAST_GROUP_DF)
        logs = np.log(variances + LEAST_SHARE * self.sampling[:, None]) - bias_of_log(effective)
        return logs, np.where(df < _LEAST_GROUP_DF, 1 / _TINY, variance_of_log(effective)), df


@dataclass(frozen=True)
class GroupSpread:
    members: FloatArray  # (samples, groups)
    logs: FloatArray  # each group's log variance, relative to the others', in the table as a whole
    doubt: FloatArray  # the variance of those
    scatter: float  # the variance of an outcome's log variances about them
    df_scale: float  # what a degree of freedom is worth for a variance, given the table's kurtosis

    def allowance(self, batch: OutcomeBatch, full: Regression, n_tested: int) -> FloatArray:
        """For each outcome: the factor on the statistic's variance, the variance of that factor's logarithm,
        and the factor on the numerator's degrees of freedom.
        """
        residuals = Residuals.of(batch, full)
        logs, noise, df = residuals.log_variances(self.members, self.df_scale)
        trust = self.scatter / (self.scatter + noise)
        departures = _centred(logs - self.logs, 1 / (self.scatter + noise))
        variances, doubts = np.exp(self.logs + trust * departures), self.doubt + trust * noise
        tested = full.basis[:, -n_tested:]
        loaded = tested * full.weights[:, None]
        in_test, in_pool = np.einsum("oqs,oqs->os", tested, loaded) @ self.members + _TINY, df
        expected = [(part * variances).sum(axis=1) / part.sum(axis=1) for part in (in_test, in_pool)]
        gaps = _shares(in_test * variances) - _shares(in_pool * variances)
        evenness = np.ones(len(df))
        if n_tested > 1:
            covariance = (loaded * (variances @ self.members.T)[:, None]) @ tested.mT
            evenness = np.einsum("oqq->o", covariance) ** 2 / (
                n_tested * (covariance**2).sum(axis=(1, 2)) + _TINY
            )
        found = np.column_stack([expected[0] / expected[1], (gaps**2 * doubts).sum(axis=1), evenness])
        return np.where(residuals.sparsity[:, None] <= _MOST_SPARSITY, found, [1.0, 0.0, 1.0])


def learn_spread(groups: IntArray, residuals: Residuals) -> GroupSpread | None:
    """None if the outcomes cannot show it."""
    members = np.eye(groups.max() + 1)[groups]
    used = (residuals.sparsity <= _MOST_SPARSITY) & (residuals.df.sum(axis=1).round() >= _LEAST_DF)
    used &= residuals.values.any(axis=1)
    if members.shape[1] < 2 or not used.any():
        return None
    residuals = Residuals(*(part[used] for part in residuals))
    standard, present = residuals.standardised(), residuals.df > 0
    fourth, second = ((standard**power).sum() / present.sum() for power in (4, 2))
    kurtosis = fourth / second**2 * (1 + 2 / residuals.df.sum(axis=1).mean())  # as if the sd were known
    df_scale = 2 / (np.clip(kurtosis, *_KURTOSIS_RANGE) - 1)
    logs, noise, _ = residuals.log_variances(members, df_scale)
    table = (_centred(logs, 1 / noise) / noise).sum(axis=0) / (1 / noise).sum(axis=0)
    # Outcomes are correlated, so the samples are the replicates for a difference that they share.
    counts = present.sum(axis=0)
    sizes = np.abs(standard).sum(axis=0) / np.maximum(counts, 1)
    ratio = max(_one_way(sizes[None], (counts > 0)[None], members)[0][0], _TINY)
    belief = max(1 - _CHANCE_F / ratio, 0.0)
    departures = _centred(logs - belief * table, 1 / noise)
    df = (members.shape[1] - 1) * len(logs)
    excess = (departures**2 / noise).sum() - df - _CHANCE_SCATTER * np.sqrt(2 * df)
    weight = ((1 - _shares(1 / noise)) / noise).sum()
    return GroupSpread(
        members, belief * table, belief * table**2 / ratio, max(excess / weight, 0.0), df_scale
    )


def compare_variability(
    groups: IntArray, hypothesis: Hypothesis, batch: OutcomeBatch, fitted: ScoreFit
) -> tuple[FloatArray, FloatArray]:
    """The log of the most variable group's variance over the least's (with two: second over first), and p."""
    full = regress(hypothesis, len(hypothesis.design.columns), batch, fitted, robust=False)
    members, residuals = np.eye(groups.max() + 1)[groups], Residuals.of(batch, full)
    standard, present = residuals.standardised(), residuals.df > 0
    deviations = np.empty(standard.shape)
    for inside in members.T > 0:
        ordered = np.sort(np.where(present, standard, np.inf)[:, inside], axis=1)
        count = present[:, inside].sum(axis=1, keepdims=True)
        middle = np.take_along_axis(ordered, np.hstack([(count - 1) // 2, count // 2]), 1).mean(axis=1)
        deviations[:, inside] = np.abs(standard[:, inside] - np.nan_to_num(middle, posinf=0)[:, None])
    ratio, df = _one_way(deviations, present, members)
    # The estimate compares the same mean deviations as the test does, so that the two agree.
    means = (deviations * present) @ members / np.maximum(present @ members, 1)
    logs = np.log(means**2 + LEAST_SHARE * residuals.sampling[:, None])
    estimate = logs[:, 1] - logs[:, 0] if members.shape[1] == 2 else np.ptp(logs, axis=1)
    successes, trials = batch.successes @ members, batch.trials @ members
    seen = ((successes > 0) & (successes < trials)).all(axis=1) & (df > 0)
    p_value = special.fdtrc(members.shape[1] - 1, df, ratio)
    return np.where(seen, estimate, np.nan), np.where(seen, p_value, np.nan)


def _shares(values: FloatArray) -> FloatArray:
    return np.asarray(values / values.sum(axis=1, keepdims=True))


def _centred(values: FloatArray, weights: FloatArray) -> FloatArray:
    return np.asarray(values - (values * _shares(weights)).sum(axis=1, keepdims=True))


def _one_way(values: FloatArray, present: BoolArray, members: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For each row, the F ratio between the groups and its residual degrees of freedom."""
    counts = present @ members + _TINY
    means = (values * present) @ members / counts
    df = present.sum(axis=1) - members.shape[1]
    within = ((values - means @ members.T) ** 2 * present).sum(axis=1) / np.maximum(df, 1)
    between = (counts * _centred(means, counts) ** 2).sum(axis=1) / (members.shape[1] - 1)
    return between / (within + _TINY * between + _TINY**2), df
