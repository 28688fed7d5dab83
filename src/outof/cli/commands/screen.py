"""Show how the counts in each cell vary against a binomial, without fitting a model."""

import argparse

import outof
from outof.cli.arguments import MODEL, add_level, add_model, add_table, given, read
from outof.cli.files import add_plot, save_plot
from outof.cli.output import add_format, write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add_model(parser, tuple(set(MODEL) - {"trials", "weights"}), "cbind(y, n - y) ~ a + b")
    add_level(parser)
    add_format(parser)
    add_plot(parser)


def run(options: argparse.Namespace) -> int:
    table = outof.dispersion_index(
        options.formula, read(options), level=options.level, **given(options, MODEL)
    )
    save_plot(options, table.plot)
    write(options.format, {"dispersion_index": table})
    return 0
