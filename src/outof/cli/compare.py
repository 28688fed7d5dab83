"""Fit a formula under each family and rank the fits by AIC."""

import argparse
from typing import Any

import outof
from outof.cli.arguments import NOT_CONVERGED, add_model, add_table, model_arguments, read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table(parser)
    add_model(parser, without=("family", "displink", "reml"))


def fit_families(formula: str, data: Any, dispformula: str = "~ 1", **arguments: Any) -> dict[str, Any]:
    fits = {"binomial": outof.fit(formula, data, "binomial", **arguments)}
    for family in ("betabinomial", "cmb"):
        fits[family] = outof.fit(formula, data, family, dispformula=dispformula, **arguments)
    return fits


def run(options: argparse.Namespace) -> int:
    from outof.display.text import table_text

    table = outof.compare(fit_families(options.formula, read(options), **model_arguments(options)))
    print(table_text(table))
    return 0 if table["converged"].all() else NOT_CONVERGED
