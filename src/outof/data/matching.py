"""Joins tables by the names of their rows or columns, so that their order never matters.

Whatever has labels is matched by them, numbers included. Position is used only when one side has none.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from outof.arrays import IntArray
from outof.data.cells import with_spellings
from outof.data.frames import label_of
from outof.errors import OutofError, listed

UNLABELLED = "(position)"  # the name of an axis that only says where rows stood, in a file or an array
SAMPLE_ID = re.compile(r"sample[ _.]?(id|no|number|name)?|id", re.I)
DONOR = re.compile(
    r"(donor|patient|subject|individual|participant|mouse|animal|pair)[ _.]?(id|no|number)?", re.I
)
UNNAMED = re.compile(r"column 1|Unnamed: 0|")  # a first column with no name, as readers call it
_FIRST_ROW_NUMBERS = (0, 1, 2)  # in pandas, in R, and under a file's header
_MOST = 0.5  # labels that share more than this part with others are meant to be the same ones


def name_of(label: object) -> str:
    """A label as text. It may have several parts, such as a chromosome and a position."""
    return ":".join(map(label_of, label)) if isinstance(label, tuple) else label_of(label)


def has_labels(axis: pd.Index) -> bool:
    """False for the numbering that pandas, AnnData and polars make up for an axis with no labels."""
    if axis.name == UNLABELLED or not len(axis):
        return False
    if any(name is not None for name in axis.names):
        return True
    if axis.dtype.kind in "iu":
        return not axis.equals(pd.RangeIndex(len(axis)))
    prefix = "column_" if str(axis[0]) == "column_0" else ""
    return not all(str(label) == f"{prefix}{position}" for position, label in enumerate(axis))


def for_display(axis: pd.Index) -> pd.Index:
    return axis.rename(None) if axis.name == UNLABELLED else axis


def match(have: pd.Index, wanted: pd.Index, name: str, what: str) -> IntArray | slice:
    """Where the `wanted` labels stand in `have`, or all positions in order if one side has no labels.

    In a refusal, `name` is the argument whose labels are `have`, and `what` is the plural of what they name.
    """
    if have.equals(wanted) or _goes_by_position(have, wanted):
        return slice(None)
    have, wanted = _comparable(have, wanted)
    if len(lacking := wanted[~wanted.isin(have)]):
        spare = have[~have.isin(wanted)]
        instead = f", and has {listed(map(name_of, spare), 4)} instead" if len(spare) else ""
        raise OutofError(
            f"{name} lacks the {what} {listed(map(name_of, lacking), 4)}{instead}. Use the same names in "
            "both. To pair them in order, give one side with no labels, as .to_numpy() does."
        )
    used = np.flatnonzero(have.isin(wanted))
    check_distinct(have[used], name)
    return np.asarray(used[have[used].get_indexer(wanted)])


def check_distinct(labels: pd.Index, name: str) -> None:
    if not labels.is_unique:
        repeated = name_of(labels[labels.duplicated()][0])
        raise OutofError(f"The name {repeated} is repeated in {name}. Give each a name of its own.")


def find_ids(table: pd.DataFrame, labels: pd.Index, name: str) -> pd.Index:
    """The index or column of `table` that names its rows as `labels` does; else an axis with no labels.

    Where several could, the one with the name of `labels` wins. `name` is what a refusal calls the table.
    """
    if not has_labels(labels):
        _check_not_renumbered(table, labels, name)
        return table.index
    is_numbered = labels.dtype.kind in "iuf"
    table = table if is_numbered else _with_ids_as_spelt(table, labels)
    for ids in _with_names(table, list(labels.names)):
        if (is_numbered or _share(labels, ids)) and not _are_row_numbers(ids):
            return ids
    if has_labels(table.index) and table.index.equals(labels) and not _are_row_numbers(labels):
        return table.index
    candidates = list(_candidates(table, labels))
    shares = [_share(labels, ids) for ids in candidates]
    if holding := [ids for ids, share in zip(candidates, shares, strict=True) if share == 1]:
        if any(map(_is_named_as_id, holding)) and not _are_row_numbers(labels):
            holding = [ids for ids in holding if not _are_row_numbers(ids)]
        return _only_reading([ids for ids in holding if ids.is_unique] or holding[:1], labels, name)
    # From here on `match` will refuse the ids that are returned, and name the labels that differ.
    for share, ids in sorted(zip(shares, candidates, strict=True), key=lambda pair: -pair[0]):
        if has_labels(ids) and (share > _MOST * is_numbered or _are_other_names(ids, labels, table)):
            return ids
    return pd.RangeIndex(len(table), name=UNLABELLED) if not is_numbered else table.index


def holds_same_ids(labels: pd.Index, ids: pd.Index) -> bool:
    """Whether `ids` are the distinct `labels` in any order."""
    return len(labels) == len(ids) and _share(labels, ids) == 1


def in_order_of(table: pd.DataFrame, values: pd.Series, name: str) -> pd.Series:
    """The argument `name`, which has labels of its own, with a value for each row of `table`."""
    is_same_index = values.index.names == table.index.names and values.index.isin(table.index).all()
    ids = table.index if is_same_index else find_ids(table, values.index, "data")
    return values.iloc[match(values.index, ids, name, "rows")]


def _comparable(first: pd.Index, second: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Labels of different types are compared as text, so that 7, 7.0 and "7" are one."""
    if first.dtype.kind in "iuf" and first.dtype == second.dtype:
        return first, second
    return _as_text(first), _as_text(second)


def _as_text(labels: pd.Index) -> pd.Index:
    return pd.Index([name_of(label).strip().removesuffix(".0") for label in labels], dtype=object)


def _share(labels: pd.Index, ids: pd.Index) -> float:
    """The part of the shorter of the two that is in the other."""
    few, many = sorted(_comparable(labels, ids), key=len)
    return float(few.unique().isin(many).sum() / max(len(few), 1))


def _goes_by_position(have: pd.Index, wanted: pd.Index) -> bool:
    """Made-up numbers are labels after all, where the other side holds them sorted or filtered."""
    labelled = [axis for axis in (have, wanted) if has_labels(axis)]
    if len(labelled) == 2:
        return False
    if not labelled or UNLABELLED in (have.name, wanted.name) or not str(labelled[0][0]).isdecimal():
        return True
    share = _share(wanted, have)
    if len(have) != len(wanted):
        return not (share == 1 and labelled[0] is wanted)
    is_shuffled = not pd.to_numeric(labelled[0], errors="coerce").is_monotonic_increasing
    return not (is_shuffled and share > _MOST)


def _with_ids_as_spelt(table: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """A file's 1.10 is not the id 1.1. Measurements stay numbers, so that they are never taken for ids."""
    likely = [column for column in table if column in labels.names or SAMPLE_ID.fullmatch(str(column))]
    spelt = with_spellings(table, table.columns)
    sharing = [
        column
        for (column, cells), dtype in zip(spelt.items(), table.dtypes, strict=True)
        if cells.dtype != dtype and _share(labels, pd.Index(cells)) > _MOST
    ]
    return with_spellings(table, [table.index.name, *(likely or table.columns[:1]), *sharing])


def _are_row_numbers(ids: pd.Index) -> bool:
    """Whether they have no name and count the rows, so that they may have come after the rows were sorted."""
    if ids.nlevels > 1 or not len(ids) or not UNNAMED.fullmatch(str(ids.name or "")):
        return False
    numbers = pd.to_numeric(ids, errors="coerce").to_numpy(float, na_value=np.nan)
    return bool(numbers[0] in _FIRST_ROW_NUMBERS and (np.diff(numbers) == 1).all())


def _is_named_as_id(ids: pd.Index) -> bool:
    return any(pattern.fullmatch(str(ids.name)) for pattern in (SAMPLE_ID, DONOR))


def _check_not_renumbered(table: pd.DataFrame, labels: pd.Index, name: str) -> None:
    """Refuse 0, 1, 2, ... on one side, which may be ids, if a column holds just those in another order."""
    if labels.name == UNLABELLED or len(labels) != len(table):
        return
    is_in_place = _goes_by_position(table.index, labels)
    order = np.arange(len(table)) if is_in_place else pd.to_numeric(table.index, errors="coerce")
    for ids in _candidates(table, labels):
        may_be_ids = ids.name is not None and holds_same_ids(labels, ids)
        if may_be_ids and not np.array_equal(pd.to_numeric(ids, errors="coerce"), order):
            raise OutofError(
                f"In {name}, {ids.name!r} holds 0, 1, 2, ... in another order than the rows. If those are "
                f"the ids on the other side too, name them there with .rename_axis({ids.name!r}). To pair "
                "the rows in order, give that side with no labels, as .to_numpy() does."
            )


def _with_names(table: pd.DataFrame, names: list[Any]) -> Iterator[pd.Index]:
    """The levels of the index, then the columns, that have these names."""
    if None not in names and set(names) <= set(table.index.names):
        yield table.index.to_frame(index=False).set_index(names).index
    if set(names) <= set(table.columns) and table.columns.is_unique:
        yield table[names].set_index(names).index


def _candidates(table: pd.DataFrame, labels: pd.Index) -> Iterator[pd.Index]:
    """The index, and the columns that are mostly distinct."""
    index = table.index
    if has_labels(index) or (index.name != UNLABELLED and labels.name is None):
        yield index
    if index.nlevels > 1:
        yield from map(index.get_level_values, range(index.nlevels))
    for _, column in table.items():
        if (column.astype(str) if column.dtype == object else column).nunique() > _MOST * len(column):
            yield pd.Index(column, tupleize_cols=False)


def _only_reading(holding: list[pd.Index], labels: pd.Index, name: str) -> pd.Index:
    """The first of the columns that hold all the labels, if they pair the rows alike."""
    first, *others = holding
    for other in others:
        if not np.array_equal(*(_as_text(ids).get_indexer(_as_text(labels)) for ids in (first, other))):
            one, two = ("its index" if ids.name is None else repr(ids.name) for ids in (first, other))
            raise OutofError(
                f"In {name}, both {one} and {two} hold the ids {listed(map(name_of, labels), 3)}, in "
                "different orders. Give the ids the same name on both sides, as in "
                f".rename_axis({other.name!r}), or in a file by the column's name."
            )
    return first


def _are_other_names(ids: pd.Index, labels: pd.Index, table: pd.DataFrame) -> bool:
    """Whether `ids` name the rows too, though they have no label in common with `labels`."""
    # What a filter or a file leaves as the index is unnamed whole numbers that rise.
    if ids is table.index and (ids.name or ids.dtype.kind not in "iu" or not ids.is_monotonic_increasing):
        return True
    are_dates = ids.dtype.kind == labels.dtype.kind == "M"
    if ids.dtype.kind not in "biufmM" or are_dates or SAMPLE_ID.fullmatch(str(ids.name)):
        return bool(_as_text(ids).is_unique)
    # Such as 101 beside "M101", "0101" or "101_L001". In the same order, position pairs them rightly.
    numbers_of = (re.findall(r"0*(\d+)", label) for label in _as_text(labels))
    written = list(_as_text(ids))
    return any(
        list(numbers) != written and len(set(numbers)) == len(numbers) and set(numbers) <= set(written)
        for numbers in zip(*numbers_of, strict=False)
    )
