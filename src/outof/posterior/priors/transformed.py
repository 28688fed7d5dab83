"""Each prior of a standard deviation or a correlation, in a coordinate where posteriors are nearly normal."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.priors import PC, LogGamma, Normal

LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)
_MOST_CORRELATION = 1 - 1e-7  # keeps a covariance invertible
_LEAST_SCORE = -8  # keeps an sd above zero in floating point
_MOST_LOG_SD = 100  # keeps a variance and a precision finite


class TransformedPrior(Protocol):
    """A prior, with the map between its parameter and an unbounded coordinate."""

    def value(self, coordinate: FloatArray) -> FloatArray:
        """The standard deviation or the correlation."""

    def coordinate(self, value: float) -> float: ...

    def log_density(self, coordinate: FloatArray) -> FloatArray:
        """Of the prior, in the coordinate."""


@dataclass(frozen=True)
class ExponentialSd:
    """The PC prior (Simpson et al., 2017) in its normal score, as a log sd has a long tail towards zero."""

    prior: PC

    def value(self, coordinate: FloatArray) -> FloatArray:
        return np.asarray(-special.log_ndtr(-np.maximum(coordinate, _LEAST_SCORE)) / self.prior.rate)

    def coordinate(self, value: float) -> float:
        return float(-special.ndtri_exp(-value * self.prior.rate))

    def log_density(self, coordinate: FloatArray) -> FloatArray:
        return -(coordinate**2) / 2 - LOG_ROOT_TWO_PI


@dataclass(frozen=True)
class GammaPrecision:
    """A Gamma prior on the precision, in the logarithm of the sd."""

    prior: LogGamma

    @property
    def mode(self) -> float:
        return float(np.log(self.prior.rate / self.prior.shape) / 2)

    def value(self, coordinate: FloatArray) -> FloatArray:
        return np.exp(np.clip(coordinate, -_MOST_LOG_SD, _MOST_LOG_SD))

    def coordinate(self, value: float) -> float:
        return float(np.log(value))

    def log_density(self, coordinate: FloatArray) -> FloatArray:
        shape, log_scaled = self.prior.shape, np.log(self.prior.rate) - 2 * coordinate
        scaled = np.exp(np.minimum(log_scaled, 2 * _MOST_LOG_SD))
        return np.asarray(shape * log_scaled - scaled + np.log(2) - special.gammaln(shape))


@dataclass(frozen=True)
class NormalCorrelation:
    """A normal prior on log((1 + (w − 1) r)/(1 − r)), for w equally correlated effects; a series has 2."""

    prior: Normal
    width: float = 2

    def value(self, coordinate: FloatArray) -> FloatArray:
        return np.asarray(_MOST_CORRELATION * (self.width * special.expit(coordinate) - 1) / (self.width - 1))

    def coordinate(self, value: float) -> float:
        return float(np.log((1 + (self.width - 1) * value) / (1 - value)))

    def log_density(self, coordinate: FloatArray) -> FloatArray:
        score = (coordinate - self.prior.mean) / self.prior.sd
        return np.asarray(-(score**2) / 2 - np.log(self.prior.sd) - LOG_ROOT_TWO_PI)


@dataclass(frozen=True)
class PartialCorrelation:
    """Under LKJ, (1 + r)/2 of a partial correlation is Beta(shape, shape). This is in its normal score."""

    shape: float

    def value(self, coordinate: FloatArray) -> FloatArray:
        share = special.betaincinv(self.shape, self.shape, special.ndtr(-np.abs(coordinate)))
        return np.asarray(_MOST_CORRELATION * np.copysign(1 - 2 * share, coordinate))

    def coordinate(self, value: float) -> float:
        return float(special.ndtri(special.betainc(self.shape, self.shape, (1 + value) / 2)))

    def log_density(self, coordinate: FloatArray) -> FloatArray:
        return -(coordinate**2) / 2 - LOG_ROOT_TWO_PI
