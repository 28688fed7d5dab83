"""A normal distribution of the latent field, and linear functions of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from outof.arrays import BoolArray, FloatArray, IntArray
from outof.engine.latent.field import Field, Shape
from outof.engine.sparse.cholesky import Factor


@dataclass(frozen=True)
class Linear:
    """Functions Σ values[slot] × latent[columns[slot]] + border' coefficients, a column each."""

    columns: IntArray  # (slots, functions)
    values: FloatArray
    border: FloatArray  # (coefficients in the field, functions)

    def __len__(self) -> int:
        return int(self.border.shape[1])

    @staticmethod
    def joined(parts: "list[Linear]") -> "Linear":
        return Linear(
            *(np.hstack([getattr(own, name) for own in parts]) for name in ("columns", "values", "border"))
        )

    def take(self, which: IntArray | BoolArray | slice) -> "Linear":
        return Linear(self.columns[:, which], self.values[:, which], self.border[:, which])

    def slot(self, slot: int) -> "Linear":
        """The latent variables that stand in one slot."""
        return Linear(self.columns[slot, None], np.ones((1, len(self))), np.zeros_like(self.border))

    def at(self, latent: FloatArray) -> FloatArray:
        """Their values, for latent vectors along the last axis."""
        total = latent[..., latent.shape[-1] - len(self.border) :] @ self.border
        for columns, values in zip(self.columns, self.values, strict=True):
            total += latent[..., columns] * values
        return total

    def dense(self, size: int) -> FloatArray:
        """(functions, latent variables)"""
        matrix = np.zeros((len(self), size))
        matrix[:, size - len(self.border) :] = self.border.T
        for columns, values in zip(self.columns, self.values, strict=True):
            matrix[np.arange(len(self)), columns] += values
        return matrix


def row_functions(field: Field, shape: Shape, owner: int) -> Linear:
    """What the field adds to one predictor of each row."""
    own, random = field.owner[:, None] == owner, field.random_slots
    loadings = shape.loadings if own.all() else shape.loadings * own
    return Linear(field.columns[:random], loadings[:random], loadings[random:])


@dataclass(frozen=True)
class Gaussian:
    shape: Shape
    factor: Factor  # of the precision
    mean: FloatArray

    def covariance(self, first: Linear, second: Linear) -> FloatArray:
        """Of each function with its partner."""
        border = len(self.mean) - len(first.border)
        with_border = self._border_rows(len(first.border))
        total = np.einsum("bf,bf->f", first.border, with_border[:, border:] @ second.border)
        if not (len(first.columns) or len(second.columns)):
            return np.asarray(total)
        for one, other, times in (
            [(first, first, 2)] if first is second else [(first, second, 1), (second, first, 1)]
        ):
            for columns, values in zip(one.columns, one.values, strict=True):
                total += (
                    times * values * np.einsum("bf,bf->f", with_border.take(columns, axis=1), other.border)
                )
        entries = self.factor.inverse_entries(*np.broadcast_arrays(first.columns[:, None], second.columns))
        return np.asarray(total + np.einsum("sf,stf,tf->f", first.values, entries, second.values))

    def in_border(self, functions: Linear) -> FloatArray:
        """Each function's covariance with the border's coefficients, once those are whitened."""
        rows = self._border_rows(len(functions.border))
        root = np.linalg.cholesky(rows[:, len(self.mean) - len(rows) :])
        return functions.at(np.linalg.solve(root, rows))

    def responses(self, functions: Linear) -> FloatArray:
        """The covariance of each function with the whole field, (functions, latent variables)."""
        if len(functions) > len(self.mean):
            return functions.at(self._inverse).T
        return self._solve(functions.dense(len(self.mean)))

    @cached_property
    def _inverse(self) -> FloatArray:
        return self._solve(np.eye(len(self.mean)))

    def _border_rows(self, count: int) -> FloatArray:
        return self._solve(np.eye(count, len(self.mean), len(self.mean) - count))

    def _solve(self, rows: FloatArray) -> FloatArray:
        return np.reshape([self.factor.solve(row) for row in rows], rows.shape)
