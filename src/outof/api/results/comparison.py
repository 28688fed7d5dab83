"""`Comparison`, the table that sets models side by side."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from outof.api.results.noted import NotedTable
from outof.api.results.reportable import Reportable
from outof.errors import OutofError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from outof.report.html.pages import Report


class Comparison(NotedTable, Reportable):
    """A table with the `fits` behind its rows, by name, and `notes` on how they were compared.

    A selection from it is a plain DataFrame.
    """

    _metadata: ClassVar[list[str]] = ["fits", "notes"]
    fits: Mapping[str, Any] = MappingProxyType({})
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, fits: Mapping[str, Any], notes: Iterable[str]) -> "Comparison":
        comparison = cls(table)
        comparison.fits, comparison.notes = dict(fits), tuple(notes)
        comparison.attrs["notes"] = list(comparison.notes)
        return comparison

    def plot(self, ax: Any = None) -> "Figure":
        """Each model's AIC above the best."""
        self._check_is_ranking()
        from outof.report.plots.estimates import aic_plot

        return aic_plot(self, ax)

    def _report(self, level: float | None) -> "Report":
        self._check_is_ranking()
        from outof.report.html.fits import ranking_report

        return ranking_report(self, {name: fit.model for name, fit in self.fits.items()}, level or 0.95)

    def _check_is_ranking(self) -> None:
        if "delta_aic" not in self:
            raise OutofError(
                "A plot or a report needs a ranking, and these are tests. Use outof.compare(table.fits)."
            )
