"""Cells, a long table or a wide one, to counts with a row a sample and a column a type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.data import as_frame
from outof.data.frames import check_present
from outof.errors import OutofError, listed
from outof.formula import parse_formula
from outof.formula.columns import check_spelling, read_columns
from outof.formula.factors import Factor, label_of
from outof.many.plan import DONOR
from outof.many.source import aligned, impossible

_COUNT = re.compile(r"y|n|counts?|freq|cells|n[ _.]?cells|cell[ _.]?counts?", re.I)
_TOTAL = re.compile(r"(?-i:n)|sum|all|totals?|(total|n)[ _.]?(cells|counts?|reads)", re.I)
_COVARIATE = re.compile(
    rf"{DONOR.pattern}|(sample|batch|plate|lane|replicate)[ _.]?(id|no|number)?|id|unnamed.*"
    r"|age|sex|bmi|weight|dose|time|timepoint|day|week|year|visit|condition|group|treatment|stage",
    re.I,
)
_MOST_ENTRIES = 10**8


@dataclass(frozen=True)
class Census:
    counts: pd.DataFrame
    totals: FloatArray
    samples: pd.DataFrame


def count_cells(
    data: Any, formula: str, sample: str | None, cell_type: str, count: str | None, samples: Any
) -> Census:
    """From a row a cell, or a row for each sample and type. A pair that is absent counts as zero."""
    frame = as_frame(getattr(data, "obs", data))
    if sample is None:
        raise OutofError(
            "Name the column that says which sample each cell came from, with sample=. "
            "Samples are the replicates, and cells are not."
        )
    if sample == cell_type:
        raise OutofError(f"sample= and cell_type= both name {sample!r}. Give each its own column.")
    of_sample, of_type = _labels(frame, sample), _labels(frame, cell_type)
    shape = len(of_sample.levels), len(of_type.levels)
    if shape[0] * shape[1] > _MOST_ENTRIES:
        raise OutofError(
            f"{sample} and {cell_type} have {shape[0]:,} and {shape[1]:,} levels, and the limit is "
            f"{_MOST_ENTRIES:,} pairs. Check that neither is a cell's own name."
        )
    pairs = of_sample.codes * shape[1] + of_type.codes
    needed = parse_formula(formula).columns
    totals = _total_columns(frame, of_sample, (count, *needed))
    if count is None and not hasattr(data, "obs"):
        count = _count_column(
            frame.drop(columns=totals), sample, cell_type, len(pairs) / len(pd.unique(pairs)), needed
        )
    weights = None if count is None else _whole_numbers(frame, [count])[:, 0]
    counts = np.bincount(pairs, weights, shape[0] * shape[1]).reshape(shape).astype(np.int64)
    names = pd.Index(of_sample.levels, name=sample)
    table = pd.DataFrame(counts, names, pd.Index(of_type.levels, name=cell_type))
    others = None if samples is None else aligned(as_frame(samples), names, shape)
    covariates = _covariates(frame, of_sample, names, needed, others)
    if count and totals:
        given = frame[totals[0]].iloc[np.unique(of_sample.codes, return_index=True)[1]]
        return Census(table, _totals(table, given), covariates)
    return Census(table, _totals(table, _total_among(covariates, needed)), covariates)


def _total_columns(frame: pd.DataFrame, of_sample: Factor, taken: Sequence[Any]) -> list[str]:
    """A long table's n: named so, with one value a sample."""
    named = [name for name in ("total", "Total", "n") if name in frame.columns and name not in taken]
    return [name for name in named if frame[name].groupby(of_sample.codes).nunique().max() == 1]


def _total_among(samples: pd.DataFrame, needed: Sequence[str]) -> pd.Series | None:
    """Only the plain name counts here, where total_reads is likely a covariate."""
    return next(
        (samples[name] for name in ("total", "Total") if name in samples and name not in needed), None
    )


def _totals(counts: pd.DataFrame, given: pd.Series | None) -> FloatArray:
    """Each sample's n: as given, or else the sum of its counts."""
    sums: FloatArray = counts.to_numpy(float).sum(axis=1)
    if given is None:
        return sums
    totals = _whole_numbers(given.to_frame(), [given.name])[:, 0]
    if (short := totals < sums).any():
        raise OutofError(
            f"Sample {counts.index[short.argmax()]} has {given.name} = {label_of(totals[short.argmax()])}, "
            f"but its counts of {listed(counts.columns, 4)} add up to more. Rename {given.name} if it is no "
            "total, or name a wide table's columns of counts with types=."
        )
    return totals


def _labels(frame: pd.DataFrame, name: str) -> Factor:
    if name not in frame.columns and name in frame.index.names:
        frame = frame.index.to_frame()
    columns = read_columns(frame, [name])
    if not len(columns):
        raise OutofError("The table has no rows. Check the data.")
    if (missing := columns.missing([name])).any():
        raise OutofError(
            f"row {columns.label(missing.argmax())} has no {name} ({missing.sum():,} rows in all). "
            'Give those rows a label, such as "unknown", or remove them.'
        )
    factor = columns.factor(name).without_unused()
    if factor.source == "text":
        check_spelling(name, factor, columns)
    return factor


def _count_column(
    frame: pd.DataFrame, sample: str, cell_type: str, rows_a_pair: float, needed: Sequence[str]
) -> str | None:
    """None if the rows are cells."""
    named = [str(name) for name in frame.columns if _COUNT.fullmatch(str(name))]
    if rows_a_pair == 1:
        if len(named) != 1:
            raise OutofError(
                f"No two rows have the same {sample} and {cell_type}. If the rows hold counts, "
                f"name that column with count=. If they are cells, {sample} is not the sample."
            )
        return named[0]
    # A long table repeats a pair a few times, for merged types or several lanes; cells repeat it many times.
    used = (sample, cell_type, *needed)
    whole = [str(name) for name, dtype in frame.dtypes.items() if dtype.kind in "iu" and name not in used]
    if doubtful := (named if rows_a_pair < 20 else []) or (whole if rows_a_pair < 3 else []):
        raise OutofError(
            f"Some rows share a {sample} and a {cell_type}, and {doubtful[0]!r} may hold counts. If so, give "
            f"count={doubtful[0]!r} to add them up. If each row is one cell, drop that column."
        )
    return None


def _covariates(
    frame: pd.DataFrame,
    of_sample: Factor,
    names: pd.Index,
    needed: Sequence[str],
    others: pd.DataFrame | None,
) -> pd.DataFrame:
    """The formula's columns, and any that names donors, with a row a sample."""
    table = pd.DataFrame(index=names) if others is None else others.copy()
    first = np.unique(of_sample.codes, return_index=True)[1]
    donors = [name for name in frame.columns if DONOR.fullmatch(str(name))]
    for name in dict.fromkeys([*needed, *donors]):
        if name in table.columns:
            continue
        columns = read_columns(frame, [name])
        values = columns.values[name]
        codes = values.codes if isinstance(values, Factor) else pd.factorize(values)[0]
        shown = columns.frame()[name]
        if not (differs := codes != codes[first][of_sample.codes]).any():
            table[name] = shown.array[first]
        elif name in needed:
            row = differs.argmax()
            other = first[of_sample.codes[row]]
            raise OutofError(
                f"{name} varies within sample {names[of_sample.codes[row]]}: row {columns.label(other)} has "
                f"{label_of(shown.iloc[other])} and row {columns.label(row)} has "
                f"{label_of(shown.iloc[row])}. Cells are not replicates, so a covariate needs one value a "
                "sample. If one donor gave several samples, pass a column that names each of them as "
                "sample=, and add (1 | donor)."
            )
    return table


def read_wide(
    data: Any, formula: str, sample: str | None, types: Sequence[Any] | None, samples: Any
) -> Census:
    """From a row a sample. The covariates are in `samples`, or beside the counts."""
    if hasattr(data, "obs"):
        raise OutofError(
            "Name the columns of obs that hold each cell's sample and type, with sample= and cell_type=."
        )
    if isinstance(data, np.ndarray) or hasattr(data, "toarray"):
        data = pd.DataFrame(data.toarray() if hasattr(data, "toarray") else data)
    frame = as_frame(data)
    others = None if samples is None else as_frame(samples)
    if sample is not None:
        if not any(sample in table.columns for table in (frame, others) if table is not None):
            _labels(frame, sample)
        frame = _indexed(frame, sample)
        others = others.set_index(sample, drop=False) if others is not None and sample in others else others
    frame = frame if sample else named_rows(frame)
    needed = parse_formula(formula).columns
    numeric = [
        name for name, dtype in frame.dtypes.items() if dtype.kind in "iuf" and name not in (*needed, sample)
    ]
    wanted = [] if types is None else [types] if isinstance(types, str) else list(types)
    totals = [name for name in numeric if _TOTAL.fullmatch(str(name)) and name not in wanted]
    chosen = wanted or _type_columns(frame, numeric, totals, needed)
    counts = _whole_numbers(frame, chosen)
    covariates = frame.drop(columns=chosen)
    if others is not None:
        others = aligned(others, frame.index, counts.shape)
        covariates = others.assign(
            **{name: frame[name].array for name in needed if name in frame and name not in others}
        )
    table = pd.DataFrame(
        counts.astype(np.int64), covariates.index, pd.Index(chosen, name=frame.columns.name or "cell_type")
    )
    given = frame[totals[0]] if totals else _total_among(covariates, needed)
    return Census(table, _totals(table, given), covariates)


def named_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Indexed by its first column too, if that holds names and the index only row numbers."""
    if frame.index.dtype.kind in "iu" and frame.shape[1]:
        first = frame.iloc[:, 0]
        if first.dtype.kind not in "biuf" and first.is_unique:
            return _indexed(frame, frame.columns[0])
    return frame


def _indexed(frame: pd.DataFrame, name: Any) -> pd.DataFrame:
    if name not in frame.columns:
        return frame
    if (repeated := frame[name].duplicated()).any():
        raise OutofError(
            f"{name} = {frame[name][repeated].iloc[0]} is in several rows, and a wide table has one row "
            "a sample. For a table of cells, or a long table, name the column of types with cell_type=."
        )
    return frame.set_axis(pd.Index(frame[name]))


def _type_columns(
    frame: pd.DataFrame, numeric: list[Any], totals: list[Any], needed: Sequence[str]
) -> list[Any]:
    """The numbers that are no covariate; or, beside a total, those after it if they add up to it."""
    names = [name for name in numeric if name not in totals]
    if totals:
        for run in (numeric[numeric.index(totals[0]) + 1 :], names):
            if run and (frame[run].sum(axis=1) == frame[totals[0]]).all():
                return run
    for name, values in frame.items():
        if values.dtype.kind not in "biuf" and name not in needed and name != frame.index.name:
            parsed = pd.to_numeric(values.astype(object), errors="coerce")
            if len(values) > parsed.count() > len(values) / 2:
                _whole_numbers(frame, [name])  # counts with a slip in them
    if doubtful := [name for name in names if _COVARIATE.fullmatch(str(name))]:
        raise OutofError(
            f"The column {doubtful[0]!r} holds numbers, but does not look like a cell type. "
            "Name the columns of counts with types=, or give the counts alone, and the rest as samples=."
        )
    if len(names) < (1 if totals else 2):
        raise OutofError(
            "The table has no columns of counts to compare. For a table of cells, or a long table, "
            "give sample= and cell_type=."
        )
    return names


def _whole_numbers(frame: pd.DataFrame, names: list[Any]) -> FloatArray:
    check_present(list(frame.columns), names)
    table = frame[names]
    if not table.columns.is_unique:
        raise OutofError(
            f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}. Rename one."
        )
    if any(dtype.kind not in "iuf" for dtype in table.dtypes):
        table = table.astype(object).apply(pd.to_numeric, errors="coerce")
    values: FloatArray = table.to_numpy(float, na_value=np.nan)
    if (bad := np.isnan(values) | impossible(values, values, 1e12)).any():
        row, column = np.argwhere(bad)[0]
        raise OutofError(
            f"row {frame.index[row]} has {names[column]} = {label_of(frame[names[column]].iloc[row])}. "
            "Counts of cells are whole numbers from 0 up. Write 0 for a type that was not seen, and give "
            "no proportions."
        )
    return values
