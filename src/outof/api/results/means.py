"""Marginal means."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from outof.api.results.noted import noted
from outof.errors import check_choice
from outof.estimands.contrasts import contrasts_of
from outof.estimands.evaluator import Evaluator
from outof.estimands.means import MarginalMeans
from outof.estimands.means_tables import contrasts_table, means_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Means:
    """Marginal means or slopes on a grid. Each table has its notes in `attrs["notes"]`, and prints them."""

    _evaluator: Evaluator
    _means: MarginalMeans
    _level: float

    def __repr__(self) -> str:
        return repr(self.table())

    def table(self, level: float | None = None) -> pd.DataFrame:
        """The grid's variables, the first changing fastest, then `estimate, se, df, lower, upper`."""
        return noted(means_table(self._evaluator, self._means, self._level if level is None else level))

    def pairs(
        self,
        adjust: str | None = None,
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
            control: The control's level; by default the formula's base level.
            reverse: Turn each contrast round.
        """
        contrasts = contrasts_of(self._means, method, effect, control, reverse)
        return noted(
            contrasts_table(self._evaluator, contrasts, adjust, self._level if level is None else level)
        )

    def plot(self, kind: str = "means", ax: Any = None) -> "Figure":
        """The "means" with their intervals, or the Tukey-adjusted "pairs" as a forest plot.

        The first variable runs along the axis, the second has colours, and any others have panels.
        """
        check_choice("kind", kind, ["means", "pairs"])
        from outof.report.plots import estimates as estimate_plots

        if kind == "means":
            return estimate_plots.means_plot(self._means, self.table(), self._level, ax)
        return estimate_plots.pairs_plot(contrasts_of(self._means, "pairs"), self.pairs(), self._level, ax)
