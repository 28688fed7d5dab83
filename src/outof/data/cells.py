"""Cells of text to numbers, logicals or labels, a column at a time."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.errors import OutofError

MISSING = ("", "NA", "N/A", "#N/A", "NaN", "nan")
_MISSING_NUMBER = (".", "na", "n/a", "null")  # in any case; among labels these are labels
_LOGICALS = {"true": True, "false": False}
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_SPELLINGS = {  # by decimal mark
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}'’ \xa0\u202f]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        rf"{_EXPONENT}|[-+]?[iI]nf",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_TO_PLAIN = {mark: str.maketrans(f"{mark}−", ".-", f"{group}'’ \xa0\u202f") for mark, group in (".,", ",.")}
_NARROW = str.maketrans("０１２３４５６７８９．，－＋", "0123456789.,-+")
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # padded with zeros, or more digits than a float holds


def is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return any(spelling.fullmatch(cell) for spelling in _SPELLINGS.values())
    return isinstance(cell, int | float) and not isinstance(cell, bool) and cell == cell


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that these cells show to be decimal: 0,5 and 1.25 show one, and 1,250 none."""
    marked = (cell for cell in set(cells) if "." in cell or "," in cell)
    readings = ({mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(c)} for c in marked)
    return {mark for marks in readings if len(marks) == 1 for mark in marks}


def typed(column: pd.Series, marks: set[str], point_is_usual: bool) -> NDArray[Any]:
    """A column of text as what it spells. `marks` are the decimal marks seen elsewhere in the file."""
    codes, found = pd.factorize(column.to_numpy())
    cells = [str(cell).strip() for cell in found]
    if not all(map(str.isascii, cells)) and all(
        is_number(c.translate(_NARROW)) or c in MISSING for c in cells
    ):
        cells = [cell.translate(_NARROW) for cell in cells]
    present = [cell for cell in cells if cell not in MISSING and cell.lower() not in _MISSING_NUMBER]
    values: list[Any] = [np.nan if cell in MISSING else cell for cell in cells]
    if present and all(cell.lower() in _LOGICALS for cell in present):
        values = [_LOGICALS.get(cell.lower(), np.nan) for cell in cells]
    elif mark := _decimal_mark(present, marks, point_is_usual, column):
        numbers = {cell: float(cell.translate(_TO_PLAIN[mark])) for cell in present}
        return np.asarray(np.array([*(numbers.get(cell, np.nan) for cell in cells), np.nan])[codes])
    return np.asarray(np.array([*values, np.nan], dtype=object)[codes])


def _decimal_mark(cells: list[str], marks: set[str], point_is_usual: bool, column: pd.Series) -> str | None:
    """The mark under which all the cells are numbers; None if they are to stay text."""
    fitting = {mark for mark, spelling in _SPELLINGS.items() if all(map(spelling.fullmatch, cells))}
    if not fitting or any(map(_IDENTIFIER.fullmatch, cells)):
        return None
    doubtful = next((cell for cell in cells if "." in cell or "," in cell), None)
    if len(fitting) == 1 or doubtful is None:
        return max(fitting)
    if len(marks) == 1:
        return max(marks)
    if any("," in cell for cell in cells):
        return None  # refused if it is ever used as a number
    if point_is_usual:
        return "."
    row = column.index[(column.str.strip() == doubtful).argmax()]
    raise OutofError(
        f"row {row} has {column.name} = {doubtful}, and nothing in the file shows whether the point marks "
        "decimals or thousands. Save it with no thousands separators, and with commas between the columns."
    )
