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
_LARGEST_COUNT = 2.0**53  # past it, floats skip whole numbers
_MOST_CURVES = 8  # the palette's colours
_CURVE_POINTS = 400  # about one a pixel
_UNPLOTTED_TAIL = 1e-4  # too low to be seen
_MOST_PLOTTED_WHOLE = 40  # up to this n, a plot has room for every count


@dataclass(frozen=True, eq=False)
class Distribution:
    """A distribution of counts, with its parameters fixed.

    Make one with `betabinom`, `cmb`, `cmb_canonical` or `compois`. Parameters and arguments broadcast against
    each other. A result is a scalar if they all are.

    Examples
    --------
    >>> import outof
    >>> broods = outof.distributions.cmb(n=12, mu=0.25, nu=[0.5, 1, 4])
    >>> broods.pmf([[0], [3]]).shape
    (2, 3)
    """

    _likelihood: Likelihood = field(repr=False)
    _trials: FloatArray = field(repr=False)
    _predictors: tuple[FloatArray, FloatArray] = field(repr=False)
    _name: str
    _given: dict[str, ArrayLike]

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(f'{name}={value!r}' for name, value in self._given.items())})"

    def logpmf(self, k: ArrayLike) -> Values:
        """log P(Y = k), accurate where the probability itself would underflow.

        Parameters
        ----------
        k : array_like
            Counts.

        Returns
        -------
        float or ndarray
            -inf where k is not a possible count.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(donors.logpmf(10).round(3))
        -2.98
        """
        shape, (values, trials), predictors = self._rows(_numbers("k", k))
        possible = (
            (values >= 0) & (values <= trials) & (values == np.floor(values)) & (values < _LARGEST_COUNT)
        )
        out = np.where(np.isnan(values), np.nan, -np.inf)
        rows = self._likelihood.on(Counts(values[possible], trials[possible]))
        out[possible] = rows(predictors.compress(possible, axis=1), 0)[0]
        return _shaped(np.where(out < _IMPOSSIBLE, -np.inf, np.minimum(out, 0)), shape)

    def pmf(self, k: ArrayLike) -> Values:
        """P(Y = k).

        Parameters
        ----------
        k : array_like
            Counts.

        Returns
        -------
        float or ndarray
            0 where k is not a possible count.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> donors.pmf([0, 10, 101]).round(4)
        array([0.0269, 0.0508, 0.    ])
        """
        return np.exp(self.logpmf(k))

    def cdf(self, k: ArrayLike) -> Values:
        """P(Y <= k).

        Parameters
        ----------
        k : array_like
            Counts. A fraction is rounded down.

        Returns
        -------
        float or ndarray
            The probability of k or fewer.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(donors.cdf(10).round(3))
        0.607
        """
        shape, (values, trials), predictors = self._rows(_numbers("k", k))
        return _shaped(self._likelihood.cdf(values, trials, predictors), shape)

    def sf(self, k: ArrayLike) -> Values:
        """P(Y > k), accurate far into the tail, where 1 − cdf would be 0.

        Parameters
        ----------
        k : array_like
            Counts. A fraction is rounded down.

        Returns
        -------
        float or ndarray
            The probability of more than k.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(f"{donors.sf(99):.1e}")
        8.4e-20
        """
        shape, (values, trials), predictors = self._rows(_numbers("k", k))
        return _shaped(self._likelihood.sf(values, trials, predictors), shape)

    def ppf(self, q: ArrayLike) -> Values:
        """Quantiles: the least count whose cdf reaches q.

        Parameters
        ----------
        q : array_like
            Probabilities, from 0 to 1.

        Returns
        -------
        float or ndarray
            Whole numbers, as floats.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> donors.ppf([0.1, 0.9])
        array([ 2., 20.])
        """
        shape, (values, trials), predictors = self._rows(_probabilities("q", q))
        return _shaped(self._likelihood.quantile(values, trials, predictors), shape)

    def median(self) -> Values:
        """The least count whose cdf reaches ½.

        Returns
        -------
        float or ndarray
            Whole numbers, as floats.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(donors.median())
        8.0
        """
        return self.ppf(0.5)

    def interval(self, level: ArrayLike = 0.95) -> tuple[Values, Values]:
        """The central range of counts that holds at least a given probability.

        Parameters
        ----------
        level : array_like, default 0.95
            That probability. Each tail has at most half of the rest.

        Returns
        -------
        lower, upper : float or ndarray
            The least and the greatest count in the range.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(*donors.interval(0.9))
        1.0 24.0
        """
        share = _probabilities("level", level)
        return self.ppf((1 - share) / 2), self.ppf((1 + share) / 2)

    def mean(self) -> Values:
        """The expected count.

        Returns
        -------
        float or ndarray
            Of the parameters' shape.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(donors.mean().round(2))
        10.0
        """
        return _shaped(self._moments().mean, self._trials.shape)

    def var(self) -> Values:
        """The variance of the count.

        Returns
        -------
        float or ndarray
            Of the parameters' shape.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(donors.var().round(2))  # a binomial's is 9
        53.55
        """
        return _shaped(self._moments().variance, self._trials.shape)

    def std(self) -> Values:
        """The standard deviation of the count.

        Returns
        -------
        float or ndarray
            Of the parameters' shape.

        Examples
        --------
        >>> import outof
        >>> donors = outof.distributions.betabinom(n=100, mu=0.1, rho=0.05)
        >>> print(donors.std().round(2))
        7.32
        """
        return np.sqrt(self.var())

    def rvs(
        self, size: int | tuple[int, ...] | None = None, seed: int | np.random.Generator | None = None
    ) -> np.int64 | np.typing.NDArray[np.int64]:
        """Random counts.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result, which must end with that of the parameters. By default theirs.
        seed : int or numpy.random.Generator, optional
            Makes the draws repeatable.

        Returns
        -------
        int or ndarray of int
            Independent draws.

        Examples
        --------
        >>> import outof
        >>> outof.distributions.cmb(n=12, mu=0.25, nu=[0.5, 1, 4]).rvs(size=(5, 3), seed=1).shape
        (5, 3)
        """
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
        """Each count's probability, with a curve for each of up to eight settings of the parameters.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Axes to draw in. By default those of a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            A notebook shows it; a script calls its `show` or `savefig`.

        Examples
        --------
        >>> import outof
        >>> outof.distributions.cmb(n=30, mu=0.5, nu=[0.4, 1, 3]).plot().savefig("cmb.png")
        """
        if not 0 < (size := self._trials.size) <= _MOST_CURVES:
            raise OutofError(f"A plot can hold 1 to {_MOST_CURVES} distributions, not {size:,}. Choose some.")
        from outof.report.plots.mass import mass_plot

        low, high = self.ppf(_UNPLOTTED_TAIL), self.ppf(1 - _UNPLOTTED_TAIL)
        whole = self._trials <= _MOST_PLOTTED_WHOLE
        counts = np.linspace(
            np.where(whole, 0, low), np.where(whole, self._trials, high), _CURVE_POINTS
        ).round()
        given = {
            name: np.broadcast_to(value, self._trials.shape).ravel() for name, value in self._given.items()
        }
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
    """The beta-binomial, with mean n·mu and variance n·mu(1 − mu)(1 + (n − 1)·rho).

    Parameters
    ----------
    n : array_like
        The number of trials.
    mu : array_like
        The mean proportion, from 0 to 1.
    rho : array_like
        The correlation between two trials, from 0 (the binomial) to 1 (all succeed or all fail).

    Returns
    -------
    Distribution
        With `pmf`, `cdf`, `ppf`, `rvs` and the other methods.

    Examples
    --------
    >>> import outof
    >>> outof.distributions.betabinom(n=100, mu=0.1, rho=[0, 0.05]).var().round(2)
    array([ 9.  , 53.55])
    """
    trials, mean, correlation = _broadcast(
        n=_trials(n, "betabinomial"), mu=_probabilities("mu", mu), rho=_probabilities("rho", rho)
    )
    predictors = special.logit(mean), -special.logit(correlation)
    return Distribution(
        Likelihood.named("betabinomial"), trials, predictors, "betabinom", {"n": n, "mu": mu, "rho": rho}
    )


def cmb(n: ArrayLike, mu: ArrayLike, nu: ArrayLike) -> Distribution:
    """The Conway-Maxwell-binomial with mean n·mu, which can vary more or less than the binomial.

    Parameters
    ----------
    n : array_like
        The number of trials.
    mu : array_like
        The mean proportion, from 0 to 1.
    nu : array_like
        The dispersion. 1 is the binomial, and a larger one varies less. Below 0 the counts gather at 0 and n.

    Returns
    -------
    Distribution
        With `pmf`, `cdf`, `ppf`, `rvs` and the other methods.

    Examples
    --------
    >>> import outof
    >>> outof.distributions.cmb(n=12, mu=0.25, nu=[0.5, 1, 4]).std().round(2)
    array([1.94, 1.5 , 0.79])
    """
    trials, mean, power = _broadcast(n=_trials(n, "cmb"), mu=_probabilities("mu", mu), nu=_cmb_nu(nu))
    likelihood = Likelihood.named("cmb", displink="identity")
    return Distribution(likelihood, trials, (special.logit(mean), power), "cmb", {"n": n, "mu": mu, "nu": nu})


def cmb_canonical(n: ArrayLike, p: ArrayLike, nu: ArrayLike) -> Distribution:
    """The Conway-Maxwell-binomial in its usual form, P(k) ∝ C(n, k)^nu · p^k (1 − p)^(n − k).

    Parameters
    ----------
    n : array_like
        The number of trials.
    p : array_like
        From 0 to 1. The mean is n·p only if nu = 1 or p = ½; `cmb` takes the mean itself.
    nu : array_like
        The dispersion, as in `cmb`.

    Returns
    -------
    Distribution
        With `pmf`, `cdf`, `ppf`, `rvs` and the other methods.

    Examples
    --------
    >>> import outof
    >>> outof.distributions.cmb_canonical(n=12, p=0.25, nu=[1, 4]).mean().round(2)
    array([3.  , 5.13])
    """
    trials, chance, power = _broadcast(n=_trials(n, "cmb"), p=_probabilities("p", p), nu=_cmb_nu(nu))
    _require("nu", power, np.isfinite(power), "finite")
    logit = canonical_logit(trials.flatten(), special.logit(chance).flatten(), power.flatten()).reshape(
        trials.shape
    )
    likelihood = Likelihood.named("cmb", displink="identity")
    return Distribution(likelihood, trials, (logit, power), "cmb_canonical", {"n": n, "p": p, "nu": nu})


def compois(mu: ArrayLike, nu: ArrayLike) -> Distribution:
    """The Conway-Maxwell-Poisson with mean mu, for counts with no upper bound.

    Parameters
    ----------
    mu : array_like
        The mean count.
    nu : array_like
        The dispersion, 0 or more. 1 is the Poisson, 0 the geometric, and a larger one varies less.

    Returns
    -------
    Distribution
        With `pmf`, `cdf`, `ppf`, `rvs` and the other methods.

    Examples
    --------
    >>> import outof
    >>> outof.distributions.compois(mu=4, nu=[0, 1, 2]).var().round(2)
    array([20.  ,  4.  ,  2.13])
    """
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
