"""Covariance structures. A level's effects are Λ(θ)u with u ~ N(0, Q(θ)⁻¹).

Every θ is unconstrained, and a zero variance or a correlation of ±1 is an ordinary point of it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outof.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Precision:
    """Q of one level at the structure's `entries`, and log det Q, with their slopes in θ."""

    values: FloatArray
    slopes: FloatArray  # (parameters, entries)
    log_determinant: float
    log_determinant_slopes: FloatArray


@dataclass(frozen=True)
class Structure:
    """Independent effects, each with its own variance; the other structures refine this."""

    width: int  # effects a level

    @property
    def slots(self) -> int:
        """Effects that one row has."""
        return self.width

    @property
    def size(self) -> int:
        return self.width

    @cached_property
    def entries(self) -> tuple[IntArray, IntArray]:
        """The lower triangle of Q's pattern."""
        return np.arange(self.width), np.arange(self.width)

    @cached_property
    def _cells(self) -> FloatArray:
        """∂Λ/∂θ where Λ is linear."""
        return np.eye(self.slots)[:, :, None] * np.eye(self.slots)

    def start(self, sds: FloatArray) -> FloatArray:
        """θ for independent effects with these standard deviations, one a slot."""
        return sds

    def factor(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Λ, and its slope in each parameter."""
        return (theta @ self._cells.reshape(len(theta), -1)).reshape(self.slots, -1), self._cells

    def precision(self, theta: FloatArray) -> Precision | None:
        """None where Q is the identity."""
        return None

    def covariance(self, theta: FloatArray) -> FloatArray:
        factor = self.factor(theta)[0]
        return factor @ factor.T

    def nearest_boundary(self, theta: FloatArray) -> FloatArray:
        """For each parameter, the nearest value at which the covariance can be singular."""
        return np.zeros(self.size)

    def is_singular(self, theta: FloatArray) -> bool:
        return bool((theta == self.nearest_boundary(theta)).any())


class Unstructured(Structure):
    """θ is the lower triangle of Λ."""

    @property
    def size(self) -> int:
        return self.width * (self.width + 1) // 2

    @cached_property
    def _cells(self) -> FloatArray:
        cells = np.eye(self.width**2).reshape((self.width,) * 4)
        return np.asarray(cells[np.tri(self.width, dtype=bool)])

    def start(self, sds: FloatArray) -> FloatArray:
        return np.asarray(np.diag(sds)[np.tri(self.width, dtype=bool)])

    def is_singular(self, theta: FloatArray) -> bool:
        return not self.factor(theta)[0].diagonal().all()


class CompoundSymmetry(Structure):
    """One correlation, and a standard deviation θ² for each effect.

    The correlation matrix is (a (I − M) + b M)², with M the averaging matrix. Its unit diagonal puts
    (a, b) on an ellipse, and the last parameter is the angle there.
    """

    @property
    def size(self) -> int:
        return self.width + 1

    def start(self, sds: FloatArray) -> FloatArray:
        return np.append(np.sqrt(sds), np.arcsin(self.width**-0.5))

    def factor(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        width, roots, angle = self.width, theta[:-1, None], theta[-1]
        within = (np.eye(width) - 1 / width) * np.sqrt(width / (width - 1))
        root = np.cos(angle) * within + np.sin(angle) / np.sqrt(width)
        turned = np.cos(angle) / np.sqrt(width) - np.sin(angle) * within
        by_sd = np.eye(width)[:, :, None] * (2 * roots * root)
        return roots**2 * root, np.concatenate([by_sd, [roots**2 * turned]])

    def nearest_boundary(self, theta: FloatArray) -> FloatArray:
        return np.append(np.zeros(self.width), np.pi / 2 * np.round(theta[-1] / (np.pi / 2)))


class Autoregressive(Structure):
    """A stationary series: θ is the standard deviation and the arcsine of the correlation."""

    # Q is infinite at a correlation of ±1.
    _MOST = 1 - 1e-7

    @property
    def slots(self) -> int:
        return 1

    @property
    def size(self) -> int:
        return 2

    @cached_property
    def entries(self) -> tuple[IntArray, IntArray]:
        times = np.arange(self.width)
        return np.concatenate([times, times[1:]]), np.concatenate([times, times[:-1]])

    def start(self, sds: FloatArray) -> FloatArray:
        return np.append(sds, 0.3)

    def factor(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return theta[:1, None], np.array([[[1.0]], [[0.0]]])

    def precision(self, theta: FloatArray) -> Precision:
        lag, turn = self._MOST * np.sin(theta[1]), self._MOST * np.cos(theta[1])
        steps, gain = self.width - 1, 1 / ((1 - lag) * (1 + lag))
        neighbours = np.full(self.width, 2.0)
        neighbours[[0, -1]] = 1
        values = np.append(1 + neighbours * lag**2 * gain, np.full(steps, -lag * gain))
        slopes = np.append(2 * lag * neighbours, np.full(steps, -1 - lag**2)) * gain**2
        by_angle = np.array([0.0, turn])
        log_determinant = steps * np.log(gain)
        return Precision(
            values, np.outer(by_angle, slopes), log_determinant, by_angle * 2 * steps * lag * gain
        )

    def covariance(self, theta: FloatArray) -> FloatArray:
        times = np.arange(self.width)
        return np.asarray(theta[0] ** 2 * np.sin(theta[1]) ** np.abs(times[:, None] - times))

    def nearest_boundary(self, theta: FloatArray) -> FloatArray:
        return np.array([0.0, np.pi * (np.floor(theta[1] / np.pi) + 0.5)])


Structures = Mapping[str, Callable[[int], Structure]]

STRUCTURES: Structures = {
    "us": Unstructured,
    "diag": Structure,
    "cs": CompoundSymmetry,
    "ar1": Autoregressive,
}
