"""A fit as a weighted linear mixed model about its mode: how the rows move with the estimates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from outof.arrays import FloatArray, IntArray
from outof.engine.integrate.laplace import Laplace
from outof.engine.latent.field import Field, Shape
from outof.engine.model import Model
from outof.engine.sparse.cholesky import Factor
from outof.families import packed_index
from outof.inference.fitted import Fitted


@dataclass(frozen=True)
class Latent:
    """The random effects, with the normal approximation to their distribution given the data."""

    field: Field
    shape: Shape
    mode: FloatArray
    factor: Factor


@dataclass(frozen=True)
class Linearised:
    model: Model
    predictors: FloatArray  # (predictors, rows) at the mode; finite, even at a limit
    scores: FloatArray  # likewise, and times the rows' frequencies
    weights: FloatArray  # −ℓ'' in each predictor, where that is positive; times the frequencies
    latent: Latent | None

    @property
    def columns(self) -> FloatArray:
        """The mean's design, (coefficients, rows)."""
        return self.model.predictors[0].columns

    def absorbed(self, columns: FloatArray) -> FloatArray:
        """H⁻¹Λ'Z'W a: the random effects that would stand in for each column a of the mean."""
        if not (latent := self.latent):
            return np.empty((len(columns), 0))
        absorbed, pulls = np.zeros((len(columns), latent.field.size)), np.zeros_like(self.scores)
        for column, out in zip(columns, absorbed, strict=True):
            pulls[0] = self.weights[0] * column
            out[:] = latent.factor.solve(latent.field.score(latent.shape, pulls, out))
        return absorbed

    def remainder(self, columns: FloatArray, absorbed: FloatArray) -> FloatArray:
        """What those random effects leave of the columns."""
        if not (latent := self.latent):
            return columns
        left = columns.copy()
        for out, effects in zip(left, absorbed, strict=True):
            out -= latent.field.spread(latent.shape.loadings, effects, np.zeros_like(self.scores))[0]
        return left

    @cached_property
    def design_absorbed(self) -> FloatArray:
        return self.absorbed(self.columns)

    @cached_property
    def slopes(self) -> FloatArray:
        """Of the mean's predictor in its coefficients, with the mode following them."""
        return self.remainder(self.columns, self.design_absorbed)

    @cached_property
    def information(self) -> FloatArray:
        """On the mean's coefficients."""
        return np.asarray(self.columns * self.weights[0] @ self.slopes.T)

    @cached_property
    def root(self) -> FloatArray:
        return inverse_root(self.information)

    @cached_property
    def covariance(self) -> FloatArray:
        return self.root @ self.root.T

    @cached_property
    def variances(self) -> FloatArray:
        """What each row's predictor owes to the error of the mean's coefficients."""
        return np.asarray(np.square(self.root.T @ self.slopes).sum(axis=0))


def linearise(fitted: Fitted) -> Linearised | None:
    """None where the likelihood cannot be evaluated at the estimates."""
    model, parameters = fitted.estimates.model, fitted.estimates.parameters
    mode, predictors, count = None, model.fixed(parameters), len(model.predictors)
    if model.field:
        point = Laplace(model).at_mode(parameters)
        mode, predictors, rows = point.mode, point.predictors, point.rows
    else:
        rows = model.likelihood.on(model.counts)(predictors, 2)
    if not (rows.size and np.isfinite(rows).all()):
        return None
    weights, latent = np.maximum(-rows[packed_index(count, 2).diagonal()], 0), None
    if model.field and mode:
        curvatures = np.vstack([np.zeros(rows.shape[1]), -weights])
        factor = model.field.factorise(mode.shape, curvatures, np.diag(np.arange(1, count + 1)))
        latent = Latent(model.field, mode.shape, mode.latent, factor or mode.factor)
    return Linearised(model, predictors, rows[1 : 1 + count], weights, latent)


def understatement(fitted: Fitted, groups: int | None = None) -> float:
    """About the factor by which maximum likelihood makes the rows' variance, or some groups', too small."""
    if fitted.options.reml or not (groups or fitted.likelihood.family.dispersion):
        return 1.0
    units = groups or fitted.n_obs
    return float(units / max(units - fitted.estimates.model.spans[0].stop, units / 2))


def inverse_root(information: FloatArray) -> FloatArray:
    """R with RR' the inverse, whatever the units. Directions with no information are left out."""
    scales = 1 / np.sqrt(np.where(information.diagonal() > 1e-12, information.diagonal(), np.inf))
    sizes, axes = np.linalg.eigh(np.nan_to_num(information * scales * scales[:, None], posinf=0, neginf=0))
    kept = sizes > 1e-10
    return np.asarray(scales[:, None] * axes[:, kept] / np.sqrt(sizes[kept]))


def pseudo_inverse(information: FloatArray) -> FloatArray:
    root = inverse_root(information)
    return root @ root.T


def membership(codes: IntArray, levels: int) -> sparse.csr_array:
    """(rows, levels), with a 1 at each row's level."""
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)), (len(codes), levels))
