"""Random walks of first and second order, and latent fields whose effects sum to zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_banded

from outof.arrays import FloatArray, IntArray
from outof.engine.cholesky import Factor
from outof.engine.field import Field, Shape
from outof.engine.structures import Precision, Structure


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


@dataclass(frozen=True)
class ConstrainedFactor(Factor):
    """The inverse is H⁻¹ − V M⁻¹ V', where V = H⁻¹U, G = U'V and M is G less the pins' weights."""

    directions: FloatArray  # U', (2 × constraints, size)
    responses: FloatArray  # V'
    mixing: FloatArray  # M⁻¹
    entries: IntArray  # (2, entries of the pattern): their rows and columns

    def solve(self, right: FloatArray) -> FloatArray:
        return np.asarray(super().solve(right) - (self.mixing @ (self.responses @ right)) @ self.responses)

    def selected_inverse(self) -> FloatArray:
        inverse, (first, second) = super().selected_inverse(), self.entries
        for response, mixed in zip(self.responses, self.mixing @ self.responses, strict=True):
            inverse -= response[first] * mixed[second]
        return inverse

    def colour(self, noise: FloatArray) -> FloatArray:
        """Whiten the coordinates U'x of an unconstrained draw, and give them the covariance G − G M⁻¹ G."""
        draws, root = super().colour(noise), np.linalg.cholesky(self.directions @ self.responses.T)
        lengths, axes = np.linalg.eigh(np.eye(len(root)) - root.T @ self.mixing @ root)
        lengths[: len(root) // 2] = 0
        axes = np.linalg.solve(root.T, axes)
        return np.asarray(
            draws + (draws @ self.directions.T @ axes * (np.sqrt(lengths) - 1)) @ axes.T @ self.responses
        )


class ConstrainedField(Field):
    """A field in which each of some sets of latent variables sums to zero.

    Beside a flat intercept a walk leaves H singular, so one variable of each set is pinned for the
    factorisation. One low-rank correction then takes the pins out and puts the constraints in.
    """

    def __init__(self, field: Field, sets: Sequence[IntArray]) -> None:
        vars(self).update(vars(field))
        pins = np.array([members[len(members) // 2] for members in sets])
        self._directions = np.zeros((2 * len(sets), self.size))
        for index, members in enumerate(sets):
            self._directions[index, members] = len(members) ** -0.5
        self._directions[len(sets) + np.arange(len(sets)), pins] = 1
        self._pins = self._diagonal[pins]
        pattern = self.pattern
        tail = pattern.head + np.indices((pattern.tail, pattern.tail)).reshape(2, -1)
        head = [pattern.rows, np.repeat(np.arange(pattern.head), np.diff(pattern.starts))]
        self._entries = np.hstack([head, tail])

    def factorise(self, shape: Shape, rows: FloatArray, second: IntArray) -> Factor | None:
        prior, count = shape.prior.copy(), len(self._pins)
        prior[self._pins] += 1
        if not (pinned := super().factorise(replace(shape, prior=prior), rows, second)):
            return None
        responses = np.array([pinned.solve(direction) for direction in self._directions])
        middle = self._directions @ responses.T - np.diag(np.repeat([0.0, 1.0], count))
        bends = np.linalg.eigvalsh(middle)
        if not bends[count - 1] < 0 < bends[count]:
            return None
        log_determinant = pinned.log_determinant + np.log(np.abs(bends)).sum()
        correction = self._directions, responses, np.linalg.inv(middle), self._entries
        return ConstrainedFactor(pinned.pattern, pinned.values, log_determinant, *correction)
