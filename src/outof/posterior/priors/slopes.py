"""The default prior of a predictor's slopes, which no change of units, origin, coding or order alters.

The precision is X'HX / s², where X is centred and H holds the rows' leverages: the pseudo-observations of
Firth's penalty. So the cells of a factorial design are independent with sd s, whatever their sizes, and a
slope has about s / 2 for one sd of its covariate.
"""

from typing import NamedTuple

import numpy as np

from outof.arrays import BoolArray, FloatArray
from outof.basis import orthogonalise

# Over its column's range. The data say nothing along an alias, where the prior's centre depends on the
# coding. So it is too wide there for any conclusion.
_ALIAS_SD = 7.0


class Slopes(NamedTuple):
    """For s = 1."""

    root: FloatArray  # (slopes, slopes): times its transpose, their covariance
    centres: FloatArray  # (levels, slopes): the mean of each slope's column in each level's rows


def default_slopes(matrix: FloatArray, weights: FloatArray, levels: BoolArray) -> Slopes:
    """`levels` marks the intercept, or the indicators that stand in for it. The other columns have slopes."""
    ordered = np.hstack([matrix[:, levels], matrix[:, ~levels]])
    weighted = ordered[weights > 0] * np.sqrt(weights[weights > 0])[:, None]
    rows, count = len(weighted), int(levels.sum())
    leverages = np.square(weighted @ orthogonalise(weighted).transform).sum(axis=1) / rows
    pseudo = ordered[weights > 0] * np.sqrt(leverages)[:, None]
    basis = orthogonalise(pseudo * np.sqrt(rows))
    is_slope = np.arange(len(levels)) >= count
    ranges = np.ptp(ordered[:, ~basis.kept & is_slope], axis=0)
    aliases = basis.aliases[:, is_slope[~basis.kept]] * _ALIAS_SD / np.where(ranges > 0, ranges, 1)
    root = np.hstack([basis.transform[:, is_slope[basis.kept]], aliases])[count:]
    return Slopes(root, level_means(pseudo[:, :count], pseudo[:, count:]))


def level_means(indicators: FloatArray, columns: FloatArray) -> FloatArray:
    """(levels, columns), from rows that are already multiplied by the roots of their weights."""
    sizes = np.square(indicators).sum(axis=0)
    return np.asarray(indicators.T @ columns / np.where(sizes > 0, sizes, 1)[:, None])
