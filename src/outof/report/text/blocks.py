"""The pieces of a summary or a report. Each reads as text, and `report.html.pages` sets it as HTML."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from outof.report.text.tables import printable, section


@dataclass(frozen=True)
class Facts:
    """Named lines. Those with no text are left out."""

    lines: Mapping[str, str | None]

    def __str__(self) -> str:
        width = max(map(len, self.lines)) + 2
        return "\n".join(
            f"{name + ':':<{width}}{printable(text)}" for name, text in self.lines.items() if text
        )


@dataclass(frozen=True)
class Table:
    title: str
    table: pd.DataFrame
    most_rows: int | None = None

    def __str__(self) -> str:
        return section(self.title, self.table, self.most_rows)


Block = Facts | Table | str
