"""Distributions of counts in the manner of `scipy.stats`, computed by the code that fits them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from outof.arrays import BoolArray, Counts, FloatArray
from outof.errors import OutofError
from outof.families import FAMILIES, Likelihood, Moments
from outof.families.conway.canonical import canonical_logit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Distribution", "betabinom", "cmb", "cmb_canonical", "compois"]

Values = FloatArray | np.float64

_IMPOSSIBLE = -1e20  # the likelihoods stay finite, so they put an impossible count below this
_MOST_CURVES = 8
_CURVE_POINTS = 400


@dataclass(frozen=True, eq=False)
class Distribution:
    """A distribution with its parameters fixed. Parameters and arguments broadcast against each other."""

    _likelihood: Likelihood = field(repr=False)
    _trials: FloatArray = field(repr=False)
    _predictors: tuple[FloatArray, FloatArray] = field(repr=False)
    _name: str
    _given: dict[str, ArrayLike]

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{name}={value!r}' for name, value in self._given.items())})"

    def logpmf(self, k: ArrayLike) -> Values:
        shape, (values, trials), predictors = self._rows(_numbers("k", k))
        possible = (values >= 0) & (values <= trials) & (values == np.floor(values)) & (values < 2.0**53)
        out = np.where(np.isnan(values), np.nan, -np.inf)
        rows = self._likelihood.on(Counts(values[possible], trials[possible]))
        out[possible] = rows(predictors.compress(possible, axis=1), 0)[0]
        return _shaped(np.where(out < _IMPOSSIBLE, -np.inf, np.minimum(out, 0)), shape)

    def pmf(self, k: ArrayLike) -> Values:
        return np.exp(self.logpmf(k))

    def cdf(self, k: ArrayLike) -> Values:
        """P(Y <= k)."""
        shape, (values, trials), predictors = self._rows(_numbers("k", k))
        return _shaped(self._likelihood.cdf(values, trials, predictors), shape)

    def sf(self, k: ArrayLike) -> Values:
        """P(Y > k), accurate far into the tail."""
        shape, (values, trials), predictors = self._rows(_numbers("k", k))
        return _shaped(self._likelihood.sf(values, trials, predictors), shape)

    def ppf(self, q: ArrayLike) -> Values:
        """The least count whose cdf reaches q."""
        shape, (values, trials), predictors = self._rows(_probabilities("q", q))
        return _shaped(self._likelihood.quantile(values, trials, predictors), shape)

    def median(self) -> Values:
        return self.ppf(0.5)

    def interval(self, level: ArrayLike = 0.95) -> tuple[Values, Values]:
        """The central range that holds at least this share of the probability."""
        share = _probabilities("level", level)
        return self.ppf((1 - share) / 2), self.ppf((1 + share) / 2)

    def mean(self) -> Values:
        return _shaped(self._moments().mean, self._trials.shape)

    def var(self) -> Values:
        return _shaped(self._moments().variance, self._trials.shape)

    def std(self) -> Values:
        return np.sqrt(self.var())

    def rvs(
        self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = None
    ) -> np.int64 | np.typing.NDArray[np.int64]:
        """Random counts. `size` is the shape of the result, and by default that of the parameters."""
        try:
            template = np.broadcast_to(self._trials, self._trials.shape if size is None else size)
        except (TypeError, ValueError):
            raise OutofError(
                f"size={size!r} does not fit parameters of shape {self._trials.shape}. "
                "Give whole numbers that end with that shape."
            ) from None
        shape, (_, trials), predictors = self._rows(template)
        counts = self._likelihood.draw(np.random.default_rng(seed), trials, predictors)
        return counts.astype(np.int64).reshape(shape)[()]

    def plot(self, ax: Any = None) -> "Figure":
        """Each count's probability, with a curve a setting, as in `cmb(30, 0.5, [0.4, 1, 3]).plot()`."""
        if not 0 < (size := self._trials.size) <= _MOST_CURVES:
            raise OutofError(f"A plot can hold 1 to {_MOST_CURVES} distributions, not {size:,}. Choose some.")
        from outof.report.plots.mass import mass_plot

        low, high = self.ppf(1e-4), self.ppf(1 - 1e-4)
        whole = self._trials <= 40
        counts = np.linspace(
            np.where(whole, 0, low), np.where(whole, self._trials, high), _CURVE_POINTS
        ).round()
        given = {name: np.broadcast_to(own, self._trials.shape).ravel() for name, own in self._given.items()}
        return mass_plot(self._name, given, counts.reshape(-1, size), self.pmf(counts).reshape(-1, size), ax)

    def _moments(self) -> Moments:
        _, (_, trials), predictors = self._rows(self._trials)
        return self._likelihood.moments(trials, predictors)

    def _rows(self, argument: FloatArray) -> tuple[tuple[int, ...], FloatArray, FloatArray]:
        """The common shape; then the argument with n, and the predictors, flattened to it."""
        values, trials = _broadcast(argument=argument, parameters=self._trials)
        flat = np.array(np.broadcast_arrays(values, trials, *self._predictors)).reshape(4, values.size)
        return values.shape, flat[:2], flat[2:]


def betabinom(n: ArrayLike, mu: ArrayLike, rho: ArrayLike) -> Distribution:
    """The beta-binomial with mean n·mu and variance n·mu(1 − mu)(1 + (n − 1)·rho)."""
    trials, mean, correlation = _broadcast(
        n=_trials(n, "betabinomial"), mu=_probabilities("mu", mu), rho=_probabilities("rho", rho)
    )
    predictors = special.logit(mean), -special.logit(correlation)
    return Distribution(
        Likelihood.named("betabinomial"), trials, predictors, "betabinom", {"n": n, "mu": mu, "rho": rho}
    )


def cmb(n: ArrayLike, mu: ArrayLike, nu: ArrayLike) -> Distribution:
    """The Conway-Maxwell-binomial with mean n·mu. nu = 1 is the binomial, and a larger nu varies less."""
    trials, mean, power = _broadcast(n=_trials(n, "cmb"), mu=_probabilities("mu", mu), nu=_cmb_nu(nu))
    likelihood = Likelihood.named("cmb", displink="identity")
    return Distribution(likelihood, trials, (special.logit(mean), power), "cmb", {"n": n, "mu": mu, "nu": nu})


def cmb_canonical(n: ArrayLike, p: ArrayLike, nu: ArrayLike) -> Distribution:
    """The same family as P(k) ∝ C(n, k)^nu · p^k (1 − p)^(n − k). Its mean is n·p only if nu = 1 or p = ½."""
    trials, chance, power = _broadcast(n=_trials(n, "cmb"), p=_probabilities("p", p), nu=_cmb_nu(nu))
    _require("nu", power, np.isfinite(power), "finite")
    logit = canonical_logit(trials.flatten(), special.logit(chance).flatten(), power.flatten()).reshape(
        trials.shape
    )
    likelihood = Likelihood.named("cmb", displink="identity")
    return Distribution(likelihood, trials, (logit, power), "cmb_canonical", {"n": n, "p": p, "nu": nu})


def compois(mu: ArrayLike, nu: ArrayLike) -> Distribution:
    """The Conway-Maxwell-Poisson with mean mu. nu = 1 is the Poisson, and nu = 0 the geometric."""
    mean, power = _broadcast(mu=_numbers("mu", mu), nu=_numbers("nu", nu))
    likelihood = Likelihood.named("compois")
    largest = likelihood.family.max_trials
    _require("mu", mean, (mean >= 0) & (mean <= largest), f"between 0 and {largest:,.0f}")
    _require("nu", power, power >= 0, "0 or more")
    predictors = likelihood.link.forward(mean), likelihood.displink.forward(power)
    return Distribution(likelihood, np.full(mean.shape, np.inf), predictors, "compois", {"mu": mu, "nu": nu})


def _shaped(values: FloatArray, shape: tuple[int, ...]) -> Values:
    return values.reshape(shape)[()]


def _require(name: str, values: FloatArray, good: BoolArray, wanted: str) -> None:
    if not good.all():
        place = np.unravel_index(np.argmin(good), good.shape)
        label = f"{name}[{', '.join(map(str, place))}]" if place else name
        raise OutofError(f"{label} is {values[place]:.15g}. It must be {wanted}.")


def _numbers(name: str, values: ArrayLike) -> FloatArray:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise OutofError(f"{name} must be a number or an array of numbers, not {values!r:.60}.") from None


def _probabilities(name: str, values: ArrayLike) -> FloatArray:
    numbers = _numbers(name, values)
    _require(name, numbers, (numbers >= 0) & (numbers <= 1), "between 0 and 1")
    return numbers


def _trials(n: ArrayLike, family: str) -> FloatArray:
    trials, largest = _numbers("n", n), FAMILIES[family].max_trials
    good = (trials >= 0) & (trials <= largest) & (trials == np.floor(trials))
    _require("n", trials, good, f"a whole number between 0 and {largest:,.0f}")
    return trials


def _cmb_nu(nu: ArrayLike) -> FloatArray:
    power = _numbers("nu", nu)
    _require("nu", power, ~np.isnan(power), "a number")
    return power


def _broadcast(**arrays: FloatArray) -> tuple[FloatArray, ...]:
    try:
        return tuple(np.broadcast_arrays(*arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise OutofError(
            f"The shapes do not broadcast: {shapes}. Give them one length, or single values."
        ) from None
