"""The summary of many outcomes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from outof.arrays import IntArray
from outof.data.matching import name_of
from outof.errors import flag_lines, listed
from outof.many.analysis import Analysis
from outof.report.text.blocks import Facts, Table
from outof.report.text.labels import ESTIMATE_AND_LIMITS
from outof.report.text.summary import Summary
from outof.report.text.tables import capitalised
from outof.validation import check_count


def strongest(analysis: Analysis, most: int) -> IntArray:
    """The positions of the outcomes with the smallest p-values."""
    return np.argsort(analysis.table["p_value"].to_numpy(), kind="stable")[:most]


def noun(analysis: Analysis) -> str:
    return "cell types" if "centred_p_value" in analysis.table else "outcomes"


def effect_title(analysis: Analysis) -> str:
    plan = analysis.job.plan
    if plan.n_tested > 1:
        return "log odds ratio"
    return f"log odds ratio{' per unit of' if plan.settings.values is not None else ','} {plan.main.name}"


def outcomes_summary(analysis: Analysis, top: int) -> Summary:
    check_count("top", top)
    flags = flag_lines(analysis.flags)
    return Summary.of(
        [_heading(analysis), *_tables(analysis, top), *_readings(analysis), *flags, *analysis.notes]
    )


def _heading(analysis: Analysis) -> Facts:
    plan, table, threshold = analysis.job.plan, analysis.table, 1 - analysis.job.level
    sizes = ""
    if plan.settings.values is None:
        counts = np.bincount(plan.settings.of_samples.astype(int))
        sizes = f" ({listed(f'{label}: {n}' for label, n in zip(plan.settings.labels, counts, strict=True))})"
    df, q_values = plan.n_tested, table["q_value"]
    family = capitalised(analysis.job.family.title)
    lines = {
        "Family": f"{family}, with dispersions shared between {noun(analysis)}",
        "Formula": plan.formula,
        "Test": plan.test + (f", jointly on {df} degrees of freedom" if df > 1 else ""),
        "Against": listed(analysis.reference),
        "Data": f"{len(table):,} {noun(analysis)}, {len(analysis.source.samples):,} samples{sizes}",
        "Found": f"{(q_values < threshold).sum():,} of {q_values.count():,} with q < {threshold:.3g}",
    }
    return Facts(lines)


def _tables(analysis: Analysis, top: int) -> Iterator[Table]:
    rows, plan = strongest(analysis, top), analysis.job.plan
    table = _flat(analysis.table.iloc[rows])
    cut = f"the top {len(rows)} of {len(analysis.table):,}" if len(rows) < len(analysis.table) else ""
    tests = [name for name in ("p_value", "q_value", "centred_estimate", "centred_q_value") if name in table]
    intervals = f"{effect_title(analysis)}; {100 * analysis.job.level:g}% intervals"
    if plan.n_tested == 1:
        title = f"Effects ({intervals}; {cut})" if cut else f"Effects ({intervals})"
        yield Table(title, table[[*ESTIMATE_AND_LIMITS, *tests]])
    else:
        title = f"Joint tests ({cut})" if cut else "Joint tests"
        yield Table(title, table[[name for name in tests if name.endswith("_value")]])
        if count := len(plan.contrasts):
            pairs = _flat(analysis.contrasts.iloc[(rows[:, None] * count + np.arange(count)).ravel()])
            yield Table(
                f"Contrasts ({intervals})",
                pairs[["contrast", *ESTIMATE_AND_LIMITS, "p_value", "q_value"]],
                top,
            )
    dispersion = analysis.job.family.dispersions["log"].parameter
    fitted = [name for name in table if name.startswith(("proportion[", "sd[")) or name == dispersion]
    if any(table["flags"]):
        fitted.append("flags")
    yield Table("Fitted proportions and dispersion", table[fitted])
    if analysis.job.variability:
        ratio = "second group over first" if len(plan.settings.labels) == 2 else "largest over smallest"
        columns = table.filter(like="variability_").rename(
            columns=lambda name: name.removeprefix("variability_")
        )
        yield Table(f"Variability (log ratio of dispersions, {ratio})", columns)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """With one label an outcome."""
    return table.set_axis(pd.Index(map(name_of, table.index), name=table.index.name or "outcome"))


def _readings(analysis: Analysis) -> Iterator[str]:
    """How to read the tests of cell types, whose shares sum to one."""
    if "note" not in analysis.table:
        return
    if analysis.reference:
        yield "Each type is compared with the reference types, and its proportion is of it and them together."
        return
    yield (
        "Each type is compared with all the other cells, so one type's rise lowers the share of the rest. "
        "The centred columns compare its change with that of the typical (median) type."
    )
    for note, rows in analysis.table.groupby("note", sort=False):
        if note:
            yield f"{listed(map(name_of, rows.index))}: {note}"
