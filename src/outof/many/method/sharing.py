"""Learn what the outcomes share from a bounded sample of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.many.method.fits import ByOutcome, Hypothesis, OutcomeBatch, first_guess, null_fit
from outof.many.method.mixed import MixedModel, log_likelihoods
from outof.many.method.moderated import Estimates, Moderation, Shared, weigh
from outof.many.method.prior import (
    LEAST_SHARE,
    VariancePrior,
    learn_variances,
)
from outof.many.method.spread import Residuals, learn_spread

MOST_LEARNT_FROM = 2000  # outcomes; more would hardly change the priors
_ROUNDS = 2  # of learning the random terms' prior and the residual variances', each given the other
_BIN_EDGES = (-2.0, -1.0, 0.0, 1.0, 2.0)  # in sds
_TINY = 1e-200
_LEAST_DF = 0.5  # an outcome with fewer shows nothing of its variance
_NOTHING = Shared(VariancePrior.vague(), None, None)

Arrays = tuple[FloatArray, ...]  # each with a row an outcome
ForEach = Callable[[Callable[[OutcomeBatch], Arrays]], Arrays]  # runs the work on the sample, in batches


def sample_positions(outcomes: int) -> IntArray:
    """The same outcomes on every run, and in no pattern that a table's order could share."""
    return np.sort(np.random.default_rng(0).choice(outcomes, min(outcomes, MOST_LEARNT_FROM), replace=False))


@dataclass(frozen=True)
class _Survey(ByOutcome):
    """The residuals of the sampled outcomes, with a column for each node of the random terms."""

    squares: FloatArray
    log_volume: FloatArray
    df: FloatArray
    sampling: FloatArray

    @property
    def variances(self) -> FloatArray:
        return self.squares / self.df[:, None] + LEAST_SHARE**2 * self.sampling[:, None]

    @property
    def log_likelihoods(self) -> FloatArray:
        return log_likelihoods(self.log_volume, self.variances, self.df)


@dataclass(frozen=True)
class Learner:
    hypothesis: Hypothesis
    batch: OutcomeBatch
    for_each: ForEach
    at_least_binomial: bool  # whether the prior's centre must be

    def independent(self, groups: IntArray | None) -> Shared:
        """Without random terms. `groups` are those whose variances may differ."""
        survey, batch = self._survey(None)
        if not len(batch):
            return _NOTHING
        prior = self._variances(batch, survey, survey.variances, np.ones(survey.squares.shape))
        if groups is None:
            return Shared(prior, None, None)

        def residuals(some: OutcomeBatch) -> Arrays:
            return Residuals.of(some, Estimates.of(self.hypothesis, some, _NOTHING).evidence.regression)

        return Shared(prior, learn_spread(groups, Residuals(*self.for_each(residuals))), None)

    def with_random_terms(self, mixed: MixedModel) -> Shared:
        survey, batch = self._survey(mixed)
        if not len(batch):
            return replace(_NOTHING, mixed=mixed)
        x = np.log(survey.sampling)
        mixed = mixed.learn(x, survey.log_likelihoods).closer(x)
        survey, batch = self._survey(mixed)
        for _ in range(_ROUNDS):
            masses = special.softmax(survey.log_likelihoods + mixed.log_prior(x), axis=1)
            prior = self._variances(batch, survey, *_binned(survey.variances, masses))
            pooled = prior.pool(prior.lines(batch), survey.sampling, survey.squares, survey.df)
            mixed = mixed.learn(x, log_likelihoods(survey.log_volume, *pooled))
        return Shared(prior, None, mixed)

    def _survey(self, mixed: MixedModel | None) -> tuple[_Survey, OutcomeBatch]:
        """Of the outcomes that show something of their variance, under the null hypothesis."""
        hypothesis, shared = self.hypothesis, replace(_NOTHING, mixed=mixed)

        def work(some: OutcomeBatch) -> Arrays:
            held = null_fit(hypothesis, some, first_guess(hypothesis, some))
            evidence = weigh(hypothesis, some, held, shared, Moderation.plain(shared.variances.lines(some)))
            df = np.where(np.isnan(held.theta), 0, evidence.residual_df)
            return evidence.nodes.squares, evidence.nodes.log_volume, df, evidence.regression.sampling

        survey = _Survey(*(self.for_each(work) if len(self.batch) else work(self.batch)))
        used = survey.df >= _LEAST_DF
        return survey.take(used), self.batch.take(used)

    def _variances(
        self, batch: OutcomeBatch, survey: _Survey, variances: FloatArray, masses: FloatArray
    ) -> VariancePrior:
        return learn_variances(
            batch, variances, masses, survey.df, survey.sampling, at_least_binomial=self.at_least_binomial
        )


def _binned(variances: FloatArray, masses: FloatArray) -> tuple[FloatArray, FloatArray]:
    """An outcome's variances at all the nodes, gathered into a few values with their masses."""
    logs = np.log(variances)
    middle = (masses * logs).sum(axis=1, keepdims=True)
    gaps = (logs - middle) / np.sqrt((masses * (logs - middle) ** 2).sum(axis=1, keepdims=True) + _TINY)
    inside = [np.searchsorted(_BIN_EDGES, gaps) == each for each in range(len(_BIN_EDGES) + 1)]
    totals = np.column_stack([(masses * each).sum(axis=1) for each in inside])
    sums = np.column_stack([(masses * (logs - middle) * each).sum(axis=1) for each in inside])
    return np.exp(middle + sums / (totals + _TINY)), totals
