"""Looking at the data before trusting one model: `dispersion_index` and `sensitivity`."""

import warnings
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from outof.api.results.noted import NotedTable, noted
from outof.diagnostics.dispersion_index import cell_design, index_table
from outof.errors import OutofError, OutofWarning, check_choice, listed, suggestion
from outof.formula import Design, Part
from outof.inference.coefficients import coefficient_table
from outof.inference.fitted import fit_design
from outof.inference.flags import find_flags
from outof.inference.proportions import arcsine, donor_level
from outof.inference.wald import Inferred
from outof.options import QUASI, Options
from outof.validation import check_level

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARED = ("trials", "link", "dispformula", "displink", "ziformula", "weights", "reml", "nagq", "inference")
_COLUMNS = [field.name for field in fields(Inferred)]


class DispersionIndex(NotedTable):
    """A row a cell. A selection from it is a plain DataFrame."""

    def plot(self, ax: Any = None) -> "Figure":
        """On a log scale: the first variable along the axis, the second by colour, and others in panels."""
        from outof.report.plots.estimates import index_plot

        return index_plot(self, self.attrs["level"], ax)


def dispersion_index(
    formula: str, data: Any, *, trials: Any = None, weights: Any = None, level: float = 0.95
) -> DispersionIndex:
    """Pearson's χ²/df in each cell of the variables on the formula's right, with a two-sided test of 1.

    The `estimate` is 1 for binomial counts, less for underdispersed ones and more for overdispersed ones.
    """
    design = cell_design(formula, data, trials, weights)
    table = DispersionIndex(index_table(design, level))
    notes = [
        "The estimate is Pearson's chi-squared over its expectation: 1 is binomial, less is underdispersed "
        f"and more is overdispersed. Intervals are {100 * level:g}%. Tests are two-sided and not adjusted."
    ]
    if missing := int(table["estimate"].isna().sum()):
        notes.append(
            f"{missing:,} of {len(table):,} cells have no index (NaN). It needs two rows or more, with both "
            "successes and failures, and more than one trial in some row."
        )
    table.attrs.update(notes=[*notes, *_dropped(design)], level=level)
    return table


def sensitivity(formula: str, data: Any, term: str, *, level: float = 0.95, **arguments: Any) -> pd.DataFrame:
    """One coefficient under six methods, a row each. Other arguments are `fit`'s.

    The rows are "binomial", "quasibinomial", "betabinomial", "cmb", "donor-level" (a logit fit to the
    proportions, with equal weights and HC2 standard errors) and "arcsine" (least squares on asin √(y/n)).
    A method that does not suit the model keeps its row, and the notes say why.
    """
    for name in arguments:
        check_choice("argument", name, _SHARED)
    check_level(level)
    options = Options(formula, "cmb", **arguments)
    design = options.with_family("betabinomial").design(data)
    column = _coefficient(design.parts["cond"], term)
    link, name = options.likelihood().link.name, design.parts["cond"].names[column]
    notes, rows = [f"The effect is {name}. Intervals are {100 * level:g}%.", *_dropped(design)], {}
    methods: dict[str, Callable[[Design, Options, int, float], pd.DataFrame]] = {
        **{family: partial(_by_family, family) for family in ("binomial", QUASI, "betabinomial", "cmb")},
        "donor-level": partial(_by_proportions, donor_level),
        "arcsine": partial(_by_proportions, arcsine),
    }
    for method, analyse in methods.items():
        try:
            rows[method] = analyse(design, options, column, level)
        except OutofError as error:
            if not rows:  # what the binomial refuses is bad input
                raise
            rows[method] = pd.DataFrame([dict.fromkeys(_COLUMNS, np.nan) | {"flags": "not fitted"}])
            notes.append(f"{method!r} was not fitted. {error}")
    table = pd.concat(rows.values()).set_axis(pd.Index(rows, name="method"))
    table.insert(len(_COLUMNS), "scale", ["arcsine" if method == "arcsine" else link for method in rows])
    return noted(table, notes)


def _by_family(family: str, design: Design, options: Options, column: int, level: float) -> pd.DataFrame:
    own = options.with_family(family)
    components = own.likelihood().components
    if design.counts.trials.max() > (most := own.likelihood().family.max_trials):
        raise OutofError(f"It allows {most:,.0f} trials in a row.")
    fitted = fit_design(design.with_parts(components), own)
    flags = [*find_flags(fitted), *["not converged"] * (not fitted.estimates.converged)]
    return coefficient_table(fitted, "cond", level).iloc[[column]].assign(flags=", ".join(flags))


def _by_proportions(method: Callable[..., Inferred], *arguments: Any) -> pd.DataFrame:
    return method(*arguments).table(pd.RangeIndex(1)).assign(flags="")


def _coefficient(part: Part, term: str) -> int:
    """The column of a coefficient, or of a term that has only one."""
    if term in list(part.names):
        return int(part.names.index(term))
    for own in part.terms:
        if own.label == term and len(own.columns) == 1:
            return int(own.columns[0])
        if own.label == term:
            names = listed(repr(part.names[column]) for column in own.columns)
            raise OutofError(f"The term {term} has {len(own.columns)} coefficients. Choose one of: {names}.")
    raise OutofError(f"The model has no coefficient {term!r}. {suggestion(str(term), part.names)}")


def _dropped(design: Design) -> list[str]:
    notes = [f"Left out: {dropped}." for dropped in design.dropped]
    for note in notes:
        warnings.warn(f"rows_dropped: {note}", OutofWarning, stacklevel=3)
    return notes
