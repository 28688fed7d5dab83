"""Marginal distributions, held as their quantiles at fixed normal scores, so that any transform is exact."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.families.links import IDENTITY, Link

SCORES = np.linspace(-4.5, 4.5, 61)
_STEP = float(SCORES[1] - SCORES[0])
WEIGHTS = softmax(-(SCORES**2) / 2)
_GRID = np.linspace(0, 1, 49)
_CHUNK = 2**13
_TAIL = 6  # scores beyond ±3.6


@dataclass(frozen=True)
class Marginals:
    values: FloatArray  # (quantities, SCORES), rising
    slopes: FloatArray  # of the values in the score

    def __len__(self) -> int:
        return len(self.values)

    @staticmethod
    def joined(parts: "list[Marginals]") -> "Marginals":
        none = np.empty((0, len(SCORES)))
        return Marginals(
            np.vstack([none, *(own.values for own in parts)]),
            np.vstack([none, *(own.slopes for own in parts)]),
        )

    def take(self, which: IntArray | BoolArray | slice | list[int]) -> "Marginals":
        return Marginals(self.values[which], self.slopes[which])

    def scaled(self, factor: FloatArray | float = 1.0, shift: FloatArray | float = 0.0) -> "Marginals":
        """Each times a positive factor, plus a shift."""
        factor, shift = np.reshape(factor, (-1, 1)), np.reshape(shift, (-1, 1))
        return Marginals(self.values * factor + shift, self.slopes * factor)

    def transformed(self, function: Callable[[FloatArray], FloatArray], rising: bool = True) -> "Marginals":
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            values, nudged = function(self.values), function(self.values + 1e-5 * self.slopes)
            slopes, order = np.abs(nudged - values) / 1e-5, slice(None, None, 1 if rising else -1)
        return Marginals(values[:, order], slopes[:, order])

    def through(self, link: Link) -> "Marginals":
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
            return np.asarray(WEIGHTS / (_STEP * self.slopes))

    @property
    def mode(self) -> FloatArray:
        """Where a parabola through the three highest log densities peaks."""
        heights, every = -np.log(np.maximum(self.slopes, 1e-300)) - SCORES**2 / 2, np.arange(len(self))
        # In the far tails the values can stand still at the end of their table, which is no peak.
        top = np.nan_to_num(heights)[:, _TAIL:-_TAIL].argmax(axis=1) + _TAIL
        below, at, above = (heights[every, top + side] for side in (-1, 0, 1))
        offset = np.clip((above - below) / np.maximum(2 * (2 * at - below - above), 1e-12), -1, 1)
        return self._at(top + np.nan_to_num(offset))

    def quantile(self, probability: float) -> FloatArray:
        return self._at(np.full(len(self), (ndtri(probability) - SCORES[0]) / _STEP))

    def above(self, threshold: float) -> FloatArray:
        """The probability of exceeding it, which is never put below 3e-6."""
        return np.asarray(ndtr([-np.interp(threshold, own, SCORES) for own in self.values]))

    def _at(self, places: FloatArray) -> FloatArray:
        """A cubic through the four nearest values, kept between the middle two."""
        left = np.clip(places.astype(int), 0, len(SCORES) - 2)
        first = np.clip(left - 1, 0, len(SCORES) - 4)
        every, offset = np.arange(len(self)), places - first
        a, b, c, d = (self.values[every, first + index] for index in range(4))
        cubic = a + offset * (
            b - a + (offset - 1) / 2 * (c - 2 * b + a + (offset - 2) / 3 * (d - a + 3 * (b - c)))
        )
        return np.asarray(np.clip(cubic, self.values[every, left], self.values[every, left + 1]))


def of_points(points: FloatArray, weights: FloatArray) -> Marginals:
    """From weighted points, (quantities, points)."""
    values = np.empty((len(points), len(SCORES)))
    for own, out in zip(points, values, strict=True):
        order = np.argsort(own)
        sorted_weights = weights[order]
        out[:] = np.interp(ndtr(SCORES), np.cumsum(sorted_weights) - sorted_weights / 2, own[order])
    slopes = np.gradient(values, _STEP, axis=1)
    for own in slopes:  # beyond the outermost points the values stand still
        moving = own > 0
        own[:] = np.interp(SCORES, SCORES[moving], own[moving]) if moving.any() else 1e-300
    return Marginals(values, np.exp(np.log(slopes) @ _smoother().T))


def of_mixtures(weights: FloatArray, moments: FloatArray) -> Marginals:
    """From each component's mean, sd, skewness and excess kurtosis: (4, components, quantities).

    A component is a shifted lognormal, whose tails are bent to make up the kurtosis.
    """
    means, sds, skews, tails = moments
    shapes = 2 * np.sinh(np.arcsinh(skews / 2) / 3)
    shapes = np.copysign(np.maximum(np.abs(shapes), 1e-6), shapes)
    components = np.array([means, sds, shapes, np.clip(tails - 16 * shapes**2, -0.6, 1) / 24])
    pieces = np.array_split(
        components[..., None], -(-means.shape[1] // max(_CHUNK // len(weights), 16)), axis=2
    )
    values = np.vstack([_invert(weights, piece) for piece in pieces])
    return Marginals(values, np.gradient(values, _STEP, axis=1, edge_order=2).clip(0))


def _invert(weights: FloatArray, components: FloatArray) -> FloatArray:
    """Tabulate each mixture's normal score, most densely at its narrow components, and interpolate."""
    means, sds, shapes, bends = components
    spreads = np.copysign(np.sqrt(np.log1p(shapes**2)), shapes)
    reach = -ndtri(np.minimum(1e-6 / weights, 0.5))[:, None, None] * (1 + 10 * np.maximum(bends, 0))
    ends = [means + sds * np.expm1(spreads * side * reach - spreads**2 / 2) / shapes for side in (-1, 1)]
    narrow = weights[:, None, None] / sds
    centre, width = (narrow * means).sum(axis=0) / narrow.sum(axis=0), 1 / narrow.sum(axis=0)
    low = np.arcsinh((ends[0].min(axis=0) - centre) / width)
    high = np.arcsinh((ends[1].max(axis=0) - centre) / width)
    grid = width * np.sinh(low + (high - low) * _GRID)
    stretched = np.maximum(1 + (grid - (means - centre)) * (shapes / sds), 1e-300)
    scores = np.clip(np.log(stretched) / spreads + spreads / 2, -30, 30)
    # The bend is −κ He₃(z)/24, damped so that it stays monotone.
    squares = scores**2
    damping = 1 / (1 + 2 * np.abs(bends) * squares)
    scores *= 1 - bends * (squares - 3) * damping
    steepness = (
        1 - bends * damping * (squares - 3 + 2 * squares * damping * (1 + 6 * np.abs(bends)))
    ) / stretched
    found = ndtri(np.clip(np.tensordot(weights, ndtr(scores), 1), 1e-14, 1 - 1e-14))
    found = np.maximum.accumulate(found, axis=1) + 1e-9 * _GRID
    densities = np.tensordot(weights, np.exp(-(scores**2) / 2) * (shapes / (spreads * sds)) * steepness, 1)
    slopes = np.exp(-(found**2) / 2) / np.maximum(densities, 1e-280)
    return np.asarray(centre + _hermite(found, grid, slopes))


def _hermite(known: FloatArray, values: FloatArray, slopes: FloatArray) -> FloatArray:
    """Monotone cubic interpolation of each row at SCORES."""
    rows, (count, size) = np.arange(len(known))[:, None], known.shape
    found = np.searchsorted((known + 20 * rows).ravel(), (SCORES + 20 * rows).ravel()).reshape(count, -1)
    left = np.clip(found - 1, size * rows, size * rows + size - 2)
    start, first = known.take(left), values.take(left)
    gap, rise = known.take(left + 1) - start, values.take(left + 1) - first
    share = np.clip((SCORES - start) / gap, 0, 1)
    before, after = (np.minimum(slopes.take(left + side) * gap, 3 * rise) - rise for side in (0, 1))
    return np.asarray(first + share * (rise + (1 - share) * ((1 - share) * before - share * after)))


@cache
def _smoother() -> FloatArray:
    """Local quadratic regression over the scores, wider in the tails, where points are few."""
    rows = []
    for score in SCORES:
        closeness = np.exp(-(((SCORES - score) / (0.4 + 0.1 * abs(score))) ** 2) / 4)
        rows.append(np.linalg.pinv(np.vander(SCORES - score, 3) * closeness[:, None])[-1] * closeness)
    return np.array(rows)
