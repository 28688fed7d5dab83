"""`Fit.plot`, and the means that it lays over the data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from outof.api.results.means import MarginalMethods, Means
from outof.api.results.reportable import Reportable
from outof.errors import OutofError, check_choice, suggestion
from outof.estimands.grid import Grid, covariate, reference_grid, without_random
from outof.formula.factors import Factor
from outof.validation import check_level, generator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from outof.report.plots.effects import Overlay, Variable

KINDS = ("groups", "effect", "observed", "residuals", "trials", "qq", "rootogram", "dispersion", "ranef")
_CURVE_POINTS = 80
_MOST_VALUES = 30  # of a covariate that is to be shown as groups
_MOST_COLOURS = 7
_MOST_AVERAGED = 1000  # combinations of the factors that a plot does not show


class PlotMethods(MarginalMethods, Reportable):
    """The methods of `Fit` that show it."""

    def plot(
        self,
        kind: str | None = None,
        ax: Any = None,
        *,
        x: str | None = None,
        by: str | None = None,
        level: float = 0.95,
        seed: int | None = 0,
    ) -> "Figure":
        """A matplotlib figure. A notebook shows it; a script calls its `show()` or `savefig(path)`.

        Args:
            kind: "groups" (the data with fitted means) or "effect" (with a fitted curve), by default
                whichever suits `x`; "observed" or "residuals" (against expected), "trials" (residuals against
                n), "qq" or "rootogram"; "dispersion" (ρ or ν by group) or "ranef".
            ax: Axes to draw in.
            x: For "groups" and "effect", the variable along the axis; by default the first that suits.
            by: A variable to show by colour; without `x`, by default the next factor.
            seed: Of the randomised residuals, the jitter, and the sample that is drawn of many rows.
        """
        if kind is not None:
            check_choice("kind", kind, KINDS)
        check_level(level)
        fitted, rng = self.model, generator(seed)
        from outof.report.plots import effects as effect_plots
        from outof.report.plots import estimates as estimate_plots
        from outof.report.plots import residuals as residual_plots

        if kind in (None, "groups", "effect"):
            kind, overlay = _overlay(self, kind, x, by, level)
            return (effect_plots.effect_plot if kind == "effect" else effect_plots.groups_plot)(
                overlay, rng, ax
            )
        if x is not None or by is not None:
            raise OutofError(f'x= and by= are for kind="groups" and "effect", not {kind!r}. Leave them out.')
        if kind in ("dispersion", "ranef"):
            draw = estimate_plots.ranef_plot if kind == "ranef" else estimate_plots.dispersion_plot
            return draw(fitted, level, ax)
        if kind == "observed":
            return residual_plots.observed_plot(fitted, ax)
        residuals = residual_plots.Residuals.of(fitted, rng)
        if kind == "qq":
            return residual_plots.qq_plot(residuals, level, ax)
        return residual_plots.PLOTS[str(kind)](residuals, ax)


def variables(fit: MarginalMethods) -> tuple[Grid, list[str]]:
    """The variables of the mean's fixed terms, extra zeros included, and the grid with their levels."""
    design = without_random(fit.model.design)
    components = [name for name in ("cond", "zi") if name in design.parts]
    names = dict.fromkeys(name for own in components for name in design.recipe.variables(own).fixed)
    return reference_grid(design, components, []), list(names)


def population_means(fit: MarginalMethods, names: list[str], at: dict[str, Any], level: float) -> Means:
    """What the data estimate: over the random effects, and over other factors as they occur in each cell."""
    grid = variables(fit)[0]
    # Past a size, the other factors are averaged on the link scale, which needs no grid of them all.
    whole = fit.model.likelihood.zero_inflated or grid.size(set(grid.averaged) - {*names}) <= _MOST_AVERAGED
    return fit.emmeans(
        names, at, "response", "response" if whole else "cond", "cells", "average", level=level
    )


def _overlay(
    fit: MarginalMethods, kind: str | None, x: str | None, by: str | None, level: float
) -> tuple[str, "Overlay"]:
    from outof.report.plots.effects import Overlay

    grid, names = variables(fit)
    for name in (x, by):
        if name is not None and name not in names:
            hint = suggestion(str(name), names) if names else "It has none, so leave x= and by= out."
            raise OutofError(f"{name!r} is not a variable of the model's fixed effects. {hint}")
    if x is not None and x == by:
        raise OutofError(f"x= and by= are both {x!r}. Leave by= out.")
    if x is None:
        others = [name for name in names if name != by]
        x = next(
            (own for own in others if kind in (None, "groups" if own in grid.discrete else "effect")), None
        )
        colours = (own for own in others if own in grid.discrete and len(grid.values[own]) <= _MOST_COLOURS)
        by = by or next((own for own in colours if own != x), None)
    kind = kind or ("groups" if x is None or x in grid.discrete else "effect")
    along = _curve(grid, x) if kind == "effect" else _levels(grid, x, _MOST_VALUES)
    colour = _levels(grid, by, _MOST_COLOURS)
    if len(colour.values) > _MOST_COLOURS:
        raise OutofError(
            f"{by} has {len(colour.values):,} levels, and by= can colour {_MOST_COLOURS}. Give it as x=."
        )
    shown = [own for own in (along, colour) if own.name]
    at = {
        own.name: own.values
        for own in shown
        if own.name not in grid.discrete or (own is along and kind == "effect")
    }
    table = population_means(fit, [own.name for own in shown], at, level).table()
    means = table[["estimate", "lower", "upper"]].to_numpy(float).reshape(len(colour.values), -1, 3)
    held = tuple(name for name in names if name not in (x, by, *grid.discrete))
    return kind, Overlay(fit.model, along, colour, means, level, held)


def _levels(grid: Grid, name: str | None, most: int) -> "Variable":
    from outof.report.plots.effects import Variable

    if name is None:
        return Variable("", ("overall",), np.zeros(len(grid.design.counts), int))
    if name in grid.discrete:
        return Variable(name, grid.values[name], grid.observed(name))
    values, codes = np.unique(covariate(grid.design, name), return_inverse=True)
    if len(values) > most:
        raise OutofError(
            f'{name} has {len(values):,} values, too many to be groups. Use kind="effect" with x={name!r}.'
        )
    return Variable(name, tuple(values.tolist()), codes)


def _curve(grid: Grid, name: str | None) -> "Variable":
    from outof.report.plots.effects import Variable

    if name is None or any(own.levels.get(name) for own in grid.design.recipe.components.values()):
        problem = "The model has no covariate" if name is None else f"{name} is a factor"
        raise OutofError(f'{problem}, so there is no curve to draw. Use kind="groups".')
    values = covariate(grid.design, name)
    points = np.unique(np.linspace(values.min(), values.max(), _CURVE_POINTS))
    return Variable(
        name, tuple(points.tolist()), values, isinstance(grid.design.columns.values[name], Factor)
    )
