"""Columns that spaces separate, rewritten with tabs. Each line stays one line."""

import csv
import io
import re
from collections import Counter
from itertools import groupby, pairwise

import numpy as np

from outof.data.cells import is_number
from outof.errors import OutofError


def with_tabs(text: str, skip: int, quotechar: str, escapechar: str | None) -> str:
    """Split at every run of spaces; or, if that leaves the rows uneven, where the columns line up."""
    lines = [line.expandtabs().rstrip() for line in [""] * skip + text.split("\n")[skip:]]
    try:
        rows = [
            next(
                csv.reader(
                    [line], delimiter=" ", quotechar=quotechar, escapechar=escapechar, skipinitialspace=True
                )
            )
            for line in lines
        ]
    except csv.Error as error:
        raise OutofError(f"it cannot be split into columns ({error}). Save it as CSV.") from None
    table = _longest_paragraph(lines)
    if len({len(row) for row in rows[table]}) > 1 and not any('"' in line for line in lines[table]):
        rows[table] = _at_gutters(lines[table]) or rows[table]
    # A title or a note is one cell, however many words it has.
    width = Counter(map(len, rows[table][::-1])).most_common(1)[0][0]
    has_values = [any(is_number(cell) or cell == "NA" for cell in row) for row in rows[table][:2]]
    for number, row in enumerate(rows):
        is_outside = not table.start <= number < table.stop
        is_above_header = number < table.start and has_values == [False, True]
        if (is_above_header or (is_outside and len(row) != width)) and 2 * sum(map(is_number, row)) < len(
            row
        ):
            rows[number] = [" ".join(row)]
    written = io.StringIO()
    csv.writer(written, delimiter="\t", lineterminator="\n").writerows(rows)
    return written.getvalue()


def _longest_paragraph(lines: list[str]) -> slice:
    runs = (list(run) for filled, run in groupby(range(len(lines)), lambda k: bool(lines[k])) if filled)
    longest = max(runs, key=len)
    return slice(longest[0], longest[-1] + 1)


def _at_gutters(lines: list[str]) -> list[list[str]] | None:
    """Split where every line has a space, so that a cell may be empty or hold several words.

    None if the lines were not padded to line up.
    """
    if not any("  " in line for line in lines):
        return None
    inked = np.zeros(max(map(len, lines)) + 1, dtype=np.int8)
    for word in (word for line in lines for word in re.finditer(r"[^ ]+", line)):
        inked[word.start() : word.end()] = 1
    spans = np.flatnonzero(np.diff(inked, prepend=0)).reshape(-1, 2).tolist()
    starts = _column_starts(lines, spans)
    rows = [[line[start:end].strip() for start, end in pairwise([*starts, len(inked)])] for line in lines]
    run_together = (
        "  " in cell or (" " in cell and all(map(is_number, cell.split()))) for row in rows for cell in row
    )
    return None if len(starts) < 2 or any(run_together) else rows


def _column_starts(lines: list[str], spans: list[list[int]]) -> list[int]:
    """A span of words with no name above it belongs to a neighbour's cells, unless it holds row names."""
    starts: list[int] = []
    awaits_name, left_end, left_is_text = False, 0, False
    for start, end in spans:
        name, *cells = (line[start:end].strip() for line in lines)
        continues_left = not name and left_is_text and start == left_end + 1
        if not (awaits_name or continues_left):
            starts.append(start)
        are_row_names = left_end == 0 and len(set(cells) - {""}) == len(cells)
        awaits_name = not (name or continues_left or are_row_names)
        left_end, left_is_text = end, not all(is_number(cell) for cell in cells if cell)
    return starts
