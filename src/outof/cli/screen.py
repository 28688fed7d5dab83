"""Show how the counts in each cell vary against a binomial, without fitting a model."""

import argparse

import outof
from outof.cli.arguments import MODEL, add_level, add_model, add_table, model_arguments, read
from outof.cli.output import add_format, write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add_model(parser, tuple(set(MODEL) - {"trials", "weights"}), "cbind(y, n - y) ~ a + b")
    add_level(parser)
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    table = outof.dispersion_index(
        options.formula, read(options), level=options.level, **model_arguments(options)
    )
    write(options.format, {"dispersion_index": table})
    return 0
