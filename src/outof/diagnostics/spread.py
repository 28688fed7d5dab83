"""Whether the counts vary as the model says: overall, by group, along the mean and n, and at the ends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.diagnostics.moments import Evidence
from outof.diagnostics.verdict import LEVEL, Verdict, smallest
from outof.families import MEAN
from outof.inference.fitted import Fitted
from outof.inference.linearised import membership

_MOST_LEVELS = 50  # of a factor whose levels are compared; each is a test to allow for
_LEAST_DF = 0.5  # with less, the fit has used up the residuals
_TIED_DIGITS = 8  # fitted means that agree so far share a rank
_FEWEST_ROWS = 5  # in a level
_FEWEST_DRAWS = 400  # in a level, to know its variance
_NO_SPREAD = Verdict("The counts have no spread to judge beyond their means, as with one trial a row.")


def _row_df(evidence: Evidence) -> FloatArray:
    """What each row has left to show the spread with."""
    left = evidence.spread_weights.mean(axis=0) - evidence.leverages
    return np.asarray(evidence.counts.frequencies * left)


def variance_ratio(evidence: Evidence) -> float:
    """Observed over expected variance, about Pearson's χ²/df; NaN with nothing to estimate it from."""
    df = _row_df(evidence).sum()
    excess = evidence.counts.frequencies @ (evidence.spread.observed.mean(axis=0) + evidence.leverages)
    spare = evidence.fitted.n_obs - len(evidence.linear.columns)
    return float(max(1 + excess / df, 0)) if df > _LEAST_DF and spare > 0 else np.nan


def _inflation(evidence: Evidence) -> float:
    """Overdispersion also inflates the variance of a squared residual, and should be blamed only once."""
    return float(np.fmax(variance_ratio(evidence), 1) ** 2)


def _overall(evidence: Evidence) -> tuple[float, float]:
    """The variance ratio that is tested, and its p-value.

    Maximum likelihood understates a dispersion, which raises Pearson's ratio. This one is cleared of that.
    """
    sums = evidence.given_coefficients.sums(evidence.spread)
    return float(max(1 + sums.excess[0] / _row_df(evidence).sum(), 0)), float(sums.p_values()[0])


def dispersion(evidence: Evidence) -> Verdict:
    """Whether the counts vary more or less than the model expects, overall."""
    ratio, p_value = _overall(evidence)
    if np.isnan(variance_ratio(evidence)) or np.isnan(p_value):
        return _NO_SPREAD
    found = f"The counts vary {ratio:.2f} times as much as the model expects"
    if p_value >= LEVEL:
        return Verdict(f"{found}, which is within chance.", ratio, p_value)
    likelihood = evidence.fitted.likelihood
    if ratio < 1:
        is_allowed = likelihood.dispersion and likelihood.dispersion.allows_underdispersion
        remedy = "Look for counts that were copied or capped." if is_allowed else 'Use family="cmb".'
        return Verdict(f"{found}, so its intervals are too wide. {remedy}", ratio, p_value)
    remedy = 'Use family="betabinomial", or add' if likelihood.family.name != "betabinomial" else "Add"
    return Verdict(
        f"{found}, so its p-values are too small. {remedy} a missing term or random effect.", ratio, p_value
    )


def _with_dispformula(fitted: Fitted, term: str) -> str:
    family = "" if fitted.likelihood.dispersion else 'family="betabinomial" or "cmb" with '
    return f"{family}{term} in the dispformula"


def _groupings(fitted: Fitted) -> dict[str, tuple[str, IntArray, list[object]]]:
    """By name, each factor and grouping: its term in a formula, its codes and its levels."""
    design = fitted.design
    found: dict[str, tuple[str, IntArray, list[object]]] = {}
    for component, part in design.parts.items():
        for name, levels in design.recipe.variables(component).fixed.items():
            if levels and 1 < len(levels) <= _MOST_LEVELS:
                codes = pd.Index(levels).get_indexer(design.frame[name])
                found.setdefault(name, (name, codes, list(levels)))
        for term in part.random:
            if 1 < len(term.levels) <= _MOST_LEVELS:
                found.setdefault(term.group, (f"(1 | {term.group})", term.codes, list(term.levels)))
    return found


class _LevelSpread(NamedTuple):
    p_value: float
    ratio: float  # of the observed variance to the expected
    level: str
    term: str  # that would model it


def _level_spreads(evidence: Evidence, overall: float) -> Iterator[_LevelSpread]:
    """A test for each level that has enough rows, of each factor and grouping."""
    frequencies, copies = evidence.counts.frequencies, len(evidence.simulated)
    for name, (term, codes, levels) in _groupings(evidence.fitted).items():
        members = membership(codes, len(levels))
        df, sums = _row_df(evidence) @ members, evidence.given_spread.sums(evidence.spread, members)
        p_values = sums.p_values(_inflation(evidence))
        enough = frequencies * evidence.informative @ members >= _FEWEST_ROWS
        enough &= (evidence.informative @ members * copies >= _FEWEST_DRAWS) & (df > _LEAST_DF)
        for code in np.flatnonzero(enough):
            ratio = max(overall + sums.excess[code] / df[code], 0)
            yield _LevelSpread(p_values[code], ratio, f"{name} = {levels[code]}", term)


def dispersion_by_group(evidence: Evidence) -> Verdict:
    """Whether the spread of any one level differs from that of the rest."""
    if np.isnan(variance_ratio(evidence)):
        return _NO_SPREAD
    overall, _ = _overall(evidence)
    found = list(_level_spreads(evidence, overall))
    best, p_value = smallest(np.array([spread.p_value for spread in found]))
    if np.isnan(p_value):
        return Verdict(
            f"The model has no factor of up to {_MOST_LEVELS} levels with {_FEWEST_ROWS} rows in one."
        )
    _, ratio, level, term = found[best]
    if p_value >= LEVEL:
        return Verdict("No group's spread stands out from the others'.", ratio, p_value)
    sentence = (
        f"Where {level}, the counts vary {ratio:.2f} times as much as the model expects, against "
        f"{overall:.2f} overall. Try {_with_dispformula(evidence.fitted, term)}."
    )
    return Verdict(sentence, ratio, p_value, labels=(level,))


def _trend(evidence: Evidence, along: FloatArray, name: str, remedy: str) -> Verdict:
    """Along mid-ranks, so that no few rows decide it. The estimate is the change from lowest to highest."""
    if np.isnan(variance_ratio(evidence)):
        return _NO_SPREAD
    weights = evidence.counts.frequencies * evidence.spread_weights.mean(axis=0)
    _, codes = np.unique(along, return_inverse=True)
    shares = np.bincount(codes, weights) / weights.sum()
    ranks = (np.cumsum(shares) - shares / 2 - 0.5)[codes]
    sums = evidence.given_spread.sums(evidence.spread, ranks[:, None])
    if np.isnan(p_value := float(sums.p_values(_inflation(evidence))[0])):
        return Verdict(f"The rows do not differ enough in {name}.")
    change = float(sums.excess[0] / (weights @ ranks**2))
    if p_value >= LEVEL:
        return Verdict(f"The spread follows {name} as the model expects.", change, p_value)
    direction = "more" if change > 0 else "less"
    return Verdict(
        f"Beside the model, counts vary {direction} where {name} is larger. {remedy}", change, p_value
    )


def spread_by_mean(evidence: Evidence) -> Verdict:
    """Along the fixed part of the mean: the random effects' estimates depend on the residuals."""
    fitted = evidence.fitted
    fixed = fitted.estimates.model.fixed(fitted.estimates.parameters)[MEAN]
    if not fitted.likelihood.family.bounded:  # its offset holds the trials
        fixed = fixed - np.nan_to_num(np.log(evidence.counts.trials))
    remedy = f"Try {_with_dispformula(fitted, 'the same terms')}."
    return _trend(evidence, fixed.round(_TIED_DIGITS), "the fitted mean", remedy)


def spread_by_trials(evidence: Evidence) -> Verdict:
    remedy = f"Try {_with_dispformula(evidence.fitted, 'log(n)')}, or see outof.compare_families."
    return _trend(evidence, np.nan_to_num(evidence.counts.trials), "n", remedy)


def zeros(evidence: Evidence) -> Verdict:
    remedy = "a term in the ziformula" if evidence.fitted.likelihood.zero_inflated else 'ziformula="~ 1"'
    advice = f"If some rows could only be 0, add {remedy}."
    return _at_end(evidence, np.zeros(len(evidence.counts)), "0", advice)


def full_counts(evidence: Evidence) -> Verdict:
    if np.isnan(evidence.counts.trials).any():
        return Verdict("The counts have no upper end.")
    remedy = 'If some rows could only be n, model the failures with ziformula="~ 1".'
    return _at_end(evidence, evidence.counts.trials, "n", remedy)


def _at_end(evidence: Evidence, value: FloatArray, name: str, remedy: str) -> Verdict:
    """Whether as many counts have this value as the model expects."""
    if np.isnan(variance_ratio(evidence)):
        return _NO_SPREAD
    indicator, chance = evidence.at_value(value)
    sums = evidence.given_coefficients.sums(indicator)
    weights = evidence.counts.frequencies * evidence.informative
    observed, expected = weights @ (evidence.counts.successes == value), weights @ chance
    p_value = float(sums.p_values(continuity=0.5)[0])
    rows = "1 count is" if observed == 1 else f"{observed:,.0f} counts are"
    found = f"{rows} {name}, where the model expects {expected:,.1f}"
    if p_value >= LEVEL:
        return Verdict(f"{found}.", observed - expected, p_value)
    if sums.excess[0] < 0:
        remedy = "If such rows were left out, put them back."
    direction = "many" if sums.excess[0] > 0 else "few"
    return Verdict(
        f"{found}: too {direction}. {remedy} Otherwise try another family.", observed - expected, p_value
    )
