"""A table that says what its numbers are."""

from html import escape

import pandas as pd

from outof.report.text.tables import table_text

_MOST_ROWS = 100  # printed; a few screens


class NotedTable(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that prints its `attrs["notes"]` under itself. A selection from it is plain."""

    def __repr__(self) -> str:
        return table_text(self, _MOST_ROWS)

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and str(table) + "".join(f"<p>{escape(note)}</p>" for note in self.attrs["notes"])


def noted(table: pd.DataFrame, notes: list[str]) -> NotedTable:
    result = NotedTable(table)
    result.attrs["notes"] = notes
    return result
