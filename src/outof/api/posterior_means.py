"""Marginal means of a posterior, and their contrasts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from outof.api.results.noted import noted
from outof.arrays import FloatArray
from outof.errors import OutofError, check_choice, listed
from outof.estimands.averaging import averaged_part
from outof.estimands.contrast_weights import build_scheme, contrast_table
from outof.estimands.dispersion import beside
from outof.estimands.grid import Grid, Names
from outof.estimands.means import Request
from outof.posterior.functions import Functions
from outof.posterior.marginals.quantiles import Marginals
from outof.posterior.marginals.tables import interval_table
from outof.posterior.prediction import Quantity, enough_draws, of_draws, row_predictors
from outof.posterior.solution import Solution
from outof.validation import check_level

# The scale on which each effect is a difference.
_SCALES: dict[str, Any] = {
    "odds_ratio": lambda mean: np.log(mean) - np.log1p(-mean),
    "ratio": np.log,
    "difference": np.positive,
}
_LINK_EFFECTS = {"logit": "odds_ratio", "log": "ratio"}


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorMeans:
    """Marginal means on a grid. `estimate` is a posterior mean, and the intervals have equal tails."""

    grid: Grid
    quantity: Quantity
    level: float = 0.95

    def __repr__(self) -> str:
        return repr(self.table())

    def table(self, level: float | None = None) -> pd.DataFrame:
        """The grid's variables, the first changing fastest, then `estimate, sd, lower, upper`."""
        level = self.level if level is None else level
        table = beside(self.grid.table(self.grid.shown), interval_table(self.quantity.marginals(), level))
        return noted(
            table, self._notes(f"Means on the {'link' if self.quantity.linked else 'response'} scale", level)
        )

    def pairs(
        self, effect: str | None = None, reverse: bool = False, level: float | None = None
    ) -> pd.DataFrame:
        """Every pair within each by-group, first minus second. See `contrast`."""
        return self.contrast("pairs", effect, reverse=reverse, level=level)

    def contrast(
        self,
        method: Any,
        effect: str | None = None,
        control: object = None,
        reverse: bool = False,
        level: float | None = None,
    ) -> pd.DataFrame:
        """As `Means.contrast`, with `p_above`, the probability of exceeding 0, or 1 for a ratio."""
        level, grid = self.level if level is None else level, self.grid
        scheme, effect = build_scheme(grid, method, control, reverse), self._effect(effect)
        is_ratio = effect in ("odds_ratio", "ratio")
        grid.check_size(len(scheme.weights) * grid.size(grid.shown) // 20, "Compare fewer means.")
        weights = np.asarray(np.kron(np.eye(grid.size(grid.by)), scheme.weights), float)
        marginals = self._differences(weights, effect)
        results = interval_table(marginals.transformed(np.exp) if is_ratio else marginals, level)
        labels = scheme.labels("/" if is_ratio else "-")
        table = contrast_table(grid, labels, results.assign(p_above=marginals.above(0)))
        what = f"{effect.replace('_', ' ').capitalize()}s" if effect else "Differences on the link scale"
        return noted(
            table, [*self._notes(what, level), f"p_above is the probability of more than {is_ratio:d}."]
        )

    def plot(self, ax: Any = None) -> Any:
        from outof.report.plots.posterior import means_plot

        return means_plot(self.table(), len(self.grid.shown), self.quantity.linked, ax)

    @property
    def _link(self) -> str | None:
        """None where the link is not of the quantity that is shown, as for ρ."""
        likelihood = self.quantity.solution.problem.likelihood
        component = self.quantity.predictors[0].component
        of_dispersion = likelihood.displink.name if likelihood.family.dispersion == "nu" else None
        return {"cond": likelihood.link.name, "zi": "logit", "disp": of_dispersion}[component]

    def _effect(self, effect: str | None) -> str | None:
        """None stands for differences on the link scale."""
        likelihood = self.quantity.solution.problem.likelihood
        component = self.quantity.predictors[0].component
        bounded = component == "zi" or (component == "cond" and likelihood.family.bounded)
        allowed = list(_SCALES)[0 if bounded else 2 if self._link == "identity" else 1 :]
        if effect is not None:
            check_choice("effect", effect, allowed)
        return effect or (None if self.quantity.linked else "ratio" if self._link == "log" else allowed[0])

    def _differences(self, weights: FloatArray, effect: str | None) -> Marginals:
        solution, first = self.quantity.solution, self.quantity.predictors[0]
        if effect is None or (self.quantity.is_monotone and effect == _LINK_EFFECTS.get(str(self._link))):
            return solution.marginals(
                Functions(first.component, weights @ first.matrix, weights @ first.offset)
            )
        means = Quantity(solution, self.quantity.predictors, averaged=self.quantity.averaged)
        values = means.drawn(*enough_draws(solution, max(weights.shape)))
        if effect != "difference":
            values = np.clip(values, 1e-300, 1 - 1e-16 if effect == "odds_ratio" else None)
        return of_draws(_SCALES[effect](values) @ weights.T)

    def _notes(self, what: str, level: float) -> list[str]:
        averaged = (
            [f"Averaged over the levels of {listed(self.grid.averaged)}."] if self.grid.averaged else []
        )
        if self.quantity.solution.problem.covariances:
            averaged.append(
                f"Random effects are {'averaged over' if self.quantity.averaged else 'set to zero'}."
            )
        return [f"{what}: posterior means with {100 * level:g}% credible intervals.", *averaged]


def posterior_means(
    solution: Solution,
    request: Request,
    specs: Names,
    by: Names | None,
    at: Mapping[str, Any] | None,
    level: float,
) -> PosteriorMeans:
    check_level(level)
    problem, components = solution.problem, request.components(solution.problem.design)
    linked, averaged = request.type == "link" and request.component != "response", request.random == "average"
    if averaged and linked:
        raise OutofError('random="average" changes nothing on the link scale. Add type="response".')
    grid = request.grid(problem.design, specs, by, at)
    if len(components) > 1 and grid.averaged:
        raise OutofError(
            f'With extra zeros, component="response" cannot average over {listed(grid.averaged)}. '
            "Add it to the specs, or choose one level with at=."
        )
    parts = {name: averaged_part(grid, name, request.weights) for name in components}
    predictors = row_predictors(problem, parts, request.random)
    return PosteriorMeans(grid, Quantity(solution, predictors, linked, averaged), level)
