"""Array types, and the counts that every stage hands on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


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

    def take(self, rows: IntArray | BoolArray | slice) -> "Counts":
        weights = None if self.weights is None else self.weights[rows]
        return Counts(self.successes[rows], self.trials[rows], weights)
