"""Tests and intervals for functions of the estimates. One that diverges is referred to its profile instead."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.engine.estimates import Linear
from outof.inference.fitted import Fitted
from outof.inference.profile import Profile
from outof.inference.reference import critical_value, two_sided_p


@dataclass(frozen=True)
class Inferred:
    estimate: FloatArray
    se: FloatArray
    statistic: FloatArray
    df: FloatArray
    p_value: FloatArray
    lower: FloatArray
    upper: FloatArray

    def table(self, index: pd.Index) -> pd.DataFrame:
        names = [field.name for field in fields(self)]
        return pd.DataFrame(np.transpose([getattr(self, name) for name in names]), index, pd.Index(names))


def infer(
    fitted: Fitted,
    linear: Linear,
    level: float,
    added_variance: FloatArray | float = 0.0,
    test: bool = True,
    most_profiles: float = np.inf,
) -> Inferred:
    """Without `test`, a diverging function gets its limit but no p-value; past `most_profiles`, neither."""
    reference, value, gradient = fitted.reference, linear.value, linear.gradient
    variance = np.einsum("ij,ij->i", gradient @ reference.covariance, gradient) + added_variance
    se = np.where(np.isfinite(value), np.sqrt(np.maximum(variance, 0)), np.nan)
    df = np.where(np.isnan(value), np.nan, reference.df(gradient))
    critical = critical_value(level, df)
    with np.errstate(divide="ignore", invalid="ignore"):  # a constant has no variance
        statistic = value / se
    lower, upper = value - critical * se, value + critical * se
    lower[value == -np.inf], upper[value == np.inf] = -np.inf, np.inf
    if linear.exact is not None and (diverging := np.flatnonzero(np.isinf(value))).size:
        shift = np.broadcast_to(linear.shift, value.shape)
        functions, which = np.unique(linear.exact[diverging], axis=0, return_inverse=True)
        for number, function in enumerate(functions if len(functions) <= most_profiles else ()):
            rows = diverging[which == number]
            profile, sign = Profile(fitted.estimates, function, True), int(np.sign(value[rows[0]]))
            (lower if sign > 0 else upper)[rows] = profile.limit(-sign, critical[rows[0]]) + shift[rows]
            if test:
                statistic[rows] = [sign * profile.root(-own) for own in shift[rows]]
    p_value = two_sided_p(statistic, df) if test else np.full(len(value), np.nan)
    return Inferred(value, se, statistic, df, p_value, lower, upper)
