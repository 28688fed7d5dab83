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
    follows_mean: bool  # whether a sample's dispersion depends on its mean
    cost: int  # of a row, in beta-binomial rows
    # Over the outcomes, theta follows a line in log(mu (1 − mu)), whose height and slope have flat priors on
    # these ranges. Large counts can show more extreme values, so each end of the height's range moves by its
    # `height_range_growth` times log(n mu (1 − mu)).
    height_range: tuple[float, float]
    height_range_growth: tuple[float, float]
    slope_range: tuple[float, float]


def _rho(theta: FloatArray, variance: FloatArray) -> FloatArray:
    return np.asarray(special.expit(theta + np.log(variance)))


def _nu(theta: FloatArray, variance: FloatArray) -> FloatArray:
    return np.exp(-theta)


DISPERSION_MODELS = {
    "betabinomial": DispersionModel(
        make_rows=BetaBinomialRows,
        reported=_rho,
        follows_mean=True,
        cost=1,
        height_range=(-3, 5),
        height_range_growth=(-1, 0),
        slope_range=(-1.5, 0.5),
    ),
    "cmb": DispersionModel(
        make_rows=conway_rows,
        reported=_nu,
        follows_mean=False,
        cost=8,
        height_range=(-4, 3),
        height_range_growth=(0, 1),
        slope_range=(-0.5, 1.5),
    ),
}
