"""Array types, and the counts that every stage hands on."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


def consecutive(lengths: Iterable[int]) -> list[slice]:
    """Spans of these lengths, laid end to end."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(lengths, initial=0))]


def chunks(count: int, size: int) -> list[slice]:
    """Spans that cover 0..count, each of this size or of 1."""
    return [slice(start, start + max(size, 1)) for start in range(0, count, max(size, 1))]


def enclosing_levels(inner: IntArray, outer: IntArray) -> IntArray | None:
    """Of two groupings' codes: the level of `outer` around each level of `inner`. None if there is none."""
    enclosing = np.zeros(inner.max() + 1, outer.dtype)
    enclosing[inner] = outer
    return enclosing if (enclosing[inner] == outer).all() else None


def is_nested(inner: IntArray, outer: IntArray) -> bool:
    return enclosing_levels(inner, outer) is not None


@dataclass(frozen=True)
class Counts:
    """Whole numbers held as floats, a row an observation."""

    successes: FloatArray
    trials: FloatArray  # NaN where an unbounded family was given none
    weights: FloatArray | None = (
        None  # in the likelihood: how often a row occurred, times any sampling weight
    )
    sampling_weights: FloatArray | None = None  # with a mean of 1

    def __len__(self) -> int:
        return len(self.successes)

    @property
    def frequencies(self) -> FloatArray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def repeats(self) -> FloatArray:
        """How often each row was observed, whatever it stands for in the population."""
        if self.sampling_weights is None:
            return self.frequencies
        return np.rint(self.frequencies / self.sampling_weights)

    def sampled(self, weights: FloatArray) -> "Counts":
        """With sampling weights, which are positive and of any scale."""
        shares = weights / weights.max()
        scaled = shares / np.average(shares, weights=self.weights)
        return Counts(self.successes, self.trials, self.frequencies * scaled, scaled)

    @property
    def denominators(self) -> FloatArray:
        """The trials, or 1 where there are none, so that a count stands for its own proportion."""
        return np.nan_to_num(self.trials, nan=1)

    @property
    def proportions(self) -> FloatArray:
        return self.successes / self.denominators

    @property
    def response_name(self) -> str:
        """What `proportions` are."""
        return "count" if np.isnan(self.trials).all() else "proportion"

    def repeated(self, times: int) -> "Counts":
        """Copies laid end to end, without weights."""
        return Counts(np.tile(self.successes, times), np.tile(self.trials, times))

    def take(self, rows: IntArray | BoolArray | slice) -> "Counts":
        weights = (None if given is None else given[rows] for given in (self.weights, self.sampling_weights))
        return Counts(self.successes[rows], self.trials[rows], *weights)
