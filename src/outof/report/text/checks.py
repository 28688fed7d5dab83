"""The checks of a fit, as text."""

import textwrap

import pandas as pd

from outof.errors import listed
from outof.report.text.tables import WIDTH, cell, paragraph, printable


def finding(table: pd.DataFrame) -> str:
    """One sentence for the whole table."""
    problems, cautions = (list(table.index[table["status"] == status]) for status in ("problem", "caution"))
    if problems:
        return f"The model fails on: {listed(problems)}. One fault can fail several checks."
    if cautions:
        return f"No clear misfit, but look at: {listed(cautions)}."
    return "No check found a fault." if (table["status"] == "ok").any() else "Nothing could be checked."


def checks_text(table: pd.DataFrame) -> str:
    """Verdicts wrap within their column. Checks that do not apply share a line."""
    skipped, width = table["status"] == "skipped", max(map(len, table.index))
    lines = [paragraph(finding(table)), "", f"{'check':{width}}  {'status':7}  {'p_value':>8}  verdict"]
    for name, row in table[~skipped].iterrows():
        p_value = "" if pd.isna(row["p_value"]) else cell("p_value", row["p_value"])
        start = f"{name:{width}}  {row['status'].replace('measure', ''):7}  {p_value:>8}  "
        lines.append(
            textwrap.fill(
                printable(row["verdict"]),
                WIDTH,
                initial_indent=start,
                subsequent_indent=" " * len(start),
                break_on_hyphens=False,
            )
        )
    if skipped.any():
        lines += ["", paragraph(f"Not applicable: {listed(table.index[skipped], len(table))}.")]
    return "\n".join(lines)
