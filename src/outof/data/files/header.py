"""Tells the row of column names from the titles above it and the values below it."""

import re
from collections import Counter
from itertools import zip_longest

from outof.data.cells import MISSING, is_number
from outof.errors import OutofError

Row = list[str]
Head = dict[int, Row]  # the first rows that are not blank, by their number in the file

_DIGITS = re.compile(r"\d+")
_COMPARED_COLUMNS = 50  # enough to tell, however wide the table
# What a cell's shape weighs, where a word weighs 1: the column treatment may well have a level treatment.
_WEIGHT_OF_DIGITS = 2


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
    are_values = any(map(is_number, head[header])) or _likeness(header, head) > 0
    is_under_one_name = len(mostly_filled) > 1 and filled.get(header - 1) == {mostly_filled[-1]}
    if is_under_one_name and (are_values or len(mostly_filled) == 2):  # the others hold row names
        header -= 1
    elif are_values:  # then the names above them have a gap
        above = [n for n in wide if n < header and 2 * len(filled[n]) > len(mostly_filled)]
        header = next((n for n in reversed(above) if not any(map(is_number, head[n]))), header)
    _check_is_header(header, head)
    return header


def likeness_to_values(row: Row, below: list[Row]) -> int:
    """Positive if the row's cells resemble those below them, negative if they stand out, and 0 in doubt.

    All numbers have one shape, and so have s1 and s22. A column of names that are all unlike says nothing.
    """
    heads_row_names = not row[0] and all(other[0] for other in below)
    likeness = -_WEIGHT_OF_DIGITS * heads_row_names
    columns = zip_longest(*(other[:_COMPARED_COLUMNS] for other in below), fillvalue="")
    for cell, column in zip(row, columns, strict=False):
        shapes = Counter(_shape(other) for other in column if other not in MISSING)
        if cell in MISSING or not shapes:
            continue
        if (shape := _shape(cell)) in shapes:
            likeness += _WEIGHT_OF_DIGITS if "0" in shape else 1
        elif 2 * len(shapes) <= shapes.total() or "0" in shapes:
            likeness -= _WEIGHT_OF_DIGITS if all("0" in other for other in shapes) else 1
    return likeness


def _shape(cell: str) -> str:
    return "0" if is_number(cell) else _DIGITS.sub("0", cell)


def _likeness(number: int, head: Head) -> int:
    return likeness_to_values(head[number], [row for other, row in head.items() if other > number])


def _past_wide_title(first: int, head: Head, wide: list[int]) -> int:
    """A title may split into as many cells as the header has. Then a blank row and the real names follow."""
    values = next((number for number in wide if number > first and any(map(is_number, head[number]))), 0)
    second = next((number for number in head if number > first), first)
    if not values and _likeness(second, head) < 0:  # a table of text alone
        values = second + 1
    names = head.get(values - 1, ())
    is_set_apart = values - 1 > first and values - 2 not in head
    are_names = all(cell not in MISSING for cell in names[1:]) and len(names) == len(head.get(values, ()))
    return values - 1 if names and is_set_apart and are_names else first


def _check_is_header(header: int, head: Head) -> None:
    """Numbers can be names, as doses are; beside a word or a gap that is unlike the values under it."""
    names = head[header]
    words = ["NA" if is_number(name) else name for name in names]
    below = [row for number, row in head.items() if number > header]
    if words != names:
        likeness = likeness_to_values(words, below)
        are_values = likeness > 0 or (likeness == 0 and set(words) <= {"", "NA"})
    else:  # a repeated header is refused later, by its row
        are_values = names not in below and likeness_to_values(names, below) >= _WEIGHT_OF_DIGITS
    if are_values:
        raise OutofError(
            f"row {header} holds values where the column names should be. Add a row of names above it, "
            f"or give skip={header - 1} if these are the names."
        )
