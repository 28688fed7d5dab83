"""R's polynomial and spline bases. Each is learnt once, from rows with frequencies, and then applied."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray


def quantiles(values: FloatArray, frequencies: FloatArray, probabilities: FloatArray) -> FloatArray:
    """R's default quantiles (type 7 of Hyndman and Fan 1996), each value repeated by its frequency."""
    order = np.argsort(values)
    ordered, ends = values[order], np.cumsum(frequencies[order])
    rank = (ends[-1] - 1) * probabilities
    below, above = (
        ordered[np.searchsorted(ends, at, side="right")] for at in (np.floor(rank), np.ceil(rank))
    )
    return np.asarray(below + (rank - np.floor(rank)) * (above - below))


def root_mean_square(values: FloatArray, frequencies: FloatArray) -> float:
    """With the divisor of a sample variance."""
    return float(np.sqrt(frequencies @ values**2 / (frequencies.sum() - 1)))


@dataclass(frozen=True)
class Polynomials:
    """Orthonormal polynomials, by Forsythe's (1957) b[k+1] p[k+1] = (x - a[k]) p[k] - b[k] p[k-1]."""

    centres: tuple[float, ...]  # a
    norms: tuple[float, ...]  # b

    @classmethod
    def learn(cls, x: FloatArray, frequencies: FloatArray, degree: int) -> "Polynomials":
        centres, norms = [], [float(np.sqrt(frequencies.sum()))]
        previous, current = np.zeros_like(x), np.ones_like(x) / norms[0]
        for _ in range(degree):
            centres.append(float(frequencies @ (x * current**2)))
            following = (x - centres[-1]) * current - norms[-1] * previous
            norms.append(float(np.sqrt(frequencies @ following**2)))
            previous, current = current, following / norms[-1]
        return cls(tuple(centres), tuple(norms))

    def __call__(self, x: FloatArray) -> FloatArray:
        columns = [np.zeros_like(x), np.ones_like(x) / self.norms[0]]
        for k, centre in enumerate(self.centres):
            columns.append(((x - centre) * columns[-1] - self.norms[k] * columns[-2]) / self.norms[k + 1])
        return np.array(columns[2:]).T


@dataclass(frozen=True)
class Splines:
    """B-splines, which go on as polynomials past the boundary, or natural ones, which go on as lines."""

    inner: FloatArray
    boundary: tuple[float, float]
    degree: int
    intercept: bool
    natural: bool

    def __call__(self, x: FloatArray) -> FloatArray:
        from scipy.interpolate import BSpline

        knots = np.sort(np.concatenate([np.repeat(self.boundary, self.degree + 1), self.inner]))
        combinations = np.eye(len(knots) - self.degree - 1)[:, 0 if self.intercept else 1 :]
        splines = BSpline(knots, combinations, self.degree)
        if not self.natural:
            return np.asarray(splines(x))
        # Keep the combinations that have no curvature at either end.
        rotation = np.linalg.qr(splines(self.boundary, nu=2).T, mode="complete").Q
        splines = BSpline(knots, combinations @ rotation[:, 2:], self.degree)
        inside = np.clip(x, *self.boundary)
        return np.asarray(splines(inside) + (x - inside)[:, None] * splines(inside, nu=1))
