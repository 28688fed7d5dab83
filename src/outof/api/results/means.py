"""Marginal means."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from outof.api.results.noted import noted
from outof.errors import check_choice
from outof.estimands.contrast_weights import build_scheme, contrast_table
from outof.estimands.dispersion import beside
from outof.estimands.grid import Names
from outof.estimands.means import Cells, Request, marginal_means, marginal_slopes, unlinked
from outof.estimands.notes import notes_on_contrasts, notes_on_means
from outof.inference.fitted import Fitted
from outof.inference.tests.contrasts import chosen_effect, contrasts
from outof.validation import check_level

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_ADJUSTMENTS = {"pairs": "tukey", "control": "dunnett"}


@dataclass(frozen=True, eq=False, repr=False)
class Means:
    """Marginal means or slopes on a grid. Each table has its notes in `attrs["notes"]`, and prints them."""

    cells: Cells
    level: float = 0.95

    def __repr__(self) -> str:
        return repr(self.table())

    def table(self, level: float | None = None) -> pd.DataFrame:
        """The grid's variables, the first changing fastest, then `estimate, se, df, lower, upper`."""
        cells, level = self.cells, self.level if level is None else level
        inferred = cells.inferred(level)
        shown = unlinked(inferred, cells.linked.link) if cells.on_response_scale else inferred
        variables = cells.grid.table(cells.grid.shown)
        results = shown.table(variables.index).drop(columns=["statistic", "p_value"])
        return noted(beside(variables, results), notes_on_means(cells, inferred, level))

    def pairs(
        self,
        adjust: str = "tukey",
        effect: str | None = None,
        reverse: bool = False,
        level: float | None = None,
    ) -> pd.DataFrame:
        """Every pair within each by-group, first minus second. See `contrast`."""
        return self.contrast("pairs", adjust, effect, reverse=reverse, level=level)

    def contrast(
        self,
        method: Any,
        adjust: str | None = None,
        effect: str | None = None,
        control: object = None,
        reverse: bool = False,
        level: float | None = None,
    ) -> pd.DataFrame:
        """Contrasts within each by-group, which is also the family that `adjust` covers.

        Args:
            method: "control" (each minus the control), "consecutive" (each minus the one before), "pairs", or
                weights: a list with one for each mean, a dict by level, or a dict of either by name.
            adjust: "tukey", "dunnett", "holm", "bonferroni", "sidak", "fdr" or "none". By default Tukey's for
                pairs, Dunnett's against a control, and else Holm's.
            effect: "odds_ratio", "ratio" or "difference" of the proportions. By default, means on the link
                scale give differences there, and others odds ratios, or ratios under a log link.
            control: The control's level; by default the first.
            reverse: Turn each contrast round.
        """
        cells, level = self.cells, self.level if level is None else level
        scheme, effect = build_scheme(cells.grid, method, control, reverse), chosen_effect(cells, effect)
        if adjust is None:
            adjust = _DEFAULT_ADJUSTMENTS.get(method, "holm") if isinstance(method, str) else "holm"
        found = contrasts(cells, scheme, effect, adjust, level)
        results = found.inferred.table(pd.RangeIndex(len(found.at_limit)))
        table = contrast_table(
            cells.grid, scheme.labels("-" if effect in (None, "difference") else "/"), results
        )
        return noted(table, notes_on_contrasts(cells, found, effect, adjust, level))

    def plot(self, kind: str = "means", ax: Any = None) -> "Figure":
        """The "means" with their intervals, or the Tukey-adjusted "pairs" as a forest plot.

        The first variable runs along the axis, the second has colours, and any others have panels.
        """
        check_choice("kind", kind, ["means", "pairs"])
        from outof.report.plots import estimates as estimate_plots

        if kind == "means":
            return estimate_plots.means_plot(self.cells, self.table(), self.level, ax)
        return estimate_plots.pairs_plot(self.cells, self.pairs(), self.level, ax)


class MarginalMethods:
    """The methods of `Fit` that give marginal means."""

    model: Fitted

    def emmeans(
        self,
        specs: Names,
        at: Mapping[str, Any] | None = None,
        type: str = "link",
        component: str = "cond",
        weights: str = "equal",
        random: str = "zero",
        by: Names | None = None,
        level: float = 0.95,
    ) -> Means:
        """The model's means for each combination of some variables, averaged over the other factors.

        Args:
            specs: As in "a * b | c": means of a and b, to be compared within each c. "1" gives one mean.
            at: Values for covariates, which otherwise sit at their means, or a choice of a factor's levels.
                A covariate with only two values counts as a factor.
            type: The "link" or "response" scale.
            component: "cond", "disp", "zi", or "response" for the mean with its extra zeros. That one
                averages proportions, where the others average on the link scale.
            weights: Of the averaged levels: "equal", "proportional" to the rows in the data, by the rows in
                each of the "cells", or "flat": equal on the combinations that the data hold.
            random: Set the random effects to "zero", or "average" over them for the population's mean.
            by: Variables to add to those after the bar.
        """
        return _means(self.model, Request(component, type, weights, random), specs, by, at, level)

    def emtrends(
        self,
        specs: Names,
        var: str,
        at: Mapping[str, Any] | None = None,
        type: str = "link",
        component: str = "cond",
        weights: str = "equal",
        random: str = "zero",
        by: Names | None = None,
        level: float = 0.95,
    ) -> Means:
        """The slopes of `emmeans` in the covariate `var`, per unit of that column as the data hold it."""
        return _means(self.model, Request(component, type, weights, random, str(var)), specs, by, at, level)


def _means(
    fitted: Fitted,
    request: Request,
    specs: Names,
    by: Names | None,
    at: Mapping[str, Any] | None,
    level: float,
) -> Means:
    check_level(level)
    grid = request.grid(fitted.design, specs, by, at)
    if request.trend is None:
        return Means(marginal_means(fitted, grid, request), level)
    return Means(marginal_slopes(fitted, grid, request, request.trend), level)
