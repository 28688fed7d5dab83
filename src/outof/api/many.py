"""`outof.abundance` and `outof.fit_many`, and their results."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from outof.api.results.reportable import Reportable
from outof.errors import OutofError, OutofWarning
from outof.many.analysis import Analysis, Request, analyse
from outof.many.cells import Census, count_cells, read_wide
from outof.many.composition import analyse_composition
from outof.many.source import make_source
from outof.report.text.blocks import Summary
from outof.report.text.outcomes import outcomes_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Outcomes(Reportable):
    """One test of each of many outcomes."""

    analysis: Analysis

    def warned(self) -> Self:
        for sentence in (*(f"{flag}: {text}" for flag, text in self.flags.items()), *self.analysis.notes):
            warnings.warn(sentence, OutofWarning, stacklevel=3)
        return self

    @property
    def table(self) -> pd.DataFrame:
        """A row an outcome, in the input's order. A joint test's estimates are in `contrasts`."""
        return self.analysis.table.copy()

    @property
    def contrasts(self) -> pd.DataFrame:
        """A row for each outcome and contrast, with q-values over all the rows."""
        return self.analysis.contrasts.copy()

    @property
    def flags(self) -> dict[str, str]:
        """A sentence for each flag that some outcome has."""
        return dict(self.analysis.flags)

    def summary(self, top: int = 40) -> Summary:
        """The design, and the `top` outcomes by p-value."""
        return outcomes_summary(self.analysis, top)

    def plot(
        self, kind: str = "proportions", outcomes: Sequence[Any] | None = None, ax: Any = None
    ) -> "Figure":
        """Draw "proportions" (each sample over the fitted means), "effects" or "dispersion".

        Args:
            outcomes: Those to show. By default all, or among many those with the smallest p-values.
            ax: Axes to draw in; for "proportions", of one outcome.
        """
        from outof.report.plots.outcomes import plot_outcomes

        return plot_outcomes(self.analysis, kind, outcomes, ax)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(frozen=True, repr=False, eq=False)
class Abundance(Outcomes):
    """One test of each cell type's share."""

    census: Census

    @property
    def counts(self) -> pd.DataFrame:
        """A row a sample and a column a type."""
        return self.census.counts.copy()

    @property
    def samples(self) -> pd.DataFrame:
        """The covariates, with a row a sample."""
        return self.census.samples.copy()


def fit_many(
    successes: Any,
    trials: Any,
    formula: str,
    samples: Any,
    *,
    test: str | None = None,
    family: str = "betabinomial",
    contrasts: str = "pairs",
    variability: bool = False,
    level: float = 0.95,
    progress: bool = True,
) -> Outcomes:
    """Test one term for each of many y-of-n outcomes that share a design.

    Args:
        successes: Samples by outcomes: NumPy, pandas, SciPy sparse or Dask. NaN is missing.
        trials: A number, one for each sample, one for each entry, or a column of `samples`.
        formula: With no response: "~ case + batch", or "~ case + (1 | donor)".
        samples: The covariates, with a row a sample.
        test: The term to test, if there are several.
        family: "betabinomial" or "cmb".
        contrasts: With three or more groups: all "pairs", each against the first ("control"), or "none".
        variability: Also test whether the groups differ in dispersion.
        level: Of the intervals.
        progress: Report on stderr during a long run.

    Raises:
        OutofError: The design or the input as a whole cannot be used. A single outcome gets a flag instead.
    """
    request = Request(formula, test, family, contrasts, variability, level, progress)
    return Outcomes(analyse(make_source(successes, trials, samples), request)).warned()


def abundance(
    data: Any,
    formula: str,
    *,
    test: str | None = None,
    sample: str | None = None,
    cell_type: str | None = None,
    count: str | None = None,
    samples: Any = None,
    types: Sequence[Any] | None = None,
    reference: Sequence[Any] | None = None,
    family: str = "betabinomial",
    contrasts: str = "pairs",
    variability: bool = False,
    level: float = 0.95,
    progress: bool = True,
) -> Abundance:
    """Find the cell types whose share of the cells changed, with samples as the replicates.

    Args:
        data: An AnnData, a table with a row a cell, a long table of counts, or a wide one.
        formula: With no response: "~ condition + batch", or "~ condition + (1 | donor)".
        test: The term to test, if there are several.
        sample: The column that names the samples.
        cell_type: The column that names the types. Leave it out for a wide table.
        count: The column of counts in a long table.
        samples: The covariates, with a row a sample, if they are not in `data`.
        types: The columns of counts in a wide table that has other numbers too.
        reference: Types that are thought not to change. Each type is then tested against these.

    The other arguments are those of `fit_many`.

    Raises:
        OutofError: The input or the design cannot be used; the message says why.
    """
    request = Request(formula, test, family, contrasts, variability, level, progress)
    if cell_type is None and count is not None:
        raise OutofError("count= is for a long table, which also needs sample= and cell_type=.")
    if cell_type is not None and types is not None:
        raise OutofError(
            "types= picks the columns of a wide table. With cell_type=, filter the rows instead."
        )
    if cell_type is None:
        census = read_wide(data, formula, sample, types, samples)
    else:
        census = count_cells(data, formula, sample, cell_type, count, samples)
    return Abundance(analyse_composition(census, request, reference), census).warned()
