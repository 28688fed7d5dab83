"""A likelihood bound to its counts: the call that every fit repeats."""

import numpy as np

from outof.arrays import Counts, FloatArray, IntArray
from outof.compiled import in_chunks
from outof.families.chain import add_zeros, apply_link, inflation_plan, partials, rows_by_order
from outof.families.family import Family
from outof.families.links import WALL, Link, MeanLink

_LARGEST_LOG_DISPERSION = 60.0
_CHAIN_GRAIN = 10_000


class Rows:
    """Each row's log-likelihood and its derivatives in the linear predictors."""

    def __init__(self, family: Family, link: MeanLink, displink: Link, zero_inflated: bool, counts: Counts):
        successes, trials = np.array(counts.successes, dtype=float), np.array(counts.trials, dtype=float)
        self._data = np.array([successes, trials, family.constants(successes, trials)])
        self._weights = counts.weights
        self._family, self._link, self._zero_inflated = family, link, zero_inflated
        self._coordinates = 2 if family.dispersions else 1
        self._maps_mean = family.bounded and link.name != "logit"
        self._has_wall = family.bounded and link.name == "log"
        self._maps_dispersion = (
            self._coordinates == 2 and displink.name == "log" and not family.log_dispersion
        )

    def __call__(self, predictors: FloatArray, order: int) -> FloatArray:
        """Packed derivatives up to `order`, a column a row of the data, times the weights."""
        if predictors.shape != (self._coordinates + self._zero_inflated, self._data.shape[1]):
            raise ValueError(
                f"Predictors of shape {predictors.shape} do not match the components and the rows."
            )
        if self._has_wall and (predictors[0] > WALL).any():
            out = self._past_wall(predictors, order)
        else:
            out = self._linked(predictors, order)
        if self._zero_inflated:
            inner, plan = out, inflation_plan(self._coordinates, order)
            out = np.empty((len(plan), inner.shape[1]))
            in_chunks(
                lambda start, stop: add_zeros(inner, self._data[0], predictors[-1], plan, out, start, stop),
                out.shape[1],
                _CHAIN_GRAIN,
            )
        if self._weights is not None:
            out *= self._weights
        return out

    def _linked(self, predictors: FloatArray, order: int) -> FloatArray:
        coordinates = predictors.copy() if self._maps_mean or self._maps_dispersion else predictors
        maps: list[tuple[IntArray, FloatArray, FloatArray, FloatArray]] = []
        if self._maps_mean:
            coordinates[0], first, second, third = self._link.chain(predictors[0])
            maps.append((rows_by_order(self._coordinates, order, 0), first, second, third))
        if self._maps_dispersion:
            value = np.exp(np.minimum(predictors[1], _LARGEST_LOG_DISPERSION), out=coordinates[1])
            maps.append((rows_by_order(self._coordinates, order, 1), value, value, value))
        size = predictors.shape[1]
        out = np.empty((len(partials(self._coordinates, order)), size))

        def work(start: int, stop: int) -> None:
            self._family.fill(self._data, coordinates, out, start, stop)
            for rungs, first, second, third in maps:
                apply_link(out, rungs, first, second, third, start, stop)

        in_chunks(work, size, self._family.grain)
        return out

    def _past_wall(self, predictors: FloatArray, order: int) -> FloatArray:
        """Go on past mu = 1 with the slope at the wall, less a stiff quadratic.

        For the binomial the curvature is continuous if y < n, and the peak is the supremum, 0, if y = n.
        """
        held = predictors.copy()
        held[0] = np.minimum(predictors[0], WALL)
        out = self._linked(held, 3)
        past = np.flatnonzero(predictors[0] > WALL)
        distance = np.minimum(predictors[0, past] - WALL, 1e25)
        successes, trials, _ = self._data[:, past]
        stiffness = trials / (-2 * WALL) + (trials - successes) / WALL**2
        # A large nu can make the slope so steep that the peak would rise above a probability of 1.
        rise = np.maximum(out[1, past], 0)
        stiffness = np.maximum(stiffness, rise**2 / np.maximum(-2 * out[0, past], 1e-100))
        for level, slope, *higher in rows_by_order(self._coordinates, 3, 0):
            if slope >= 0:
                out[level, past] += distance * out[slope, past]
            for rung in higher:
                if rung >= 0:
                    out[rung, past] = 0
        level, slope, curvature, _ = rows_by_order(self._coordinates, 3, 0)[0]
        out[level, past] -= 0.5 * stiffness * distance**2
        out[slope, past] -= stiffness * distance
        out[curvature, past] = -stiffness
        return out[: len(partials(self._coordinates, order))]
