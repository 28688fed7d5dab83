"""Recognises a row that sums up others.

Small counts often add up by luck, so the evidence is weighed: each sign multiplies a rough chance that an
ordinary observation would look like this, and the row is refused only if the product is tiny.
"""

import re
from math import isclose, log
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.arrays import FloatArray
from outof.errors import OutofError

_SUM_LABEL = re.compile(
    r"(.*\W)?((sub-?)?totals?|tota(le|al)|sum|summe|somme|suma|(ins)?gesamt)(\W.*)?", re.I
)
_POOLED_LABEL = re.compile(r"all|overall|combined|pooled|[合总總][計计]", re.I)
_MEAN_LABEL = re.compile(r"(.*\W)?(mean|average|avg|mittelwert|moyenne)(\W.*)?", re.I)

_REFUSED_BELOW = 1e-3  # the chances err on the high side, so far fewer honest tables than this are refused
_CHANCE_OF_LABEL = 1e-2  # "total" and "average" can be treatments too
_CHANCE_OF_GAP = 1e-2  # that an observation lacks a cell which all the others have
_ODDS_OF_MISMATCH = 30  # for a column of counts that does not add up; a rounded percentage is such a column
_SUBTOTAL_ROWS = 10_000  # the first subtotal is sought among this many


def check_totals(table: pd.DataFrame) -> None:
    """Refuse a table whose first or last row, or a row labelled as a total, sums up the others."""
    numbers = table.select_dtypes("number").to_numpy(float)
    filled = np.flatnonzero(~np.isnan(numbers).all(axis=1))  # notes under the table hold no number
    if len(filled) < 3:
        return
    first, last = filled[0], filled[-1]
    labels = _summary_labels(table, last)
    missing = table.isna().to_numpy()
    for row in dict.fromkeys([*labels, last, first]):
        others = slice(row + 1, last + 1) if row == first else slice(row)
        label = labels.get(row)
        has_gap = bool((missing[row] & ~missing[others].any(axis=0)).any())
        log_chance = log(_CHANCE_OF_LABEL if label else 1) + log(_CHANCE_OF_GAP if has_gap else 1)
        with np.errstate(all="ignore"):
            columns = zip(numbers[row], numbers[others].T, strict=True)
            log_chance += sum(_log_chance(value, column, label) for value, column in columns)
            all_add_up = np.array_equal(numbers[row], np.nansum(numbers[others], axis=0))
        # In the usual place and under the usual label, one more sign is enough.
        if log_chance < log(_REFUSED_BELOW) or (label and row == last and (has_gap or all_add_up)):
            evidence = f"it is labelled {label!r}" if label else "its numbers are the sums of the others"
            raise OutofError(
                f"row {table.index[row]} looks like a totals row: {evidence}. If it is one, delete it. If it "
                "is an observation, give it another label and move it to the middle of the table."
            )


def _summary_labels(table: pd.DataFrame, last: int) -> dict[int, str]:
    """The first row of each label that speaks of a total or a mean."""
    found = {}
    for _, column in table.select_dtypes(exclude=["number", "bool", "datetime"]).items():
        cells: NDArray[Any] = column.iloc[:_SUBTOTAL_ROWS].to_numpy()
        for label in dict.fromkeys([*cells, column.iloc[last]]):
            kinds = (_SUM_LABEL, _POOLED_LABEL, _MEAN_LABEL)
            if isinstance(label, str) and any(kind.fullmatch(label) for kind in kinds):
                found[int((column == label).argmax())] = label
    return found


def _log_chance(value: float, column: FloatArray, label: str | None) -> float:
    """What one cell says, given the column's other values. It is negative if it speaks for a summary."""
    column = column[np.isfinite(column)]
    nonzero = np.count_nonzero(column)
    if not np.isfinite(value) or nonzero == 0:
        return 0.0
    if isclose(column.sum(), value):
        # A draw from an exponential distribution passes the sum of k others once in 2^k.
        return -(nonzero - 1) * log(2) - log(max(abs(value), 1)) if nonzero > 1 else 0.0
    is_whole = bool((column == np.rint(column)).all())
    if label and _MEAN_LABEL.fullmatch(label) and abs(column.mean() - value) <= 0.5:
        if is_whole and value % 1:
            return log(_CHANCE_OF_GAP)  # as rare as a gap: a fraction among counts
        return -log(np.ptp(column) + 1)
    if label and value > column.max():  # a total that was typed in, and is out of date
        return -log(len(column) + 1) / 2
    return log(_ODDS_OF_MISMATCH) if is_whole and value % 1 == 0 else 0.0
