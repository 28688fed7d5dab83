"""`outof.abundance` and `outof.fit_many`, and their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from outof.api.results.reportable import Reportable
from outof.data.counts.matrix import join_counts
from outof.data.counts.wide import CellCounts, read_wide
from outof.errors import OutofError, flag_lines, warn
from outof.formula import parse_formula
from outof.many.analysis import Analysis, AnalysisOptions, analyse
from outof.many.cells import count_cells
from outof.many.composition import analyse_composition
from outof.many.question import Question
from outof.report.text.outcomes import outcomes_summary
from outof.report.text.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from outof.report.html.pages import Report


@dataclass(frozen=True, repr=False, eq=False)
class Outcomes(Reportable):
    """One test of each of many outcomes, as `outof.fit_many` returns it.

    Attributes
    ----------
    table : pandas.DataFrame
        The tests, with a row an outcome.
    contrasts : pandas.DataFrame
        The comparisons of groups, with a row for each outcome and contrast.
    flags : dict
        A sentence for each flag that some outcome has.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cell_counts")
    >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
    >>> many = outof.fit_many(result.counts, result.counts.sum(axis=1), "~ condition", result.samples)
    >>> many.table["p_value"].idxmin()
    'Neutrophil'
    """

    analysis: Analysis

    @property
    def table(self) -> pd.DataFrame:
        """The test of each outcome.

        Returns
        -------
        pandas.DataFrame
            A row an outcome, in the input's order, with the columns:

            - `estimate`, `lower`, `upper`: the log odds ratio and its interval. They are NaN for a joint
              test, whose estimates are in `contrasts`.
            - `p_value`, `q_value`: the latter by Benjamini and Hochberg (1995).
            - `proportion[group]`: the mean fitted proportion, were every sample in that group.
            - `rho` or `nu`: the dispersion; and `sd[donor]`, the sd of a random intercept.
            - `variability_estimate`, `variability_p_value`, `variability_q_value`: if they were asked for.
            - `n_samples`: the samples with any trials; and `flags`, which `Outcomes.flags` explains.

            From `abundance` it also has `centred_estimate`, `centred_p_value` and `centred_q_value`, for the
            effect less the median type's; `note`, where the two tests disagree; and `hangs_on`, a donor who
            decides the result.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> result.table["q_value"].idxmin()
        'Neutrophil'
        """
        return self.analysis.table.copy()

    @property
    def contrasts(self) -> pd.DataFrame:
        """The comparisons of groups, or the single coefficients of a joint test.

        Returns
        -------
        pandas.DataFrame
            A row for each outcome and contrast, with the columns `contrast`, `estimate`, `lower`, `upper`,
            `p_value` and `q_value`. The q-values take in all the rows. From `abundance` it also has the
            three centred columns of `table`.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> result.contrasts["contrast"].iloc[0]
        'disease - control'
        """
        return self.analysis.contrasts.copy()

    @property
    def flags(self) -> dict[str, str]:
        """What a reader should know about some of the outcomes.

        Returns
        -------
        dict
            For each flag that some outcome has, a sentence that names those outcomes.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> "one_donor" in result.flags
        True
        """
        return dict(self.analysis.flags)

    def summary(self, top: int = 40) -> Summary:
        """The design and the strongest results, as printing shows them.

        Parameters
        ----------
        top : int, default 40
            How many outcomes to show, from the smallest p-value up.

        Returns
        -------
        str
            The text, which a notebook shows as tables.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> "the top 3 of" in result.summary(top=3)
        True
        """
        return outcomes_summary(self.analysis, top)

    def plot(
        self, kind: str = "proportions", outcomes: Sequence[Any] | None = None, ax: Any = None
    ) -> "Figure":
        """Draw the samples, the effects or the dispersions.

        Parameters
        ----------
        kind : {"proportions", "effects", "dispersion"}, default "proportions"
            Each sample over the fitted means, the estimates with their intervals, or the dispersion against
            the mean.
        outcomes : list, optional
            Those to show. By default all, or among many those with the smallest p-values.
        ax : matplotlib.axes.Axes, optional
            Axes to draw in. For "proportions" they hold one outcome.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> len(result.plot(outcomes=["B", "NK"]).axes)
        2
        """
        from outof.report.plots.outcomes import plot_outcomes

        return plot_outcomes(self.analysis, kind, outcomes, ax)

    def _report(self, level: float | None) -> "Report":
        from outof.report.html.outcomes import outcomes_report

        return outcomes_report(self.analysis, isinstance(self, Abundance), level)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(frozen=True, repr=False, eq=False)
class Abundance(Outcomes):
    """One test of each cell type's share, as `outof.abundance` returns it.

    It has all that the result of `outof.fit_many` has, and the table that was analysed.

    Attributes
    ----------
    counts : pandas.DataFrame
        The cells of each sample and type.
    samples : pandas.DataFrame
        The covariates.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cell_counts")
    >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
    >>> result.counts.index.equals(result.samples.index)
    True
    """

    cell_counts: CellCounts

    @property
    def counts(self) -> pd.DataFrame:
        """The counts that were analysed.

        Returns
        -------
        pandas.DataFrame
            A row a sample and a column a type.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> result.counts.shape
        (12, 10)
        """
        return self.cell_counts.counts.copy()

    @property
    def samples(self) -> pd.DataFrame:
        """The covariates, in the order of `counts`.

        Returns
        -------
        pandas.DataFrame
            A row a sample, with the formula's columns among its own.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> "condition" in result.samples
        True
        """
        return self.cell_counts.samples.covariates.copy()


def _warned(analysis: Analysis) -> Analysis:
    warn(*flag_lines(analysis.flags), *analysis.notes)
    return analysis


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

    The outcomes share what they show of the dispersion. Inputs that have labels are matched by them, along
    both axes. Position is used only when one side has no labels.

    Parameters
    ----------
    successes : array or table
        A row a sample and a column an outcome: NumPy, pandas, polars, xarray, AnnData, SciPy sparse, Zarr
        or Dask. A table may have a column that names the samples. NaN is a missing entry.
    trials : int, str, array or table
        One number, a column of `samples`, a number for each sample, or one for each entry.
    formula : str
        With no response: "~ condition + batch", or "~ condition + (1 | donor)".
    samples : table
        The covariates, with a row a sample. Its index or one of its columns holds the samples' names.
    test : str, optional
        The term to test, if the formula has several.
    family : {"betabinomial", "cmb"}, default "betabinomial"
        The Conway-Maxwell-binomial also allows less variation than a binomial.
    contrasts : {"pairs", "control", "none"}, default "pairs"
        With three or more groups: all pairs, each group against the control, or none. The control is the
        first level, or the base that the formula states, as in `C(group, base = "untreated")`.
    variability : bool, default False
        Also test whether the groups differ in dispersion.
    level : float, default 0.95
        Of the intervals. A discovery has a q-value below 1 - level.
    progress : bool, default True
        Report on stderr during a long run.

    Returns
    -------
    Outcomes
        Its `table` has a row an outcome, with `estimate` (a log odds ratio), `lower`, `upper`, `p_value`,
        `q_value`, the fitted proportions, the dispersion, `n_samples` and `flags`.

    Raises
    ------
    OutofError
        If the design or the input as a whole cannot be used. A single outcome gets a flag instead.

    See Also
    --------
    abundance : For outcomes that are shares of one whole.

    Examples
    --------
    >>> import outof
    >>> import pandas as pd
    >>> methylated = pd.DataFrame(
    ...     {"site1": [4, 6, 5, 21, 24, 19], "site2": [12, 15, 11, 13, 12, 14]}, index=list("abcdef")
    ... )
    >>> samples = pd.DataFrame({"id": list("fedcba"), "case": ["yes"] * 3 + ["no"] * 3})
    >>> result = outof.fit_many(methylated, 30, "~ case", samples)
    >>> result.table["estimate"].round(1).tolist()
    [2.5, 0.0]
    """
    options = AnalysisOptions(formula, Question(test, contrasts), family, variability, level, progress)
    return Outcomes(_warned(analyse(join_counts(successes, trials, samples), options)))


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

    Each type is tested against all the other cells, and again against the typical (median) type.

    Parameters
    ----------
    data : table or AnnData
        A row a cell; a long table, with a row for each sample and type; or a wide one, with a row a sample
        and a column a type. An AnnData holds cells in `obs`, or samples by types in `X`, as scCODA's does.
        A column `total` is each sample's n.
    formula : str
        With no response: "~ condition + batch", or "~ condition + (1 | donor)".
    test : str, optional
        The term to test, if the formula has several.
    sample : str, optional
        The column that names the samples. A wide table seldom needs it.
    cell_type : str, optional
        The column that names the types. Leave it out for a wide table.
    count : str, optional
        The column of counts in a long table, unless it is called `n`, `count`, `cells` or the like.
    samples : table, optional
        The covariates, with a row a sample, if they are not in `data`. They are matched by name.
    types : list, optional
        The columns of counts in a wide table that has other numbers too.
    reference : list, optional
        Types that are thought not to change. Each type is then tested against these.
    family : {"betabinomial", "cmb"}, default "betabinomial"
        The Conway-Maxwell-binomial also allows less variation than a binomial.
    contrasts : {"pairs", "control", "none"}, default "pairs"
        With three or more groups: all pairs, each group against the control, or none. The control is the
        first level, or the base that the formula states, as in `C(group, base = "untreated")`.
    variability : bool, default False
        Also test whether the groups differ in dispersion.
    level : float, default 0.95
        Of the intervals. A discovery has a q-value below 1 - level.
    progress : bool, default True
        Report on stderr during a long run.

    Returns
    -------
    Abundance
        Its `table` has a row a type, with `estimate` (a log odds ratio), `lower`, `upper`, `p_value`,
        `q_value`, the centred estimate and its p- and q-value, the fitted proportions, the dispersion,
        `n_samples`, `hangs_on`, `note` and `flags`.

    Raises
    ------
    OutofError
        If the input or the design cannot be used. The message says why.

    See Also
    --------
    fit_many : For outcomes that each have their own trials.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cell_counts")
    >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
    >>> result.table["q_value"].idxmin()
    'Neutrophil'

    The same from a wide table:

    >>> wide = outof.abundance(result.counts, "~ condition", samples=result.samples)
    >>> wide.table["q_value"].idxmin()
    'Neutrophil'
    """
    options = AnalysisOptions(formula, Question(test, contrasts), family, variability, level, progress)
    if cell_type is None and count is not None:
        raise OutofError("count= is for a long table, which also needs sample= and cell_type=.")
    if cell_type is not None and types is not None:
        raise OutofError(
            "types= picks the columns of a wide table. With cell_type=, filter the rows instead."
        )
    needed = parse_formula(formula).columns
    if cell_type is None:
        cell_counts = read_wide(data, needed, sample, types, samples)
    else:
        cell_counts = count_cells(data, needed, sample, cell_type, count, samples)
    return Abundance(_warned(analyse_composition(cell_counts, options, reference)), cell_counts)
