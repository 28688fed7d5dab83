"""What shares of a whole need beyond a test of each: a second reading, and a check on single donors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.errors import OutofError, listed, suggestion
from outof.formula.columns import spread
from outof.formula.factors import label_of
from outof.inference.tests.multiplicity import false_discovery_rates
from outof.many.analysis import Analysis, Request, analyse
from outof.many.cells import Census
from outof.many.job import Job, screen
from outof.many.outcomes import Block
from outof.many.plan import DONOR, Hypothesis
from outof.many.source import Source

_SUSPECTS = 4  # the donors left out in turn for each result: those furthest from the rest
_TOWERS, _SOME_CELLS = 6.0, 20
_DRAWS = 10_000
_VAGUE = 1e4  # the variance of an infinite estimate is above this
_DISAGREEMENTS = (
    "The share changed, but not clearly more than the typical type's: other types may have moved it.",
    "The share did not clearly change, but it moved against the typical type.",
    "The share moved one way, but against the typical type it moved the other.",
)


def analyse_composition(census: Census, request: Request, reference: Sequence[Any] | None) -> Analysis:
    counts, types = census.counts.to_numpy(float), census.counts.columns
    kept = census.totals > 0
    counts, trials = counts[kept], census.totals[kept, None]
    if len(types) == 1 and (counts == trials).all():
        raise OutofError(
            f"Every cell has the type {types[0]!r}, so there are no shares to compare. Check the types."
        )
    chosen = np.zeros(len(types), bool)
    if reference is not None:
        chosen = _chosen(reference, types)
        trials = counts[:, chosen].sum(axis=1, keepdims=True) + counts * ~chosen
    analysis = analyse(Source(counts, trials, census.samples[kept], types), request)
    analysis = replace(analysis, reference=tuple(map(label_of, types[chosen])))
    if not kept.all():
        note = f"Left out for having no cells: {listed(census.samples.index[~kept])}."
        analysis = replace(analysis, notes=(*analysis.notes, note))
    block, usable, _ = screen(*analysis.source.take(slice(None)), analysis.job.family.max_trials)
    table, contrasts = _with_centred(analysis, block, usable)
    table["hangs_on"] = _decisive_donors(analysis, block, np.flatnonzero(usable))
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


def _with_centred(analysis: Analysis, block: Block, usable: BoolArray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Test each effect again, against the median effect over the types in place of zero."""
    job, table, contrasts = analysis.job, analysis.table.copy(), analysis.contrasts.copy()

    def centred(hypothesis: Hypothesis, estimates: FloatArray, effects: FloatArray) -> FloatArray:
        null = np.array([_median(column) for column in effects.T])
        tests, df = job.test(hypothesis, block, np.flatnonzero(usable), null), hypothesis.model.tested
        last = tests.coefficients[:, hypothesis.model.matrix.shape[1] - 1]
        p_value = special.chdtrc(df, special.chdtri(df, tests.p_value) / _widening(last, tests.variance))
        return np.column_stack([estimates - null[0], spread(p_value, usable)])

    estimates = table["estimate"].to_numpy()
    single = job.plan.main.model.tested == 1
    main = centred(job.plan.main, estimates, estimates[:, None] if single else analysis.effects)
    each = contrasts["estimate"].to_numpy().reshape(len(table), len(contrasts) // len(table)).T
    pairs = [centred(one, own, own[:, None]) for one, own in zip(job.plan.contrasts, each, strict=False)]
    stacked = np.stack(pairs, axis=1).reshape(-1, 2) if pairs else main[: len(contrasts)]
    for frame, (estimate, p_value) in ((table, main.T), (contrasts, stacked.T)):
        place = frame.columns.get_loc("q_value") + 1
        for name, values in (
            ("q_value", false_discovery_rates(p_value)),
            ("p_value", p_value),
            ("estimate", estimate),
        ):
            frame.insert(place, f"centred_{name}", values)
    return table, contrasts


def _widening(effects: FloatArray, variances: FloatArray) -> FloatArray:
    """The variance of each effect less the median, over that of the effect: the median is an estimate too.

    It is found from fixed normal draws, around effects that are typical unless they clearly are not.
    """
    known = variances < _VAGUE
    if known.sum() < 2:
        return np.ones(len(effects))
    order = np.flatnonzero(known)[np.argsort(variances[known])]  # so that the types' order does not matter
    gaps, errors = effects[order] - np.median(effects[order]), np.sqrt(variances[order])
    noise = np.random.default_rng(0).standard_normal((_DRAWS // len(order) + 50, len(order))) * errors
    noise = np.vstack([noise, -noise])
    medians = np.median(np.where(np.abs(gaps) > 2 * errors, gaps, 0.0) + noise, axis=1)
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


def donors_of(source: Source, job: Job) -> tuple[IntArray, list[str]]:
    """Each sample's donor, where the formula has one; or else the sample itself."""
    blocks = job.plan.blocks
    if blocks and (blocks.random or DONOR.search(blocks.name) or np.bincount(blocks.codes).max() == 2):
        return blocks.codes, list(blocks.labels)
    return np.arange(len(source.samples)), [*map(label_of, source.samples.index)]


def _decisive_donors(analysis: Analysis, block: Block, positions: IntArray) -> list[str]:
    """For each type, the donor on whom its result hangs, if there is one."""
    names, p_values = [""] * len(analysis.table), analysis.table["p_value"].to_numpy()
    codes, labels = donors_of(analysis.source, analysis.job)
    for y, n, position in zip(block.successes, block.trials, positions, strict=True):
        donor = _towering(*(np.bincount(codes, part).astype(float) for part in (y, n)))
        if donor is None and p_values[position] < 1 - analysis.job.level:
            donor = _sustaining(analysis, y, n, codes, position)
        names[position] = "" if donor is None else labels[donor]
    return names


def _towering(successes: FloatArray, trials: FloatArray) -> int | None:
    """The donor whose share is many times any other's, and so sets the type's mean and dispersion."""
    shares = (successes + 0.5) / (trials + 1) * (successes > 0)
    second, first = np.argsort(shares)[-2:]
    return (
        int(first) if successes[first] >= _SOME_CELLS and shares[first] > _TOWERS * shares[second] else None
    )


def _sustaining(
    analysis: Analysis, successes: FloatArray, trials: FloatArray, codes: IntArray, position: int
) -> int | None:
    """The donor without whom the result is not significant, and is far weaker.

    Losing any donor weakens a small study, so significance alone would name too many.
    """
    job, main = analysis.job, analysis.job.plan.main
    suspects = _suspects(successes, trials, codes, main)
    kept = codes != suspects[:, None]
    rest, usable, _ = screen(successes * kept, trials * kept, job.family.max_trials)
    tests = job.test(main, rest, np.full(usable.sum(), position), np.zeros(main.model.tested))
    p_values = np.nan_to_num(spread(tests.p_value, usable), nan=1.0)
    columns = main.model.matrix.shape[1]
    whole = np.linalg.solve(main.units, analysis.effects[position])
    along = tests.coefficients[:, columns - main.model.tested : columns] @ whole
    shrunk = spread(along, usable, 0.0) < 2 / 3 * (whole @ whole)
    lost = p_values > np.clip(100 * analysis.table["p_value"].iloc[position], 0.1, 0.5)
    decisive = (p_values >= 1 - job.level) & (shrunk | lost)
    return int(suspects[np.where(decisive, p_values, -1).argmax()]) if decisive.any() else None


def _suspects(successes: FloatArray, trials: FloatArray, codes: IntArray, main: Hypothesis) -> IntArray:
    """The donors with the largest residuals, on the scale of the proportions and of their logits in turn."""
    shares, model = (successes + 0.5) / (trials + 1), main.model
    ranks = []
    for values in (shares, special.logit(shares) - model.offset):
        values = values - values.mean()
        if model.n_blocks and not model.random:
            values = values - (np.bincount(model.blocks, values) / np.bincount(model.blocks))[model.blocks]
        residuals = values - model.matrix @ (values @ model.matrix) / len(values)
        residuals /= np.maximum(1 - (model.matrix**2).sum(axis=1) / len(values), 0.01)  # as if left out
        ranks.append(np.argsort(-np.bincount(codes, residuals**2), kind="stable")[:_SUSPECTS])
    return np.unique(ranks)
