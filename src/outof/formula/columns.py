"""The columns that a model uses, copied out of the user's table as plain arrays."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.data.frames import check_present, column_names
from outof.errors import OutofError
from outof.formula.factors import Factor, from_objects

Column = NDArray[Any] | Factor

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_NUMBER_LIKE = re.compile(r"[-+−(]?[$€£]? ?[.,]?\d[\d.,'’ \xa0\u202f]*([eE][+-]?\d+)? ?[-%$€£)]?")
_FEW_LEVELS = 12


@dataclass(frozen=True)
class Columns:
    """Named columns on some rows of a table."""

    values: dict[str, Column]
    index: pd.Index  # of the whole table
    rows: IntArray | None = None  # positions in it; None for all

    def __len__(self) -> int:
        return len(self.index if self.rows is None else self.rows)

    def label(self, row: int | np.integer[Any]) -> Any:
        """What the user calls a row."""
        position = row if self.rows is None else self.rows[row]
        return self.index[position : position + 1].tolist()[0]

    def take(self, keep: BoolArray, names: Iterable[str] | None = None) -> "Columns":
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        values = {name: self.values[name][rows] for name in (self.values if names is None else names)}
        return Columns(values, self.index, rows if self.rows is None else self.rows[rows])

    def missing(self, names: Iterable[str]) -> BoolArray:
        """The rows that lack a value in any of these columns."""
        lacking = np.zeros(len(self), dtype=bool)
        for name in names:
            values = self.values[name]
            if isinstance(values, Factor):
                lacking |= values.codes < 0
            elif values.dtype.kind == "f":
                lacking |= np.isnan(values)
        return lacking

    def frame(self) -> pd.DataFrame:
        index = self.index if self.rows is None else self.index[self.rows]
        return pd.DataFrame({name: _restored(values) for name, values in self.values.items()}, index=index)


def spread(values: NDArray[Any], present: BoolArray, fill: float = np.nan) -> NDArray[Any]:
    """Values for the rows present, laid out over all rows."""
    if len(values) == len(present):
        return values
    whole = np.full((len(present), *values.shape[1:]), fill)
    whole[present] = values
    return whole


def read_columns(frame: pd.DataFrame, names: Iterable[str]) -> Columns:
    return Columns({name: as_column(name, _series(frame, name)) for name in names}, frame.index)


def _series(frame: pd.DataFrame, name: str) -> pd.Series:
    key: object = name
    if name not in frame.columns:
        names = column_names(frame)
        check_present(names, [name])
        key = frame.columns[names.index(name)]
    series = frame[key]
    if frame.columns.nlevels > 1:
        raise OutofError("The columns have names on several levels. Flatten them to one name each.")
    if series.ndim != 1:
        raise OutofError(f"The data have {series.shape[1]} columns named {name!r}. Rename all but one.")
    return series


def as_column(name: str, series: pd.Series) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return np.array(series.to_numpy(), dtype=float if dtype.kind == "f" else None)
    if isinstance(dtype, pd.CategoricalDtype):
        return Factor(series.array.codes.astype(np.intp), dtype.categories.tolist(), "categorical")
    if dtype.kind == "f":
        return np.array(series.to_numpy(dtype=float, na_value=np.nan))
    if dtype.kind in "cm":
        raise OutofError(f"Column {name!r} holds {dtype} values. Convert it to plain numbers.")
    try:
        codes, found = pd.factorize(series.to_numpy() if dtype == np.dtype(object) else series.array)
    except (TypeError, NotImplementedError):
        raise OutofError(f"Column {name!r} holds lists or the like. Give it one value a row.") from None
    distinct = found.tolist()
    if distinct and all(isinstance(value, bool | np.bool_) for value in distinct):
        return Factor(np.array([*distinct, -1], dtype=np.intp)[codes], [False, True], "logical")
    if all(isinstance(value, Real | Decimal) for value in distinct):
        if any(isinstance(value, int) and abs(value) > 2**53 for value in distinct):  # ids, past a float
            return from_objects(codes, distinct)
        return np.asarray(np.array([*distinct, np.nan], dtype=float)[codes])
    return from_objects(codes, distinct)


def _restored(values: Column) -> Any:
    if not isinstance(values, Factor):
        return values
    if values.source == "categorical":
        return pd.Categorical.from_codes(values.codes, values.levels).remove_unused_categories()
    return pd.Series(values.levels).array.take(values.codes, allow_fill=True)


def text_as_numbers(name: str, factor: Factor, columns: Columns) -> FloatArray:
    """The numbers that labels spell, or a refusal that shows the first one that spells none."""
    numbers = np.array(
        [float(label) if _PLAIN_NUMBER.fullmatch(label) else np.nan for label in factor.labels]
    )
    values: FloatArray = numbers[factor.codes]
    if (unread := np.isnan(values)).any():
        row = unread.argmax()
        raise OutofError(
            f"row {columns.label(row)} has {name} = {factor.label(row)!r}, where a number is "
            "needed. Correct it, or leave the cell empty if the value is missing."
        )
    return values


def check_not_numbers(name: str, factor: Factor, columns: Columns) -> None:
    """Refuse text that is likely a numeric covariate with a slip in it, before it becomes a factor."""
    if not any(map(_NUMBER_LIKE.fullmatch, factor.labels[:: len(factor.levels) // 100 + 1])):
        return
    numeric = np.array([_NUMBER_LIKE.fullmatch(label) is not None for label in factor.labels])
    used = np.bincount(factor.codes, minlength=len(numeric)) > 0
    if numeric[used].sum() < 2 or max(numeric[used].mean(), numeric[factor.codes].mean()) < 0.5:
        return
    remedy = f"If the values are labels, write factor({name})."
    if not numeric[used].all():
        row = numeric[factor.codes].argmin()
        raise OutofError(
            f"row {columns.label(row)} has {name} = {factor.label(row)!r}, but other rows hold "
            f"numbers. Correct it, or leave the cell empty if the value is missing. {remedy}"
        )
    plain = np.array([_PLAIN_NUMBER.fullmatch(label) is not None for label in factor.labels])
    # A few plain numbers as text are labels by choice, unless words in a dropped row made the column text.
    if not plain.all() or len(plain) > _FEW_LEVELS:
        row = plain[factor.codes].argmin()
        cure = f"write as.numeric({name})" if plain[used].all() else "write them plainly, as in 1234.5"
        raise OutofError(
            f"{name} holds numbers as text, such as {factor.label(row)!r} in row "
            f"{columns.label(row)}. If it is a quantity, {cure}. {remedy}"
        )


def check_spelling(name: str, factor: Factor, columns: Columns) -> None:
    """Refuse levels that differ only in case, spacing or a final full stop."""
    joined = unicodedata.normalize("NFKC", "\0".join(label.replace("\0", "") for label in factor.labels))
    folded = " ".join(joined.casefold().split()).replace(".\0", "\0").removesuffix(".").split("\0")
    seen: dict[str, int] = {}
    for position, spelling in enumerate(folded):
        first = seen.setdefault(spelling, position)
        if first != position:
            one, other = (
                f"{factor.labels[code]!r} (row {columns.label((factor.codes == code).argmax())})"
                for code in (first, position)
            )
            raise OutofError(
                f"{name} has the levels {one} and {other}, which differ only in case or form. "
                f"Spell them alike, or write factor({name}) if they are different levels."
            )
