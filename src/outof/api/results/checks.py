"""Checking a fit."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pandas as pd

from outof.api.results.noted import NotedTable
from outof.diagnostics.checks import check_fit
from outof.inference.fitted import Fitted
from outof.report.text.checks import checks_text, finding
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


def checks_of(fitted: Fitted, seed: int | None) -> Checks:
    checked, design = check_fit(fitted, generator(seed)), fitted.design
    checks = Checks(checked.table())
    checks.attrs["notes"] = [finding(checks)]
    checks.residuals = design.on_input_rows(checked.residuals, "residual")
    checks.expected = design.on_input_rows(
        fitted.likelihood.expected_proportions(design.counts, checked.predictors), "expected"
    )
    checks.named = {name: list(verdict.labels) for name, verdict in checked.verdicts.items()}
    return checks
