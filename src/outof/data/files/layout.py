"""Makes a table of the cells under a header, and refuses rows that are not observations."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.data.cells import MISSING, Numeral, Parsed, is_number, parse_column, record_spellings
from outof.data.files.header import Row, likeness_to_values
from outof.data.files.totals import check_totals
from outof.errors import OutofError

HEAD_ROWS = 200  # the header is sought among this many rows that are not blank


def make_table(
    body: pd.DataFrame, names: Row, header: int, marks: set[str], point_is_usual: bool
) -> pd.DataFrame:
    """The table from the cells under the header, indexed by row number; columns of text are typed here."""
    names = [" ".join(name.split()) for name in names] + [""] * (body.shape[1] - len(names))
    _check_distinct(names, header)
    body = _without_footnotes(body)
    _check_repeated_header(body, names)
    _check_units_row(body, names)
    columns, spellings = {}, {}
    for position, (name, (_, column)) in enumerate(zip(names, body.items(), strict=True)):
        title = name or f"column {position + 1}"
        if not name and title in names:
            title += " (unnamed)"
        parsed = Parsed(column.to_numpy())
        if column.dtype.kind == "O":
            parsed = parse_column(column.rename(title), marks, point_is_usual)
        if name or not pd.isna(parsed.values).all():
            columns[title] = parsed.values
        if parsed.spellings:
            spellings[title] = parsed.spellings
    table = _without_blank_rows(columns, body.index)
    if table.empty:
        raise OutofError(f"there are no rows of values under the column names in row {header}. Add some.")
    check_totals(table)
    record_spellings(table, spellings)
    return table


def _without_footnotes(body: pd.DataFrame) -> pd.DataFrame:
    """Cut off lone cells of text that a blank row sets apart from the end of the table."""
    if body.shape[1] < 2:
        return body
    end = len(body)
    tail = body.tail(HEAD_ROWS).to_numpy(object)
    for back, row in enumerate(tail[::-1], start=1):
        cells = [cell for cell in row if _is_filled(cell)]
        if not cells:
            end = len(body) - back
        elif len(cells) > 1 or not isinstance(cells[0], str) or is_number(cells[0]):
            break
    return body.iloc[:end]


def _is_filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else not pd.isna(cell)


def _check_distinct(names: Row, header: int) -> None:
    seen: dict[str, int] = {}
    for position, name in enumerate(names, start=1):
        if name and (first := seen.setdefault(name, position)) != position:
            raise OutofError(
                f"columns {first} and {position} have the duplicate name {name!r} in row {header}. "
                "Rename one."
            )


def _check_repeated_header(body: pd.DataFrame, names: Row) -> None:
    named = [position for position, name in enumerate(names) if name]
    if len(named) > 1 and all(dtype.kind == "O" for dtype in body.dtypes.iloc[named]):
        again = np.ones(len(body), dtype=bool)
        for position in named:
            codes, cells = pd.factorize(body.iloc[:, position].to_numpy()[again])
            again[again] = np.array([cell.strip() == names[position] for cell in cells], dtype=bool)[codes]
            if not again.any():
                break
        if again.any():
            raise OutofError(f"row {body.index[again.argmax()]} repeats the column names. Delete it.")


def _check_units_row(body: pd.DataFrame, names: Row) -> None:
    cells = zip(body.index, body.head(HEAD_ROWS).to_numpy(object), strict=False)
    top = (
        (number, [c.strip() if isinstance(c, str) else c for c in row])
        for number, row in cells
        if any(map(_is_filled, row))
    )
    number, first_row = next(top, (0, []))
    if any(map(is_number, first_row)):
        return
    rows = [first_row, *(row for _, row in top)]
    # One word above numbers may be a slip, such as n.d.; unless the cell beside it is out of place too.
    if len(rows) < 2 or (sum(map(is_number, rows[1])) < 2 and not _are_both_names(rows)):
        return
    for name, (first, *others) in zip(names, zip(*rows, strict=True), strict=True):
        values = [cell for cell in others if cell == cell and cell not in MISSING]
        if isinstance(first, str) and first not in MISSING and values and all(map(is_number, values)):
            raise OutofError(
                f"row {number} has {first!r} under {name!r}, above numbers, so it looks like a row "
                f"of units or a second header. Delete it, or give skip={number - 1} to use it."
            )


def _are_both_names(rows: list[list[Any]]) -> bool:
    """Whether a table of two columns starts with a second header, as under a title with a comma in it."""
    first, *others = ([str(cell) for cell in row] for row in rows)
    columns = range(len(first))
    return len(first) == 2 and all(
        likeness_to_values([first[k]], [[row[k]] for row in others]) < 0 for k in columns
    )


def _without_blank_rows(columns: dict[str, NDArray[Any]], index: pd.Index) -> pd.DataFrame:
    blank = np.ones(len(index), dtype=bool)
    for values in sorted(columns.values(), key=lambda values: values.dtype == object):
        blank[blank] = pd.isna(values[blank])
        if not blank.any():
            break
    kept = ~blank if blank.any() else slice(None)
    narrowed = {name: _narrowed(values[kept]) for name, values in columns.items()}
    return pd.DataFrame(narrowed).set_axis(index[kept])


def _narrowed(values: NDArray[Any]) -> NDArray[Any] | pd.Series:
    """Whole numbers as integers and logicals as booleans, where none is missing."""
    if values.dtype == object:
        if isinstance(next((value for value in values if value == value), None), Numeral):
            return pd.Series(values, dtype=object)  # or pandas 3 would make plain text of them
        return values.astype(bool) if all(isinstance(value, bool) for value in values) else values
    whole = values.dtype.kind == "f" and all(
        ((part == np.rint(part)) & (np.abs(part) <= 2**53)).all() for part in (values[:HEAD_ROWS], values)
    )
    return values.astype(np.int64) if whole else values
