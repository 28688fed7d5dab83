"""`Comparison`, the table that sets models side by side."""

from collections.abc import Iterable, Mapping
from html import escape
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from outof.display.text import paragraph

if TYPE_CHECKING:
    from outof.api.result import Fit


class Comparison(pd.DataFrame):  # type: ignore[misc]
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

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *map(paragraph, self.notes)])

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and str(table) + "".join(f"<p>{escape(note)}</p>" for note in self.notes)
