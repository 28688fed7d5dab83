"""Prior distributions, for `outof.bayes(..., priors={...})`."""

import math
from dataclasses import InitVar, dataclass
from numbers import Real

from outof.errors import OutofError

__all__ = [
    "LKJ",
    "PC",
    "Beta",
    "Fixed",
    "Flat",
    "HalfNormal",
    "HalfT",
    "LogGamma",
    "Normal",
    "Prior",
    "StudentT",
    "VarianceRatio",
]


class Prior:
    """The base class of the priors that `outof.bayes` takes. Use one of its subclasses.

    A prior prints as it does in the summary of a posterior.

    Examples
    --------
    >>> import outof
    >>> isinstance(outof.priors.PC(1, 0.01), outof.priors.Prior)
    True
    """

    def _require(self, name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
        if isinstance(value, bool) or not (isinstance(value, Real) and low < float(value) < high):
            wanted = "finite" if low < 0 else "positive" if high > 1 else "between 0 and 1"
            raise OutofError(
                f"The prior {type(self).__name__} has {name}={value!r}. Give a number that is {wanted}."
            )


@dataclass(frozen=True)
class Normal(Prior):
    """A normal prior: for a coefficient, logit ρ, log ν, or log((1 + r)/(1 − r)) of a correlation.

    Parameters
    ----------
    mean : float, default 0
        The mean, on the scale just named.
    sd : float, optional
        The standard deviation. Give this or `precision`.
    precision : float, optional
        1/sd², as INLA states it.

    Examples
    --------
    >>> import outof
    >>> print(outof.priors.Normal(0, precision=0.25))
    Normal(0, sd 2)
    >>> data = outof.datasets.load("cbpp")
    >>> priors = {"period": outof.priors.Normal(0, sd=2)}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ period", data, "binomial", priors=priors)
    >>> posterior.priors["period[p2]"]
    'Normal(0, sd 2)'
    """

    mean: float = 0.0
    sd: float = math.nan
    precision: InitVar[float | None] = None

    def __post_init__(self, precision: float | None) -> None:
        self._require("mean", self.mean)
        if (self.sd is Normal.sd) == (precision is None):
            raise OutofError("The prior Normal needs either sd or precision, as in Normal(0, sd=2).")
        if precision is not None:
            self._require("precision", precision, 0)
            object.__setattr__(self, "sd", precision**-0.5)
        self._require("sd", self.sd, 0)

    def __str__(self) -> str:
        return f"Normal({self.mean:.4g}, sd {self.sd:.4g})"


@dataclass(frozen=True)
class StudentT(Prior):
    """Student's t, wherever a coefficient can have a `Normal`. Its long tails give way to a large effect.

    Each such coefficient counts as one of the 20 hyperparameters that a model may have.

    Parameters
    ----------
    df : float, default 3
        The degrees of freedom. 1 is the Cauchy.
    mean : float, default 0
        The centre.
    scale : float, default 2.5
        The width, in the coefficient's own units.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("orob2")
    >>> priors = {"root": outof.priors.StudentT(3, 0, 2.5)}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ root", data, priors=priors)
    >>> posterior.priors["root[cucumber]"]
    'Student t(3 df, 0, scale 2.5)'
    """

    df: float = 3.0
    mean: float = 0.0
    scale: float = 2.5

    def __post_init__(self) -> None:
        self._require("df", self.df, 0)
        self._require("mean", self.mean)
        self._require("scale", self.scale, 0)

    def __str__(self) -> str:
        return f"Student t({self.df:.4g} df, {self.mean:.4g}, scale {self.scale:.4g})"


@dataclass(frozen=True)
class Flat(Prior):
    """Density 1 everywhere, for a coefficient of the mean.

    If the data do not bound the coefficient either, as when every count is zero, the posterior is
    improper and `outof.bayes` refuses it.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cbpp")
    >>> priors = {"fixed": outof.priors.Flat()}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ period", data, "binomial", priors=priors)
    >>> posterior.priors["period[p2]"]
    'flat'
    """

    def __str__(self) -> str:
        return "flat"


@dataclass(frozen=True)
class PC(Prior):
    """The penalised-complexity prior (Simpson et al., 2017), for a random term's sd or for ρ.

    The sd is exponential, with P(sd > u) = alpha, so the term shrinks away unless the data need it.
    A term with no stated prior gets ``PC(3, 0.05)``. For ρ it is √(ρ/(1 − ρ)) that is exponential, with
    P(ρ > u) = alpha.

    Parameters
    ----------
    u : float, default 1
        A value that would be surprisingly large: an sd on the scale of the link, or a ρ.
    alpha : float, default 0.01
        The probability of a larger one.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cbpp")
    >>> priors = {"herd": outof.priors.PC(1, 0.01)}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ (1 | herd)", data, "binomial", priors=priors)
    >>> posterior.priors["SD for herd"]
    'PC: P(sd > 1) = 0.01'
    """

    u: float = 1.0
    alpha: float = 0.01

    def __post_init__(self) -> None:
        self._require("u", self.u, 0)
        self._require("alpha", self.alpha, 0, 1)

    @property
    def rate(self) -> float:
        """The rate of the sd's exponential distribution.

        Returns
        -------
        float
            −log(alpha)/u. The prior mean of the sd is one over it.

        Examples
        --------
        >>> import outof
        >>> round(outof.priors.PC(1, 0.01).rate, 3)
        4.605
        """
        return -math.log(self.alpha) / self.u

    def __str__(self) -> str:
        return f"PC: P(sd > {self.u:.4g}) = {self.alpha:.4g}"


@dataclass(frozen=True)
class HalfNormal(Prior):
    """The positive half of a normal, for a random term's standard deviation.

    Parameters
    ----------
    scale : float, default 1
        The sd of the whole normal. The term's sd is under twice this with probability 0.95.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cbpp")
    >>> priors = {"herd": outof.priors.HalfNormal(1)}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ (1 | herd)", data, "binomial", priors=priors)
    >>> posterior.priors["SD for herd"]
    'half-normal(scale 1)'
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        self._require("scale", self.scale, 0)

    def __str__(self) -> str:
        return f"half-normal(scale {self.scale:.4g})"


@dataclass(frozen=True)
class HalfT(Prior):
    """The positive half of Student's t, for a random term's standard deviation (Gelman, 2006).

    Parameters
    ----------
    df : float, default 3
        The degrees of freedom. 1 is the half-Cauchy.
    scale : float, default 2.5
        The width, on the scale of the link.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cbpp")
    >>> priors = {"herd": outof.priors.HalfT(3, 2.5)}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ (1 | herd)", data, "binomial", priors=priors)
    >>> posterior.priors["SD for herd"]
    'half-t(3 df, scale 2.5)'
    """

    df: float = 3.0
    scale: float = 2.5

    def __post_init__(self) -> None:
        self._require("df", self.df, 0)
        self._require("scale", self.scale, 0)

    def __str__(self) -> str:
        return f"half-t({self.df:.4g} df, scale {self.scale:.4g})"


@dataclass(frozen=True)
class Beta(Prior):
    """A beta prior, for ρ or for the probability of an extra zero.

    Parameters
    ----------
    a, b : float, default 1
        The shapes. The mean is a/(a + b), and the default is uniform.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("orob2")
    >>> priors = {"rho": outof.priors.Beta(1, 9)}
    >>> outof.bayes("cbind(y, n - y) ~ root", data, priors=priors).priors["rho"]
    'Beta(1, 9)'
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        self._require("a", self.a, 0)
        self._require("b", self.b, 0)

    def __str__(self) -> str:
        return f"Beta({self.a:.4g}, {self.b:.4g})"


@dataclass(frozen=True)
class VarianceRatio(Prior):
    """The default for ρ: the counts are as likely to vary 1 to 2 times as much as a binomial as 10 to 20.

    That ratio is 1 + (n − 1)ρ, and its logarithm is uniform. So the density is highest at ρ = 0, and every
    order of magnitude that the data could tell from 0 gets the same weight.

    Parameters
    ----------
    trials : float
        The n at which the ratio is taken. By default `outof.bayes` uses the mean n of the data.

    Examples
    --------
    >>> import outof
    >>> print(outof.priors.VarianceRatio(5000))
    log-uniform variance ratio, from 1 to 5000
    """

    trials: float

    def __post_init__(self) -> None:
        if not (isinstance(self.trials, Real) and 1 < float(self.trials) < math.inf):
            raise OutofError(f"The prior VarianceRatio has trials={self.trials!r}. Give a number above 1.")

    def __str__(self) -> str:
        return f"log-uniform variance ratio, from 1 to {self.trials:.4g}"


@dataclass(frozen=True)
class LogGamma(Prior):
    """INLA's `loggamma` prior for a random term: the precision, 1/sd², is Gamma(shape, rate).

    The defaults are INLA's. They put the sd near 0.01, and can shrink a real effect away.

    Parameters
    ----------
    shape : float, default 1
        The Gamma's shape.
    rate : float, default 5e-5
        Its rate. The mean precision is shape/rate.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cbpp")
    >>> priors = {"herd": outof.priors.LogGamma(1, 0.1)}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ (1 | herd)", data, "binomial", priors=priors)
    >>> posterior.priors["SD for herd"]
    'precision ~ Gamma(1, rate 0.1)'
    """

    shape: float = 1.0
    rate: float = 5e-5

    def __post_init__(self) -> None:
        self._require("shape", self.shape, 0)
        self._require("rate", self.rate, 0)

    def __str__(self) -> str:
        return f"precision ~ Gamma({self.shape:.4g}, rate {self.rate:.4g})"


@dataclass(frozen=True)
class LKJ(Prior):
    """A prior for the correlation matrix of a term such as (1 + x | g), under the key "cor:g".

    Its density is proportional to det(R)^(shape − 1) (Lewandowski, Kurowicka and Joe, 2009).

    Parameters
    ----------
    shape : float, default 1
        1 is uniform over correlation matrices, and more pulls the correlations towards 0.

    Examples
    --------
    >>> import outof
    >>> priors = {"cor:g": outof.priors.LKJ(2)}
    >>> print(priors["cor:g"])
    LKJ(2)
    """

    shape: float = 1.0

    def __post_init__(self) -> None:
        self._require("shape", self.shape, 0)

    def __str__(self) -> str:
        return f"LKJ({self.shape:.4g})"


@dataclass(frozen=True)
class Fixed(Prior):
    """A known value, for a parameter that is not to be estimated.

    Parameters
    ----------
    value : float
        On the natural scale: a coefficient, ρ, ν, a probability of extra zeros, an sd or a correlation.

    Examples
    --------
    >>> import outof
    >>> data = outof.datasets.load("cbpp")
    >>> priors = {"rho": outof.priors.Fixed(0.05)}
    >>> posterior = outof.bayes("cbind(y, n - y) ~ period", data, "betabinomial", priors=priors)
    >>> posterior.priors["rho"]
    'fixed at 0.05'
    """

    value: float

    def __post_init__(self) -> None:
        self._require("value", self.value)

    def __str__(self) -> str:
        return f"fixed at {self.value:.4g}"
