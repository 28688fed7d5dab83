"""The results of `outof.fit_many` and `outof.abundance`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from outof.api.results.reportable import Reportable
from outof.data.counts.wide import CellCounts
from outof.many.study import Study, copy_of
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
    overall : pandas.DataFrame
        One test of whether anything changed.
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

    study: Study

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
            - `difference`, `difference_lower`, `difference_upper`: of two groups' proportions. They are
              finite where the log odds ratio is not.
            - `proportion[group]`: the mean fitted proportion, were every sample in that group.
            - `rho` or `nu`: the dispersion; and `sd[...]` for each sd of the random terms.
            - `variability_estimate`, `variability_p_value`, `variability_q_value`: if they were asked for.
            - `n_samples`: the samples with any trials; and `flags`, which `Outcomes.flags` explains.

            From `abundance` it also has `centred_estimate`, `centred_lower`, `centred_upper`,
            `centred_p_value` and `centred_q_value`, for the effect less the typical type's; `note`, where
            the two tests disagree; and `hangs_on`, a donor who decides the result. With `lineage=` it has
            `lineage`, and five `within_` columns for the type's share of its lineage.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> result.table["q_value"].idxmin()
        'Neutrophil'
        """
        return copy_of(self.study.analysis.table)

    @property
    def contrasts(self) -> pd.DataFrame:
        """The comparisons of groups, or the single coefficients of a joint test.

        Returns
        -------
        pandas.DataFrame
            A row for each outcome and contrast, with the columns `contrast`, `estimate`, `lower`, `upper`,
            `p_value`, `q_value` and the `difference` columns of `table`. The q-values take in all the rows.
            With `by=`, a column of that name follows `contrast`. From `abundance` it also has the `centred_`
            and `within_` columns of `table`.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> result.contrasts["contrast"].iloc[0]
        'disease - control'
        """
        return self.study.contrasts()

    @property
    def overall(self) -> pd.DataFrame:
        """One test of whether anything changed: for cell types, the composition.

        It is computed on first use. It is the same on every run, and for any order of the input.

        Returns
        -------
        pandas.DataFrame
            One row, named after the tested term, with the columns:

            - `p_value`: the test. It combines the next two, and allows for having looked at both.
            - `diffuse_p_value`: for small changes in many outcomes, by permuting the samples.
            - `single_p_value`: for a large change in a few. It is the smallest q-value of `table`.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type")
        >>> bool(result.overall.loc["condition", "p_value"] < 0.001)
        True
        """
        return self.study.overall.copy()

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
        return dict(self.study.analysis.flags)

    def summary(self, top: int = 15) -> Summary:
        """The design and the strongest results, as printing shows them.

        Parameters
        ----------
        top : int, default 15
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
        return outcomes_summary(self.study, top)

    def plot(
        self, kind: str = "proportions", outcomes: Sequence[Any] | None = None, ax: Any = None
    ) -> "Figure":
        """Draw the samples, the effects or the dispersions.

        Parameters
        ----------
        kind : {"proportions", "effects", "volcano", "dispersion", "lineages"}, default "proportions"
            Each sample over the fitted means; the estimates with their intervals; the p-values against the
            estimates; the dispersion against the mean; or the effects of the lineages, and within them.
        outcomes : list, optional
            Those to show, or in a cloud of points those to name. By default all, or among many those with
            the smallest p-values.
        ax : matplotlib.axes.Axes, optional
            Axes to draw in. For "proportions" they hold one outcome. For cell types they hold the reading
            by share alone, where a new figure has the centred one beside it.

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

        return plot_outcomes(self.study, kind, outcomes, ax)

    def _report(self, level: float | None) -> "Report":
        from outof.report.html.outcomes import outcomes_report

        return outcomes_report(self.study, level)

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
    lineages, lineage_contrasts : pandas.DataFrame
        As `table` and `contrasts`, for the lineages of `lineage=`.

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

    @property
    def lineages(self) -> pd.DataFrame | None:
        """The test of each lineage's share of all the cells.

        Returns
        -------
        pandas.DataFrame or None
            A row a lineage, with the columns that `table` has for a type. None without `lineage=`.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> lineage = {name: "T" if name.endswith(" T") else "other" for name in data["cell_type"]}
        >>> result = outof.abundance(
        ...     data, "~ condition", sample="donor", cell_type="cell_type", lineage=lineage
        ... )
        >>> sorted(result.lineages.index)
        ['T', 'other']
        """
        return None if self.study.lineages is None else self.study.lineages.table.copy()

    @property
    def lineage_contrasts(self) -> pd.DataFrame | None:
        """The comparisons of groups for each lineage.

        Returns
        -------
        pandas.DataFrame or None
            A row for each lineage and contrast, with the columns of `contrasts`. None without `lineage=`.

        Examples
        --------
        >>> import outof
        >>> data = outof.datasets.load("cell_counts")
        >>> lineage = {name: "T" if name.endswith(" T") else "other" for name in data["cell_type"]}
        >>> result = outof.abundance(
        ...     data, "~ condition", sample="donor", cell_type="cell_type", lineage=lineage
        ... )
        >>> result.lineage_contrasts.loc["T", "contrast"]
        'disease - control'
        """
        return lineages.contrasts() if (lineages := self.study.of_lineages()) else None
