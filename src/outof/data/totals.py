"""Recognises a row that sums up others, by its label, its numbers or both."""

import re
from math import isclose
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.errors import OutofError

_SUMMARY_LABEL = re.compile(
    r"(.* )?((grand |sub-?)?totals?|totale?|sum|summe|gesamt|mean|average|overall)(:| .*)?", re.IGNORECASE
)
_SUBTOTAL_ROWS = 10_000  # the first subtotal is sought among this many


def check_totals(table: pd.DataFrame) -> None:
    numbers = [column.to_numpy() for _, column in table.items() if column.dtype.kind in "if"]
    if len(table) < 3 or not numbers:
        return
    last = len(table) - 1
    while last > 2 and all(np.isnan(values[last]) for values in numbers):  # notes under the table
        last -= 1
    for name, column in table.items():
        if column.dtype.kind == "O" and (row := _labelled(column.to_numpy(), numbers, last)) is not None:
            raise _refusal(table.index[row], f"it has {name} = {column.iloc[row]!r}")
    # Sums can agree by chance, most of all in a short table: an empty label adds to the evidence.
    gap = bool((table.iloc[last].isna() & table.iloc[: min(last, 100)].notna().all()).any())
    if _sums(numbers, last, slice(last)) >= (1 if gap and last > 4 else 2) and (gap or last > 2):
        raise _refusal(table.index[last], "its numbers are the sums of those above")


def _labelled(labels: NDArray[Any], numbers: list[NDArray[Any]], last: int) -> int | None:
    """A row labelled as a summary. "total" can be a treatment too, so the label alone is seldom enough."""
    for label in dict.fromkeys([*labels[:_SUBTOTAL_ROWS], labels[last]]):
        if isinstance(label, str) and _SUMMARY_LABEL.fullmatch(label):
            row = int((labels == label).argmax())
            sums = _sums(numbers, row, slice(row) if row else slice(1, None))
            if sums >= min(2, len(numbers)) or (row == last and (sums or " " not in label)):
                return row
    return None


def _sums(numbers: list[NDArray[Any]], row: int, others: slice) -> int:
    """In how many columns a row is the sum of two or more others."""
    with np.errstate(all="ignore"):
        agree = (values[others] for values in numbers if isclose(np.nansum(values[others]), values[row]))
        return sum(int(np.count_nonzero(np.nan_to_num(values)) > 1) for values in agree)


def _refusal(row: int, evidence: str) -> OutofError:
    return OutofError(
        f"row {row} looks like a totals row: {evidence}. Delete it, or it would count as an observation."
    )
