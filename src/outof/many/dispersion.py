"""What the analysis of many outcomes must know about each family's dispersion, theta."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from outof.arrays import FloatArray
from outof.many.kernel.rows import BetaBinomialRows, FamilyRows, conway_rows


@dataclass(frozen=True)
class DispersionModel:
    make_rows: Callable[[], FamilyRows]  # a new one for each thread
    reported: Callable[[FloatArray, FloatArray], FloatArray]  # rho or nu, from theta and mu (1 − mu)
    follows_mean: bool
    cost: int  # of a row, in beta-binomial rows
    # The flat prior of theta's typical level spans `levels`. Counts as large as exp(depth) can show more
    # extreme values, so each end moves by `levels_per_depth` times the depth.
    levels: tuple[float, float]
    levels_per_depth: tuple[float, float]
    slopes: tuple[float, float]  # the same for its slope in log(mu (1 − mu))


def _rho(theta: FloatArray, variance: FloatArray) -> FloatArray:
    return np.asarray(special.expit(theta + np.log(variance)))


def _nu(theta: FloatArray, variance: FloatArray) -> FloatArray:
    return np.exp(-theta)


DISPERSION_MODELS = {
    "betabinomial": DispersionModel(
        BetaBinomialRows,
        _rho,
        follows_mean=True,
        cost=1,
        levels=(-3, 5),
        levels_per_depth=(-1, 0),
        slopes=(-1.5, 0.5),
    ),
    "cmb": DispersionModel(
        conway_rows,
        _nu,
        follows_mean=False,
        cost=8,
        levels=(-4, 3),
        levels_per_depth=(0, 1),
        slopes=(-0.5, 1.5),
    ),
}
