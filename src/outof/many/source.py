"""Counts with a row a sample and a column an outcome, left in the container that they came in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.data import as_frame
from outof.data.frames import library_of
from outof.errors import OutofError, listed
from outof.formula.columns import read_columns
from outof.formula.factors import label_of


@dataclass(frozen=True)
class Source:
    successes: Any  # a NumPy, SciPy sparse, Dask or Zarr array
    trials: Any  # the same, or a NumPy array with one column
    samples: pd.DataFrame
    outcomes: pd.Index

    @property
    def is_dask(self) -> bool:
        return is_dask(self.successes) or is_dask(self.trials)

    @property
    def shares_trials(self) -> bool:
        return isinstance(self.trials, np.ndarray) and self.trials.shape[1] == 1

    def take(self, columns: IntArray | slice) -> tuple[FloatArray, FloatArray]:
        """Some outcomes' successes and trials, with a row an outcome."""
        parts = self.successes[:, columns], self.trials if self.shares_trials else self.trials[:, columns]
        if self.is_dask:
            import dask

            parts = dask.compute(*parts)
        return by_outcome(*parts)

    def describe_entry(self, outcome: int, most: float) -> str:
        """The first impossible count of an outcome, as the opening of a sentence."""
        successes, trials = (part[0] for part in self.take(slice(outcome, outcome + 1)))
        sample = impossible(successes, trials, most).argmax()
        return (
            f"{name_of(self.outcomes[outcome])} has {label_of(successes[sample])} "
            f"out of {label_of(trials[sample])} in sample {self.samples.index[sample]}"
        )


def name_of(label: object) -> str:
    """An outcome's label, which may have several parts, such as a chromosome and a position."""
    return ":".join(map(label_of, label)) if isinstance(label, tuple) else label_of(label)


def is_dask(array: object) -> bool:
    return hasattr(array, "__dask_graph__")


def by_outcome(successes: Any, trials: Any) -> tuple[FloatArray, FloatArray]:
    dense = (part.toarray() if hasattr(part, "toarray") else part for part in (successes, trials))
    y, n = (np.ma.filled(np.asanyarray(part).astype(float), np.nan).T for part in dense)
    return y, np.broadcast_to(n, y.shape)


def impossible(successes: FloatArray, trials: FloatArray, most: float) -> BoolArray:
    """Entries that are not whole numbers with 0 <= y <= n <= most. A missing one is not impossible."""
    outside = (successes < 0) | (trials < 0) | (successes > trials) | (trials > most)
    return np.asarray(outside | (np.floor(successes) < successes) | (np.floor(trials) < trials))


def make_source(successes: Any, trials: Any, samples: Any) -> Source:
    table = as_frame(samples)
    counts, rows, outcomes = _matrix("successes", successes)
    if len(counts.shape) != 2 or not counts.shape[1]:
        raise OutofError(
            f"successes has the shape {tuple(counts.shape)}. Give a row a sample and a column an outcome."
        )
    table = aligned(table, rows, counts.shape)
    if isinstance(trials, str):
        trials = read_columns(table, [trials]).frame()[trials]
    outcomes = pd.RangeIndex(counts.shape[1]) if outcomes is None else outcomes
    return Source(counts, _trials(trials, counts.shape, table.index, outcomes), table, outcomes)


def _matrix(name: str, values: Any) -> tuple[Any, pd.Index | None, pd.Index | None]:
    """An array whose columns are quick to slice, with the labels of its rows and columns if it has any."""
    rows = columns = None
    library = library_of(values)
    if isinstance(values, pd.Series):
        values = values.to_frame()
    if isinstance(values, pd.DataFrame | Mapping) or library in ("polars", "pyarrow"):
        frame = as_frame(values)
        if text := [column for column, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
            raise OutofError(
                f"{name} has a column that is not numbers: {listed(text)}. Keep only the counts there, with "
                "the samples' names as the index and their covariates in samples=."
            )
        plain = all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in set(frame.dtypes))
        values = frame.to_numpy() if plain else frame.to_numpy(float, na_value=np.nan)
        rows, columns = frame.index, frame.columns
    elif library == "anndata" and hasattr(values, "obs_names"):
        values, rows, columns = _matrix(name, values.X)[0], values.obs_names, values.var_names
    elif hasattr(values, "tocsc"):
        values = values.tocsc() if values.ndim == 2 else values.toarray()
    elif library == "xarray":
        values = values.data
    elif not hasattr(values, "dtype") or np.isscalar(values):
        try:
            values = np.asarray(values, dtype=float)
        except (TypeError, ValueError):
            raise OutofError(
                f"{name} must be an array or a table of numbers, with rows of one length."
            ) from None
    if values.dtype.kind not in "biuf":
        raise OutofError(f"{name} holds {values.dtype} values. Give counts.")
    if np.isnan(values.shape).any():
        raise OutofError(f"The chunks of {name} have unknown sizes. Call .compute_chunk_sizes() on it first.")
    return values, rows, columns


def _trials(trials: Any, shape: tuple[int, int], samples: pd.Index, outcomes: pd.Index) -> Any:
    if trials is None:
        raise OutofError("Give trials: a number for each sample, or one for each entry of successes.")
    if isinstance(trials, pd.Series | pd.DataFrame):
        trials = trials.iloc[_order("trials", "samples", trials.index, samples)]
        if trials.ndim == 2 and trials.shape[1] > 1:
            trials = trials.iloc[:, _order("trials", "outcomes", trials.columns, outcomes)]
    values = _matrix("trials", trials)[0]
    if tuple(values.shape) == tuple(shape):
        return values
    if tuple(values.shape) in ((), shape[:1], (shape[0], 1)):
        column = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
        return np.broadcast_to(np.reshape(column, (-1, 1)), (shape[0], 1)).astype(float)
    raise OutofError(
        f"trials has the shape {tuple(values.shape)}, and successes {tuple(shape)}. Give one n for each "
        f"of the {shape[0]:,} samples, or one for each entry."
    )


def _order(name: str, what: str, have: pd.Index, want: pd.Index) -> IntArray | slice:
    """Where the wanted labels stand. Labels with nothing in common are taken to be in the same order."""
    if have.equals(want):
        return slice(None)
    own, wanted = (pd.Index(map(label_of, labels)) for labels in (have, want))
    if own.is_unique and (found := own.get_indexer(wanted)).min(initial=0) >= 0:
        return np.asarray(found)
    if _are_names(have) and _are_names(want) and wanted.isin(own).any():
        lacking = wanted[~wanted.isin(own)]
        fault = (
            f"lacks the {what} {listed(lacking)}" if len(lacking) else f"repeats {own[own.duplicated()][0]}"
        )
        raise OutofError(f"{name} {fault}. Give it each of the {what} of the counts once.")
    return slice(None)


def _are_names(labels: pd.Index) -> bool:
    return bool(labels.dtype.kind not in "iu")


def _named_as(samples: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
    """`samples` indexed by the names that the counts use, if its index or one of its columns holds them."""
    wanted = set(map(label_of, rows))
    candidates = [samples.index, *(pd.Index(column) for _, column in samples.items())]
    shared = [len(wanted & set(map(label_of, labels))) for labels in candidates]
    best = int(np.argmax(shared))
    if shared[best] == len(wanted) or (_are_names(rows) and shared[best]):
        return samples.set_axis(candidates[best])
    names = [labels for labels in candidates if labels.dtype.kind == "O" and labels.is_unique]
    if _are_names(rows) and (names or _are_names(samples.index)):
        raise OutofError(
            f"The counts call their samples {listed(rows, 3)}, and samples calls them "
            f"{listed(names[0] if names else samples.index, 3)}. Use the same names in both."
        )
    return samples


def aligned(samples: pd.DataFrame, rows: pd.Index | None, shape: tuple[int, ...]) -> pd.DataFrame:
    """The samples in the order of the counts: by name where both have names, and else as they stand."""
    numbered = rows is None or isinstance(rows, pd.RangeIndex)
    if rows is not None and not samples.index.equals(rows):
        samples = samples if numbered else _named_as(samples, rows)
        if not numbered or len(samples) == len(rows):
            samples = samples.iloc[_order("samples", "samples", samples.index, rows)]
    if len(samples) != shape[0]:
        turn = " If their rows are the outcomes, transpose them." if len(samples) == shape[1] else ""
        raise OutofError(
            f"The counts have {shape[0]:,} rows and samples has {len(samples):,}. "
            f"Both need a row a sample.{turn}"
        )
    return samples if numbered else samples.set_axis(rows)
