"""Standard errors from the scatter of residuals, for methods that assume no distribution for the counts.

HC2 is MacKinnon and White's (1985). CR2, and the degrees of freedom of both, are Bell and McCaffrey's (2002).
"""

import numpy as np

from outof.arrays import FloatArray, IntArray

_FULL_LEVERAGE = 1 - 1e-8  # fitted exactly, but for rounding
_NO_INFLUENCE = 1e-6  # relative; the function does not rest on such a row


def pooled_variance(
    matrix: FloatArray, residuals: FloatArray, frequencies: FloatArray, function: FloatArray
) -> tuple[float, float]:
    """The classical variance of a function of the coefficients, and its degrees of freedom."""
    _, direction = _orthonormal(matrix, frequencies, function)
    df = float(frequencies.sum() - matrix.shape[1])
    return float((direction @ direction) * (frequencies @ residuals**2) / (df or np.nan)), df


def robust_variance(
    matrix: FloatArray,
    residuals: FloatArray,
    frequencies: FloatArray,
    function: FloatArray,
    clusters: IntArray | None = None,
) -> tuple[float, float]:
    """The HC2 variance, or CR2 by cluster, with Bell and McCaffrey's degrees of freedom.

    Both are NaN if the function rests on a row or cluster that is fitted exactly, whose scatter is not seen.
    """
    basis, direction = _orthonormal(matrix, frequencies, function)
    if clusters is None:
        influence = _leverage_adjusted(basis @ direction, (basis**2).sum(axis=1), direction)
        scores, squares, fitted = influence * residuals, influence**2, basis * influence[:, None]
    else:
        basis, residuals = basis * np.sqrt(frequencies)[:, None], residuals * np.sqrt(frequencies)
        groups = np.split(np.argsort(clusters), np.cumsum(np.bincount(clusters))[:-1])
        shares = [_cluster_share(basis[rows], residuals[rows], direction) for rows in groups]
        scores, squares, fitted = map(np.array, zip(*shares, strict=True))
        frequencies = np.ones(len(groups))
    # The variance is a quadratic form in the errors, with the eigenvalues of diag(squares) − fitted fitted'.
    lost = (fitted**2).sum(axis=1)
    trace = frequencies @ (squares - lost)
    trace_of_square = (
        frequencies @ (squares * (squares - 2 * lost)) + (((fitted.T * frequencies) @ fitted) ** 2).sum()
    )
    return float(frequencies @ scores**2), float(trace**2 / trace_of_square)


def _orthonormal(
    matrix: FloatArray, frequencies: FloatArray, function: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The matrix and the function in coordinates where X'X, over the repeated rows, is the identity."""
    inverse = np.linalg.inv(np.linalg.qr(matrix * np.sqrt(frequencies)[:, None], mode="r"))
    return matrix @ inverse, function @ inverse


def _cluster_share(
    basis: FloatArray, residuals: FloatArray, direction: FloatArray
) -> tuple[float, float, FloatArray]:
    axes, lengths, back = np.linalg.svd(basis, full_matrices=False)
    influence = axes @ _leverage_adjusted(lengths * (back @ direction), lengths**2, direction)
    return influence @ residuals, influence @ influence, influence @ basis


def _leverage_adjusted(influence: FloatArray, leverage: FloatArray, direction: FloatArray) -> FloatArray:
    """Over √(1 − leverage), which undoes the shrinking of the residuals."""
    unseen = np.where(np.abs(influence) < _NO_INFLUENCE * np.linalg.norm(direction), 0.0, np.nan)
    return np.where(
        leverage > _FULL_LEVERAGE, unseen, influence / np.sqrt(1 - np.minimum(leverage, _FULL_LEVERAGE))
    )
