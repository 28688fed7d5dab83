"""Posterior predictive checks (Gelman, Meng and Stern, 1996).

At each draw of the parameters, a discrepancy is measured in the data and in counts drawn from the model. The
p-value is twice the chance that the drawn counts are at least as far out on the same side.
"""

import numpy as np
from scipy.special import ndtr

from outof.arrays import FloatArray
from outof.diagnostics import sentences
from outof.diagnostics.checks import Checked
from outof.diagnostics.residuals import quantile_residuals
from outof.diagnostics.verdict import Verdict, smallest
from outof.inference.linearised import membership
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.draws import draw
from outof.posterior.replicates import Replicates
from outof.posterior.reported import ReportedQuantities

_TINY = 1e-12  # a variance or a sum of squares that is zero


def check_posterior(reported: ReportedQuantities, rng: np.random.Generator) -> Checked:
    bayesian, verdicts = reported.bayesian, {}
    if reported.joint.roughness:
        verdicts["convergence"] = Verdict(
            "The integration is rough, so no check can be trusted.", caution=True
        )
    of_spread = ["dispersion", "dispersion_by_group", "zeros", "full_counts"]
    if (bayesian.model.counts.trials == 1).all():
        verdicts |= dict.fromkeys(of_spread, sentences.NO_SPREAD)
    else:
        replicates = Replicates.of(reported.joint, rng)
        found = (
            *_spread(bayesian, replicates),
            _at_end(bayesian, replicates, "0"),
            _at_end(bayesian, replicates, "n"),
        )
        verdicts |= zip(of_spread, found, strict=True)
    verdicts["outliers"] = _outliers(reported)
    predictors = draw(reported.joint, 1, rng).predictors()
    return Checked(
        verdicts, predictors, quantile_residuals(bayesian.likelihood, bayesian.design.counts, predictors, rng)
    )


def _p_value(excess: FloatArray) -> float:
    """From the data's discrepancy less the drawn counts', at each draw. Past them the tail is normal."""
    if tail := min((excess >= 0).mean(), (excess <= 0).mean()):
        return float(min(2 * tail, 1))
    return float(min(1 / len(excess), 2 * ndtr(-abs(excess.mean()) / max(excess.std(), _TINY))))


def _spread(bayesian: BayesianModel, replicates: Replicates) -> tuple[Verdict, Verdict]:
    """By the logarithm of Pearson's χ²: overall, and in each level beside the whole."""
    observed, likelihood = replicates.observed, bayesian.likelihood
    moments = likelihood.moments(np.tile(observed.trials, len(replicates.counts)), replicates.predictors)
    mean, variance = np.reshape(moments, (2, *replicates.counts.shape))
    seen, drawn = (
        observed.frequencies * (counts - mean) ** 2 / np.maximum(variance, _TINY)
        for counts in (observed.successes, replicates.counts)
    )
    in_all = np.log((seen.sum(axis=1) + _TINY) / (drawn.sum(axis=1) + _TINY))
    overall = float(np.exp(np.median(in_all)))
    whole = sentences.of_dispersion(likelihood, overall, _p_value(in_all), "intervals are too narrow")
    found = []
    for name, (term, codes, levels) in sentences.groupings(bayesian.design).items():
        members = membership(codes[replicates.rows], len(levels))
        in_levels = np.log((seen @ members + _TINY) / (drawn @ members + _TINY)).T
        for code in np.flatnonzero(observed.frequencies @ members >= sentences.FEWEST_ROWS):
            ratio = float(np.exp(np.median(in_levels[code])))
            found.append((_p_value(in_levels[code] - in_all), f"{name} = {levels[code]}", term, ratio))
    if not found:
        return whole, sentences.NO_GROUPS
    best, p_value = smallest(np.array([each[0] for each in found]))
    return whole, sentences.of_group(likelihood, *found[best][1:], overall, p_value)


def _at_end(bayesian: BayesianModel, replicates: Replicates, end: str) -> Verdict:
    counts = replicates.observed
    if np.isnan(value := counts.trials if end == "n" else 0.0).any():
        return sentences.NO_UPPER_END
    observed, drawn = ((each == value) @ counts.frequencies for each in (counts.successes, replicates.counts))
    p_value = _p_value(observed - drawn)
    return sentences.of_end(
        bayesian.likelihood, end, observed, drawn.mean(), p_value, observed > drawn.mean()
    )


def _outliers(reported: ReportedQuantities) -> Verdict:
    """Each count's tail probability given the other rows, with Bonferroni's allowance for their number."""
    criteria, rows = reported.criteria, np.flatnonzero(np.isfinite(reported.criteria.log_cpo))
    own, below = np.exp(criteria.log_cpo[rows]), criteria.pit[rows]
    tails = np.minimum(np.maximum(below, own), 1 - below + own)
    return sentences.of_outliers(reported.bayesian.design, rows, 2 * reported.bayesian.weights.sum() * tails)
