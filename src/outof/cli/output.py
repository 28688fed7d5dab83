"""`--format`: named tables on stdout as text, JSON or CSV."""

import argparse
import csv
import io
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from outof.errors import OutofError
from outof.report.text.tables import printable, section, table_text

Tables = Mapping[str, Any]  # DataFrames. A named index is the first column, and attrs["notes"] are sentences.
Cell = str | bool | int | float | None

NOT_CONVERGED = 3  # the exit status
_FORMULA_STARTS = tuple("=+-@＝＋－＠")  # to a spreadsheet


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["text", "json", "csv"], default="text", help="default: text")


def write(format: str, tables: Tables, text: str | None = None) -> None:
    """Print the tables in one piece. `text`, such as a summary, replaces their plain-text layout."""
    if format == "json":
        _print(as_json(tables) + "\n")
    elif format == "csv":
        content = as_csv(tables)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        _print(content)
        for name, notes in _notes(tables).items():
            say(f"{name}: {' '.join(notes)}")
    else:
        _print((as_text(tables) if text is None else text) + "\n")


def _print(text: str) -> None:
    try:
        with _abandoned_on_error(sys.stdout):
            print(text, end="", flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutofError(f"The output cannot be written: {error.strerror}. Send it elsewhere.") from None


def say(message: str) -> None:
    """Progress, warnings and errors go to stderr, with any control characters spelt out.

    The work goes on without them if stderr is closed, or is a log on a full disk.
    """
    if sys.stderr is not None:
        with suppress(OSError), _abandoned_on_error(sys.stderr):
            print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


@contextmanager
def _abandoned_on_error(stream: TextIO) -> Iterator[None]:
    """Send what could not be written to the null device, or Python would try again at exit, and fail."""
    try:
        yield
    except OSError:
        with Path(os.devnull).open("wb") as null:
            os.dup2(null.fileno(), stream.fileno())
        raise


def as_text(tables: Tables) -> str:
    if len(tables) == 1:
        return table_text(*tables.values())
    return "\n\n".join(section(name, table) for name, table in tables.items())


def as_json(tables: Tables) -> str:
    """Each table is a list of records. JSON has no infinity, so that is a string; a missing value is null."""
    document: dict[str, object] = {
        name: [{column: _json_cell(value) for column, value in row.items()} for row in _records(table)]
        for name, table in tables.items()
    }
    if notes := _notes(tables):
        document["notes"] = notes
    return json.dumps(document, indent=2, allow_nan=False)


def as_csv(tables: Tables) -> str:
    """One rectangle. Several tables are stacked, with their names in a first column, `table`."""
    columns = list(dict.fromkeys(column for table in tables.values() for column in _columns(table)))
    heading = "table"
    while heading in columns:
        heading += "_"
    rows: list[list[Cell]] = [[heading, *columns]]
    for name, table in tables.items():
        rows += [[name, *map(record.get, columns)] for record in _records(table)]
    if len(tables) == 1:
        rows = [row[1:] for row in rows]
    buffer = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside it.
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_csv_cell(value) for value in row] for row in rows)
    return buffer.getvalue()


def _notes(tables: Tables) -> dict[str, list[str]]:
    return {name: list(table.attrs["notes"]) for name, table in tables.items() if table.attrs.get("notes")}


def _columns(table: Any) -> list[str]:
    """The named levels of the index, then the columns. A repeated name gets an underscore."""
    names: list[str] = []
    for name in map(str, [*filter(None, table.index.names), *table.columns]):
        while name in names:
            name += "_"
        names.append(name)
    return names


def _records(table: Any) -> list[dict[str, Cell]]:
    columns = _columns(table)
    if any(table.index.names):
        table = table.reset_index(level=list(filter(None, table.index.names)), allow_duplicates=True)
    rows = table.astype(object).where(table.notna(), None).to_numpy()
    return [dict(zip(columns, map(_plain, row), strict=True)) for row in rows]


def _plain(value: Any) -> Cell:
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, Cell) else str(value)


def _json_cell(value: Cell) -> Cell:
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value


def _csv_cell(value: Cell) -> Cell:
    """An apostrophe keeps a spreadsheet from running text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
