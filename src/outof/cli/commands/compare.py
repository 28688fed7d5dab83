"""Fit a formula under each family and rank the fits by AIC."""

import argparse

import outof
from outof.cli.arguments import NOT_CONVERGED, add_model, add_table, model_arguments, read
from outof.cli.output import add_format, write
from outof.cli.reports import add_report, check_report, save_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add_model(parser, without=("family",))
    add_format(parser)
    add_report(parser)


def run(options: argparse.Namespace) -> int:
    check_report(options)
    table = outof.compare_families(options.formula, read(options), **model_arguments(options))
    save_report(options, table)
    write(options.format, {"compare": table})
    return 0 if all(fit.converged for fit in table.fits.values()) else NOT_CONVERGED
