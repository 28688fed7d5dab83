"""`Fit`, the result of `outof.fit`."""

import warnings
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from outof.api.plotting import PlotMethods
from outof.api.results.checks import DiagnosticMethods
from outof.api.results.comparison import Comparison
from outof.diagnostics.residuals import residuals
from outof.errors import OutofWarning
from outof.estimands.dispersion import dispersion_table
from outof.estimands.predictions import fitted_proportions, predict
from outof.formula import update_formula
from outof.inference import comparison
from outof.inference.coefficients import coefficient_covariance, coefficient_table
from outof.inference.fitted import Fitted, fit_design
from outof.inference.flags import find_flags
from outof.inference.intervals.coefficients import coefficient_intervals
from outof.inference.intervals.variances import variance_table
from outof.inference.random_effects import effects_table
from outof.inference.tests.anova import anova_table
from outof.inference.tests.likelihood_ratio import Tested, deletion_table
from outof.options import Options, on_same_rows
from outof.report.text.blocks import Summary
from outof.report.text.fit import fit_summary


@dataclass(frozen=True, eq=False, repr=False)
class Fit(PlotMethods, DiagnosticMethods):
    """A fitted model. `print` it for the summary."""

    model: Fitted
    # The user's table, for `update` to find new variables in. It is never pickled.
    _data: Any = field(default=None)

    @classmethod
    def keeping(cls, model: Fitted, data: Any) -> "Fit":
        return cls(model, data.copy(deep=False) if isinstance(data, pd.DataFrame) else copy(data))

    @classmethod
    def of(cls, options: Options, data: Any) -> "Fit":
        """Fit, and warn of each flag."""
        fit = cls.keeping(fit_design(options.design(data), options), data)
        for flag, sentence in fit.flags.items():
            warnings.warn(f"{flag}: {sentence}", OutofWarning, stacklevel=3)
        if not fit.converged:
            warnings.warn("The fit did not converge: do not rely on it.", OutofWarning, stacklevel=3)
        return fit

    def __reduce__(self) -> tuple[type["Fit"], tuple[Fitted]]:
        return Fit, (self.model,)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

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

    def varcorr(self, level: float = 0.95) -> pd.DataFrame:
        """Standard deviations and correlations of the random effects."""
        return variance_table(self.model, level)

    def ranef(self) -> pd.DataFrame:
        """Each level's conditional mode, and its standard deviation given the parameters."""
        return effects_table(self.model)

    def dispersion(self, level: float = 0.95) -> pd.DataFrame:
        """ρ or ν for each distinct setting of the dispersion formula's variables."""
        return dispersion_table(self.model, level)

    def fitted(self) -> pd.Series:
        """The expected proportion of each row, NaN where it was dropped."""
        return self.model.series(fitted_proportions(self.model), "fitted")

    def residuals(self, type: str = "quantile", seed: int | None = 0) -> pd.Series:
        """Randomised "quantile" residuals, "pearson" ones, or the "response" proportion minus its mean."""
        return self.model.series(residuals(self.model, type, seed), "residual")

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
        return predict(self.model, newdata, type, random, level, interval)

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

    def update(self, formula: str | None = None, **arguments: Any) -> "Fit":
        """A new fit on the same rows. A dot in `formula` stands for what was there: ". ~ . - x"."""
        if formula is not None:
            arguments["formula"] = update_formula(self.model.options.formula, formula)
        for name in {"dispformula", "ziformula"} & set(arguments):
            arguments[name] = update_formula(getattr(self.model.options, name), arguments[name])
        return Fit.of(*on_same_rows(self.model.options, self.model.design, self._data, arguments))


def compared(tested: Tested, given: Mapping[str, Fit] | None = None) -> Comparison:
    """Warn of each doubt, and keep the fits."""
    for doubt in tested.doubts:
        warnings.warn(doubt, OutofWarning, stacklevel=3)
    fits = {
        name: replace(given[name], model=model) if given else Fit(model)
        for name, model in tested.fits.items()
    }
    return Comparison.of(tested.table, fits, [*tested.notes, *tested.doubts])
