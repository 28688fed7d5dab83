"""`--plot` and `--report`: files saved beside the tables."""

import argparse
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from outof.errors import check_choice
from outof.report.files import check_writable, write_whole

_SUFFIXES = (".png", ".pdf", ".svg")


def add_plot(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a plot as PNG, PDF or SVG")


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", type=Path, metavar="FILE", help="write a report as one HTML page")


def check_files(options: argparse.Namespace) -> None:
    """Before the work, so that none is lost."""
    if options.plot:
        check_choice("--plot's suffix", options.plot.suffix.lower(), _SUFFIXES)
        check_writable(options.plot, "plot")
    if options.report:
        check_writable(options.report, "report")


def save_plot(options: argparse.Namespace, draw: Callable[[], Any]) -> None:
    if options.plot:
        picture = io.BytesIO()
        draw().savefig(picture, format=options.plot.suffix[1:].lower(), dpi=150)
        write_whole(options.plot, "plot", picture.getvalue())


def save_report(options: argparse.Namespace, result: Any, asked: Mapping[str, Any] | None = None) -> None:
    """`asked` holds the tables that other options added."""
    if options.report:
        from outof.api.results.reportable import write_report

        write_report(result, options.report, getattr(options, "level", None), asked, options.command)
