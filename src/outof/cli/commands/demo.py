"""Run an analysis of bundled data: the families compared on snails, or cell types among donors."""

import argparse
import warnings
from typing import Any

import outof
from outof.cli.files import add_report, save_report
from outof.cli.outcomes import show
from outof.cli.output import add_format, write
from outof.report.text.tables import paragraph, table_text

_FORMULA = "cbind(y, n - y) ~ species + exposure + humidity + temp"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="snails", choices=["snails", "donors"])
    add_format(parser)
    add_report(parser)


def run(options: argparse.Namespace) -> int:
    warnings.simplefilter("ignore", outof.OutofWarning)  # the output lists the flags
    return _donors(options) if options.name == "donors" else _snails(options)


def _donors(options: argparse.Namespace) -> int:
    data = outof.datasets.load("cell_counts")
    result = outof.abundance(data, "~ condition", sample="donor", cell_type="cell_type", count="cells")
    return show(result, options, f"{paragraph(outof.datasets.describe('cell_counts'))}\n\n{result.summary()}")


def _snails(options: argparse.Namespace) -> int:
    table = outof.compare_families(_FORMULA, outof.datasets.load("snails"))
    blocks = (
        paragraph(outof.datasets.describe("snails")),
        _FORMULA,
        table_text(table),
        paragraph(_finding(table)),
    )
    save_report(options, table)
    write(options.format, {"compare": table}, "\n\n".join(blocks))
    return 0


def _finding(table: Any) -> str:
    best = table.fits[table.index[0]].model.likelihood.family.title
    nu = table.fits["cmb"].dispersion().iloc[0]
    if nu["lower"] <= 1 <= nu["upper"]:
        spread = "about as much as binomial counts do"
    else:
        spread = f"{'less' if nu['estimate'] > 1 else 'more'} than binomial counts do"
    return (
        f"The {best} fits best, {table['delta_aic'].iloc[1]:.1f} AIC units ahead: the deaths vary {spread} "
        f"(nu = {nu['estimate']:.2f}, 95% interval {nu['lower']:.2f} to {nu['upper']:.2f}, where 1 is "
        "binomial)."
    )
