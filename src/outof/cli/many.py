"""Test one term for each of many y-of-n outcomes, such as taxa or methylation sites."""

import argparse
from pathlib import Path
from typing import Any

import outof
from outof.cli.arguments import NOT_CONVERGED, add_table, read
from outof.cli.output import add_format, write
from outof.cli.pictures import add_plot, check_plot, save_plot
from outof.cli.reports import add_report, check_report, save_report
from outof.errors import OutofError

_SHARED: dict[str, dict[str, Any]] = {
    "test": {"metavar": "TERM", "help": "the term to test, if the formula has several"},
    "family": {"help": "betabinomial (default) or cmb"},
    "contrasts": {"help": "with three or more groups: pairs (default), control or none"},
    "variability": {"action": "store_true", "help": "also test whether the groups differ in dispersion"},
    "level": {"type": float, "help": "of the intervals (default 0.95)"},
}


def add_shared(parser: argparse.ArgumentParser) -> None:
    """What `many` and `abundance` have in common."""
    add_table(parser)
    parser.add_argument("formula", help='with no response, such as "~ condition + (1 | donor)"')
    parser.add_argument("--samples", metavar="FILE", help="the covariates, if they are in another table")
    for name, settings in _SHARED.items():
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, **settings)
    add_plot(parser)
    parser.add_argument(
        "--kind", choices=["proportions", "effects", "dispersion"], default="proportions", help="of the plot"
    )
    add_report(parser)
    add_format(parser)


def shared_arguments(options: argparse.Namespace) -> dict[str, Any]:
    check_plot(options)
    check_report(options)
    return {name: value for name, value in vars(options).items() if name in _SHARED}


def show(result: Any, options: argparse.Namespace, text: str | None = None) -> int:
    if "plot" in options:  # the demo has none
        save_plot(options, lambda: result.plot(options.kind))
    tables = {"outcomes": result.table}
    if result.analysis.job.plan.contrasts:
        tables["contrasts"] = result.contrasts
    write(options.format, tables, text or result.summary())
    save_report(options, result)
    return NOT_CONVERGED if "not_converged" in result.flags else 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser)
    totals = parser.add_mutually_exclusive_group(required=True)
    totals.add_argument(
        "--trials",
        help="a number, a column of the samples, a layer of the h5ad, or a file laid out like the first",
    )
    totals.add_argument(
        "--prefixes",
        nargs=2,
        metavar=("Y", "N"),
        help="a row is an outcome, and these start each sample's two columns, as in y_ n_",
    )
    parser.add_argument("--layer", help="the layer of an h5ad that holds the successes, if X does not")
    parser.add_argument("--transpose", action="store_true", help="a row is an outcome and a column a sample")


def run(options: argparse.Namespace) -> int:
    from outof.many import layouts

    arguments = shared_arguments(options)
    samples = outof.read_table(options.samples) if options.samples else None
    if Path(options.file).suffix.lower() == ".h5ad":
        if options.prefixes or options.transpose:
            raise OutofError("An h5ad has a row a sample already. Leave out --prefixes and --transpose.")
        given = layouts.from_h5ad(options.file, options.layer, options.trials, samples)
    elif options.layer:
        raise OutofError("--layer is for an h5ad file. Leave it out.")
    elif options.prefixes:
        given = layouts.from_prefixes(read(options), options.prefixes[0], options.prefixes[1], samples)
    else:
        given = layouts.from_table(read(options), options.formula, options.trials, samples, options.transpose)
    return show(
        outof.fit_many(given.successes, given.trials, options.formula, given.samples, **arguments), options
    )
