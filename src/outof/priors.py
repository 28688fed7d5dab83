"""Prior distributions, for `outof.bayes(..., priors={...})`."""

import math
from dataclasses import InitVar, dataclass
from numbers import Real

from outof.errors import OutofError

__all__ = ["LKJ", "PC", "Fixed", "Flat", "LogGamma", "Normal", "Prior"]


class Prior:
    """What all priors are."""

    def _require(self, name: str, value: object, low: float = -math.inf, high: float = math.inf) -> None:
        if isinstance(value, bool) or not (isinstance(value, Real) and low < float(value) < high):
            wanted = "finite" if low < 0 else "positive" if high > 1 else "between 0 and 1"
            raise OutofError(
                f"The prior {type(self).__name__} has {name}={value!r}. Give a number that is {wanted}."
            )


@dataclass(frozen=True)
class Normal(Prior):
    """For a coefficient, logit ρ, log ν, or log((1 + r)/(1 − r)) of a correlation. Give sd or precision."""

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
    """Density 1 everywhere, for a coefficient of the mean."""

    def __str__(self) -> str:
        return "flat"


@dataclass(frozen=True)
class PC(Prior):
    """The penalised-complexity prior: a standard deviation is exponential, with P(sd > u) = alpha."""

    u: float = 1.0
    alpha: float = 0.01

    def __post_init__(self) -> None:
        self._require("u", self.u, 0)
        self._require("alpha", self.alpha, 0, 1)

    @property
    def rate(self) -> float:
        return -math.log(self.alpha) / self.u

    def __str__(self) -> str:
        return f"PC: P(sd > {self.u:.4g}) = {self.alpha:.4g}"


@dataclass(frozen=True)
class LogGamma(Prior):
    """INLA's `loggamma`: the precision, 1/sd², is Gamma(shape, rate)."""

    shape: float = 1.0
    rate: float = 5e-5

    def __post_init__(self) -> None:
        self._require("shape", self.shape, 0)
        self._require("rate", self.rate, 0)

    def __str__(self) -> str:
        return f"precision ~ Gamma({self.shape:.4g}, rate {self.rate:.4g})"


@dataclass(frozen=True)
class LKJ(Prior):
    """For the correlation matrix of a term such as (1 + x | g). Shape 1 is uniform; more pulls towards 0."""

    shape: float = 1.0

    def __post_init__(self) -> None:
        self._require("shape", self.shape, 0)

    def __str__(self) -> str:
        return f"LKJ({self.shape:.4g})"


@dataclass(frozen=True)
class Fixed(Prior):
    """A known value: of a coefficient, ρ, ν, a probability of extra zeros, an sd or a correlation."""

    value: float

    def __post_init__(self) -> None:
        self._require("value", self.value)

    def __str__(self) -> str:
        return f"fixed at {self.value:.4g}"
