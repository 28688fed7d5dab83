"""Setting fits side by side."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from outof.api.results.comparison import Comparison
from outof.api.results.fit import Fit, compared
from outof.errors import OutofError, OutofWarning, check_choice
from outof.inference.comparison import comparable, criteria_table
from outof.inference.fitted import fit_design
from outof.inference.tests.likelihood_ratio import ratio_table
from outof.options import Options, on_same_rows

_SHARED = ("trials", "link", "displink", "ziformula", "weights", "reml", "nagq", "inference")


def compare(fits: Mapping[str, Fit]) -> Comparison:
    """Rank fits to the same rows by AIC, best first."""
    if not (isinstance(fits, Mapping) and fits and all(isinstance(fit, Fit) for fit in fits.values())):
        raise OutofError('compare takes named fits, as in compare({"binomial": first, "cmb": second}).')
    models, notes = comparable({name: fit.model for name, fit in fits.items()})
    kept = {name: replace(fit, model=models[name]) for name, fit in fits.items()}
    return Comparison.of(criteria_table(models), kept, notes)


def lrt(
    *fits: Fit, method: str = "analytic", n_sim: int = 999, seed: int | None = None, cores: int | None = None
) -> Comparison:
    """Likelihood-ratio tests of nested fits, each against the next smaller one.

    Args:
        method: "analytic" allows for a null on the boundary and follows the larger fit's `inference`.
            "bootstrap" refits `n_sim` simulations from the smaller fit.
        cores: The most that a bootstrap may use; by default all. The result does not depend on it.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise OutofError("lrt takes two or more fits, as in lrt(smaller, larger).")
    named = {f"model {number}": fit for number, fit in enumerate(fits, 1)}
    return compared(
        ratio_table({name: fit.model for name, fit in named.items()}, method, n_sim, seed, cores), named
    )


def compare_families(formula: str, data: Any, dispformula: str = "~ 1", **arguments: Any) -> Comparison:
    """Fit the binomial, beta-binomial, CMB and CMP to the same rows, and rank them by AIC.

    The last three are fitted with constant dispersion and, if there is one, with `dispformula`. The CMP has a
    log link and an offset of log n. Other arguments are `fit`'s. A model that cannot be fitted keeps its row,
    and `notes` says why.
    """
    for name in arguments:
        check_choice("argument", name, _SHARED)
    options = Options(formula, "cmb", dispformula=dispformula, **arguments)
    design = options.with_family("betabinomial").design(data)
    fits, failures, notes = {}, [], [f"Every fit leaves out {dropped}." for dropped in design.dropped]
    if design.dropped:  # a value missing from the dispformula's columns must cost every model its row
        options, data = on_same_rows(options, design, data, {})
    for name, own in _candidates(options):
        try:
            if own.reml and own.family == "compois":
                raise OutofError(
                    "Its link differs, so its REML likelihood cannot be compared. Use reml=False."
                )
            fits[name] = Fit.keeping(fit_design(own.design(data), own), data)
        except OutofError as error:
            if not fits:  # what the binomial refuses is bad input
                raise
            failures.append(name)
            notes.append(f"{name!r} was not fitted. {error}")
    notes += [
        f"{name!r} did not converge: do not rely on it." for name, fit in fits.items() if not fit.converged
    ]
    for note in notes:
        warnings.warn(note, OutofWarning, stacklevel=2)
    ranked = compare(fits)
    table = ranked.reindex([*ranked.index, *failures])
    table["converged"], table["flags"] = table["converged"].eq(True), table["flags"].fillna("not fitted")
    return Comparison.of(table, ranked.fits, [*notes, *ranked.notes])


def _candidates(options: Options) -> Iterator[tuple[str, Options]]:
    yield "binomial", options.with_family("binomial")
    for own in (
        options.with_family("betabinomial"),
        options,
        replace(options.with_family("compois"), link=None),
    ):
        yield own.family, replace(own, dispformula="~ 1")
        if own.models_dispersion:
            yield f"{own.family}, dispersion {own.dispformula.strip()}", own
