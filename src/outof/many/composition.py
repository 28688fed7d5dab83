"""What shares of a whole need beyond a test of each: a second reading, against the typical type.

Centring the effects over the types removes what they share by adding up to one, as in Zhou et al. (2022).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from outof.arrays import BoolArray, FloatArray
from outof.data.counts.matrix import CountMatrix
from outof.data.counts.wide import CellCounts
from outof.data.frames import label_of
from outof.errors import OutofError, listed, suggestion
from outof.formula.columns import spread
from outof.inference.tests.multiplicity import false_discovery_rates
from outof.many.analysis import Analysis, AnalysisOptions, analyse
from outof.many.influence import decisive_donors
from outof.many.job import screen_counts
from outof.many.kernel.loops import OutcomeBatch
from outof.many.plan import Hypothesis

_DRAWS, _LEAST_ROUNDS = 10_000, 50  # in all, and for each type; they give a variance to a few percent
_VAGUE = 1e4  # the variance of an infinite estimate is above this
_CLEAR_GAP = 2  # standard errors from the median, past which an effect is taken to be real
_DISAGREEMENTS = (
    "The share changed, but not clearly more than the typical type's: other types may have moved it.",
    "The share did not clearly change, but it moved against the typical type.",
    "The share moved one way, but against the typical type it moved the other.",
)


def analyse_composition(
    cells: CellCounts, options: AnalysisOptions, reference: Sequence[Any] | None
) -> Analysis:
    counts, types = cells.counts.to_numpy(float), cells.counts.columns
    kept = cells.totals > 0
    counts, trials = counts[kept], cells.totals[kept, None]
    if len(types) == 1 and (counts == trials).all():
        raise OutofError(
            f"Every cell has the type {types[0]!r}, so there are no shares to compare. Check the types."
        )
    chosen = np.zeros(len(types), bool)
    if reference is not None:
        chosen = _chosen(reference, types)
        trials = counts[:, chosen].sum(axis=1, keepdims=True) + counts * ~chosen
    analysis = analyse(CountMatrix(counts, trials, cells.samples.take(kept), types), options)
    analysis = replace(analysis, reference=tuple(map(label_of, types[chosen])))
    if not kept.all():
        note = f"Left out for having no cells: {listed(cells.samples.names[~kept])}."
        analysis = replace(analysis, notes=(*analysis.notes, note))
    batch, usable, _ = screen_counts(*analysis.source.take(slice(None)), analysis.job.family.max_trials)
    table, contrasts = _with_centred(analysis, batch, usable)
    table["hangs_on"] = decisive_donors(analysis, batch, np.flatnonzero(usable))
    flags = dict(analysis.flags)
    if (hangs := table["hangs_on"] != "").any():
        table.loc[hangs, "flags"] = (table.loc[hangs, "flags"] + ", one_donor").str.removeprefix(", ")
        pairs = (f"{name} on {donor}" for name, donor in table.loc[hangs, "hangs_on"].items())
        flags["one_donor"] = f"Some results hang on one donor: {listed(pairs)}. Look at the plot."
    if chosen.sum() == 1:
        table.loc[chosen, "flags"] = "reference"
        if not table["flags"].str.contains("all_n").any():
            flags.pop("all_n", None)
    table["note"] = "" if reference is not None else _disagreements(table, 1 - analysis.job.level)
    table["flags"] = table.pop("flags")
    return replace(analysis, table=table, contrasts=contrasts, flags=flags)


def _chosen(reference: Sequence[Any], types: pd.Index) -> BoolArray:
    names = [*map(label_of, [reference] if np.isscalar(reference) else reference)]
    known = [*map(label_of, types)]
    for name in names:
        if name not in known:
            raise OutofError(f"reference names {name!r}, which is not a cell type. {suggestion(name, known)}")
    if not names:
        raise OutofError(
            "reference is empty. Name the types that are thought not to change, or leave it out."
        )
    return np.isin(known, names)


def _with_centred(
    analysis: Analysis, batch: OutcomeBatch, usable: BoolArray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Test each effect again, against the median effect over the types in place of zero."""
    job, table, contrasts = analysis.job, analysis.table.copy(), analysis.contrasts.copy()

    def centred(hypothesis: Hypothesis, estimates: FloatArray, effects: FloatArray) -> FloatArray:
        null = np.array([_median(column) for column in effects.T])
        tests, df = job.test(hypothesis, batch, np.flatnonzero(usable), null), hypothesis.model.n_tested
        last = tests.coefficients[:, hypothesis.model.matrix.shape[1] - 1]
        statistic = special.chdtri(df, tests.p_value) / _median_inflation(last, tests.variance)
        p_value = special.chdtrc(df, statistic)
        return np.column_stack([estimates - null[0], spread(p_value, usable)])

    estimates = table["estimate"].to_numpy()
    single = job.plan.n_tested == 1
    main = centred(job.plan.main, estimates, estimates[:, None] if single else analysis.effects)
    each = contrasts["estimate"].to_numpy().reshape(len(table), len(contrasts) // len(table)).T
    pairs = [
        centred(contrast, values, values[:, None])
        for contrast, values in zip(job.plan.contrasts, each, strict=False)
    ]
    stacked = np.stack(pairs, axis=1).reshape(-1, 2) if pairs else main[: len(contrasts)]
    for frame, (estimate, p_value) in ((table, main.T), (contrasts, stacked.T)):
        columns = {"estimate": estimate, "p_value": p_value, "q_value": false_discovery_rates(p_value)}
        for place, (name, values) in enumerate(columns.items(), frame.columns.get_loc("q_value") + 1):
            frame.insert(place, f"centred_{name}", values)
    return table, contrasts


def _median_inflation(effects: FloatArray, variances: FloatArray) -> FloatArray:
    """The variance of each effect less the median, over that of the effect: the median is an estimate too.

    It is found from fixed normal draws, around effects that are typical unless they clearly are not.
    """
    known = variances < _VAGUE
    if known.sum() < 2:
        return np.ones(len(effects))
    order = np.flatnonzero(known)[np.argsort(variances[known])]  # so that the types' order does not matter
    gaps, errors = effects[order] - np.median(effects[order]), np.sqrt(variances[order])
    rounds = _DRAWS // len(order) + _LEAST_ROUNDS
    noise = np.random.default_rng(0).standard_normal((rounds, len(order))) * errors
    noise = np.vstack([noise, -noise])
    medians = np.median(np.where(np.abs(gaps) > _CLEAR_GAP * errors, gaps, 0.0) + noise, axis=1)
    factors = np.ones(len(effects))
    factors[order] = (noise - medians[:, None]).var(axis=0) / noise.var(axis=0)
    return np.maximum(factors, 1.0)


def _median(values: FloatArray) -> float:
    """An infinite effect counts for its side, unless that would make the median infinite."""
    if not np.isfinite(values).any():
        return 0.0
    finite = values[np.isfinite(values)]
    return float(np.nanmedian(np.clip(values, finite.min(), finite.max())))


def _disagreements(table: pd.DataFrame, threshold: float) -> list[str]:
    share, centred = table["q_value"] < threshold, table["centred_q_value"] < threshold
    opposed = share & centred & (table["estimate"] * table["centred_estimate"] < 0)
    return list(np.select([share & ~centred, centred & ~share, opposed], _DISAGREEMENTS, "").tolist())
