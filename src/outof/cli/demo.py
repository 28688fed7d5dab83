"""Compare the families on bundled data."""

import argparse
import warnings

import outof
from outof.cli.compare import fit_families

_FORMULA = "cbind(y, n - y) ~ species + exposure + humidity + temp"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="snails", choices=["snails"])


def run(options: argparse.Namespace) -> int:
    from outof.display.text import paragraph, table_text

    warnings.simplefilter("ignore", outof.OutofWarning)  # the table lists the flags
    fits = fit_families(_FORMULA, outof.datasets.load(options.name))
    table = outof.compare(fits)
    best = table.index[0]
    nu = fits["cmb"].dispersion().iloc[0]
    finding = (
        f"The {fits[best].model.likelihood.family.title} fits best, {table['delta_aic'].iloc[1]:.1f} AIC units "
        f"ahead: the deaths vary {'less' if nu['estimate'] > 1 else 'more'} than a binomial allows "
        f"(nu = {nu['estimate']:.2f}, 95% interval {nu['lower']:.2f} to {nu['upper']:.2f}, where 1 is binomial)."
    )
    print(
        paragraph(outof.datasets.describe(options.name)),
        _FORMULA,
        table_text(table),
        paragraph(finding),
        sep="\n\n",
    )
    return 0
