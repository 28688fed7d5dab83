"""Fit a formula under each family and rank the fits by AIC."""

import argparse

import outof
from outof.cli.arguments import MODEL, add_model, add_table, given, read
from outof.cli.files import add_report, save_report
from outof.cli.output import NOT_CONVERGED, add_format, write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add_model(parser, without=("family",))
    add_format(parser)
    add_report(parser)


def run(options: argparse.Namespace) -> int:
    table = outof.compare_families(options.formula, read(options), **given(options, MODEL))
    save_report(options, table)
    write(options.format, {"compare": table})
    return 0 if all(fit.converged for fit in table.fits.values()) else NOT_CONVERGED
