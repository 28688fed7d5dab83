"""The summary of any result."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from outof.report.text.blocks import Block
from outof.report.text.tables import Text, paragraph

if TYPE_CHECKING:
    from outof.options import Options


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


def model_facts(options: "Options") -> dict[str, str | None]:
    """The lines that open the summary of a fit or a posterior."""
    likelihood, reason = options.likelihood(), options.family_reason
    return {
        "Family": f"{options.family_title}, {likelihood.link.name} link",
        "Why": reason and f"no family was named, and {reason}",
        "Formula": options.formula,
        "Dispersion": options.dispformula if likelihood.dispersion else None,
        "Extra zeros": options.ziformula if likelihood.zero_inflated else None,
    }
