"""The moderated F test of a hypothesis, and its estimates, given what the outcomes share."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray
from outof.many.method.fits import (
    EXACT,
    ByOutcome,
    Hypothesis,
    OutcomeBatch,
    Regression,
    ScoreFit,
    Start,
    first_guess,
    fit,
    imbalance,
    regress,
)
from outof.many.method.kernels import RELIABILITY, RESIDUAL
from outof.many.method.lazy import cached_property
from outof.many.method.mixed import MixedModel, NodeFits, log_likelihoods
from outof.many.method.prior import VariancePrior
from outof.many.method.skew import shrinkage, skewness
from outof.many.method.spread import GroupSpread

_SLIGHT_WEIGHT = 0.05  # under random terms, a sample with less adds less than a degree of freedom
_DEPTH_BIAS = 0.5  # about what log-normal shares give; see `_depth_inflation`
_LEAST_TAIL = 1e-150  # keeps a t value finite
_NO_GROUPINGS = np.empty((0, 0), np.intp)


@dataclass(frozen=True)
class Shared:
    """What is learnt from all the outcomes together."""

    variances: VariancePrior
    spread: GroupSpread | None
    mixed: MixedModel | None


@dataclass(frozen=True)
class Moderation(ByOutcome):
    """What each outcome's test takes from the others."""

    lines: FloatArray  # see `VariancePrior.lines`
    allowance: FloatArray  # see `GroupSpread.allowance`

    @classmethod
    def plain(cls, lines: FloatArray) -> "Moderation":
        """For groups that vary alike."""
        return cls(lines, np.tile([1.0, 0.0, 1.0], (len(lines), 1)))

    def inflated(self, factors: FloatArray) -> "Moderation":
        return replace(
            self, allowance=self.allowance * np.column_stack([factors, np.ones((len(factors), 2))])
        )


@dataclass(frozen=True)
class Evidence:
    """A regression with its variance moderated, at each node of the random terms (one, if there are none)."""

    regression: Regression
    shared: Shared
    moderation: Moderation
    n_tested: int
    sparsity: FloatArray  # see `OutcomeBatch`

    @cached_property
    def nodes(self) -> NodeFits:
        regression = self.regression
        if self.shared.mixed:
            return self.shared.mixed.fit(regression)
        squares, coordinates = (regression.variance * regression.df)[:, None], regression.coordinates[:, None]
        return NodeFits(0 * squares, squares, coordinates, np.ones(coordinates.shape), coordinates)

    @cached_property
    def residual_df(self) -> FloatArray:
        regression = self.regression
        if not self.shared.mixed:
            return regression.df
        say = np.minimum(regression.weights / _SLIGHT_WEIGHT, 1)
        return np.asarray(np.maximum((say * (1 - regression.leverages)).sum(axis=1), 0))

    @cached_property
    def _pooled(self) -> tuple[FloatArray, FloatArray]:
        """The variance at each node, and its degrees of freedom."""
        prior, sampling = self.shared.variances, self.regression.sampling
        return prior.pool(self.moderation.lines, sampling, self.nodes.squares, self.residual_df)

    @property
    def variances(self) -> FloatArray:
        return self._pooled[0]

    @cached_property
    def df(self) -> FloatArray:
        return np.asarray(1 / (1 / self._pooled[1] + self.moderation.allowance[:, 1] / 2))

    @cached_property
    def masses(self) -> FloatArray:
        """The posterior probability of each node."""
        if not self.shared.mixed:
            return np.ones((len(self.df), 1))
        prior = self.shared.mixed.log_prior(np.log(self.regression.sampling))
        return np.asarray(
            special.softmax(log_likelihoods(self.nodes.log_volume, *self._pooled) + prior, axis=1)
        )

    def average(self, values: FloatArray) -> FloatArray:
        """Over the nodes, which are the second axis."""
        return np.asarray(np.einsum("on,on...->o...", self.masses, values))

    @cached_property
    def _ratios(self) -> FloatArray:
        """The tested coordinates over their standard errors, less what skew accounts for."""
        errors = np.sqrt(self.variances * self.moderation.allowance[:, :1])
        ratios = self.nodes.coordinates[..., -self.n_tested :] / errors[..., None]
        groupings = self.shared.mixed.groupings if self.shared.mixed else _NO_GROUPINGS
        skew = skewness(self.regression, self.n_tested, self.sparsity, groupings)
        squares = np.einsum("onq,onq->on", ratios, ratios)
        return ratios * shrinkage(squares, self.n_tested, self.df[:, None], skew[:, None])[..., None]

    @cached_property
    def informed(self) -> FloatArray:
        """How many of the tested coefficients the counts say anything of."""
        return np.asarray(self.regression.is_informed[:, -self.n_tested :].sum(axis=1), float)

    @cached_property
    def statistic(self) -> FloatArray:
        """For one tested coefficient, the t value on `df` that has its tail area."""
        ratios = self._ratios[..., 0]
        if not self.shared.mixed:
            return ratios[:, 0]
        sign = np.where(self.average(ratios) < 0, -1, 1)
        tail = self.average(special.stdtr(self.df[:, None], -sign[:, None] * ratios))
        return np.asarray(-sign * special.stdtrit(self.df, np.maximum(tail, _LEAST_TAIL)))

    @cached_property
    def p_value(self) -> FloatArray:
        count = np.where(self.informed > 0, self.informed, np.nan)
        if self.n_tested == 1:
            return np.asarray(2 * count * special.stdtr(self.df, -np.abs(self.statistic)))
        ratios = (self._ratios**2).sum(axis=2) / count[:, None]
        numerator_df = np.clip(self.n_tested * self.moderation.allowance[:, 2], 1, count)
        return self.average(special.fdtrc(numerator_df[:, None], self.df[:, None], ratios))

    @cached_property
    def coefficients(self) -> FloatArray:
        """What the regression adds to the coefficients of the fit."""
        regression = self.regression
        if not self.shared.mixed:
            return regression.coefficients
        moves = self.average(self.nodes.coefficients) - regression.coordinates
        return np.asarray(
            regression.coefficients + np.einsum("ob,obc->oc", moves, regression.basis_coefficients)
        )

    @cached_property
    def error(self) -> FloatArray:
        """The standard error of the tested coefficients; if there are several, their root mean square."""
        tested = slice(-self.n_tested, None)
        variances = self.average(self.variances[..., None] / self.nodes.precisions[..., tested])
        loadings = (self.regression.basis_coefficients[:, tested, tested] ** 2).mean(axis=2)
        return np.asarray(np.sqrt((variances * loadings).sum(axis=1) * self.moderation.allowance[:, 0]))

    @property
    def error_of_mean(self) -> FloatArray:
        """The standard error of the samples' weighted mean logit."""
        factors = self.shared.mixed.variance_of_mean if self.shared.mixed else 1.0
        return np.asarray(
            np.sqrt(self.average(self.variances * factors) / self.regression.weights.sum(axis=1))
        )

    @property
    def random_sds(self) -> FloatArray:
        assert self.shared.mixed
        return np.asarray(self.masses * np.sqrt(self.variances) @ self.shared.mixed.sds)

    @cached_property
    def direction(self) -> FloatArray:
        """How the best coefficients move with the last one."""
        last = self.regression.basis_coefficients[:, -1]
        return np.asarray(last / np.where(last[:, -1:] != 0, last[:, -1:], 1))


@dataclass(frozen=True)
class Estimates:
    """A batch's full fit, in the columns of one hypothesis."""

    hypothesis: Hypothesis
    batch: OutcomeBatch
    fit: ScoreFit
    evidence: Evidence
    guess: Start

    @classmethod
    def of(cls, hypothesis: Hypothesis, batch: OutcomeBatch, shared: Shared) -> "Estimates":
        columns = len(hypothesis.design.columns)
        guess = first_guess(hypothesis, batch)
        full = fit(hypothesis.design, columns, batch, guess, EXACT)
        return cls._from_fit(hypothesis, batch, guess, full, shared, shared.variances.lines(batch))

    @classmethod
    def _from_fit(
        cls,
        hypothesis: Hypothesis,
        batch: OutcomeBatch,
        guess: Start,
        full: ScoreFit,
        shared: Shared,
        lines: FloatArray,
    ) -> "Estimates":
        regression = regress(hypothesis, len(hypothesis.design.columns), batch, full, robust=not shared.mixed)
        moderation = Moderation.plain(lines)
        if shared.spread:
            moderation = Moderation(lines, shared.spread.allowance(batch, regression, hypothesis.n_tested))
        moderation = moderation.inflated(_depth_inflation(hypothesis, batch, full, regression))
        evidence = Evidence(regression, shared, moderation, hypothesis.n_tested, batch.sparsity)
        return cls(hypothesis, batch, full, evidence, guess)

    def under(self, hypothesis: Hypothesis) -> "Estimates":
        """The same fit, in the columns of another hypothesis."""
        if hypothesis is self.hypothesis:
            return self
        old, new = self.hypothesis.design.matrix, hypothesis.design.matrix
        rotation = old.T @ new / len(old)
        guess = replace(self.guess, coefficients=self.guess.coefficients @ rotation)
        full = replace(self.fit, coefficients=self.fit.coefficients @ rotation)
        return self._from_fit(
            hypothesis, self.batch, guess, full, self.evidence.shared, self.evidence.moderation.lines
        )

    @cached_property
    def coefficients(self) -> FloatArray:
        """Large but finite where they ought to be infinite."""
        return self.fit.coefficients + self.evidence.coefficients

    @property
    def marginal_residuals(self) -> FloatArray:
        """Of the scores, with the blocks' effects left in."""
        if len(self.hypothesis.design.blocks):
            return self.fit.scores[:, RESIDUAL]
        return self.evidence.regression.residuals

    @property
    def tested(self) -> FloatArray:
        return self.coefficients[:, self.hypothesis.n_null :]

    @property
    def is_finite(self) -> BoolArray:
        return np.asarray(self.evidence.informed == self.hypothesis.n_tested)


def _depth_inflation(
    hypothesis: Hypothesis, batch: OutcomeBatch, full: ScoreFit, regression: Regression
) -> FloatArray:
    """A factor on the statistic's variance, for a bias that no number of samples would average away.

    Unless the shares follow a beta distribution, a score's mean drifts with log n. That is worst where the
    counts are very variable and the binomial part of their variance is about a half.
    """
    reliability = batch.average(full.scores[:, RELIABILITY])
    slopes = _DEPTH_BIAS**2 * reliability * (1 - reliability) * special.expit(np.nan_to_num(full.theta)) ** 2
    squares = slopes * imbalance(hypothesis, batch, batch.log_trials) / hypothesis.n_tested
    return np.asarray(1 + squares / np.maximum(regression.variance, regression.sampling))


def weigh(
    hypothesis: Hypothesis, batch: OutcomeBatch, held: ScoreFit, shared: Shared, moderation: Moderation
) -> Evidence:
    """The evidence against a fit in which the tested coefficients were held."""
    regression = regress(hypothesis, hypothesis.n_null, batch, held, robust=not shared.mixed)
    return Evidence(regression, shared, moderation, hypothesis.n_tested, batch.sparsity)
