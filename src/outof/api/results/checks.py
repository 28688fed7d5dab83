"""Checking a fit."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pandas as pd

from outof.api.results.noted import NotedTable
from outof.diagnostics.checks import check_fit
from outof.estimands.predictions import expected_proportions
from outof.inference.fitted import Fitted
from outof.inference.resampling import sampler
from outof.report.text.checks import checks_text, finding
from outof.simulation.counts import check_has_distribution, counts_table, draw_counts
from outof.validation import generator


class Checks(NotedTable):
    """A row a check: `status`, `estimate`, `p_value` and the `verdict` in words.

    `residuals` are randomised quantile residuals given one draw of the random effects, standard normal if
    the model is right; `expected` are the proportions that they are measured from. `named` maps a check to
    all the rows or groups that it points at. A selection from the table is a plain DataFrame.
    """

    _metadata: ClassVar[list[str]] = ["residuals", "expected", "named"]
    residuals: pd.Series = None
    expected: pd.Series = None
    named: Mapping[str, list[Any]] | None = None

    def __repr__(self) -> str:
        return checks_text(self)

    def _repr_html_(self) -> str | None:
        with pd.option_context("display.max_colwidth", None):
            return super()._repr_html_()


class DiagnosticMethods:
    """The methods of `Fit` that show whether the model fits."""

    model: Fitted

    def check(self, seed: int | None = 0) -> Checks:
        """Test the spread, the ends, the shape of the mean and single rows and groups; give R² and the ICC.

        A status of "caution" is p < 0.05 or a rule of thumb; "problem" allows for the number of tests.
        """
        fitted = self.model
        checked = check_fit(fitted, generator(seed))
        expected = expected_proportions(fitted.likelihood, fitted.design.counts, checked.predictors)
        checks = Checks(checked.table())
        checks.attrs["notes"] = [finding(checks)]
        checks.residuals = fitted.series(checked.residuals, "residual")
        checks.expected = fitted.series(expected, "expected")
        checks.named = {name: list(own.labels) for name, own in checked.verdicts.items()}
        return checks

    def simulate(
        self, n_sim: int = 1, newdata: Any = None, seed: int | None = None, *, random: str = "new"
    ) -> pd.DataFrame:
        """New counts, a column a simulation, on the data's index; NaN in a row that lacks a value.

        Args:
            newdata: Other rows, with their trials; by default those fitted. A row gets one count, whatever
                its weight.
            random: "new" draws fresh random effects each time, "estimated" keeps the fitted ones, and
                "zero" has none.
        """
        check_has_distribution(self.model)
        counts = draw_counts(sampler(self.model, random, newdata), n_sim, seed)
        return counts_table(counts, self.model.design, newdata)
