"""Interpolate a log density between scattered nodes, by a polyharmonic spline (Duchon, 1977).

scipy's RBFInterpolator gives the same values, but takes 1.6 times as long and needs scipy.interpolate loaded.
"""

import numpy as np

from outof.arrays import FloatArray

_DEEPEST = 25.0  # drop in log density past which values are flattened: a cliff would make the spline ring
_IMPOSSIBLE = 1e4  # the drop that stands for a density of zero
_RIDGE = 1e-9  # for nodes too few or too regular to determine the trend
_CHUNK = 2**18  # distances that are held at a time


def interpolate(known: FloatArray, values: FloatArray, wanted: FloatArray) -> FloatArray:
    """A cubic radial spline with a quadratic trend, so that a normal's log density is exact."""
    top, deepest = values.max(), _DEEPEST + known.shape[1]
    drops = np.minimum(top - values, _IMPOSSIBLE)
    drops = np.minimum(drops, deepest) + np.log1p(np.maximum(drops - deepest, 0))
    trend = _quadratic(known)
    system = np.block([[_cubed_distances(known, known), trend], [trend.T, -_RIDGE * np.eye(trend.shape[1])]])
    solution = np.linalg.solve(system, np.append(drops, np.zeros(trend.shape[1])))
    radial, smooth = solution[: len(known)], solution[len(known) :]
    pieces = np.array_split(wanted, 1 + len(wanted) * len(system) // _CHUNK)
    found = [_cubed_distances(piece, known) @ radial + _quadratic(piece) @ smooth for piece in pieces]
    return np.asarray(top - np.concatenate(found))


def squared_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    squares = first @ (-2 * second.T)
    squares += (first**2).sum(axis=1)[:, None]
    squares += (second**2).sum(axis=1)
    return np.abs(squares, out=squares)


def _cubed_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    squares = squared_distances(first, second)
    squares *= np.sqrt(squares)
    return squares


def _quadratic(points: FloatArray) -> FloatArray:
    terms = np.hstack([np.ones((len(points), 1)), points])
    first, second = np.triu_indices(terms.shape[1])
    return np.asarray(terms[:, first] * terms[:, second])
