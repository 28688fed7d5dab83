"""Show how the counts in each cell vary against a binomial, without fitting a model."""

import argparse

import outof
from outof.cli.arguments import MODEL, add_level, add_model, add_table, model_arguments, read
from outof.cli.output import add_format, write
from outof.cli.pictures import add_plot, check_plot, save_plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add_model(parser, tuple(set(MODEL) - {"trials", "weights"}), "cbind(y, n - y) ~ a + b")
    add_level(parser)
    add_format(parser)
    add_plot(parser)


def run(options: argparse.Namespace) -> int:
    check_plot(options)
    table = outof.dispersion_index(
        options.formula, read(options), level=options.level, **model_arguments(options)
    )
    save_plot(options, table.plot)
    write(options.format, {"dispersion_index": table})
    return 0
