"""`Fit`, the result of `outof.fit`."""

import warnings
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from outof.api.results.checks import Checks, checks_of
from outof.api.results.comparison import Comparison
from outof.api.results.model_result import ModelResult
from outof.diagnostics.residuals import residuals
from outof.errors import OutofWarning
from outof.formula import update_formula
from outof.inference import comparison
from outof.inference.coefficients import coefficient_covariance, coefficient_table
from outof.inference.evaluator import FitEvaluator
from outof.inference.fitted import Fitted, fit_design
from outof.inference.flags import find_flags
from outof.inference.intervals.coefficients import coefficient_intervals
from outof.inference.tests.anova import anova_table
from outof.inference.tests.likelihood_ratio import Tested, deletion_table
from outof.options import Options, on_same_rows
from outof.report.text.fit import fit_summary
from outof.report.text.summary import Summary

if TYPE_CHECKING:
    from outof.report.html.pages import Report


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ModelResult):
    """A fitted model. `print` it for the summary."""

    _SIMULATED_EFFECTS = "new"

    model: Fitted
    # The user's table, for `update` to find new variables in. It is never pickled.
    _data: Any = field(default=None)

    @classmethod
    def keeping(cls, model: Fitted, data: Any) -> "Fit":
        return cls(model, data.copy(deep=False) if isinstance(data, pd.DataFrame) else copy(data))

    @classmethod
    def of(cls, options: Options, data: Any) -> "Fit":
        """Fit, and warn of each flag."""
        options, design = options.with_design(data)
        fit = cls.keeping(fit_design(design, options), data)
        for flag, sentence in fit.flags.items():
            warnings.warn(f"{flag}: {sentence}", OutofWarning, stacklevel=3)
        if not fit.converged:
            warnings.warn("The fit did not converge: do not rely on it.", OutofWarning, stacklevel=3)
        return fit

    def __reduce__(self) -> tuple[type["Fit"], tuple[Fitted]]:
        return Fit, (self.model,)

    @property
    def loglik(self) -> float:
        """The log-likelihood with all its constants; NaN for the quasi-binomial, which has none."""
        return float(self.model.estimates.loglik)

    @property
    def aic(self) -> float:
        return float(comparison.aic(self.model))

    @property
    def bic(self) -> float:
        return comparison.bic(self.model)

    @property
    def n_params(self) -> int:
        return self.model.n_params

    @property
    def n_obs(self) -> int:
        """The rows used, each counted by its weight."""
        return self.model.n_obs

    @property
    def converged(self) -> bool:
        return bool(self.model.estimates.converged)

    @cached_property
    def flags(self) -> dict[str, str]:
        """One sentence for each boundary reached or row dropped. Empty for an ordinary fit."""
        return find_flags(self.model)

    def summary(self, level: float = 0.95) -> Summary:
        return fit_summary(self.model, self.flags, level)

    def fixef(self, component: str = "cond", exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of "cond", "disp" or "zi"; with `exponentiate`, odds ratios under the logit."""
        return coefficient_table(self.model, component, level, exponentiate)

    def vcov(self, component: str = "cond") -> pd.DataFrame:
        """The covariance of a component's coefficients."""
        return coefficient_covariance(self.model, component)

    def fitted(self) -> pd.Series:
        """The expected proportion of each row, NaN where it was dropped."""
        design, predictors = self.model.design, self.model.estimates.predictors
        return design.on_input_rows(
            self.model.likelihood.expected_proportions(design.counts, predictors), "fitted"
        )

    def residuals(self, type: str = "quantile", seed: int | None = 0) -> pd.Series:
        """Randomised "quantile" residuals, "pearson" ones, or the "response" proportion minus its mean."""
        return self.model.design.on_input_rows(residuals(self.model, type, seed), "residual")

    def confint(
        self,
        method: str = "wald",
        component: str = "cond",
        level: float = 0.95,
        *,
        n_sim: int = 999,
        seed: int | None = None,
        cores: int | None = None,
    ) -> pd.DataFrame:
        """Intervals for a component's coefficients.

        Args:
            method: "wald", "profile", or "bootstrap", which refits `n_sim` simulations from the fit.
            cores: The most that a bootstrap may use; by default all. The result does not depend on it.
        """
        return coefficient_intervals(self.model, component, method, level, n_sim, seed, cores)

    def anova(self, type: int = 2, component: str = "cond") -> pd.DataFrame:
        """A Wald test of each term: without the terms that contain it (type 2), or given all others (3).

        The statistic is F, or χ² under `inference="asymptotic"`.
        """
        return anova_table(self.model, type, component)

    def drop1(self, component: str = "cond") -> Comparison:
        """A likelihood-ratio test of each term that no higher term contains. `fits` has those without."""
        return compared(deletion_table(self.model, component))

    def check(self, seed: int | None = 0) -> Checks:
        """Test the spread, the ends, the shape of the mean and single rows and groups; give R² and the ICC.

        A status of "caution" is p < 0.05 or a rule of thumb; "problem" allows for the number of tests.
        """
        return checks_of(self.model, seed)

    def update(self, formula: str | None = None, **arguments: Any) -> "Fit":
        """A new fit on the same rows. A dot in `formula` stands for what was there: ". ~ . - x"."""
        if formula is not None:
            arguments["formula"] = update_formula(self.model.options.formula, formula)
        for name in {"dispformula", "ziformula"} & set(arguments):
            arguments[name] = update_formula(getattr(self.model.options, name), arguments[name])
        return Fit.of(*on_same_rows(self.model.options, self.model.design, self._data, arguments))

    @property
    def _evaluator(self) -> FitEvaluator:
        return FitEvaluator(self.model)

    def _report(self, level: float | None) -> "Report":
        from outof.report.html.fits import fit_report

        return fit_report(self.model, level or 0.95)


def compared(tested: Tested, given: Mapping[str, Fit] | None = None) -> Comparison:
    """Warn of each doubt, and keep the fits."""
    for doubt in tested.doubts:
        warnings.warn(doubt, OutofWarning, stacklevel=3)
    fits = {
        name: replace(given[name], model=model) if given else Fit(model)
        for name, model in tested.fits.items()
    }
    return Comparison.of(tested.table, fits, [*tested.notes, *tested.doubts])
