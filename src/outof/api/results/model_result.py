"""The methods that a `Fit` and a `Posterior` share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from outof.api.results.means import Means
from outof.api.results.reportable import Reportable
from outof.errors import check_choice
from outof.estimands.dispersion import dispersion_table
from outof.estimands.evaluator import Evaluator
from outof.estimands.grid import Names
from outof.estimands.means import MeansRequest, marginal_means
from outof.estimands.predictions import predict
from outof.estimands.random_effects import effects_table, variance_table
from outof.report.text.summary import Summary
from outof.simulation.counts import simulated_counts
from outof.validation import check_level

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ModelResult(Reportable, ABC):
    """Each method says what is wanted. The subclass's evaluator says how that is estimated."""

    _SIMULATED_EFFECTS: ClassVar[str]  # the default `random` of `simulate`

    @property
    @abstractmethod
    def _evaluator(self) -> Evaluator: ...

    @abstractmethod
    def summary(self, level: float = 0.95) -> Summary: ...

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def varcorr(self, level: float = 0.95) -> pd.DataFrame:
        """Standard deviations and correlations of the random effects."""
        return variance_table(self._evaluator, level)

    def ranef(self) -> pd.DataFrame:
        """Each level's conditional mode, and its standard deviation given the parameters."""
        return effects_table(self._evaluator)

    def dispersion(self, level: float = 0.95) -> pd.DataFrame:
        """ρ or ν for each distinct setting of the dispersion formula's variables."""
        return dispersion_table(self._evaluator, level)

    def predict(
        self,
        newdata: Any = None,
        type: str = "response",
        random: str = "include",
        interval: str = "confidence",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Estimates with standard errors and intervals.

        Args:
            newdata: Other rows; by default those fitted.
            type: "response" (the expected proportion, extra zeros included), "count", "conditional"
                (without extra zeros), "link", "zprob" or "disp" (ρ or ν).
            random: "include" the estimated random effects, set them to "zero", or "average" over them.
            interval: "confidence" bounds the mean; "prediction" bounds a new count or proportion.
        """
        return predict(self._evaluator, newdata, type, random, interval, level)

    def emmeans(
        self,
        specs: Names,
        at: Mapping[str, Any] | None = None,
        type: str = "link",
        component: str = "cond",
        weights: str = "equal",
        random: str = "zero",
        by: Names | None = None,
        level: float = 0.95,
    ) -> Means:
        """The model's means for each combination of some variables, averaged over the other factors.

        Args:
            specs: As in "a * b | c": means of a and b, to be compared within each c. "1" gives one mean.
            at: Values for covariates, which otherwise sit at their means, or a choice of a factor's levels.
                A covariate with only two values counts as a factor.
            type: The "link" or "response" scale.
            component: "cond", "disp", "zi", or "response" for the mean with its extra zeros. That one
                averages proportions, where the others average on the link scale.
            weights: Of the averaged levels: "equal", "proportional" to the rows in the data, by the rows in
                each of the "cells", or "flat": equal on the combinations that the data hold.
            random: Set the random effects to "zero", or "average" over them for the population's mean.
            by: Variables to add to those after the bar.
        """
        return self._means(MeansRequest(component, type, weights, random), specs, by, at, level)

    def emtrends(
        self,
        specs: Names,
        var: str,
        at: Mapping[str, Any] | None = None,
        type: str = "link",
        component: str = "cond",
        weights: str = "equal",
        random: str = "zero",
        by: Names | None = None,
        level: float = 0.95,
    ) -> Means:
        """The slopes of `emmeans` in the covariate `var`, per unit of that column as the data hold it."""
        return self._means(MeansRequest(component, type, weights, random, str(var)), specs, by, at, level)

    def simulate(
        self, n_sim: int = 1, newdata: Any = None, seed: int | None = None, *, random: str | None = None
    ) -> pd.DataFrame:
        """New counts, a column a simulation, on the data's index; NaN in a row that lacks a value.

        Args:
            newdata: Other rows, with their trials; by default those fitted. A row gets one count, whatever
                its weight.
            random: "new" draws fresh random effects each time, "estimated" keeps the fitted ones, and
                "zero" has none. By default "new" for a fit, and "estimated" for a posterior.
        """
        random = self._SIMULATED_EFFECTS if random is None else random
        return simulated_counts(self._evaluator, n_sim, newdata, random, seed)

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
                n), "qq" or "rootogram"; "dispersion" (ρ or ν by group) or "ranef". A posterior also has
                "priors" (its default), "fixed" and "ppc".
            ax: Axes to draw in.
            x: For "groups" and "effect", the variable along the axis; by default the first that suits.
            by: A variable to show by colour; without `x`, by default the next factor.
            seed: Of the randomised residuals, the jitter, and the sample that is drawn of many rows.
        """
        from outof.report.plots.model import KINDS, check_no_variables, model_plot

        others = self._other_plots()
        if kind is None and x is None and by is None:
            kind = next(iter(others), None)
        if kind is not None:
            check_choice("kind", kind, [*KINDS, *others])
        if kind in others:
            check_no_variables(kind, x, by)
            return others[kind](ax)
        return model_plot(self._evaluator, kind, ax, x, by, level, seed)

    def _other_plots(self) -> dict[str, Callable[[Any], "Figure"]]:
        """Those that only this kind of result has, each a function of the axes. The first is its default."""
        return {}

    def _means(
        self,
        request: MeansRequest,
        specs: Names,
        by: Names | None,
        at: Mapping[str, Any] | None,
        level: float,
    ) -> Means:
        check_level(level)
        evaluator = self._evaluator
        return Means(
            evaluator, marginal_means(evaluator.model, evaluator.design, request, specs, by, at), level
        )
