"""Text with columns, cut into cells.

ftfy finds the encoding, and CleverCSV the dialect (van den Burg, Nazábal and Sutton 2019).
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from outof.data.cells import decimal_marks, is_number
from outof.data.files.aligned import with_tabs
from outof.data.files.layout import HEAD_ROWS, Head, Row, find_header, make_table
from outof.errors import OutofError

_SEPARATORS = "\t;,|"
# The dialect is found from a sample, because CleverCSV takes seconds for a megabyte.
_SAMPLE_LINES = 50
_SAMPLE_LINE_LENGTH = 1000
# A fence, or the rule under a table's header. The opening newline lets the search skip from line to line.
_MARKDOWN_LINE = re.compile(r"\n *(?:(?:```|~~~)[`~\w ]*|[+|:]? ?:?[-=]{2}[-=+|: ]*)(?=\n|\Z)")
# After a blank row. A note's commas would make it look like a row of the table.
_LAST_NOTE = re.compile(
    r"\n[,;\t ]*\n *(?:(?:notes?|(?:data )?sources?) ?:|\*+ ?[a-z]).*\s*\Z", re.IGNORECASE
)
_EXCEL_HINT = re.compile(r'"?sep=.*')


class Dialect(NamedTuple):
    """In the words that both `csv.reader` and `pandas.read_csv` take."""

    delimiter: str
    quotechar: str = '"'
    escapechar: str | None = None
    skipinitialspace: bool = True


def read_delimited(content: bytes, skip: int | None) -> pd.DataFrame:
    """The table in a text file, whose header may be given as following `skip` rows."""
    text = _plain_lines(_decoded(content))
    dialect = _find_dialect(text, skip or 0)
    if dialect.delimiter == " ":
        text, dialect = with_tabs(text, skip or 0, dialect.quotechar, dialect.escapechar), Dialect("\t")
    content = text.encode(errors="replace")
    rows = ((number, [*map(str.strip, fields)]) for number, _, fields in _records(content, dialect))
    head = dict(islice((row for row in rows if row[0] > (skip or 0) and any(row[1])), HEAD_ROWS))
    if header := _header_without_row_names(head, dialect):
        head[header] = ["", *head[header]]
    header = header or find_header(head, skip is not None)
    marks = decimal_marks(cell for number, row in head.items() if number > header for cell in row)
    may_be_continental = "," in marks or (dialect.delimiter == ";" and len(head[header]) > 1)
    point_is_usual = dialect.delimiter == "," or not may_be_continental
    return make_table(_body(content, dialect, header, head), head[header], header, marks, point_is_usual)


def _decoded(content: bytes) -> str:
    from ftfy import guess_bytes

    try:
        text = guess_bytes(content)[0]
    except UnicodeDecodeError:  # UTF-16 that is cut short
        text = "\0"
    if "\0" in text:
        raise OutofError(
            "it is not text in UTF-8, Windows-1252 or UTF-16 with a byte-order mark. Save it as CSV UTF-8, "
            "or give it the ending of its format, such as .xlsx or .gz."
        )
    return text


def _plain_lines(text: str) -> str:
    """With one kind of line ending. Markup is blanked, not removed, so that rows keep their numbers."""
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() :]
    return _LAST_NOTE.sub("", _MARKDOWN_LINE.sub("\n", "\n" + text)[1:])


def _find_dialect(text: str, skip: int) -> Dialect:
    lines = islice(re.finditer(r"^.*$", text, re.MULTILINE), skip, None)
    filled = islice((line[0] for line in lines if line[0].strip()), _SAMPLE_LINES)
    sample = [re.sub(" +", " ", line[:_SAMPLE_LINE_LENGTH]).strip(" ") for line in filled]
    joined = "\n".join(sample)
    # Importing CleverCSV takes 0.2 s, which a file that leaves nothing to choose is spared.
    on_every_line = [mark for mark in _SEPARATORS if all(mark in line for line in sample)]
    if not sample or (len(on_every_line) == 1 and "'" not in joined and "\\" not in joined):
        return Dialect(on_every_line[0])
    from clevercsv import Detector

    found = Detector().detect(joined, [*_SEPARATORS, " "])
    if found is None:
        raise OutofError("it is not clear what separates its columns. Save it as CSV from a spreadsheet.")
    return Dialect(
        found.delimiter or ";",  # one column, whose commas are then decimal
        "'" if found.quotechar == "'" else '"',  # the sample may be too short to hold a quote
        "\\" if (found.quotechar, found.escapechar) == ('"', "\\") else None,
    )


def _records(content: bytes, dialect: Dialect, strict: bool = False) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's row number, as a spreadsheet would count it, the byte after it, and its fields."""
    stream = io.BytesIO(content)
    reader = csv.reader(map(bytes.decode, stream), strict=strict, **dialect._asdict())
    number = 0
    try:
        for number, fields in enumerate(reader, start=1):
            yield number, stream.tell(), fields
    except csv.Error:
        raise OutofError(
            f"row {number + 1} has a {dialect.quotechar} that is never closed. Close it, or remove it."
        ) from None


def _header_without_row_names(head: Head, dialect: Dialect) -> int | None:
    """The row of a header as R's write.table leaves it: one field short of rows that start with a name."""
    split = [number for number, row in head.items() if len(row) > 1]
    if not split:
        return None
    width = len(head[split[-1]])
    header = max((number for number in head if number < split[-1] and len(head[number]) != width), default=0)
    if not header or len(head[header]) != width - 1 or not all(head[header]) or header + 1 not in head:
        return None
    first, *others = rows = [head[number] for number in split if number > header]
    row_names = {row[0] for row in rows} - {""}
    if len(row_names) < len(rows) or not any(row[-1] for row in rows):
        return None
    if dialect.delimiter == "," and ("0" in row_names or (width == 2 and first[0].isdecimal())):
        return None  # more likely decimal commas
    # A title can be one field short too, but then names follow it, and not values.
    recurs = any(cell == row[position] for row in others for position, cell in enumerate(first))
    tabbed = dialect.delimiter == "\t" and width > 2
    above = [number for number in split if number < header and len(head[number]) == width]
    return header if (any(map(is_number, first)) or recurs or tabbed) and not above else None


def _body(content: bytes, dialect: Dialect, header: int, head: Head) -> pd.DataFrame:
    """The cells under the header, as text."""
    start = next(end for number, end, _ in _records(content, dialect) if number == header)
    width = max(len(row) for number, row in head.items() if number >= header)
    # Columns go by position until their names have been checked.
    positions = dialect.delimiter.join(map(str, range(width))).encode()
    content_by_position = b"\n".join([positions, b"", memoryview(content)[start:]])

    def parse(**options: Any) -> pd.DataFrame:
        # Given a longer first row, pandas would take its first cells for an index: so a blank one leads.
        stream = io.BytesIO(content_by_position)
        options |= dialect._asdict()
        return pd.read_csv(stream, dtype=object, na_filter=False, skip_blank_lines=False, **options).iloc[1:]

    try:
        body = parse()
    except pd.errors.ParserError:
        _check_widths(content, dialect, header, head[header], strict=True)
        body = parse(usecols=range(width))  # the surplus fields were all empty
    # pandas fills up a short row with empty cells.
    if width > len(head[header]) or (body.iloc[:, -1].to_numpy() == "").any():
        _check_widths(content, dialect, header, head[header])
    return body.set_axis(pd.RangeIndex(header + 1, header + 1 + len(body)))


def _check_widths(content: bytes, dialect: Dialect, header: int, names: Row, strict: bool = False) -> None:
    """Refuse a row whose values may have slipped into the wrong columns. A lone note is no such row."""
    for number, _, fields in _records(content, dialect, strict):
        if number <= header or len(fields) == len(names):
            continue
        short = 1 < len(fields) < len(names) and any(map(str.strip, fields)) and any(names[len(fields) :])
        if short or any(map(str.strip, fields[len(names) :])):
            remedy = (
                "Give it a value or NA in every column, or delete it if it is a note"
                if short
                else "Name every column, and put quotes round a value that holds the separator"
            )
            raise OutofError(
                f"row {number} has {len(fields)} fields, but the header in row {header} has {len(names)}. "
                f"{remedy}."
            )
