"""Columns that spaces separate, rewritten with tabs. Each line stays one line."""

import csv
import io
import re
from collections import Counter
from functools import partial
from itertools import groupby, islice, pairwise

import numpy as np

from outof.data.cells import is_number
from outof.errors import OutofError


def with_tabs(text: str, skip: int, quotechar: str, escapechar: str | None) -> str:
    """Split at every run of spaces; or, if that leaves the rows uneven, where the columns line up."""
    lines = [line.expandtabs().rstrip() for line in [""] * skip + text.split("\n")[skip:]]
    split = partial(csv.reader, delimiter=" ", quotechar=quotechar, escapechar=escapechar)
    try:
        rows = [next(split([line], skipinitialspace=True)) for line in lines]
    except csv.Error as error:
        raise OutofError(f"it cannot be split into columns ({error}). Save it as CSV.") from None
    table = _table_lines(lines)
    if len({len(row) for row in rows[table] if row}) > 1 and not any('"' in line for line in lines[table]):
        rows[table] = _at_gutters(lines[table]) or rows[table]
    _join_prose(rows, lines, table)
    written = io.StringIO()
    csv.writer(written, delimiter="\t", lineterminator="\n").writerows(rows)
    return written.getvalue()


def _join_prose(rows: list[list[str]], lines: list[str], table: slice) -> None:
    """Make one cell of each title and note, however many words it has."""
    width = Counter(len(row) for row in reversed(rows[table]) if row).most_common(1)[0][0]
    starts_with_names = [_has_values(line) for line in islice(filter(None, lines[table]), 2)] == [False, True]
    for number in (*range(table.start), *range(table.stop, len(rows))):
        row = rows[number]
        is_mostly_words = 2 * sum(map(is_number, row)) < len(row)
        if is_mostly_words and (len(row) != width or (number < table.start and starts_with_names)):
            rows[number] = [" ".join(row)]


def _table_lines(lines: list[str]) -> slice:
    """The longest paragraph, with those above it up to the header, and the padded ones below it."""
    runs = [list(run) for filled, run in groupby(range(len(lines)), lambda k: bool(lines[k])) if filled]
    first = last = runs.index(max(runs, key=len))
    while first > 0 and _has_values(lines[runs[first][0]]):
        first -= 1
    while last + 1 < len(runs) and "  " in lines[runs[last + 1][0]]:
        last += 1
    return slice(runs[first][0], runs[last][-1] + 1)


def _has_values(line: str) -> bool:
    return any(is_number(word) or word == "NA" for word in line.split())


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
    """A span with no name or no values is part of a neighbouring column, unless it holds row names."""
    starts: list[int] = []
    awaits_right, left_end, left_runs_on = False, 0, False
    for (start, end), (right_start, _) in pairwise([*spans, [0, 0]]):
        name, *cells = (line[start:end].strip() for line in lines if line)
        is_close = start == left_end + 1 and left_end > 0
        continues_left = is_close and (not any(cells) if name else left_runs_on and not awaits_right)
        if not (awaits_right or continues_left):
            starts.append(start)
        are_row_names = left_end == 0 and len(set(cells) - {""}) == len(cells)
        is_whole = any(cells) if name else are_row_names
        awaits_right = not (is_whole or continues_left) and (not name or right_start == end + 1)
        # Only text that is aligned on the left has its further words on the right.
        is_flush_left = not any(line[starts[-1] : end].rstrip().startswith(" ") for line in lines)
        left_end, left_runs_on = end, is_flush_left and not all(is_number(cell) for cell in cells if cell)
    return starts
