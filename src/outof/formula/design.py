"""What a formula and a table become: the arrays that the engine fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from outof.arrays import BoolArray, Counts, FloatArray, IntArray
from outof.errors import OutofError, listed
from outof.formula.columns import Columns

if TYPE_CHECKING:
    from outof.formula.recipe import Recipe

_ABSENT = {"disp": "Its family has no dispersion", "zi": "It has no ziformula"}


@dataclass(frozen=True)
class Term:
    """One fixed term. It contains another if its factors include the other's."""

    label: str  # as a formula has it: "a:log(x)"
    columns: tuple[int, ...]  # positions in the part's matrix
    factors: frozenset[str]  # its variables, numeric ones too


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
    terms: tuple[Term, ...] = ()  # in column order; the intercept is not among them


@dataclass(frozen=True)
class Dropped:
    """The rows left out for one reason. As text it is a clause: "2 rows with no trials (rows 4, 9)"."""

    reason: str  # "missing", "zero_trials" or "zero_weight"
    count: int
    columns: tuple[str, ...]
    labels: tuple[Any, ...]  # of the first few

    def __str__(self) -> str:
        causes = {"zero_trials": "no trials", "zero_weight": "a weight of 0"}
        cause = causes.get(self.reason, f"a missing value in {listed(self.columns)}")
        rows = "row" if self.count == 1 else "rows"
        more = ", ..." if self.count > len(self.labels) else ""
        return f"{self.count:,} {rows} with {cause} ({rows} {listed(self.labels)}{more})"


@dataclass(frozen=True)
class Design:
    """A model's arrays, on the rows that can be used."""

    counts: Counts
    parts: dict[str, Part]  # "cond", then "disp" and "zi" where the model has them
    index: pd.Index  # of the whole input
    used: BoolArray  # over `index`
    recipe: "Recipe"
    columns: Columns  # a copy of the raw variables, on the rows used
    dropped: tuple[Dropped, ...] = ()

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The raw variables, with the response, trials and weights, on the rows used."""
        return self.columns.frame()

    def part(self, component: str) -> Part:
        if component not in list(self.parts):
            reason = f" {_ABSENT[component]}." if component in list(_ABSENT) else ""
            known = listed(map(repr, self.parts))
            raise OutofError(f"The model has no component {component!r}.{reason} Choose from: {known}.")
        return self.parts[component]

    @property
    def group_sizes(self) -> dict[str, int]:
        """The number of levels of each grouping of the random effects."""
        return {term.group: len(term.levels) for part in self.parts.values() for term in part.random}

    def sum_coded(self, component: str = "cond") -> Part:
        """A part with its fixed factors under sum-to-zero contrasts, for type III tests."""
        return self.recipe.with_sum_contrasts().components[component].rebuild(self.columns)
