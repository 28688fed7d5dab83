"""What a formula and a table become: the arrays that the engine fits."""

from dataclasses import dataclass

import pandas as pd

from outof.arrays import BoolArray, Counts, FloatArray, IntArray


@dataclass(frozen=True)
class RandomTerm:
    """One `(effects | group)`."""

    group: str  # as printed: "herd", "trt:plot"
    structure: str  # "us", "diag" or "cs"; or a series, "ar1", "rw1" or "rw2"
    levels: pd.Index  # the group's labels, as text
    codes: IntArray  # each row's level; -1 on new data for one that was not fitted
    names: tuple[str, ...]  # the effects, or the time points of a series
    values: FloatArray  # (rows, effects); a column of ones for a series
    times: IntArray | None = None  # each row's time point in a series


@dataclass(frozen=True)
class Part:
    """One linear predictor on some rows."""

    matrix: FloatArray  # (rows, columns), aliased columns included
    names: tuple[str, ...]
    offset: FloatArray
    random: tuple[RandomTerm, ...] = ()


@dataclass(frozen=True)
class Design:
    """A model's arrays, on the rows that can be used."""

    counts: Counts
    parts: dict[str, Part]  # "cond", then "disp" and "zi" where the model has them
    index: pd.Index  # of the whole input
    used: BoolArray  # over `index`
