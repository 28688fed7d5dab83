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
    weights: FloatArray | None = None  # how often each row occurred

    def __len__(self) -> int:
        return len(self.successes)

    @property
    def frequencies(self) -> FloatArray:
        return np.ones(len(self)) if self.weights is None else self.weights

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
        weights = None if self.weights is None else self.weights[rows]
        return Counts(self.successes[rows], self.trials[rows], weights)
