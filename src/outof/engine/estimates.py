"""What the engine returns."""

from dataclasses import dataclass, replace

import numpy as np

from outof.arrays import BoolArray, FloatArray
from outof.basis import Basis
from outof.engine.boundaries.limits import Limit
from outof.engine.integrate.laplace import Laplace
from outof.engine.integrate.quadrature import Quadrature
from outof.engine.model import Model
from outof.engine.objective import FixedEffects, Objective, Point


@dataclass(frozen=True)
class Method:
    """How the random effects are integrated out."""

    nodes: int = 1  # 1 is Laplace
    accurate: bool = False  # the nodes were chosen so that more would change nothing
    reml: bool = False

    def objective(self, model: Model) -> Objective:
        if not model.field:
            return FixedEffects(model)
        return Laplace(model) if self.nodes == 1 else Quadrature(model, self.nodes, self.accurate)


@dataclass(frozen=True)
class Linear:
    """Functions of the estimates, to first order."""

    value: FloatArray  # ±∞ where it diverges, NaN where the data do not determine it
    gradient: FloatArray  # (functions, parameters)
    # Where the functions are exactly linear: (functions, parameters of the whole model), to profile them by.
    exact: FloatArray | None = None
    shift: FloatArray | float = 0.0  # the part of `value` that no parameter gives, such as an offset


@dataclass(frozen=True)
class Estimates:
    whole: Model  # before any row was pinned; its parameters are the ones that count in AIC
    approach: FloatArray  # the maximum-likelihood parameters of `whole`, finite but close to any limit
    bases: tuple[Basis, ...]  # from the user's columns to those of `whole`
    limits: tuple[Limit, ...]  # from those of `whole` to those of `model`
    model: Model
    method: Method
    parameters: FloatArray  # of `model`
    covariance: FloatArray
    flat: FloatArray  # (parameters, some): directions in which the likelihood has no curvature
    predictors: FloatArray  # (predictors, rows), random effects included; ±∞ at a limit
    loglik: float  # NaN for a quasi-likelihood
    converged: bool
    scale: float | None = None  # Pearson χ²/df of a quasi-likelihood

    def owner(self, component: str) -> int:
        return int(self.model.likelihood.components.index(component))

    def point(self) -> Point:
        """The marginal likelihood of `model` at the estimates, with the random effects' mode."""
        return self.method.objective(self.model).at(self.parameters)

    def coefficients(self, component: str) -> Linear:
        """The user's coefficients, with aliased columns left out as in R."""
        basis = self.bases[self.owner(component)]
        linear = self._in_basis(component, basis.transform)
        return replace(linear, value=np.where(basis.kept, linear.value, np.nan))

    def linear(self, component: str, matrix: FloatArray, offset: FloatArray | float = 0.0) -> Linear:
        """`matrix @ coefficients + offset`, for rows in the user's columns."""
        basis = self.bases[self.owner(component)]
        missing = np.asarray(np.isnan(matrix).any(axis=1))
        if missing.any():
            matrix = np.where(missing[:, None], 0.0, matrix)
        if not basis.kept.all():  # measured with all columns on one scale
            scales = np.where(basis.scales > 0, basis.scales, 1.0)
            sizes = np.outer(
                np.linalg.norm(matrix / scales, axis=1), np.linalg.norm(basis.aliases.T * scales, axis=1)
            )
            missing |= (np.abs(matrix @ basis.aliases) > 1e-8 * sizes).any(axis=1)
        linear = self._in_basis(component, matrix @ basis.transform)
        return replace(linear, value=np.where(missing, np.nan, linear.value + offset), shift=offset)

    def _in_basis(self, component: str, functions: FloatArray) -> Linear:
        owner = self.owner(component)
        limit, gradient = self.limits[owner], np.zeros((len(functions), self.model.size))
        gradient[:, self.model.spans[owner]] = functions @ limit.free if limit.null.shape[1] else functions
        value = gradient @ self.parameters + limit.values(functions)
        exact = np.zeros((len(functions), self.whole.size))
        exact[:, self.whole.spans[owner]] = functions
        return Linear(np.where(np.isfinite(value) & self.is_flat(gradient), np.nan, value), gradient, exact)

    def is_flat(self, gradient: FloatArray) -> BoolArray:
        """Whether each function changes along a direction in which the likelihood does not."""
        if not self.flat.shape[1]:
            return np.zeros(len(gradient), bool)
        return np.asarray(
            np.linalg.norm(gradient @ self.flat, axis=1) > 0.01 * np.linalg.norm(gradient, axis=1)
        )
