"""Fit one model and print its summary."""

import argparse

import outof
from outof.cli.arguments import NOT_CONVERGED, add_model, add_table, model_arguments, read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add_model(parser)


def run(options: argparse.Namespace) -> int:
    fit = outof.fit(options.formula, read(options), **model_arguments(options))
    print(fit.summary())
    return 0 if fit.converged else NOT_CONVERGED
