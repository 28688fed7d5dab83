"""Any container of counts as an array, with the labels of its rows and columns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from outof.data.cells import Numeral, is_number, with_spellings
from outof.data.counts.advice import LABEL, TOTAL
from outof.data.frames import as_frame, label_of, library_of
from outof.data.matching import SAMPLE_ID, UNLABELLED, UNNAMED, has_labels, holds_same_ids
from outof.errors import OutofError

_FEW_SAMPLES = 4  # among fewer, counts could equal a set of ids by chance


@dataclass(frozen=True)
class LabelledArray:
    values: Any  # a NumPy, SciPy sparse, Dask or Zarr array, whose columns are quick to slice
    axes: tuple[pd.Index, ...]
    # For an array from a file: the axis along which the file's rows run, and their numbers.
    file_rows: tuple[int, pd.Index] | None = None

    def take(self, axis: int, positions: Any) -> "LabelledArray":
        if isinstance(positions, slice):
            return self
        axes = tuple(labels[positions] if k == axis else labels for k, labels in enumerate(self.axes))
        return LabelledArray(self.values[:, positions] if axis else self.values[positions], axes)

    def transposed(self) -> "LabelledArray":
        rows = None if self.file_rows is None else (1 - self.file_rows[0], self.file_rows[1])
        return LabelledArray(self.values.T, self.axes[::-1], rows)


def as_labelled(name: str, counts: Any, samples: pd.DataFrame | None = None) -> LabelledArray:
    """The argument `name`, left in its array. `samples` helps to tell which column holds the ids."""
    if isinstance(counts, LabelledArray):
        return counts
    library = library_of(counts)
    if library == "dask" and hasattr(counts, "index"):  # a table, whose labels are known only once computed
        counts = counts.compute()
    if isinstance(counts, Mapping) and all(map(np.isscalar, counts.values())):
        counts = pd.Series(counts)
    if isinstance(counts, pd.Series):
        counts = counts.to_frame()
    if isinstance(counts, pd.DataFrame | Mapping) or (
        library in ("polars", "pyarrow") and hasattr(counts, "select")
    ):
        frame = as_frame(counts)
        return from_frame(frame, id_column(frame, samples))
    if library == "anndata":
        labelled = as_labelled(name, counts.X)
        return replace(labelled, axes=(_named_rows(counts.obs, samples), counts.var_names))
    if library == "xarray":
        axes = (_named_rows(_coordinates(counts, dim), samples) for dim in counts.dims)
        return replace(as_labelled(name, counts.data), axes=tuple(axes))
    values = _as_array(name, np.asarray(counts) if library in ("polars", "pyarrow") else counts)
    return LabelledArray(values, tuple(pd.RangeIndex(size, name=UNLABELLED) for size in values.shape))


def from_frame(frame: pd.DataFrame, ids: Any) -> LabelledArray:
    """A table of numbers, whose rows are named by the column `ids`, or by the index if that is None."""
    rows = read_ids(frame, ids)
    numbers = as_numbers(without_ids(frame, ids))
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind != "b" for dtype in set(numbers.dtypes))
    values = numbers.to_numpy() if is_plain else numbers.to_numpy(float, na_value=np.nan)
    file_rows = (0, frame.index) if frame.index.name == UNLABELLED else None
    return LabelledArray(values, (rows, numbers.columns), file_rows)


def as_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Refuses the first cell that holds something other than a number, by its row and column."""
    text = [position for position, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"]
    frame = frame.copy(deep=False) if text else frame
    for position in text:
        cells = frame.iloc[:, position]
        numbers = pd.to_numeric(cells.astype(object), errors="coerce")
        if (unread := (numbers.isna() & cells.notna()).to_numpy()).any():
            row = unread.argmax()
            remedy = (
                "Write it in digits alone."
                if not holds_labels(cells)
                else "Keep only the counts and one column of names here, and the covariates in samples=."
            )
            raise OutofError(
                f"row {frame.index[row]} has {cells.name} = {label_of(cells.iloc[row])}, where a count is "
                f"needed. {remedy}"
            )
        frame.isetitem(position, numbers)
    return frame


def id_column(frame: pd.DataFrame, samples: pd.DataFrame | None, covariates: Collection[str] = ()) -> Any:
    """The column that names the rows of a table of counts; None if its index does, or nothing does."""
    index = frame.index
    if has_labels(index) and (index.name is not None or index.dtype.kind not in "iu"):
        return None
    if not frame.columns.is_unique or frame.shape[1] < 2:
        return None
    first, known = frame.columns[0], set() if samples is None else {*samples.columns, *samples.index.names}
    shared = frame.columns.intersection(list(known - {None}), sort=False)
    text = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]
    choices = [
        *(name for name in shared if name in text or LABEL.fullmatch(str(name))),
        *(name for name in text if holds_labels(frame[name])),
        *(name for name in shared if len(shared) == 1 and not TOTAL.fullmatch(str(name))),
        *(name for name in frame.columns if isinstance(name, str) and SAMPLE_ID.fullmatch(name)),
        *([first] if UNNAMED.fullmatch(str(first)) else []),
    ]
    choices = [name for name in choices if name not in covariates or name == first or name in text]
    if distinct := [name for name in choices if frame[name].is_unique]:
        return distinct[0]
    for name in (first, frame.columns[-1]):
        if samples is not None and shared.empty and name not in covariates:
            _check_not_ids(frame[name], samples)
    # Ids with a slip in them must be refused, or the rows would be paired by position.
    nearly = (name for name in choices if 2 * frame[name].nunique() > len(frame) and name not in covariates)
    return None if samples is None else next(nearly, None)


def _check_not_ids(counts: pd.Series, samples: pd.DataFrame) -> None:
    """Refuse a column that holds just the numbers which tell the samples apart, under another name."""
    if len(counts) < _FEW_SAMPLES or not counts.is_unique:
        return
    for name, ids in [*samples.items(), *([(samples.index.name, samples.index)] * has_labels(samples.index))]:
        if holds_same_ids(pd.Index(counts), pd.Index(ids)):
            place = "the index" if name in (None, "") else repr(name)
            raise OutofError(
                f"The column {counts.name!r} of the counts holds the same numbers as {place} in samples. "
                "If they are ids, give both the same name. If they are counts, move that column inwards."
            )


def read_ids(frame: pd.DataFrame, name: Any) -> pd.Index:
    """The index if `name` is None, or else a column that must name each row once; as a file spelt them."""
    frame = with_spellings(frame, [frame.index.name if name is None else name])
    if name is None:
        return frame.index
    ids = frame[name]
    if (missing := ids.isna().to_numpy()).any():
        raise OutofError(f"row {frame.index[missing.argmax()]} has no {name}. Fill it in.")
    if (repeated := ids.duplicated().to_numpy()).any():
        label = ids.iloc[repeated.argmax()]
        raise OutofError(
            f"{name} = {label_of(label)} is in rows {' and '.join(map(str, frame.index[ids == label][:2]))}, "
            "and each row needs a name of its own. For a table of cells, or a long table, use abundance with "
            "sample= and cell_type=."
        )
    return pd.Index(ids)


def without_ids(frame: pd.DataFrame, ids: Any) -> pd.DataFrame:
    """Also without the row numbers that R and pandas write in an unnamed first column."""
    unnamed = [name for name in frame.columns[:1] if UNNAMED.fullmatch(str(name))]
    return frame if ids is None else frame.drop(columns=[ids, *unnamed])


def as_sample_table(samples: Any) -> pd.DataFrame:
    if library_of(samples) == "xarray":
        return samples.to_dataframe()
    if library_of(samples) == "dask":
        samples = samples.compute()
    return as_frame(samples.obs if library_of(samples) == "anndata" else samples)


def holds_labels(cells: pd.Series) -> bool:
    """As against counts, which a slip may have turned into text. Ids such as 007 or 1.10 are labels."""
    if cells.dtype.kind in "iuf":
        return False
    present = [cell if isinstance(cell, str) else label_of(cell) for cell in cells.dropna()]
    if any(isinstance(cell, Numeral) or re.fullmatch(r"0\d+", cell) for cell in present):
        return True
    return 2 * sum(map(is_number, present)) <= len(present)


def _named_rows(annotations: pd.DataFrame, samples: pd.DataFrame | None) -> pd.Index:
    """The index; or, if it is made up, the annotation that holds the ids."""
    if has_labels(annotations.index) or samples is None:
        return annotations.index
    known = {*samples.columns, *samples.index.names}
    named = [name for name in annotations if name in known or SAMPLE_ID.fullmatch(str(name))]
    return next((pd.Index(annotations[n]) for n in named if annotations[n].is_unique), annotations.index)


def _coordinates(array: Any, dim: str) -> pd.DataFrame:
    index = array.indexes.get(dim, pd.RangeIndex(array.sizes[dim], name=UNLABELLED))
    if re.fullmatch(r"dim_\d", str(index.name)):  # made up by xarray for an index with no name
        index = index.rename(None)
    return pd.DataFrame({name: c.to_numpy() for name, c in array.coords.items() if c.dims == (dim,)}, index)


def _as_array(name: str, values: Any) -> Any:
    if hasattr(values, "tocsc"):
        values = values.tocsc() if values.ndim == 2 else values.toarray()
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
    return values
