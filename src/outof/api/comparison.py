"""`Comparison`, the table that sets models side by side."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from outof.api.noted import NotedTable

if TYPE_CHECKING:
    from outof.api.result import Fit


class Comparison(NotedTable):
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
