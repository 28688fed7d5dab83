"""Random walks of first and second order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_banded

from outof.arrays import FloatArray, IntArray
from outof.terms.grouped import Precision, Structure


@dataclass(frozen=True, eq=False)
class Walk(Structure):
    """A series whose differences of some order are independent. θ is its standard deviation.

    Q is singular, and the prior is flat along its null space: density 1 in the effects themselves.
    """

    order: int
    positions: FloatArray
    scaled: bool  # so that the marginal variances have geometric mean θ²
    centred: bool  # whether a constraint takes the constant out of the null space

    @property
    def slots(self) -> int:
        return 1

    @property
    def size(self) -> int:
        return 1

    @cached_property
    def entries(self) -> tuple[IntArray, IntArray]:
        times, lags = np.arange(self.width), range(self.order + 1)
        return np.concatenate([times[lag:] for lag in lags]), np.concatenate(
            [times[: self.width - lag] for lag in lags]
        )

    @cached_property
    def null_space(self) -> FloatArray:
        """Orthonormal columns: the constant and, for the second order, the trend."""
        shapes = np.vander(self.positions - self.positions.mean(), self.order, increasing=True)
        return np.asarray(shapes / np.linalg.norm(shapes, axis=0))

    @cached_property
    def typical_variance(self) -> float:
        """The geometric mean of the unscaled walk's marginal variances, outside the null space."""
        order, steps = self.order, self.width - self.order
        bands = np.zeros((order + 1, steps))
        for lag in range(order + 1):
            bands[lag, : max(steps - lag, 0)] = self._differences.diagonal(order - lag)[lag:]
        paths = np.vstack([np.zeros((order, steps)), solve_banded((order, 0), bands, np.eye(steps))])
        paths -= self.null_space @ (self.null_space.T @ paths)
        return float(np.exp(np.log(np.einsum("ts,ts->t", paths, paths)).mean()))

    @property
    def least_sd(self) -> float:
        """Below this, rounding in Q swamps what the data say about its null space."""
        return float(3e-7 * np.sqrt(self._precision[0].max()))

    def factor(self, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return theta[:, None], np.ones((1, 1, 1))

    def precision(self, theta: FloatArray) -> Precision:
        values, log_determinant = self._precision
        flat = self.order - self.centred
        log_determinant += flat * np.log(2 * np.pi * theta[0] ** 2)
        return Precision(values, np.zeros((1, len(values))), log_determinant, 2 * flat / theta)

    @cached_property
    def _differences(self) -> sparse.csr_array:
        """D, with Q = D'D: divided differences, each scaled to unit variance (Lindgren and Rue, 2008)."""
        gaps, shape = np.diff(self.positions), (self.width - self.order, self.width)
        if self.order == 1:
            bands = np.array([-(gaps**-0.5), gaps**-0.5])
        else:
            before, after = 1 / gaps[:-1], 1 / gaps[1:]
            bands = np.array([before, -before - after, after]) / np.sqrt((gaps[:-1] + gaps[1:]) / 2)
        return sparse.diags_array(list(bands), offsets=range(self.order + 1), shape=shape).tocsr()

    @cached_property
    def _precision(self) -> tuple[FloatArray, float]:
        """Q's entries, and the logarithm of the product of its positive eigenvalues."""
        differences, scale = self._differences, self.typical_variance if self.scaled else 1.0
        matrix = differences.T @ differences
        values = np.concatenate([matrix.diagonal(lag) for lag in range(self.order + 1)])
        # det DD' is the squared determinant of D's triangular block over that of the null space's first rows.
        log_volume = np.log(differences.diagonal(self.order)).sum()
        log_volume -= np.linalg.slogdet(self.null_space[: self.order])[1]
        return scale * values, 2 * log_volume + (self.width - self.order) * np.log(scale)
