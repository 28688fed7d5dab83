"""Linear functions of the latent field, such as the rows' predictors, held sparsely."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Loadings:
    """A column a function: Σ values[slot] × latent[columns[slot]], plus its weights on the coefficients."""

    columns: IntArray  # (slots, functions)
    values: FloatArray
    coefficients: FloatArray  # (dense variables, functions): the effects of smooths, then any coefficients
    are_data_rows: bool = False  # the field has already located their entries in the factor

    def __len__(self) -> int:
        return int(self.coefficients.shape[1])

    @staticmethod
    def joined(parts: "list[Loadings]") -> "Loadings":
        """The functions of each, one after another."""
        columns = np.hstack([part.columns for part in parts])
        values = np.hstack([part.values for part in parts])
        return Loadings(columns, values, np.hstack([part.coefficients for part in parts]))

    def take(self, which: IntArray | BoolArray | slice) -> "Loadings":
        return Loadings(self.columns[:, which], self.values[:, which], self.coefficients[:, which])

    def slot(self, slot: int) -> "Loadings":
        """The latent variables that stand in one slot."""
        return Loadings(self.columns[slot, None], np.ones((1, len(self))), np.zeros_like(self.coefficients))

    def at(self, latent: FloatArray) -> FloatArray:
        """Their values, for latent vectors along the last axis."""
        total = latent[..., latent.shape[-1] - len(self.coefficients) :] @ self.coefficients
        for columns, values in zip(self.columns, self.values, strict=True):
            total += latent[..., columns] * values
        return total

    def dense(self, size: int) -> FloatArray:
        """(functions, latent variables)"""
        matrix = np.zeros((len(self), size))
        matrix[:, size - len(self.coefficients) :] = self.coefficients.T
        for columns, values in zip(self.columns, self.values, strict=True):
            matrix[np.arange(len(self)), columns] += values
        return matrix
