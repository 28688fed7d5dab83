"""What series share: a row has one of its level's effects, and a banded Q ties them together in time."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import cho_solve_banded

from outof.arrays import FloatArray, IntArray
from outof.terms.design import Series
from outof.terms.term import RandomTerm, TableRow


class SeriesTerm(RandomTerm):
    """θ starts with the standard deviation, and the rest of it shapes Q."""

    is_series = True
    order: ClassVar[int]  # how many earlier time points an effect depends on

    @property
    def series(self) -> Series:
        assert self.design.series
        return self.design.series

    @cached_property
    def entries(self) -> tuple[IntArray, IntArray]:
        """The diagonal, then each band below it."""
        times, lags = np.arange(self.width), range(self.order + 1)
        later = np.concatenate([times[lag:] for lag in lags])
        return later, np.concatenate([times[: self.width - lag] for lag in lags])

    def factor(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return theta[:1, None], np.eye(self.size, 1)[:, :, None]

    @cached_property
    def sd_units(self) -> FloatArray:
        return np.ones(1)

    def independent_sets(self) -> Iterator[tuple[int, slice]]:
        return ((0, slice(first, None, self.order + 1)) for first in range(self.order + 1))

    def table_rows(self) -> Iterator[TableRow]:
        """A correlation is that of the smallest step, which its partner names."""
        time, step = self.series.variable, np.diff(self.series.positions).min()
        for place, parameter in enumerate(self.parameters):
            yield TableRow(
                time,
                f"{time} + {step:g} {self.series.unit}".strip() if parameter.kind == "corr" else None,
                parameter.kind,
                place,
            )

    def log_variance_of_sum(self, theta: FloatArray) -> float:
        return float(
            np.log(cho_solve_banded((self.precision_root(theta), False), np.ones(self.width)).mean())
        )
