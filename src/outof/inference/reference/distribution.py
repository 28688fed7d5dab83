"""The t, F or normal distribution that an estimate is referred to, with its critical values and p-values."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.validation import check_level

INFINITE_DF = 1e15  # stands for ∞ in SciPy's t functions
_CHI_SQUARED_DF = 1e9  # past it an F is a χ²
_LARGEST_EXPONENT = 600  # short of overflow


@dataclass(frozen=True)
class RatioScale:
    """Between a likelihood ratio and Wald's χ², as in the linear model: LR = n log(1 + χ²/df)."""

    df: float = np.inf
    shrinkage: float = 1.0  # df / n: the maximum-likelihood variance over the adjusted one

    def as_wald(self, ratio: float) -> float:
        scaled = ratio * self.shrinkage
        if np.isinf(self.df):
            return scaled
        return float(self.df * np.expm1(np.minimum(scaled / self.df, _LARGEST_EXPONENT)))

    def root_for(self, critical: FloatArray | float) -> float:
        """The root of the likelihood ratio that matches a critical t."""
        square = float(critical) ** 2
        scaled = square if np.isinf(self.df) else self.df * np.log1p(square / self.df)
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


def critical_value(level: float, df: FloatArray | float = np.inf) -> FloatArray:
    """The t, or z, of a two-sided interval."""
    check_level(level)
    distinct, which = np.unique(df, return_inverse=True)
    return np.asarray(-special.stdtrit(np.minimum(distinct, INFINITE_DF), (1 - level) / 2)[which])


def two_sided_p(statistic: FloatArray, df: FloatArray) -> FloatArray:
    return np.asarray(2 * special.stdtr(np.minimum(df, INFINITE_DF), -np.abs(statistic)))


def joint_p(chi_squared: float, num_df: float, df: float) -> float:
    """The upper tail of χ², or of F at χ² / num_df."""
    if df > _CHI_SQUARED_DF:
        return float(special.chdtrc(num_df, chi_squared))
    return float(special.fdtrc(num_df, df, chi_squared / num_df))
