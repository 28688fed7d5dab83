"""Cells of text to numbers, logicals, dates or labels, a column at a time."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.arrays import FloatArray
from outof.errors import OutofError

MISSING = frozenset(("", "NA", "N/A", "#N/A", "NaN", "nan", "<NA>"))
_ISO_DATE = re.compile(
    r"\d{4}([-/])\d\d\1\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?)?", re.ASCII
)
# Among labels, these further ones are labels.
_MISSING_NUMBER = MISSING | {".", "na", "Na", "n/a", "N/a", "null", "Null", "NULL", "NAN", "NaT"}
_LOGICALS = {"true": True, "false": False}
_NUMBER = {  # by decimal mark
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}'’ \xa0\u202f]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?|[-+]?[iI]nf",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_TO_PLAIN = {mark: str.maketrans(f"{mark}−", ".-", f"{group}'’ \xa0\u202f") for mark, group in (".,", ",.")}
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋", "0123456789.,-+")
_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE\n]*")
_IDENTIFIER = re.compile(r"\n(?:0\d+|\d{16,})\n")  # padded with zeros, or more digits than a float holds
LEAST_LONG_ID = 10**15  # the first number with those 16 digits
_BARE_EXPONENT = re.compile(r"[eE]\d")  # as in the well 1E2; programs write 1e+02
_MOST_SPELLINGS = 10_000  # a column with more distinct fractions is taken for a measurement
_FRACTION = re.compile(r"\d*[.,](\d+)")
_MEASURED_DECIMALS = 6  # ids seldom have so many
_SPELLINGS_KEY = "outof.spellings"


class Numeral(str):
    """A number as a file spells it, in a column where two spellings mean one number.

    Only its use can tell whether 1.1 and 1.10 are two ids or one dose, so both readings are kept: a formula
    takes the number for a covariate, and the spelling for a level.
    """

    __slots__ = ()


class Parsed(NamedTuple):
    """A column's values, and the spellings of its numbers if they could be ids."""

    values: NDArray[Any]
    spellings: Sequence[str] = ()


def is_number(cell: object) -> bool:
    """Whether a cell is a number, or spells one with either decimal mark."""
    if isinstance(cell, str):
        return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())
    return isinstance(cell, int | float) and not isinstance(cell, bool) and cell == cell


def is_measurement(cells: Sequence[str]) -> bool:
    """Whether a sample of a column shows fractions that are no ids: with a sign, or with many decimals.

    A program writes all decimals or drops all final zeros. Ids such as 1.10 beside 1.9 do neither.
    """
    if not all(is_number(cell) or cell in MISSING for cell in cells):
        return False
    decimals = [match[1] for cell in cells if (match := _FRACTION.fullmatch(cell.removeprefix("-")))]
    lengths = set(map(len, decimals))
    is_regular = len(lengths) == 1 or not any(digits[1:].endswith("0") for digits in decimals)
    is_signed = any(cell.startswith("-") for cell in cells)
    return bool(lengths) and (is_signed or (is_regular and max(lengths) >= _MEASURED_DECIMALS))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that these cells show to be decimal: 0,5 and 1.25 show one, and 1,250 none."""
    marked = (cell for cell in set(cells) if "." in cell or "," in cell)
    readings = ({mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)} for cell in marked)
    return {mark for marks in readings if len(marks) == 1 for mark in marks}


def iso_dates(cells: Sequence[str]) -> pd.DatetimeIndex | None:
    """The dates that the cells spell, those with a zone in UTC; None unless all are dates of one kind."""
    if not cells or not all(map(_ISO_DATE.fullmatch, cells)):
        return None
    if len({bool(match and match["zone"]) for match in map(_ISO_DATE.fullmatch, cells)}) > 1:
        return None
    dates = pd.to_datetime(list(cells), format="ISO8601", utc=True, errors="coerce")
    return None if dates.hasnans else dates.tz_localize(None).as_unit("us")


def parse_column(column: pd.Series, marks: set[str], point_is_usual: bool) -> Parsed:
    """A column of text as what it spells.

    `marks` are the decimal marks seen elsewhere in the file. If they leave 1.500 in doubt, it is 1.5 where
    `point_is_usual`, and is refused elsewhere.
    """
    codes, distinct = pd.factorize(column.to_numpy())
    cells = [*map(str.strip, distinct), ""]  # the code of a missing cell is -1
    if not all(map(str.isascii, cells)) and all(
        is_number(c.translate(_TO_ASCII)) or c in MISSING for c in cells
    ):
        cells = [cell.translate(_TO_ASCII) for cell in cells]
    is_present = [cell not in _MISSING_NUMBER for cell in cells]
    present = list(compress(cells, is_present))
    spellings: Sequence[str] = ()
    if (plain := _plain_numbers(present, marks, point_is_usual, column)) is not None:
        values, spellings = _numbers_or_numerals(*plain)
    elif all(cell.lower() in _LOGICALS for cell in present):
        values = np.array([_LOGICALS[cell.lower()] for cell in present], dtype=object)
    elif (dates := iso_dates(present)) is not None:
        values = dates.to_numpy()
    else:
        return Parsed(np.array([np.nan if cell in MISSING else cell for cell in cells], dtype=object)[codes])
    with_missing = np.full(len(cells), "NaT" if values.dtype.kind == "M" else np.nan, dtype=values.dtype)
    with_missing[np.array(is_present)] = values
    return Parsed(with_missing[codes], spellings)


def _plain_numbers(
    cells: list[str], marks: set[str], point_is_usual: bool, column: pd.Series
) -> tuple[list[str], FloatArray] | None:
    """The cells as Python spells numbers, and their values; None if they are to stay text."""
    lines = "\n".join(["", *cells, ""])
    if _IDENTIFIER.search(lines):
        return None
    point_is_decimal = marks == {"."} or (point_is_usual and marks != {","})
    if not (_PLAIN_CHARACTERS.fullmatch(lines) and (point_is_decimal or "." not in lines)):
        if (mark := _decimal_mark(cells, marks, point_is_usual, column)) is None:
            return None
        cells = [cell.translate(_TO_PLAIN[mark]) for cell in cells]
    try:
        return cells, np.fromiter(map(float, cells), float, len(cells))
    except ValueError:  # such as 1.2.3 or 2024-05-01
        return None


def _decimal_mark(cells: list[str], marks: set[str], point_is_usual: bool, column: pd.Series) -> str | None:
    """The mark under which all the cells are numbers, if there is one."""
    fitting = {mark for mark, pattern in _NUMBER.items() if all(map(pattern.fullmatch, cells))}
    if not fitting:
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


def _numbers_or_numerals(cells: list[str], numbers: FloatArray) -> Parsed:
    """Ids have no sign, and whole numbers are the same id with or without a .0 after them."""
    is_whole = (numbers == np.rint(numbers)).all() and not _BARE_EXPONENT.search(" ".join(cells))
    if is_whole or (numbers < 0).any():
        return Parsed(numbers)
    if (distinct := len(pd.unique(numbers))) < len(numbers) and distinct < len(set(cells)):
        return Parsed(np.array([*map(Numeral, cells)], dtype=object))
    return Parsed(numbers, cells if distinct <= _MOST_SPELLINGS else ())


def record_spellings(table: pd.DataFrame, spellings: Mapping[str, Sequence[str]]) -> None:
    """Note how a file spelt its numbers: new data may hold the id 1.10 with no 1.1 beside it."""
    if spellings:
        table.attrs[_SPELLINGS_KEY] = json.dumps(spellings)  # one string, since pandas copies attrs deeply


def with_spellings(table: pd.DataFrame, names: Iterable[Any]) -> pd.DataFrame:
    """The table, with numerals in these columns, or in an index so named, if their spellings were noted."""
    recorded = json.loads(table.attrs.get(_SPELLINGS_KEY, "{}"))
    if not (noted := recorded.keys() & set(names)) or not table.columns.is_unique:
        return table
    table = table.copy(deep=False)
    for name in noted:
        if name in table.columns:
            cells = _spelt(pd.Index(table[name]), recorded[name])
            table[name] = pd.Series(cells, table.index, cells.dtype)
        if name == table.index.name:
            table.index = _spelt(table.index, recorded[name])
    return table


def _spelt(numbers: pd.Index, spellings: Sequence[str]) -> pd.Index:
    if numbers.dtype.kind not in "if":  # the user has converted them since
        return numbers
    by_number = {float(cell): Numeral(cell) for cell in spellings}
    return pd.Index([by_number.get(number, number) for number in numbers], object, name=numbers.name)
