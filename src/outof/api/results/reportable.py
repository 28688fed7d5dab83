"""`report()`, which fits, comparisons, posteriors and many outcomes share."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from outof.report.files import Target, check_writable, write_whole
from outof.report.text.blocks import Table
from outof.report.text.tables import capitalised
from outof.validation import check_level

if TYPE_CHECKING:
    import pandas as pd

    from outof.report.html.pages import Content, Report


class Reportable:
    def report(self, path: Target, level: float | None = None) -> Path:
        """Write one self-contained HTML page: the finding, tables, plots, checks, methods and the call.

        Args:
            level: Of the intervals; by default 0.95, or the level that the result was made with.
        """
        return write_report(self, path, level)

    def _report(self, level: float | None) -> "Report":
        raise NotImplementedError


def write_report(
    result: Reportable,
    path: Target,
    level: float | None = None,
    asked: Mapping[str, "pd.DataFrame"] | None = None,
    command: str | None = None,
) -> Path:
    """`asked` are further tables to show, and `command` is the command line that made the result."""
    from outof.report.html.methods import versions
    from outof.report.html.pages import Code, page

    check_writable(path, "report")
    if level is not None:
        check_level(level)
    report = result._report(level)
    typed: list[Content] = ["From the command line:", Code(command)] if command else []
    report = replace(
        report,
        title=capitalised(report.title),
        tables=[*report.tables, *(Table(name, table) for name, table in (asked or {}).items())],
        reproduce=[*typed, *report.reproduce, versions()],
    )
    return write_whole(path, "report", page(report).encode())
