"""Learn what the outcomes share from a bounded sample of them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.many.method.fits import Hypothesis, OutcomeBatch
from outof.many.method.mixed import MixedModel
from outof.many.method.moderated import Estimates, Shared, weigh
from outof.many.method.prior import (
    LEAST_SHARE,
    VariancePrior,
    bias_of_log,
    df_of_log,
    learn_variances,
    variance_of_log,
)
from outof.many.method.spread import Residuals, learn_spread

MOST_LEARNT_FROM = 2000  # outcomes; more would hardly change the priors
_LEAST_DF = 0.5  # an outcome with fewer shows nothing of its variance

Arrays = tuple[FloatArray, ...]  # each with a row an outcome
ForEach = Callable[[Callable[[OutcomeBatch], Arrays]], Arrays]  # runs the work on the sample, in batches


def sample_positions(outcomes: int) -> IntArray:
    """The same outcomes on every run, and in no pattern that a table's order could share."""
    return np.sort(np.random.default_rng(0).choice(outcomes, min(outcomes, MOST_LEARNT_FROM), replace=False))


def learn_shared(
    hypothesis: Hypothesis,
    batch: OutcomeBatch,
    for_each: ForEach,
    *,
    groups: IntArray | None,
    mixed: MixedModel | None,
    binomial_floor: bool,
) -> Shared:
    """`groups` are those of independent samples, whose variances may differ."""
    shared = Shared(VariancePrior.vague(), None, mixed, binomial_floor=False)
    if not len(batch):
        return shared

    def survey(some: OutcomeBatch) -> Arrays:
        estimates = Estimates.of(hypothesis, some, shared)
        held = estimates.null_fit()
        evidence = weigh(hypothesis, held, shared, estimates.evidence.moderation)
        spread = Residuals.of(some, estimates.evidence.regression) if groups is not None else ()
        df = np.where(np.isnan(held.theta), 0, evidence.residual_df)
        return evidence.nodes.squares, df, evidence.regression.sampling, evidence.log_likelihoods, *spread

    squares, df, sampling, log_likelihoods, *residuals = for_each(survey)
    used = df >= _LEAST_DF
    if not used.any():
        return shared
    variance, df, x = squares[used] / df[used, None], df[used], np.log(sampling[used])
    if mixed:
        mixed = mixed.learn(x, log_likelihoods[used])
        variance, df = _over_nodes(variance, df, sampling[used], log_likelihoods[used] + mixed.log_prior(x))
    prior = learn_variances(
        batch.take(used), variance.ravel(), df, sampling[used], binomial_floor=binomial_floor
    )
    if not mixed:
        spread = None if groups is None else learn_spread(groups, Residuals(*residuals))
        return Shared(prior, spread, None, binomial_floor)
    shared = Shared(prior, None, mixed.closer(x), binomial_floor)
    assert shared.mixed
    return replace(shared, mixed=shared.mixed.learn(x, for_each(survey)[3][used]))


def _over_nodes(
    variances: FloatArray, df: FloatArray, sampling: FloatArray, log_masses: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The residual variance, with degrees of freedom that allow for not knowing the random terms' part."""
    masses, logs = special.softmax(log_masses, axis=1), np.log(variances + LEAST_SHARE * sampling[:, None])
    centre = (masses * logs).sum(axis=1)
    effective = df_of_log(variance_of_log(df) + (masses * (logs - centre[:, None]) ** 2).sum(axis=1))
    return np.exp(centre - bias_of_log(df) + bias_of_log(effective)), effective
