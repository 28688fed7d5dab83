"""The pieces of a summary or a report. Each reads as text, and `display.pages` sets it as HTML."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outof.report.text.tables import Text, paragraph, printable, section

if TYPE_CHECKING:
    import pandas as pd

    from outof.families import Family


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
    table: "pd.DataFrame"
    most_rows: int | None = None

    def __str__(self) -> str:
        return section(printable(self.title), self.table, self.most_rows)


Block = Facts | Table | str


def family_words(family: "Family", zero_inflated: bool = False) -> str:
    """Its name as it stands within a sentence."""
    title = family.title if family.title.startswith("Conway") else family.title.lower()
    return f"zero-inflated {title}" if zero_inflated else title


class Summary(Text):
    """Text at a prompt, and tables in a notebook."""

    blocks: tuple[Block, ...] = ()

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> "Summary":
        blocks = tuple(blocks)
        summary = cls("\n\n".join(paragraph(own) if isinstance(own, str) else str(own) for own in blocks))
        summary.blocks = blocks
        return summary

    def _repr_html_(self) -> str:
        from outof.report.html.pages import fragment

        return fragment(self.blocks)
