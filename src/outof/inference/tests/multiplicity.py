"""Adjusting a family of contrasts for multiplicity: their p-values, and the level of each one's interval.

The methods include those of Šidák (1967), Holm (1979), and Benjamini and Hochberg (1995).
"""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.inference.reference.distribution import Student
from outof.inference.tests.simultaneous import all_pairs, correlated

ADJUSTMENTS = {
    "tukey": "p-values and intervals by Tukey's method",
    "dunnett": "p-values and intervals by Dunnett's method (the multivariate t)",
    "holm": "p-values by Holm's method and intervals by Bonferroni's",
    "bonferroni": "p-values and intervals by Bonferroni's method",
    "sidak": "p-values and intervals by Sidak's method",
    "fdr": "p-values for the false discovery rate (Benjamini-Hochberg) and intervals by Bonferroni's method",
    "none": "none",
}
_MOST_CORRELATED = 300  # the sampler's memory grows with the square of their number


@dataclass(frozen=True)
class ContrastFamily:
    """The testable contrasts of one family."""

    weights: FloatArray  # (contrasts, means)
    gradient: FloatArray  # zero where a contrast has no Wald variance
    covariance: FloatArray  # of the parameters
    statistic: FloatArray
    student: Student

    def correlation(self) -> FloatArray:
        """A contrast without a variance counts as independent of the rest, which is conservative."""
        if len(self.statistic) > _MOST_CORRELATED:
            raise OutofError(
                f'adjust="dunnett" allows {_MOST_CORRELATED} contrasts in a family, and there are '
                f'{len(self.statistic):,}. Use adjust="sidak" or "holm".'
            )
        covariance = self.gradient @ self.covariance @ self.gradient.T
        sd = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
        correlation = covariance / np.outer(sd, sd)
        np.fill_diagonal(correlation, 1.0)
        return np.asarray(correlation)


def adjusted(method: str, tests: ContrastFamily, alpha: float) -> tuple[FloatArray, FloatArray | float]:
    """The p-values, and the error rate of each interval for the family's to be `alpha`."""
    p_value, count = tests.student.p_value(tests.statistic), len(tests.statistic)
    if method == "none" or count < 2:
        return p_value, alpha
    if method in ("tukey", "dunnett"):
        means = int(tests.weights.any(axis=0).sum())
        largest = all_pairs(means) if method == "tukey" else correlated(tests.correlation())
        critical = tests.student.critical(1 - alpha, largest.critical)
        return tests.student.p_value(tests.statistic, largest.p_value), tests.student.p_value(critical)
    if method == "sidak":
        with np.errstate(divide="ignore"):
            return -np.expm1(count * np.log1p(-p_value)), -np.expm1(np.log1p(-alpha) / count)
    if method == "bonferroni":
        return np.minimum(count * p_value, 1), alpha / count
    return (holm if method == "holm" else false_discovery_rates)(p_value), alpha / count


def holm(p_value: FloatArray) -> FloatArray:
    order, count = np.argsort(p_value), np.count_nonzero(~np.isnan(p_value))  # missing ones come last
    stepped = np.maximum.accumulate(p_value[order] * (count - np.arange(len(order))))
    return np.asarray(np.minimum(stepped, 1)[np.argsort(order)])


def false_discovery_rates(p_value: FloatArray) -> FloatArray:
    """Benjamini and Hochberg's. A missing p-value stays missing and is not counted."""
    order, count = np.argsort(p_value), np.count_nonzero(~np.isnan(p_value))
    rates = np.fmin.accumulate((p_value[order] * count / np.arange(1, len(order) + 1))[::-1])[::-1]
    return np.asarray(np.minimum(rates, 1)[np.argsort(order)])
