"""Finds the table in a grid of cells, and refuses rows that are not observations."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outof.data.cells import MISSING, Numeral, Parsed, is_number, parse_column, record_spellings
from outof.data.files.totals import check_totals
from outof.errors import OutofError

HEAD_ROWS = 200  # the header is sought among this many rows that are not blank
Row = list[str]
Head = dict[int, Row]  # those rows, by their number in the file


def find_header(head: Head, chosen: bool) -> int:
    """The number of the row that names the columns: the first if `chosen`, else the first past any title."""
    if not head:
        raise OutofError("it has no table. It needs a row of column names, and rows of values under it.")
    if chosen:
        return min(head)
    filled = {number: {k for k, cell in enumerate(row) if cell} for number, row in head.items()}
    widest = max(map(len, filled.values()))
    wide = [number for number, cells in filled.items() if len(cells) >= min(2, widest)]
    uses = Counter(k for number in wide for k in filled[number])
    mostly_filled = sorted(k for k, count in uses.items() if 2 * count > len(wide))
    # The first column may have no name, as when it holds row names.
    header = next((number for number in wide if filled[number] >= set(mostly_filled[1:])), wide[0])
    header = _past_wide_title(header, head, wide)
    if any(map(is_number, head[header])):  # a row of values: then the names above it have a gap
        above = [n for n in wide if n < header and 2 * len(filled[n]) > len(mostly_filled)]
        header = next((n for n in reversed(above) if not any(map(is_number, head[n]))), header)
    _check_is_header(header, head)
    return header


def _past_wide_title(first: int, head: Head, wide: list[int]) -> int:
    """A title may split into as many cells as the header has. Then a blank row and the real names follow."""
    values = next((number for number in wide if number > first and any(map(is_number, head[number]))), 0)
    names = head.get(values - 1, ())
    is_set_apart = values - 1 > first and values - 2 not in head
    are_names = all(cell not in MISSING for cell in names[1:]) and len(names) == len(head.get(values, ()))
    return values - 1 if names and is_set_apart and are_names else first


def _check_is_header(header: int, head: Head) -> None:
    names = [(k, cell) for k, cell in enumerate(head[header]) if cell]
    numbers = [cell for _, cell in names if is_number(cell)]
    words = [pair for pair in names if not is_number(pair[1])]
    if numbers and (not words or _recurs(*words[0], [row for n, row in head.items() if n > header])):
        raise OutofError(
            f"row {header} holds values where the column names should be. Add a row of names above it, "
            f"or give skip={header - 1} if these are the names."
        )


def _recurs(position: int, cell: str, rows: list[Row]) -> bool:
    return any(position < len(row) and row[position] == cell for row in rows)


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
    if len(rows) < 2 or sum(map(is_number, rows[1])) < 2:
        return
    for name, (first, *others) in zip(names, zip(*rows, strict=True), strict=True):
        values = [cell for cell in others if cell == cell and cell not in MISSING]
        if isinstance(first, str) and first not in MISSING and values and all(map(is_number, values)):
            raise OutofError(
                f"row {number} has {first!r} under {name!r}, above numbers, so it looks like a row "
                f"of units or a second header. Delete it, or give skip={number - 1} to use it."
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
