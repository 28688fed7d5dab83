"""A family with its links and extra zeros: all that the rest of the package knows of a distribution."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from outof.arrays import Counts, FloatArray
from outof.errors import OutofError, check_choice, listed
from outof.families.betabinomial import BetaBinomial
from outof.families.binomial import Binomial
from outof.families.conway.family import ConwayMaxwellBinomial, ConwayMaxwellPoisson
from outof.families.family import Family, Moments, Tails
from outof.families.links import DISPERSION_LINKS, MEAN_LINKS, Link, MeanLink
from outof.families.quantiles import search_quantiles
from outof.families.rows import Rows

FAMILIES: dict[str, Family] = {
    name: family
    for family in (Binomial(), BetaBinomial(), ConwayMaxwellBinomial(), ConwayMaxwellPoisson())
    for name in (family.name, *family.aliases)
}

_LOG_MEAN_LIMITS = (-52.0, 28.0)
_ZERO_LOGIT_LIMITS = (-52.0, 52.0)


@dataclass(frozen=True)
class Likelihood:
    """Its methods take `predictors` with a row for each of `components` and a column an observation."""

    family: Family
    link: MeanLink
    displink: Link
    zero_inflated: bool = False

    @classmethod
    def named(
        cls, family: str, link: str | None = None, displink: str = "log", zero_inflated: bool = False
    ) -> "Likelihood":
        check_choice("family", family, FAMILIES)
        chosen = FAMILIES[family]
        if link is None:
            link = "logit" if chosen.bounded else "log"
        check_choice("link", link, MEAN_LINKS)
        check_choice("displink", displink, DISPERSION_LINKS)
        if not chosen.bounded and link != "log":
            raise OutofError(
                f"link={link!r} is for a proportion, and family={family!r} has none. Use link='log'."
            )
        if displink != "log" and displink not in chosen.dispersion_limits:
            able = {repr(other.name) for other in FAMILIES.values() if displink in other.dispersion_limits}
            raise OutofError(
                f"displink={displink!r} does not suit family={family!r}. "
                f"Leave displink out, or use family={listed(sorted(able))}."
            )
        return cls(chosen, MEAN_LINKS[link], DISPERSION_LINKS[displink], bool(zero_inflated))

    @property
    def components(self) -> tuple[str, ...]:
        return ("cond",) + ("disp",) * (self.family.dispersion is not None) + ("zi",) * self.zero_inflated

    def on(self, counts: Counts) -> Rows:
        return Rows(self.family, self.link, self.displink, self.zero_inflated, counts)

    def limits(self, component: str) -> tuple[float, float]:
        """Predictor values at which any row has reached its limiting distribution."""
        check_choice("component", component, self.components)
        if component == "disp":
            return self.family.dispersion_limits[self.displink.name]
        if component == "zi":
            return _ZERO_LOGIT_LIMITS
        return self.link.limits if self.family.bounded else _LOG_MEAN_LIMITS

    def start(self, counts: Counts) -> FloatArray:
        """Rough predictors for each row, from its own count."""
        mean = (counts.successes + 0.5) / (counts.trials + 1 if self.family.bounded else 1)
        rows = [self.link.forward(mean)]
        if self.family.dispersion is not None:
            typical = np.median(counts.trials) if self.family.bounded and len(counts) else 1.0
            rows.append(np.full(len(counts), self.dispersion_for(1.25, typical)))
        if self.zero_inflated:
            rows.append(np.full(len(counts), -2.0))
        return np.array(rows)

    def dispersion(self, predictor: ArrayLike) -> FloatArray:
        """rho or nu."""
        return self.family.natural_dispersion(self.displink.inverse(np.asarray(predictor, dtype=float)))

    def dispersion_for(self, variance_ratio: ArrayLike, trials: ArrayLike) -> FloatArray:
        """Roughly the predictor that gives this multiple of the binomial (or Poisson) variance."""
        ratio, n = np.broadcast_arrays(np.clip(variance_ratio, 1e-3, 1e12), np.asarray(trials, dtype=float))
        return self.displink.forward(self.family.parameter_for(ratio, n))

    def moments(self, trials: ArrayLike, predictors: FloatArray) -> Moments:
        """The mean and variance of the count, extra zeros included."""
        mean, variance = self.family.moments(*self._arguments(trials, predictors))
        if not self.zero_inflated:
            return Moments(mean, variance)
        extra, ordinary = special.expit(predictors[-1]), special.expit(-predictors[-1])
        with np.errstate(invalid="ignore", over="ignore"):  # an unbounded mean can be infinite
            return Moments(ordinary * mean, ordinary * (variance + extra * mean * mean))

    def tails(self, values: ArrayLike, trials: ArrayLike, predictors: FloatArray) -> Tails:
        """P(Y <= value) and P(Y > value), each accurate when it is small."""
        n, coordinates = self._arguments(trials, predictors)
        k = np.floor(np.broadcast_to(values, n.shape), dtype=float)
        known = ~(np.isnan(k) | np.isnan(n) | np.isnan(predictors).any(axis=0))
        lower = np.where(known, k >= 0, np.nan)
        upper = 1 - lower
        inside = known & (k >= 0) & (k < np.minimum(n, 2.0**53))
        found = self.family.tails(k[inside], n[inside], coordinates.compress(inside, axis=1))
        lower[inside], upper[inside] = np.clip(found, 0, 1)
        if self.zero_inflated:
            logit = predictors[-1, inside]
            lower[inside] = np.minimum(special.expit(logit) + special.expit(-logit) * lower[inside], 1)
            upper[inside] *= special.expit(-logit)
        return Tails(lower, upper)

    def cdf(self, values: ArrayLike, trials: ArrayLike, predictors: FloatArray) -> FloatArray:
        return self.tails(values, trials, predictors).lower

    def sf(self, values: ArrayLike, trials: ArrayLike, predictors: FloatArray) -> FloatArray:
        return self.tails(values, trials, predictors).upper

    def quantile(self, probabilities: ArrayLike, trials: ArrayLike, predictors: FloatArray) -> FloatArray:
        """The least count whose cdf reaches the probability."""
        n, _ = self._arguments(trials, predictors)
        return search_quantiles(
            np.broadcast_to(np.asarray(probabilities, dtype=float), n.shape),
            n,
            self.moments(n, predictors),
            lambda values, rows: self.tails(values, n[rows], predictors[:, rows]),
        )

    def draw(self, rng: np.random.Generator, trials: ArrayLike, predictors: FloatArray) -> FloatArray:
        """A count for each row, held as a float; NaN where n or a predictor is."""
        n, coordinates = self._arguments(trials, predictors)
        known = ~(np.isnan(n) | np.isnan(predictors).any(axis=0))
        counts = np.full(len(n), np.nan)
        counts[known] = self.family.draw(rng, n[known], coordinates.compress(known, axis=1))
        if self.zero_inflated:
            counts[known & (rng.random(len(n)) < special.expit(predictors[-1]))] = 0
        if (left := known & np.isnan(counts)).any():
            plain = Likelihood(self.family, self.link, self.displink)
            own = predictors[: len(plain.components), left]
            counts[left] = plain.quantile(rng.random(left.sum()), n[left], own)
        return counts

    def _arguments(self, trials: ArrayLike, predictors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each row's largest possible count, and the family's coordinates."""
        family = self.family
        coordinates = np.array(predictors[: 1 if family.dispersion is None else 2], dtype=float, order="C")
        if family.bounded:
            coordinates[0] = self.link.logit(coordinates[0])
        if family.dispersion is not None and not family.log_dispersion:
            coordinates[1] = self.displink.inverse(coordinates[1])
        return np.full(coordinates.shape[1], trials if family.bounded else np.inf, dtype=float), coordinates
