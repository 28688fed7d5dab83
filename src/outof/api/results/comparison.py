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

    from outof.api.results.fit import Fit


class Comparison(NotedTable, Reportable):
    """A table with the `fits` behind its rows, by name, and `notes` on how they were compared.

    A selection from it is a plain DataFrame.
    """

    _metadata: ClassVar[list[str]] = ["fits", "notes"]
    fits: Mapping[str, "Fit"] = MappingProxyType({})
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, fits: Mapping[str, "Fit"], notes: Iterable[str]) -> "Comparison":
        comparison = cls(table)
        comparison.fits, comparison.notes = dict(fits), tuple(notes)
        comparison.attrs["notes"] = list(comparison.notes)
        return comparison

    def plot(self, ax: Any = None) -> "Figure":
        """Each model's AIC above the best."""
        if "delta_aic" not in self:
            raise OutofError(
                "A plot or a report needs a ranking, and these are tests. Use outof.compare(table.fits)."
            )
        from outof.report.plots.estimates import aic_plot

        return aic_plot(self, ax)
