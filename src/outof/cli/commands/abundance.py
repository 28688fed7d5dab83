"""Find the cell types whose share changed, from cells or counts, with samples as the replicates."""

import argparse
from pathlib import Path
from typing import Any

import outof
from outof.cli.arguments import given
from outof.cli.outcomes import ANALYSIS, add_shared, read_counts, read_samples, show

_COLUMNS = {
    "sample": "the column that names the samples",
    "cell_type": "the column that names the types; leave it out for a table with a column a type",
    "count": "the column of counts, in a table with a row for each sample and type",
}
_LISTS = {
    "types": "the columns of counts, in a wide table that has other numbers too",
    "reference": "types that are thought not to change, to test the others against",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser)
    for name, meaning in _COLUMNS.items():
        spellings = dict.fromkeys((f"--{name.replace('_', '-')}", f"--{name}"))
        parser.add_argument(*spellings, metavar="COLUMN", help=meaning)
    for name, meaning in _LISTS.items():
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar="TYPE", help=meaning)


def run(options: argparse.Namespace) -> int:
    arguments = given(options, {*ANALYSIS, *_COLUMNS, *_LISTS})
    samples = read_samples(options)
    return show(outof.abundance(_read_data(options), options.formula, samples=samples, **arguments), options)


def _read_data(options: argparse.Namespace) -> Any:
    """Of an h5ad of cells, only `obs` is read. One of samples by types has its counts in X."""
    from outof.data.counts.layouts import read_anndata

    if options.cell_type is None and Path(options.file).suffix.lower() == ".h5ad":
        data = read_anndata(options.file)
        return data.obs if data.X is None else data
    return read_counts(options)
