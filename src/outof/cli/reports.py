"""`--report`: one HTML page beside the tables."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from outof.report.files import check_writable


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", type=Path, metavar="FILE", help="write a report as one HTML page")


def check_report(options: argparse.Namespace) -> None:
    """Before the work, so that none is lost."""
    if options.report:
        check_writable(options.report, "report")


def save_report(options: argparse.Namespace, result: Any, asked: Mapping[str, Any] | None = None) -> None:
    """`asked` holds the tables that other options added."""
    if options.report:
        from outof.api.results.reportable import write_report

        write_report(result, options.report, getattr(options, "level", None), asked, options.command)
