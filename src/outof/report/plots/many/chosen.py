"""Which of many outcomes a plot shows, and their labels."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from outof.arrays import IntArray
from outof.data.matching import name_of
from outof.errors import OutofError, suggestion
from outof.many.study import Study
from outof.report.plots.figures import literal
from outof.report.text.outcomes import readings

_MOST_NAMED = 60  # more cannot be read in one figure
_MOST_SEARCHED = 1_000  # names, for one like a misspelt name; the search is slow


def outcome_label(outcome: object) -> str:
    return literal(textwrap.fill(name_of(outcome), 22, max_lines=3, placeholder="…"))


def chosen_rows(study: Study, outcomes: Sequence[Any] | None, most: int) -> IntArray:
    """The positions of the outcomes that are named, or else of at most `most`, by their p-values."""
    table = study.analysis.table
    if outcomes is None:
        p_values = table[[f"{reading.prefix}p_value" for reading in readings(study)]].min(axis=1)
        return (
            np.arange(len(table))
            if len(table) <= most
            else np.argsort(p_values.to_numpy(), kind="stable")[:most]
        )
    for name in outcomes:
        if name not in table.index:
            hint = suggestion(str(name), table.index[:_MOST_SEARCHED])
            raise OutofError(f"There is no outcome {name!r}. {hint}")
    rows = np.asarray(table.index.get_indexer_for(outcomes))
    if not 0 < len(rows) <= _MOST_NAMED:
        raise OutofError(f"A plot can show from 1 to {_MOST_NAMED} outcomes, not {len(rows):,}. Choose some.")
    return rows
