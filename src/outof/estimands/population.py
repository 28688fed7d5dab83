"""The means that the data themselves estimate, for plots and reports to lay beside them."""

from typing import Any

from outof.estimands.evaluator import Evaluator, Noted
from outof.estimands.marginal.grid import Grid, reference_grid
from outof.estimands.marginal.means import MeansRequest, marginal_means
from outof.estimands.means_tables import means_table

_MOST_AVERAGED = 1000  # combinations of the factors that are not shown


def mean_variables(evaluator: Evaluator) -> tuple[Grid, list[str]]:
    """The variables of the mean's fixed terms, extra zeros included, and the grid with their levels."""
    design = evaluator.design.without_random()
    components = evaluator.likelihood.mean_components
    names = dict.fromkeys(
        name for component in components for name in design.recipe.variables(component).fixed
    )
    return reference_grid(design, components, []), list(names)


def population_means(evaluator: Evaluator, names: list[str], at: dict[str, Any], level: float) -> Noted:
    """Over the random effects, and over other factors as they occur in each cell."""
    grid, _ = mean_variables(evaluator)
    model = evaluator.model
    # Past a size, the other factors are averaged on the link scale, which needs no grid of them all.
    whole = model.likelihood.zero_inflated or grid.size(set(grid.averaged) - {*names}) <= _MOST_AVERAGED
    random = "average" if all(term.is_proper for term in model.terms) else "zero"
    request = MeansRequest("response" if whole else "cond", "response", "cells", random)
    return means_table(evaluator, marginal_means(model, evaluator.design, request, names, at=at), level)
