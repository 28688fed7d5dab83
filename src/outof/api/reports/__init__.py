"""What goes into the report of each kind of result. `display.pages` sets it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from outof.api.many import Outcomes
from outof.api.results.comparison import Comparison
from outof.api.results.fit import Fit
from outof.report.files import Target, check_writable, write_whole
from outof.report.html.fits import fit_report, ranking_report
from outof.report.html.methods import versions
from outof.report.html.outcomes import outcomes_report
from outof.report.html.pages import Code, Content, Report, page
from outof.report.html.posteriors import posterior_report
from outof.report.text.blocks import Table
from outof.validation import check_level


def write_report(
    result: Any,
    path: Target,
    level: float | None = None,
    asked: Mapping[str, pd.DataFrame] | None = None,
    command: str | None = None,
) -> Path:
    """`asked` are further tables to show, and `command` is the command line that made the result."""
    check_writable(path, "report")
    report = _build(result, level)
    typed: list[Content] = ["From the command line:", Code(command)] if command else []
    report = replace(
        report,
        title=report.title[0].upper() + report.title[1:],
        tables=[*report.tables, *(Table(name, table) for name, table in (asked or {}).items())],
        reproduce=[*typed, *report.reproduce, versions()],
    )
    return write_whole(path, "report", page(report).encode())


def _build(result: Any, level: float | None) -> Report:
    if isinstance(result, Outcomes):
        return outcomes_report(result, level)
    level = 0.95 if level is None else level
    check_level(level)
    if isinstance(result, Comparison):
        return ranking_report(result, level)
    return fit_report(result, level) if isinstance(result, Fit) else posterior_report(result, level)
