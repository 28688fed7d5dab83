"""Spreadsheets: picks the sheet that holds the table, and reads its cells."""

import re
import zipfile
from datetime import date
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from outof.data.cells import decimal_marks, is_number
from outof.data.files.header import Head, find_header
from outof.data.files.layout import HEAD_ROWS, make_table
from outof.errors import OutofError, listed, suggestion

MAX_UNPACKED_BYTES = 10**9  # a small archive can unpack to more than the memory holds
MAX_CELLS = 50_000_000  # of the rectangle from A1 to a sheet's last cell, which is held whole
_OPENING_BYTES = 4096  # of a sheet's XML, which states its extent before its cells
_NUMERIC_SHARE = 0.6  # of the rows, for a column to count as one of numbers

Grid = list[list[Any]]
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,9})"')


def read_workbook(path: Path, sheet: str | int | None, skip: int | None) -> pd.DataFrame:
    """The table in the sheet that is named, or in the only one that could hold it."""
    try:
        _check_size(path)
        with CalamineWorkbook.from_path(path) as book:
            grids = {
                name: _grid(book, name, path.suffix.lower() != ".ods") for name in _candidates(book, sheet)
            }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise OutofError(
            f"it cannot be opened as a workbook ({error}). Save it again as xlsx or CSV, with no password."
        ) from None
    name = _choose(grids, skip or 0)
    try:
        return _table(grids[name], skip)
    except OutofError as error:
        raise OutofError(f"in sheet {name!r}, {error}") from None


def _check_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise OutofError(
                f"it unpacks to {size / 1e9:.1f} GB, and the limit is {MAX_UNPACKED_BYTES / 1e9:g} GB. "
                "Save the table as CSV or parquet."
            )
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                with archive.open(name) as member:
                    _check_extent(member.read(_OPENING_BYTES))


def _check_extent(opening: bytes) -> None:
    if last := _LAST_CELL.search(opening):
        columns = sum((letter - ord("A") + 1) * 26**k for k, letter in enumerate(reversed(last[1])))
        if columns * int(last[2]) > MAX_CELLS:
            raise OutofError(
                f"a sheet reaches to cell {(last[1] + last[2]).decode()}, and the limit is {MAX_CELLS:,} "
                "cells. Delete stray cells far from the table, or save it as CSV."
            )


def _candidates(book: CalamineWorkbook, sheet: str | int | None) -> list[str]:
    names = book.sheet_names
    if sheet is None:
        worksheets = (meta for meta in book.sheets_metadata if meta.typ == SheetTypeEnum.WorkSheet)
        return [meta.name for meta in worksheets if meta.visible == SheetVisibleEnum.Visible]
    if str(sheet) in names:
        return [str(sheet)]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return [names[int(sheet) - 1]]
    raise OutofError(f"it has no sheet {sheet!r} (numbers count from 1). {suggestion(str(sheet), names)}")


def _grid(book: CalamineWorkbook, name: str, has_merges: bool) -> Grid:
    """A sheet's cells from A1. A value merged down several rows belongs to each."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    grid: Grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in (has_merges and sheet.merged_cell_ranges) or ():
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = grid[top][left]
    return grid


def _text(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


def _head(grid: Grid, skip: int) -> Head:
    rows = ((number, [_text(cell) for cell in row]) for number, row in enumerate(grid[skip:], skip + 1))
    return dict(islice(((number, row) for number, row in rows if any(row)), HEAD_ROWS))


def _holds_data(head: Head) -> bool:
    """Whether some column is mostly numbers, beside another column: a cover sheet has none such."""
    rows = [row for row in head.values() if sum(map(bool, row)) > 1][1:]
    return any(
        sum(map(is_number, cells)) > max(1, _NUMERIC_SHARE * len(rows)) for cells in zip(*rows, strict=True)
    )


def _choose(grids: dict[str, Grid], skip: int) -> str:
    heads = {name: head for name, grid in grids.items() if (head := _head(grid, skip))}
    likely = [name for name, head in heads.items() if _holds_data(head)] or list(heads)
    if not likely:
        raise OutofError("its sheets are empty. Check that it is the right file.")
    if len(likely) > 1:
        raise OutofError(
            f"more than one sheet could hold the table: {listed(map(repr, likely))}. "
            f"Name one, as in sheet={likely[0]!r} (--sheet on the command line)."
        )
    return likely[0]


def _table(grid: Grid, skip: int | None) -> pd.DataFrame:
    head = _head(grid, skip or 0)
    header = find_header(head, skip is not None)
    columns = [_column(cells[1:]) for cells in zip_longest(*grid[header - 1 :], fillvalue="")]
    body = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(header + 1, len(grid) + 1))
    typed_in = (cell for row in grid[header : header + HEAD_ROWS] for cell in row if isinstance(cell, str))
    marks = decimal_marks(map(str.strip, typed_in))
    return make_table(body, head[header], header, marks, point_is_usual="," not in marks)


def _column(cells: tuple[Any, ...]) -> Any:
    kinds = {type(cell) for cell in cells if cell != ""}
    if kinds <= {int, float}:
        return np.array([np.nan if cell == "" else cell for cell in cells], dtype=float)
    if all(issubclass(kind, date) for kind in kinds):
        return np.array([cell or None for cell in cells], dtype="datetime64[us]")
    return np.array([_text(cell) for cell in cells], dtype=object)
