"""Whether the counts vary as the model says: overall, by group, along the mean and n, and at the ends."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.diagnostics.moments import Evidence
from outof.diagnostics.verdict import LEVEL, Verdict, smallest
from outof.inference.fitted import Fitted
from outof.inference.linearised import membership

_MOST_LEVELS = 50
_FEWEST_ROWS = 5  # in a level
_FEWEST_DRAWS = 400  # in a level, to know its variance
_NO_SPREAD = Verdict("The counts have no spread to judge beyond their means, as with one trial a row.")


def variance_ratio(evidence: Evidence) -> float:
    """Observed over expected variance, about Pearson's χ²/df; NaN with nothing to estimate it from."""
    df = evidence.counts.frequencies @ (evidence.informative - evidence.leverages)
    excess = evidence.counts.frequencies @ (evidence.spread.observed.mean(axis=0) + evidence.leverages)
    spare = evidence.fitted.n_obs - len(evidence.linear.columns)
    return float(max(1 + excess / df, 0)) if df > 0.5 and spare > 0 else np.nan


def _inflation(evidence: Evidence) -> float:
    """Overdispersion also inflates the variance of a squared residual, and should be blamed only once."""
    return float(np.fmax(variance_ratio(evidence), 1) ** 2)


def dispersion(evidence: Evidence) -> Verdict:
    sums, ratio = evidence.fitted_out.sums(evidence.spread), variance_ratio(evidence)
    if np.isnan(ratio + (p_value := float(sums.p_values()[0]))):
        return _NO_SPREAD
    found = f"The counts vary {ratio:.2f} times as much as the model expects"
    if p_value >= LEVEL:
        return Verdict(f"{found}, which is within chance.", ratio, p_value)
    likelihood = evidence.fitted.likelihood
    spread = likelihood.dispersion
    if sums.excess[0] < 0:
        remedy = (
            'Use family="cmb".'
            if not (spread and spread.allows_underdispersion)
            else "Look for counts that were copied or capped."
        )
        return Verdict(f"{found}, so its intervals are too wide. {remedy}", ratio, p_value)
    remedy = 'Use family="betabinomial", or add' if likelihood.family.name != "betabinomial" else "Add"
    return Verdict(
        f"{found}, so its p-values are too small. {remedy} a missing term or random effect.", ratio, p_value
    )


def _with_dispformula(fitted: Fitted, term: str) -> str:
    family = "" if fitted.likelihood.dispersion else 'family="betabinomial" or "cmb" with '
    return f"{family}{term} in the dispformula"


def _groupings(fitted: Fitted) -> Iterator[tuple[str, str, IntArray, list[object]]]:
    """Each factor and grouping: its name, its term in a formula, its codes and its levels."""
    design = fitted.design
    for component, part in design.parts.items():
        for name, levels in design.recipe.variables(component).fixed.items():
            if levels and 1 < len(levels) <= _MOST_LEVELS:
                yield name, name, pd.Index(levels).get_indexer(design.frame[name]), list(levels)
        for term in part.random:
            if 1 < len(term.levels) <= _MOST_LEVELS:
                yield term.group, f"(1 | {term.group})", term.codes, list(term.levels)


def dispersion_by_group(evidence: Evidence) -> Verdict:
    if np.isnan(overall := variance_ratio(evidence)):
        return _NO_SPREAD
    frequencies, copies, found, seen = evidence.counts.frequencies, len(evidence.simulated), [], set()
    for name, term, codes, levels in _groupings(evidence.fitted):
        if name in seen:
            continue
        seen.add(name)
        members = membership(codes, len(levels))
        df = frequencies * (evidence.informative - evidence.leverages) @ members
        excess = frequencies * (evidence.spread.observed.mean(axis=0) + evidence.leverages) @ members
        p_values = evidence.spread_out.sums(evidence.spread, members).p_values(_inflation(evidence))
        enough = frequencies * evidence.informative @ members >= _FEWEST_ROWS
        enough &= (evidence.informative @ members * copies >= _FEWEST_DRAWS) & (df > 0.5)
        found += [
            (p_values[own], max(1 + excess[own] / df[own], 0), f"{name} = {levels[own]}", term)
            for own in np.flatnonzero(enough)
        ]
    best, p_value = smallest(np.array([own[0] for own in found]))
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
    weights = evidence.counts.frequencies * evidence.informative
    (_, codes) = np.unique(along, return_inverse=True)
    shares = np.bincount(codes, weights) / weights.sum()
    ranks = (np.cumsum(shares) - shares / 2 - 0.5)[codes]
    sums = evidence.spread_out.sums(evidence.spread, ranks[:, None])
    if np.isnan(p_value := float(sums.p_values(_inflation(evidence))[0])):
        return Verdict(f"The rows do not differ enough in {name}.")
    change = float(sums.excess[0] / (weights @ ranks**2))
    if p_value >= LEVEL:
        return Verdict(f"The spread follows {name} as the model expects.", change, p_value)
    side = "more" if change > 0 else "less"
    return Verdict(f"Beside the model, counts vary {side} where {name} is larger. {remedy}", change, p_value)


def spread_by_mean(evidence: Evidence) -> Verdict:
    """Along the fixed part of the mean: the random effects' estimates depend on the residuals."""
    fitted = evidence.fitted
    fixed = evidence.linear.model.fixed(fitted.estimates.parameters)[0]
    if not fitted.likelihood.family.bounded:  # its offset holds the trials
        fixed = fixed - np.nan_to_num(np.log(evidence.counts.trials))
    remedy = f"Try {_with_dispformula(fitted, 'the same terms')}."
    return _trend(evidence, fixed.round(8), "the fitted mean", remedy)


def spread_by_trials(evidence: Evidence) -> Verdict:
    remedy = f"Try {_with_dispformula(evidence.fitted, 'log(n)')}, or see outof.compare_families."
    return _trend(evidence, np.nan_to_num(evidence.counts.trials), "n", remedy)


def zeros(evidence: Evidence) -> Verdict:
    remedy = "a term in the ziformula" if evidence.fitted.likelihood.zero_inflated else 'ziformula="~ 1"'
    return _at_end(
        evidence, np.zeros(len(evidence.counts)), "0", f"If some rows could only be 0, add {remedy}."
    )


def full_counts(evidence: Evidence) -> Verdict:
    if np.isnan(evidence.counts.trials).any():
        return Verdict("The counts have no upper end.")
    remedy = 'If some rows could only be n, model the failures with ziformula="~ 1".'
    return _at_end(evidence, evidence.counts.trials, "n", remedy)


def _at_end(evidence: Evidence, value: FloatArray, name: str, remedy: str) -> Verdict:
    if np.isnan(variance_ratio(evidence)):
        return _NO_SPREAD
    terms, chance = evidence.at_value(value)
    sums, weights = evidence.fitted_out.sums(terms), evidence.counts.frequencies * evidence.informative
    observed, expected = weights @ (evidence.counts.successes == value), weights @ chance
    p_value = float(sums.p_values(continuity=0.5)[0])
    rows = "1 count is" if observed == 1 else f"{observed:,.0f} counts are"
    found = f"{rows} {name}, where the model expects {expected:,.1f}"
    if p_value >= LEVEL:
        return Verdict(f"{found}.", observed - expected, p_value)
    if sums.excess[0] < 0:
        remedy = "If such rows were left out, put them back."
    side = "many" if sums.excess[0] > 0 else "few"
    return Verdict(
        f"{found}: too {side}. {remedy} Otherwise try another family.", observed - expected, p_value
    )
