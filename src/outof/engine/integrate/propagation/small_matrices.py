"""Linear algebra on a small matrix for each row, with the rows along the last axis."""

import numpy as np

from outof.arrays import FloatArray


def cholesky_each(matrices: FloatArray) -> FloatArray:
    """Each lower Cholesky factor; NaN where a matrix is not positive definite."""
    root = np.zeros_like(matrices)
    for row in range(len(root)):
        for column in range(row + 1):
            left = matrices[row, column] - sum(root[row, k] * root[column, k] for k in range(column))
            with np.errstate(invalid="ignore", divide="ignore"):
                root[row, column] = np.sqrt(left) if row == column else left / root[column, column]
    return root


def invert_each(roots: FloatArray) -> FloatArray:
    """The inverse of each lower triangular matrix."""
    inverse = np.zeros_like(roots)
    for row in range(len(roots)):
        inverse[row, row] = 1 / roots[row, row]
        for column in range(row):
            inner = sum(roots[row, k] * inverse[k, column] for k in range(column, row))
            inverse[row, column] = -inner * inverse[row, row]
    return inverse


def times_each(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Each row's matrix times its vector."""
    return np.asarray(np.einsum("abr,br->ar", matrices, vectors))


def sandwich_each(outer: FloatArray, inner: FloatArray) -> FloatArray:
    """outer' inner outer"""
    return np.asarray(np.einsum("car,cdr,dbr->abr", outer, inner, outer))
