"""Tests and intervals for functions of the estimates. One that diverges is referred to its profile instead."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import pandas as pd

from outof.arrays import BoolArray, FloatArray
from outof.engine.estimates import Linear
from outof.inference.fitted import Fitted
from outof.inference.profile import Profile, likelihood_ratio
from outof.inference.reference import critical_value, joint_p, two_sided_p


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


class Joint(NamedTuple):
    statistic: float  # χ² under asymptotic inference, else F
    num_df: int
    df: float
    p_value: float


def joint_test(fitted: Fitted, linear: Linear) -> Joint:
    """Test that all the functions are zero. Those that repeat others, or are not estimable, do not count.

    If some diverge, the likelihood ratio stands in for Wald's statistic.
    """
    estimates, finite = fitted.estimates, np.isfinite(linear.value)
    whitening = _whitening(linear.gradient[finite], fitted.reference.covariance)
    chi_squared, num_df = float(np.sum((whitening @ linear.value[finite]) ** 2)), len(whitening)
    gradient = whitening @ linear.gradient[finite]
    if linear.exact is not None and (loose := ~finite & _moves_limit(fitted, linear.exact)).any():
        kept, shift = finite | loose, np.broadcast_to(linear.shift, finite.shape)
        chi_squared, num_df = likelihood_ratio(estimates, linear.exact[kept], -shift[kept])
        gradient = _whitening(linear.gradient[kept], fitted.reference.covariance) @ linear.gradient[kept]
    return referred(fitted, chi_squared, num_df, gradient)


def referred(fitted: Fitted, chi_squared: float, num_df: int, gradient: FloatArray) -> Joint:
    """A χ² statistic under the fit's reference, for functions that are independent with unit variance."""
    if not num_df:
        return Joint(np.nan, 0, np.nan, np.nan)
    df, divisor = fitted.reference.joint(gradient)
    statistic = chi_squared if fitted.options.inference == "asymptotic" else chi_squared / divisor / num_df
    return Joint(statistic, num_df, df, joint_p(chi_squared / divisor, num_df, df))


def _whitening(gradient: FloatArray, covariance: FloatArray) -> FloatArray:
    """As many independent combinations of unit variance as the functions span."""
    lengths = np.linalg.norm(gradient, axis=1)
    scales = 1 / np.where(lengths > 0, lengths, np.inf)
    axes, sizes, _ = np.linalg.svd(gradient * scales[:, None], full_matrices=False)
    distinct = (axes[:, sizes > 1e-9] / sizes[sizes > 1e-9]).T * scales
    spanned = distinct @ gradient
    variances, axes = np.linalg.eigh(np.nan_to_num(spanned @ covariance @ spanned.T))
    varying = variances > 1e-14 * variances.max(initial=0)
    return np.asarray((axes[:, varying] / np.sqrt(variances[varying])).T @ distinct)


def _moves_limit(fitted: Fitted, exact: FloatArray) -> BoolArray:
    estimates = fitted.estimates
    added = sum(
        own.values(exact[:, span]) for own, span in zip(estimates.limits, estimates.whole.spans, strict=True)
    )
    return np.asarray(added != 0)
