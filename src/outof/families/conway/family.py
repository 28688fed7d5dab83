"""The two families, in logit mu or log mean, and nu."""

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.compiled import in_chunks
from outof.families.conway import derivatives, distribution
from outof.families.conway.solve import LOG_MEAN_RANGE
from outof.families.family import Family, Moments, Tails


class ConwayMaxwell(Family):
    dispersion = "nu"
    max_trials = 1e9
    grain = 400

    def constants(self, successes: FloatArray, trials: FloatArray) -> FloatArray:
        """The largest possible count."""
        return trials if self.bounded else np.full(len(successes), np.inf)

    fill = staticmethod(derivatives.fill)

    def moments(self, trials: FloatArray, coordinates: FloatArray) -> Moments:
        variance, location = np.empty(len(trials)), coordinates[0]
        in_chunks(
            lambda start, stop: distribution.variances(trials, coordinates, variance, start, stop),
            len(trials),
            self.grain,
        )
        # Past the range that is summed, the variance goes on in proportion to the (rarer) mean.
        with np.errstate(over="ignore"):
            mean = trials * special.expit(location) if self.bounded else np.exp(location)
            rare = -np.abs(location) if self.bounded else location
            return Moments(mean, variance * np.exp(rare - np.clip(rare, *LOG_MEAN_RANGE)))

    def tails(self, values: FloatArray, trials: FloatArray, coordinates: FloatArray) -> Tails:
        out = np.empty((2, len(values)))
        in_chunks(
            lambda start, stop: distribution.tails(values, trials, coordinates, out, start, stop),
            len(values),
            self.grain,
        )
        return Tails(*out)

    def draw(self, rng: np.random.Generator, trials: FloatArray, coordinates: FloatArray) -> FloatArray:
        out = np.empty(len(trials))
        distribution.draws(rng, trials, coordinates, out)
        return out


class ConwayMaxwellBinomial(ConwayMaxwell):
    name = "cmb"
    title = "Conway-Maxwell-binomial"
    aliases = ("combinomial", "compbinomial")
    dispersion_limits = {"log": (-48.0, 25.0), "identity": (-100.0, 1e11)}  # noqa: RUF012


class ConwayMaxwellPoisson(ConwayMaxwell):
    name = "compois"
    title = "Conway-Maxwell-Poisson"
    bounded = False
    dispersion_limits = {"log": (-48.0, 25.0)}  # noqa: RUF012
