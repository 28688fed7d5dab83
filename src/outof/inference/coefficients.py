"""Tables of the fixed effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from outof.engine.estimates import Linear
from outof.inference.fitted import Fitted
from outof.inference.intervals.coefficients import profile_limits
from outof.inference.reference.robust import rests_on_one_unit
from outof.inference.wald import Inferred, infer, ratio_test

# Where a standard error moves no row's predictor further, profile limits are within 0.01 of one of Wald's.
_QUADRATIC_REACH = 0.015


def default_method(fitted: Fitted, component: str) -> str:
    """Of the coefficients' tests and intervals."""
    is_penalised = fitted.options.firth and component == "cond"
    return "profile" if is_penalised and fitted.options.inference != "asymptotic" else "wald"


def infer_coefficients(
    fitted: Fitted, component: str, level: float, rows: list[int] | None = None, most_profiles: float = np.inf
) -> Inferred:
    """Of all, or of some `rows`. Firth's get Wald's method if they would need more than `most_profiles`."""
    linear = fitted.estimates.coefficients(component)
    linear = linear if rows is None else linear.take(rows)
    wald = infer(fitted, linear, level, most_profiles=most_profiles)
    if default_method(fitted, component) == "wald" or len(linear.value) > most_profiles:
        return wald
    return _penalised(fitted, linear, wald, level)


def _penalised(fitted: Fitted, linear: Linear, wald: Inferred, level: float) -> Inferred:
    """Heinze and Schemper's (2002) penalised likelihood-ratio tests and profile intervals."""
    estimates = fitted.estimates
    steps = linear.gradient @ estimates.covariance / np.where(wald.se > 0, wald.se, np.inf)[:, None]
    curved = np.array([np.abs(estimates.model.change(step)).max() > _QUADRATIC_REACH for step in steps], bool)
    statistic, p_value, limits = (
        wald.statistic.copy(),
        wald.p_value.copy(),
        np.array([wald.lower, wald.upper]),
    )
    for row in np.flatnonzero(curved):
        test = ratio_test(fitted, linear.take([int(row)]))
        statistic[row], p_value[row] = np.copysign(np.sqrt(test.statistic), wald.estimate[row]), test.p_value
    profile_limits(
        fitted, linear, replace(wald, estimate=np.where(curved, wald.estimate, np.nan)), level, limits
    )
    return replace(wald, statistic=statistic, p_value=p_value, lower=limits[0], upper=limits[1])


def coefficient_table(
    fitted: Fitted, component: str, level: float, exponentiate: bool = False, most_profiles: float = np.inf
) -> pd.DataFrame:
    terms = pd.Index(fitted.part(component).names, name="term")
    table = infer_coefficients(fitted, component, level, most_profiles=most_profiles).table(terms)
    if exponentiate:
        with np.errstate(over="ignore"):
            table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        table["se"] *= table["estimate"]
    return table


def coefficient_covariance(fitted: Fitted, component: str) -> pd.DataFrame:
    terms = pd.Index(fitted.part(component).names, name="term")
    linear = fitted.estimates.coefficients(component)
    known = np.isfinite(linear.value) & ~rests_on_one_unit(fitted.reference, linear.gradient)
    gradient = np.where(known[:, None], linear.gradient, np.nan)
    return pd.DataFrame(gradient @ fitted.reference.covariance @ gradient.T, terms, terms)
