"""CSV and its kin: finds the separator, the header and the decimal mark, then lets pandas parse."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from outof.arrays import IntArray
from outof.data.cells import MISSING, decimal_marks
from outof.data.layout import HEAD_ROWS, Row, find_header, finish
from outof.errors import OutofError

_SEPARATORS = "\t;,|"  # the earlier wins a tie
_PARSING = {
    "keep_default_na": False,
    "na_values": MISSING,
    "skip_blank_lines": False,
    "skipinitialspace": True,
    "low_memory": False,
}


def read_delimited(content: bytes, skip: int | None) -> pd.DataFrame:
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    text = "\0" if decoded is None else str(decoded)
    if "\0" in text:
        raise OutofError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8 or as xlsx.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    content = text.encode()
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(content, candidate, skip or 0))
    if not _regularity(content, separator, skip or 0):
        separator = ";"  # one column, whose commas are then decimal
    head = _head(content, separator, skip or 0)
    header = find_header(head, skip is not None)
    marks = decimal_marks(cell for number, row in head.items() if number > header for cell in row)
    point_is_usual = separator != ";" or len(head[header]) == 1
    body = _body(content, separator, header, head, marks, point_is_usual)
    return finish(body, head[header], header, marks, point_is_usual)


def _records(content: bytes, separator: str, strict: bool = False) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's row number, as a spreadsheet would count it, the byte after it, and its fields."""
    stream = io.BytesIO(content)
    reader = csv.reader(map(bytes.decode, stream), delimiter=separator, skipinitialspace=True, strict=strict)
    number = 0
    try:
        for number, fields in enumerate(reader, start=1):
            yield number, stream.tell(), fields
    except csv.Error:
        raise OutofError(f'row {number + 1} has a " that is never closed. Close it, or remove it.') from None


def _head(content: bytes, separator: str, skip: int) -> dict[int, Row]:
    rows = (
        (n, [cell.strip() for cell in fields]) for n, _, fields in _records(content, separator) if n > skip
    )
    kept = ((n, row) for n, row in rows if any(row) and not (n == 1 and row[0].startswith("sep=")))
    return dict(islice(kept, HEAD_ROWS))


def _regularity(content: bytes, separator: str, skip: int) -> int:
    """The longest run of rows that the separator splits alike, if it splits most rows."""
    try:
        widths = [len(row) for row in _head(content, separator, skip).values()]
    except OutofError:  # quotes that pair up only under another separator
        return 0
    if not widths or (widths[-1] == 1 and Counter(widths).most_common(1)[0][0] == 1):
        return 0
    return max((len(list(run)) for width, run in groupby(widths) if width > 1), default=0)


def _body(
    content: bytes, separator: str, header: int, head: dict[int, Row], marks: set[str], point_is_usual: bool
) -> pd.DataFrame:
    """The cells under the header: plain numbers as numbers, all else as text."""
    start = next(end for number, end, _ in _records(content, separator) if number == header)
    named = len(head[header])
    width = max(len(row) for number, row in head.items() if number >= header)

    def parse(**options: Any) -> pd.DataFrame:
        # Columns go by position until their names have been checked.
        positions = separator.join(map(str, range(width))).encode()
        stream = io.BytesIO(b"\n".join([positions, memoryview(content)[start:]]))
        return pd.read_csv(stream, **_PARSING, sep=separator, **options)

    decimal = "," if marks == {","} and separator != "," else "."
    try:
        body = parse(decimal=decimal)
    except pd.errors.ParserError:
        _check_widths(content, separator, header, named, strict=True)
        raise OutofError(
            "its rows end in uneven runs of separators. Save it again from a spreadsheet."
        ) from None
    if not isinstance(body.index, pd.RangeIndex) or _may_be_ragged(body, content, start, separator, named):
        _check_widths(content, separator, header, named)
    point_in_doubt = decimal == "." and "." not in marks and (bool(marks) or not point_is_usual)
    if doubtful := _doubtful(body, _padded_columns(content, start, separator, width), point_in_doubt):
        body = pd.concat([body.drop(columns=doubtful), parse(usecols=doubtful, dtype=object)], axis=1)[
            body.columns
        ]
    body.index = pd.RangeIndex(header + 1, header + 1 + len(body))
    return body


def _doubtful(body: pd.DataFrame, padded: set[int], point_in_doubt: bool) -> list[str]:
    """The columns that pandas took for numbers but that need a second look as text."""
    doubtful = []
    for position, (name, column) in enumerate(body.items()):
        values = column.to_numpy()
        if values.dtype.kind in "iuf":
            long = (np.abs(values) >= 1e15).any()
            ids = position in padded and not (np.floor(values) < values).any()
            if long or ids or (point_in_doubt and values.dtype.kind == "f"):
                doubtful.append(name)
        elif values.dtype == object and pd.api.types.infer_dtype(values) not in ("string", "boolean"):
            doubtful.append(name)
    return doubtful


def _padded_columns(content: bytes, start: int, separator: str, width: int) -> set[int]:
    """The columns that may have a field that starts as 007 does."""
    openers = np.frombuffer(f'{separator}\n" '.encode(), dtype=np.uint8)
    everything = np.frombuffer(content, dtype=np.uint8)
    columns: set[int] = set()
    while start < len(content):
        end = content.find(b"\n", start + (1 << 20)) + 1 or len(content)
        lines, start = everything[start - 1 : end], end  # from the newline before them
        hits = np.flatnonzero((lines[1:-1] == ord("0")) & (lines[2:] - np.uint8(ord("0")) < 10))
        hits = hits[np.isin(lines[hits], openers)]
        if len(hits):
            columns.update(_columns_at(hits, lines, separator, width))
    return columns


def _columns_at(places: IntArray, lines: NDArray[np.uint8], separator: str, width: int) -> Iterable[int]:
    """The columns that follow these places; all of them if counting separators cannot tell."""
    breaks, quotes, separators = (np.flatnonzero(lines == ord(mark)) for mark in ("\n", '"', separator))
    separators = separators[np.searchsorted(quotes, separators) % 2 == 0]
    in_each_line = np.diff(np.searchsorted(separators, breaks), append=len(separators))
    if (np.searchsorted(quotes, breaks) % 2).any() or not np.isin(in_each_line, (0, width - 1)).all():
        return range(width)
    line_starts = breaks[np.searchsorted(breaks, places, side="right") - 1]
    before = np.searchsorted(separators, places, side="right") - np.searchsorted(separators, line_starts)
    return map(int, np.unique(before))


def _may_be_ragged(body: pd.DataFrame, content: bytes, start: int, separator: str, named: int) -> bool:
    if body.shape[1] > named:
        return True
    if not body.iloc[:, -1].hasnans:
        return False
    return b'"' in content or content.count(separator.encode(), start) != len(body) * (named - 1)


def _check_widths(content: bytes, separator: str, header: int, named: int, strict: bool = False) -> None:
    """Refuse a row whose values may have slipped into the wrong columns. A lone note is no such row."""
    names: list[str] = []
    for number, _, fields in _records(content, separator, strict):
        if number == header:
            names = fields
        if number <= header or len(fields) == named:
            continue
        short = 1 < len(fields) < named and any(map(str.strip, fields)) and any(names[len(fields) :])
        if short or any(map(str.strip, fields[named:])):
            remedy = (
                "Add the missing separator" if short else "Name every column, and quote values that hold one"
            )
            raise OutofError(
                f"row {number} has {len(fields)} fields separated by {separator!r}, but the header in row "
                f"{header} has {named}. {remedy}."
            )
