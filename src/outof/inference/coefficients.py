"""Tables of the fixed effects."""

import numpy as np
import pandas as pd

from outof.inference.fitted import Fitted
from outof.inference.wald import infer


def coefficient_table(
    fitted: Fitted, component: str, level: float, exponentiate: bool = False, most_profiles: float = np.inf
) -> pd.DataFrame:
    terms = pd.Index(fitted.part(component).names, name="term")
    linear = fitted.estimates.coefficients(component)
    table = infer(fitted, linear, level, most_profiles=most_profiles).table(terms)
    if exponentiate:
        with np.errstate(over="ignore"):
            table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
        table["se"] *= table["estimate"]
    return table


def coefficient_covariance(fitted: Fitted, component: str) -> pd.DataFrame:
    terms = pd.Index(fitted.part(component).names, name="term")
    linear = fitted.estimates.coefficients(component)
    gradient = np.where(np.isfinite(linear.value)[:, None], linear.gradient, np.nan)
    return pd.DataFrame(gradient @ fitted.reference.covariance @ gradient.T, terms, terms)
