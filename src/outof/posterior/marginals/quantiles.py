"""Marginal distributions, held as their quantiles at fixed normal scores, so that any transform is exact."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.families.links import IDENTITY, Link

SCORES = np.linspace(-4.5, 4.5, 61)  # they leave 3e-6 of the probability in each tail
STEP = float(SCORES[1] - SCORES[0])
WEIGHTS = softmax(-(SCORES**2) / 2)
_TAIL = 6  # scores beyond ±3.6, where no mode is sought
_NUDGE = 1e-5  # in the score, for the slope of a transform
_BANDWIDTH, _TAIL_WIDENING = 0.4, 0.1  # in scores, for smoothing the slopes that come from noisy points


@dataclass(frozen=True)
class Marginals:
    """The distributions of several quantities, a row each."""

    values: FloatArray  # (quantities, SCORES), rising
    slopes: FloatArray  # of the values in the score

    def __len__(self) -> int:
        return len(self.values)

    @staticmethod
    def joined(parts: "list[Marginals]") -> "Marginals":
        none = np.empty((0, len(SCORES)))
        values = np.vstack([none, *(part.values for part in parts)])
        return Marginals(values, np.vstack([none, *(part.slopes for part in parts)]))

    def take(self, which: IntArray | BoolArray | slice | list[int]) -> "Marginals":
        return Marginals(self.values[which], self.slopes[which])

    def scaled(self, factor: FloatArray | float = 1.0, shift: FloatArray | float = 0.0) -> "Marginals":
        """Each times a positive factor, plus a shift."""
        factor, shift = np.reshape(factor, (-1, 1)), np.reshape(shift, (-1, 1))
        return Marginals(self.values * factor + shift, self.slopes * factor)

    def transformed(self, function: Callable[[FloatArray], FloatArray], rising: bool = True) -> "Marginals":
        """Those of a monotone function of each quantity."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            values, nudged = function(self.values), function(self.values + _NUDGE * self.slopes)
            slopes = np.abs(nudged - values) / _NUDGE
        return Marginals(values, slopes) if rising else Marginals(values[:, ::-1], slopes[:, ::-1])

    def through(self, link: Link) -> "Marginals":
        """On the response scale."""
        return self if link == IDENTITY else self.transformed(link.inverse, link.rising)

    @property
    def mean(self) -> FloatArray:
        middle = self.values[:, len(SCORES) // 2]
        return np.asarray(middle + (self.values - middle[:, None]) @ WEIGHTS)

    @property
    def sd(self) -> FloatArray:
        return np.asarray(np.sqrt((self.values - self.mean[:, None]) ** 2 @ WEIGHTS))

    @property
    def densities(self) -> FloatArray:
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(WEIGHTS / (STEP * self.slopes))

    @property
    def mode(self) -> FloatArray:
        """Where a parabola through the three highest log densities peaks."""
        heights, every = -np.log(np.maximum(self.slopes, 1e-300)) - SCORES**2 / 2, np.arange(len(self))
        # In the far tails the values can stand still at the end of their table, which is no peak.
        top = np.nan_to_num(heights)[:, _TAIL:-_TAIL].argmax(axis=1) + _TAIL
        below, at, above = (heights[every, top + step] for step in (-1, 0, 1))
        offset = np.clip((above - below) / np.maximum(2 * (2 * at - below - above), 1e-12), -1, 1)
        return self._at(top + np.nan_to_num(offset))

    def quantile(self, probability: float) -> FloatArray:
        return self._at(np.full(len(self), (ndtri(probability) - SCORES[0]) / STEP))

    def above(self, threshold: float) -> FloatArray:
        """The probability of exceeding it, which is never put below 3e-6."""
        return np.asarray(ndtr([-np.interp(threshold, row, SCORES) for row in self.values]))

    def _at(self, places: FloatArray) -> FloatArray:
        """At a fractional index of SCORES for each row: the cubic through the four nearest values.

        scipy's CubicSpline solves for whole rows, which takes 70 times as long, and need not stay monotone.
        """
        left = np.clip(places.astype(int), 0, len(SCORES) - 2)
        first = np.clip(left - 1, 0, len(SCORES) - 4)
        every, offset = np.arange(len(self)), places - first
        a, b, c, d = (self.values[every, first + index] for index in range(4))
        first_difference, second, third = b - a, c - 2 * b + a, d - a + 3 * (b - c)
        cubic = a + offset * (first_difference + (offset - 1) / 2 * (second + (offset - 2) / 3 * third))
        return np.asarray(np.clip(cubic, self.values[every, left], self.values[every, left + 1]))


def of_normals(means: FloatArray, sds: FloatArray) -> Marginals:
    """A standard normal's quantiles are the scores themselves."""
    return Marginals(SCORES[None], np.ones((1, len(SCORES)))).scaled(sds, means)


def of_points(points: FloatArray, weights: FloatArray) -> Marginals:
    """From weighted points, (quantities, points)."""
    values = np.empty((len(points), len(SCORES)))
    for row, out in zip(points, values, strict=True):
        order = np.argsort(row)
        sorted_weights = weights[order]
        out[:] = np.interp(ndtr(SCORES), np.cumsum(sorted_weights) - sorted_weights / 2, row[order])
    slopes = np.gradient(values, STEP, axis=1)
    for row in slopes:  # beyond the outermost points the values stand still
        moving = row > 0
        row[:] = np.interp(SCORES, SCORES[moving], row[moving]) if moving.any() else 1e-300
    return Marginals(values, np.exp(np.log(slopes) @ _smoother().T))


@cache
def _smoother() -> FloatArray:
    """Local quadratic regression over the scores, wider in the tails, where points are few."""
    rows = []
    for score in SCORES:
        closeness = np.exp(-(((SCORES - score) / (_BANDWIDTH + _TAIL_WIDENING * abs(score))) ** 2) / 4)
        rows.append(np.linalg.pinv(np.vander(SCORES - score, 3) * closeness[:, None])[-1] * closeness)
    return np.array(rows)
