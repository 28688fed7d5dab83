"""What the commands `many` and `abundance` have in common."""

import argparse
from typing import Any

import outof
from outof.cli.arguments import add_options, add_table, read
from outof.cli.files import add_plot, add_report, save_plot, save_report
from outof.cli.output import NOT_CONVERGED, add_format, write

ANALYSIS: dict[str, dict[str, Any]] = {
    "test": {"metavar": "TERM", "help": "the term to test, if the formula has several"},
    "family": {"help": "betabinomial (default) or cmb"},
    "contrasts": {"help": "with three or more groups: pairs (default), control or none"},
    "variability": {"action": "store_true", "help": "also test whether the groups differ in dispersion"},
    "level": {"type": float, "help": "of the intervals (default 0.95)"},
}


def add_shared(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    parser.add_argument("formula", help='with no response, such as "~ condition + (1 | donor)"')
    parser.add_argument("--samples", metavar="FILE", help="the covariates, if they are in another table")
    add_options(parser, ANALYSIS)
    add_plot(parser)
    parser.add_argument(
        "--kind", choices=["proportions", "effects", "dispersion"], default="proportions", help="of the plot"
    )
    add_report(parser)
    add_format(parser)


def read_counts(options: argparse.Namespace) -> Any:
    from outof.data.counts.layouts import as_read

    return as_read(read(options))


def read_samples(options: argparse.Namespace) -> Any:
    from outof.data.counts.layouts import as_read

    return as_read(outof.read_table(options.samples)) if options.samples else None


def show(result: Any, options: argparse.Namespace, text: str | None = None) -> int:
    """Print and save what was asked for, and give the exit status."""
    save_plot(options, lambda: result.plot(options.kind))
    save_report(options, result)
    tables = {"outcomes": result.table}
    if result.analysis.job.plan.contrasts:
        tables["contrasts"] = result.contrasts
    write(options.format, tables, text or result.summary())
    return NOT_CONVERGED if "not_converged" in result.flags else 0
