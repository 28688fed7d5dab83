"""A fit as a weighted linear mixed model about its mode: how the rows move with the estimates."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from outof.arrays import FloatArray, IntArray
from outof.basis import inverse_root
from outof.engine.latent.working import LeastSquares
from outof.engine.model import Model
from outof.engine.objective import Point
from outof.families import MEAN, packed_index
from outof.inference.fitted import Fitted


class Linearised(LeastSquares):
    """The mean's working model at the observed curvature, in the field of all the random effects."""

    def __init__(self, model: Model, point: Point) -> None:
        count, latent = len(model.predictors), point.mode
        self.model, self.predictors = model, point.predictors  # finite, even at a limit
        self.scores = point.rows[1 : 1 + count]  # times the rows' frequencies, as is what follows
        self.curvatures = np.maximum(-point.rows[packed_index(count, 2).diagonal()], 0)
        if latent:
            factor = latent.field.factorise_weighted(latent.shape, self.curvatures)
            latent = replace(latent, factor=factor or latent.factor)
        super().__init__(model.predictors[MEAN].columns, self.curvatures[MEAN], latent)

    @cached_property
    def root(self) -> FloatArray:
        """R, with RR' the covariance of the mean's coefficients."""
        return inverse_root(self.information)

    @cached_property
    def variances(self) -> FloatArray:
        """What each row's predictor owes to the error of the mean's coefficients."""
        return np.asarray(np.square(self.root.T @ self.remainder).sum(axis=0))


def linearised(fitted: Fitted) -> Linearised | None:
    """None where the likelihood cannot be evaluated at the estimates."""
    point = fitted.estimates.at_mode
    if not (point.rows.size and np.isfinite(point.rows).all()):
        return None
    return Linearised(fitted.estimates.model, point)


def understatement(fitted: Fitted, groups: int | None = None) -> float:
    """About the factor by which maximum likelihood makes the rows' variance, or some groups', too small."""
    if fitted.options.reml or not (groups or fitted.likelihood.dispersion):
        return 1.0
    units = groups or fitted.n_obs
    return float(units / max(units - fitted.estimates.model.spans[MEAN].stop, units / 2))


def membership(codes: IntArray, levels: int) -> sparse.csr_array:
    """(rows, levels), with a 1 at each row's level."""
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)), (len(codes), levels))
