"""`--plot`: a figure saved beside the tables."""

import argparse
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from outof.errors import check_choice
from outof.report.files import check_writable, write_whole

_SUFFIXES = (".png", ".pdf", ".svg")


def add_plot(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a plot as PNG, PDF or SVG")


def check_plot(options: argparse.Namespace) -> None:
    """Before the work, so that none is lost."""
    if options.plot:
        check_choice("--plot's suffix", options.plot.suffix.lower(), _SUFFIXES)
        check_writable(options.plot, "plot")


def save_plot(options: argparse.Namespace, draw: Callable[[], Any]) -> None:
    if options.plot:
        picture = io.BytesIO()
        draw().savefig(picture, format=options.plot.suffix[1:].lower(), dpi=150)
        write_whole(options.plot, "plot", picture.getvalue())
