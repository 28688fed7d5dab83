"""Reads a table from a file, by its kind."""

import gzip
import zlib
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from outof.errors import OutofError, suggestion

MAX_TEXT_BYTES = 2 * 10**9
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_table(
    path: str | PathLike[str], sheet: str | int | None = None, skip: int | None = None
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx, ods or parquet file, or the `obs` of an h5ad.

    Rows are indexed by the number that a spreadsheet shows (parquet: from 1; h5ad: the cells' names).
    The separator, decimal mark, sheet and header are found from the content, and a file that could be read
    in two ways is refused. `sheet` is a sheet's name, or its number from 1; `skip` counts the rows above
    the header.
    """
    if not isinstance(path, str | PathLike):
        raise OutofError(f"read_table needs the path of a file, not {type(path).__name__}.")
    if skip is not None and (not isinstance(skip, int) or skip < 0):
        raise OutofError(f"skip={skip!r} must be the number of rows above the header: 0 or more.")
    file = Path(path)
    try:
        return _read(file, sheet, skip)
    except OutofError as error:
        raise OutofError(f"{file.name}: {error}") from None
    except OSError as error:
        raise OutofError(f"Cannot read {file}: {error.strerror or error}. {_nearby(file)}") from None


def _nearby(file: Path) -> str:
    others = [other.name for other in file.parent.glob("*") if other.suffix == file.suffix]
    return suggestion(file.name, others) if others and file.name not in others else "Check the path."


def _read(file: Path, sheet: str | int | None, skip: int | None) -> pd.DataFrame:
    suffix = file.suffix.lower()
    file.stat()
    if suffix in _WORKBOOKS:
        from outof.data.workbooks import read_workbook

        return read_workbook(file, sheet, skip)
    if sheet is not None:
        raise OutofError("it is not a workbook, so it has no sheets. Leave out sheet.")
    if suffix in (".parquet", ".pq", ".h5ad"):
        if skip:
            raise OutofError("it has no rows above its header. Leave out skip.")
        return _read_obs(file) if suffix == ".h5ad" else _read_parquet(file)
    from outof.data.delimited import read_delimited

    return read_delimited(_content(file), skip)


def _content(file: Path) -> bytes:
    content = b""
    if fits := file.stat().st_size <= MAX_TEXT_BYTES:
        try:
            with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
                content = stream.read(MAX_TEXT_BYTES + 1)
        except (EOFError, zlib.error) as error:
            raise OutofError(f"it cannot be unpacked ({error}). Fetch or compress it again.") from None
    if not fits or len(content) > MAX_TEXT_BYTES:
        raise OutofError(f"it holds more text than the limit of {MAX_TEXT_BYTES / 1e9:g} GB. Use parquet.")
    return content


def _extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise OutofError(
            f'reading it needs the {extra} extra. In the clone of outof, run: pip install ".[{extra}]"'
        ) from None


def _read_parquet(file: Path) -> pd.DataFrame:
    arrow = _extra("pyarrow", "parquet")
    try:
        table = _extra("pyarrow.parquet", "parquet").read_table(file).to_pandas()
    except arrow.ArrowException as error:
        raise OutofError(f"it cannot be read as parquet ({error}). Write it again.") from None
    table = table.reset_index([name for name in table.index.names if name and name not in table.columns])
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def _read_obs(file: Path) -> pd.DataFrame:
    """Only `obs` is loaded, however large the matrix beside it."""
    read_element = _extra("anndata.io", "h5ad").read_elem
    with _extra("h5py", "h5ad").File(file, "r") as store:
        table = read_element(store["obs"]) if "obs" in store else None
    if not isinstance(table, pd.DataFrame):
        raise OutofError("it has no obs table. Write it again with a current anndata.")
    return table
