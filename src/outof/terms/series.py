"""What series share: a row has one of its level's effects, and a banded Q ties them together in time.

At any other time, a series is kriged from the nearest fitted ones (Matheron, 1973): it is a weighted sum of
their effects, plus an error that is independent of them.
"""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import cho_solve_banded

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.terms.design import RandomDesign, Series
from outof.terms.term import RandomTerm, TableRow

_STEP = 1e-6  # of a central difference in θ


class SeriesTerm(RandomTerm):
    """θ starts with the standard deviation, and the rest of it shapes Q."""

    is_series = True
    order: ClassVar[int]  # how many earlier time points an effect depends on

    @abstractmethod
    def kernel(self, first: FloatArray, second: FloatArray, theta: FloatArray) -> FloatArray:
        """The covariance of u at two times. A walk's holds only for sums in which its trend cancels."""

    @abstractmethod
    def paths(self, times: FloatArray, theta: FloatArray, rng: np.random.Generator, count: int) -> FloatArray:
        """(times, count): draws of u with that covariance, at rising times."""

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

    # Times that were not fitted

    def effects(self, rows: RandomDesign) -> IntArray:
        return rows.effects if rows.moments is None else _by_slot(self._neighbours(rows.moments))

    def loadings(self, rows: RandomDesign, theta: FloatArray, factor: FloatArray | None = None) -> FloatArray:
        if rows.moments is None:
            return super().loadings(rows, theta, factor)
        weights = self._kriging_weights(rows.moments, theta)
        weights[~rows.seen] = np.eye(1, weights.shape[-1])  # a new level is alike at all times
        return _by_slot(weights * self._scaled(rows, theta, factor)[:, :, None])

    def loading_slopes(self, rows: RandomDesign, theta: FloatArray) -> Iterator[FloatArray]:
        if rows.moments is None:
            return super().loading_slopes(rows, theta)
        return (
            (self.loadings(rows, theta + step) - self.loadings(rows, theta - step)) / (2 * _STEP)
            for step in _STEP * np.eye(self.size)
        )

    def remaining_variances(
        self, rows: RandomDesign, theta: FloatArray, factor: FloatArray | None = None
    ) -> FloatArray:
        if rows.moments is None:
            return super().remaining_variances(rows, theta, factor)
        times, weights = self.errors(rows, theta, ~rows.seen, factor)
        by_slot = ((self.kernel(at, times, theta) * weights).sum(axis=0) for at in times)
        return np.asarray(np.maximum(sum(map(np.multiply, weights, by_slot)), 0))

    def errors(
        self, rows: RandomDesign, theta: FloatArray, fresh: BoolArray, factor: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """What kriging misses of each row, as (slots, rows) times and weights on u. Of a `fresh` row, all."""
        assert rows.moments is not None
        times = np.vstack([rows.moments.T, self.series.positions[self.effects(rows)]])
        kriged = self.loadings(rows, theta, factor) * ~fresh
        return times, np.vstack([self._scaled(rows, theta, factor).T, -kriged])

    def _scaled(self, rows: RandomDesign, theta: FloatArray, factor: FloatArray | None) -> FloatArray:
        return np.asarray(rows.values * (self.scaling * (theta[0] if factor is None else factor)))

    def _neighbours(self, moments: FloatArray) -> IntArray:
        """Along a new last axis: `order` fitted times on each side, or the nearest twice as many."""
        count = min(2 * self.order, self.width)
        first = np.clip(np.searchsorted(self.series.positions, moments) - self.order, 0, self.width - count)
        return np.asarray(first[..., None] + np.arange(count))

    def _kriging_weights(self, moments: FloatArray, theta: FloatArray) -> FloatArray:
        """On the `_neighbours`. A walk's weights reproduce any level or trend that its prior leaves free."""
        points, which = np.unique(moments.ravel(), return_inverse=True)
        near = self.series.positions[self._neighbours(points)]
        count, free = near.shape[1], 0 if self.is_proper else self.order
        times = np.column_stack([near, points])
        trends = ((times - near[:, :1]) / np.ptp(near, axis=1, keepdims=True))[:, None] ** np.c_[:free]
        columns = np.hstack([self.kernel(near[:, :, None], times[:, None], theta), trends])
        system = np.zeros((len(points), count + free, count + free))
        system[:, :, :count], system[:, :count, count:] = columns[:, :, :count], trends[:, :, :count].mT
        weights = np.linalg.solve(system, columns[:, :, count:])[:, :count, 0]
        is_at = near == points[:, None]
        weights = np.where(is_at.any(axis=1, keepdims=True), is_at, weights)
        return np.asarray(weights[which].reshape(*moments.shape, count))


def _by_slot(values: np.ndarray) -> np.ndarray:
    """From (rows, slots, neighbours) to (slots × neighbours, rows)."""
    return values.reshape(len(values), values.shape[1] * values.shape[2]).T
