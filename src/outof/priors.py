"""Prior distributions, for `outof.bayes(..., priors={...})`."""

import math
from dataclasses import InitVar, dataclass
from numbers import Real

from outof.errors import OutofError

__all__ = ["LKJ", "PC", "Fixed", "Flat", "LogGamma", "Normal", "Prior"]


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
class Flat(Prior):
    """Density 1 everywhere, for a coefficient of the mean. It is the intercept's default.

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
    """The penalised-complexity prior for a random term's standard deviation (Simpson et al., 2017).

    The sd is exponential, with P(sd > u) = alpha, so the term shrinks away unless the data need it.
    A term with no stated prior gets ``PC(3, 0.05)``.

    Parameters
    ----------
    u : float, default 1
        An sd that would be surprisingly large, on the scale of the link.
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
