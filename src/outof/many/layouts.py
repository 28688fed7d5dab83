"""The ways in which files hold many outcomes, each brought to successes, trials and samples."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from outof.data import read_table
from outof.errors import OutofError, listed, suggestion
from outof.formula import parse_formula
from outof.many.cells import named_rows


class Inputs(NamedTuple):
    successes: Any
    trials: Any
    samples: pd.DataFrame


def from_table(
    table: pd.DataFrame, formula: str, trials: str, samples: pd.DataFrame | None, turn: bool
) -> Inputs:
    """Counts with a row a sample, or if they are to be turned, a row an outcome.

    Where covariates stand beside the counts, the outcomes are the columns after the trials, if any are.
    """
    table = _by_sample(table, turn)
    known = [*table.columns, *(() if samples is None else samples.columns)]
    totals: Any = trials if trials in known else _number_or_file(trials, known, turn)
    beside = [name for name in (*parse_formula(formula).columns, trials) if name in table.columns]
    if samples is None and not beside:
        raise OutofError("The table has none of the formula's columns. Give the covariates with --samples.")
    counts = table.drop(columns=beside)
    if trials in table.columns:
        totals, after = table[trials], table.columns[table.columns.get_loc(trials) + 1 :]
        counts = counts[after.difference(beside, sort=False)] if len(after.difference(beside)) else counts
    return Inputs(counts, totals, table.drop(columns=counts.columns) if samples is None else samples)


def from_prefixes(table: pd.DataFrame, first: str, second: str, samples: pd.DataFrame | None) -> Inputs:
    """A row an outcome, with two columns a sample. The other columns name the outcome."""
    if samples is None:
        raise OutofError(
            "With a row an outcome, the covariates need their own table. Give it with --samples."
        )
    names = [name.removeprefix(first) for name in map(str, table.columns) if name.startswith(first)]
    names = [name for name in names if not (len(second) > len(first) and (first + name).startswith(second))]
    if not names:
        raise OutofError(f"No column starts with {first!r}. The columns are: {listed(table.columns)}.")
    if lacking := [second + name for name in names if second + name not in table.columns]:
        raise OutofError(
            f"There is no column {lacking[0]!r}. Each sample needs its successes and its trials."
        )
    pairs = [[prefix + name for name in names] for prefix in (first, second)]
    if labels := [name for name in table.columns if name not in (*pairs[0], *pairs[1])]:
        table = table.set_index(labels)
    successes, trials = (table[columns].set_axis(names, axis=1).T for columns in pairs)
    return Inputs(successes, trials, samples)


def from_h5ad(path: str, layer: str | None, trials: str, samples: pd.DataFrame | None) -> Inputs:
    """`obs` holds the samples, and `var` the outcomes. A sparse matrix stays sparse."""
    obs = read_table(path)
    import anndata

    data = anndata.read_h5ad(path)
    if layer is not None and layer not in data.layers:
        raise OutofError(f"The file has no layer {layer!r}. {suggestion(layer, data.layers)}")
    if layer is None and data.X is None:
        raise OutofError("The file has no X. Name the layer that holds the successes, with --layer.")
    samples = obs if samples is None else samples
    successes = anndata.AnnData(data.X if layer is None else data.layers[layer], data.obs[[]], data.var[[]])
    if trials in data.layers:
        return Inputs(successes, data.layers[trials], samples)
    known = [*samples.columns, *data.layers]
    return Inputs(successes, trials if trials in known else _number_or_file(trials, known, False), samples)


def _by_sample(table: pd.DataFrame, turn: bool) -> pd.DataFrame:
    table = named_rows(table)
    table = table.drop(columns=table.index.name, errors="ignore")
    if turn and (text := [name for name, dtype in table.dtypes.items() if dtype.kind not in "iuf"]):
        raise OutofError(f"The column {text[0]!r} is not numbers. Only the first may name the outcomes.")
    return table.T if turn else table


def _number_or_file(trials: str, known: list[Any], turn: bool) -> Any:
    if trials.isdecimal():
        return int(trials)
    if not Path(trials).is_file():
        raise OutofError(
            f"--trials {trials} is not a number, a column or a file. {suggestion(trials, known)}"
        )
    return _by_sample(read_table(trials), turn)
