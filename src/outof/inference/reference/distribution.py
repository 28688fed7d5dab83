"""The t, F or normal distribution that an estimate is referred to, with its critical values and p-values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.basis import pseudo_inverse
from outof.engine.estimates import Linear
from outof.validation import check_level

INFINITE_DF = 1e15  # stands for ∞ in SciPy's t functions
_CHI_SQUARED_DF = 1e9  # past it an F is a χ²
_LARGEST_EXPONENT = 600  # short of overflow
_FADING = 4  # this power of the floor's share keeps a 5% t test under 5.3% at any variance and df


def critical_value(level: FloatArray | float, df: FloatArray | float = np.inf) -> FloatArray:
    """The t, or z, of a two-sided interval."""
    if isinstance(level, np.ndarray):
        return np.asarray(-special.stdtrit(np.minimum(df, INFINITE_DF), (1 - level) / 2))
    check_level(level)
    distinct, which = np.unique(df, return_inverse=True)
    return np.asarray(-special.stdtrit(np.minimum(distinct, INFINITE_DF), (1 - level) / 2)[which])


def two_sided_p(statistic: FloatArray, df: FloatArray) -> FloatArray:
    return np.asarray(2 * special.stdtr(np.minimum(df, INFINITE_DF), -np.abs(statistic)))


def joint_p(root: FloatArray, df: FloatArray, num_df: int) -> FloatArray:
    """The upper tail of χ² at root², or of F at root² / num_df."""
    f_tail = special.fdtrc(num_df, np.minimum(df, _CHI_SQUARED_DF), root**2 / num_df)
    return np.asarray(np.where(df > _CHI_SQUARED_DF, special.chdtrc(num_df, root**2), f_tail))


@dataclass(frozen=True)
class Student:
    """Student's t, and the F and the range made from it, for estimated variances that have a floor.

    No variance of an estimate can be below its floor: its value with ρ and every random effect at zero. The
    t distribution is that of a variance estimated without this bound. One that stopped at the floor would
    have gone lower, by a known share on average, so the statistic is enlarged by that share. It never
    counts for more than a normal one, and away from the floor nothing changes.
    """

    df: FloatArray
    floor_share: FloatArray  # the floor over the estimated variance; 0 if there is no floor

    @property
    def unbounded_share(self) -> FloatArray:
        """The variance as it would be estimated with no floor, over the estimate.

        The root of a χ² that is known to lie below a low bound averages df / (df + 1) of the bound's root.
        """
        return np.asarray(1 - (1 - (1 + 1 / self.df) ** -2) * self.floor_share**_FADING)

    def take(self, rows: IntArray) -> "Student":
        return Student(self.df[rows], self.floor_share[rows])

    def p_value(
        self, statistic: FloatArray, tail: Callable[[FloatArray, FloatArray], FloatArray] = two_sided_p
    ) -> FloatArray:
        """`tail` gives the p-value of a statistic on some df, without a floor."""
        plain = tail(statistic, self.df)
        if not self.floor_share.any():
            return plain
        normal = tail(statistic, np.full(self.df.shape, np.inf))
        return np.maximum(tail(statistic / np.sqrt(self.unbounded_share), self.df), np.minimum(plain, normal))

    def critical(
        self,
        level: FloatArray | float,
        quantile: Callable[[FloatArray | float, FloatArray], FloatArray] = critical_value,
    ) -> FloatArray:
        """The statistic whose `p_value` is 1 − level. `quantile` inverts its `tail`."""
        plain = quantile(level, self.df)
        if not self.floor_share.any():
            return plain
        normal = quantile(level, np.full(self.df.shape, np.inf))
        return np.maximum(plain * np.sqrt(self.unbounded_share), np.minimum(plain, normal))


@dataclass(frozen=True)
class RatioScale:
    """Between a likelihood ratio and Wald's χ², as in the linear model: LR = n log(1 + χ²/df).

    The logarithm comes from the variance growing to take up what the null leaves unexplained. A variance
    that is held at its floor does not grow until χ² has passed the `slack`.
    """

    df: float = np.inf
    shrinkage: float = 1.0  # df / n: the maximum-likelihood variance over the adjusted one
    slack: float = 0.0

    @classmethod
    def matching(cls, values: FloatArray, covariance: FloatArray) -> "RatioScale":
        """Wald's statistic over the one that the likelihood's curvature gives (Chandler and Bate, 2007).

        The reference gives the estimates `values` unit variance, and the curvature gives them `covariance`.
        """
        values = values if values.any() else np.ones(len(values))
        ordinary = values @ np.linalg.pinv(covariance, hermitian=True) @ values
        return cls(shrinkage=float(values @ values / ordinary))

    def as_wald(self, ratio: float) -> float:
        scaled = ratio * self.shrinkage
        if np.isinf(self.df) or scaled < self.slack:
            return scaled
        exponent = np.minimum((scaled - self.slack) / self.df, _LARGEST_EXPONENT)
        return float(self.slack + self.df * np.expm1(exponent))

    def root_for(self, critical: FloatArray | float) -> float:
        """The root of the likelihood ratio that matches a critical t."""
        scaled = float(critical) ** 2
        if np.isfinite(self.df) and scaled > self.slack:
            scaled = self.slack + self.df * np.log1p((scaled - self.slack) / self.df)
        return float(np.sqrt(scaled / self.shrinkage))


class Reference(ABC):
    """The covariance and the degrees of freedom of a fit's tests. By default they are plain t and F tests."""

    covariance: FloatArray  # of the parameters
    description: str

    @abstractmethod
    def df(self, gradient: FloatArray) -> FloatArray:
        """The degrees of freedom of each function, given as (functions, parameters)."""

    @abstractmethod
    def joint(self, gradient: FloatArray) -> tuple[float, float]:
        """For independent functions of unit variance: F's denominator df, and what χ² is divided by."""

    def ratio_scale(self, gradient: FloatArray) -> RatioScale:
        """For a likelihood-ratio test of such functions."""
        return RatioScale()

    def floor_share(self, gradient: FloatArray) -> FloatArray:
        """The least variance that each function could have had, over the one that it has."""
        return np.zeros(len(gradient))

    def errors(self, linear: Linear) -> tuple[FloatArray, Student]:
        """Each function's variance, and the distribution of its error over the root of that."""
        gradient = linear.gradient
        variance = quadratic_forms(gradient, self.covariance) + linear.latent_variance
        return variance, Student(self.df(gradient), self.floor_share(gradient))

    def joint_student(self, gradient: FloatArray, df: float) -> Student:
        """For a joint test of independent functions, on the df of `joint`."""
        return Student(np.asarray(df), np.asarray(self.floor_share(gradient).sum() / max(len(gradient), 1)))


@dataclass(frozen=True)
class FixedDf(Reference):
    """A reference with the same degrees of freedom for every function."""

    covariance: FloatArray
    description: str = "asymptotic z tests"
    degrees: float = np.inf

    def df(self, gradient: FloatArray) -> FloatArray:
        return np.full(len(gradient), self.degrees)

    def joint(self, gradient: FloatArray) -> tuple[float, float]:
        return self.degrees, 1.0


def owed_to(covariance: FloatArray, parameters: slice | BoolArray) -> FloatArray:
    """The part of a covariance that would go if these parameters were known."""
    crossed = covariance[:, parameters]
    return np.asarray(crossed @ pseudo_inverse(crossed[parameters]) @ crossed.T)


def quadratic_forms(rows: FloatArray, matrix: FloatArray) -> FloatArray:
    """g'Mg for each row g."""
    return np.asarray(np.einsum("ij,ij->i", rows @ matrix, rows))
