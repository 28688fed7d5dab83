"""`Family`, the base class of every distribution of the counts.

A family works in its own coordinates, a row of `coordinates` each: logit mu (log mu if it is unbounded), then
its dispersion. Links and extra zeros are applied outside it.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from outof.arrays import FloatArray
from outof.families.components import Dispersion


class Moments(NamedTuple):
    mean: FloatArray
    variance: FloatArray


class Tails(NamedTuple):
    """Both sides of a count, each to its own relative accuracy."""

    lower: FloatArray  # P(Y <= k)
    upper: FloatArray  # P(Y > k)


@dataclass(frozen=True)
class Family(ABC):
    """A distribution for y out of n."""

    name: ClassVar[str]
    title: ClassVar[str]  # as it stands within a sentence
    remark: ClassVar[str] = ""  # for the methods of a paper
    aliases: ClassVar[tuple[str, ...]] = ()
    bounded: ClassVar[bool] = True
    max_trials: ClassVar[float]  # for an unbounded family, the largest count
    dispersions: ClassVar[Mapping[str, Dispersion]] = {}  # by each `displink` that it takes
    log_dispersion: ClassVar[bool] = False  # whether the second coordinate is a logarithm
    grain: ClassVar[int]  # rows that are worth a thread

    @property
    def baseline(self) -> str:
        """The family of counts that vary by chance alone."""
        return "binomial" if self.bounded else "Poisson"

    def constants(self, successes: FloatArray, trials: FloatArray) -> FloatArray:
        """The part of each row's log-likelihood that `fill` wants computed once."""
        return np.zeros(len(successes))

    @staticmethod
    @abstractmethod
    def fill(data: FloatArray, at: FloatArray, out: FloatArray, start: int, stop: int) -> None:
        """Write columns start..stop of the packed derivatives `at` these coordinates, as many as `out` holds.

        `data` has three rows: successes, trials and constants.
        """

    @abstractmethod
    def moments(self, trials: FloatArray, coordinates: FloatArray) -> Moments: ...

    @abstractmethod
    def tails(self, values: FloatArray, trials: FloatArray, coordinates: FloatArray) -> Tails:
        """For whole values with 0 <= value < n, and no NaN."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, trials: FloatArray, coordinates: FloatArray) -> FloatArray:
        """A count a row, or NaN where the family leaves the draw to inversion of its cdf."""

    def parameter_for(self, variance_ratio: FloatArray, trials: FloatArray) -> FloatArray:
        """Roughly the parameter that gives this multiple of the binomial or Poisson variance."""
        return 1 / variance_ratio
