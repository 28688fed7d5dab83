"""From a model to its estimates: start, climb, settle any boundary, and invert the information.

REML (Patterson and Thompson, 1971) integrates the mean's coefficients out with the random effects.
"""

from dataclasses import replace

import numpy as np

from outof.arrays import FloatArray
from outof.basis import Basis
from outof.engine.boundaries.limits import no_limit, pin, pinned_parameters
from outof.engine.boundaries.settle import Settled, settle
from outof.engine.estimates import Estimates
from outof.engine.integrate.integrator import Integrator, Laplace, Quadrature
from outof.engine.integrate.laplace import LaplaceObjective
from outof.engine.integrate.quadrature import enough_nodes, has_one_scalar_effect
from outof.engine.model import Model
from outof.engine.optimise.search import climb, first_point, search
from outof.engine.optimise.starts import first_start
from outof.engine.optimise.trust_region import Optimum, maximise
from outof.families import MEAN

_ROUGH_TOLERANCE = 1e-2  # of log-likelihood; Laplace only has to bring quadrature close
_RECHECK_NODES = 0.02  # the nodes that were enough may not be after a longer move of a parameter
_LEAST_CURVATURE = (
    1e-2  # in scaling the information, so that a flat parameter is not magnified to a curved one
)
_FLAT_SCALED, _FLAT = 1e-12, 1e-7  # curvatures that are rounding, after that scaling and before it


def estimate(
    whole: Model, bases: tuple[Basis, ...], integrator: Integrator | None, reml: bool = False
) -> Estimates:
    """Maximise the likelihood. With no `integrator`, quadrature with enough nodes is used if it applies."""
    start = first_start(whole)
    if integrator is None and has_one_scalar_effect(whole) and not reml:
        integrator, optimum = _with_enough_nodes(whole, start)
    else:
        integrator = integrator or Laplace()
        optimum = search(integrator.objective(whole), start)
    settled = settle(whole, integrator, optimum)
    estimates = _collect(whole, optimum.point.parameters, bases, integrator, settled)
    return _restricted(estimates, start) if reml and settled.model.spans[MEAN].stop else estimates


def _with_enough_nodes(model: Model, start: FloatArray) -> tuple[Integrator, Optimum]:
    """Nodes are added until more change nothing at the optimum."""
    checked, information, nodes = _approach_by_laplace(model, start)
    optimum = search(Quadrature(nodes, refined=True).objective(model), checked, information)
    while np.abs(optimum.point.parameters - checked).max() > _RECHECK_NODES:
        checked = optimum.point.parameters
        if (enough := enough_nodes(model, optimum.point, nodes)) > nodes:
            nodes = enough
            optimum = climb(Quadrature(nodes, refined=True).objective(model), checked, optimum.information)
    return Quadrature(nodes, refined=True), optimum


def _approach_by_laplace(model: Model, start: FloatArray) -> tuple[FloatArray, FloatArray | None, int]:
    """Parameters close to the optimum, the information there, and the nodes needed there."""
    laplace = LaplaceObjective(model)
    rough = maximise(
        laplace, first_point(laplace, start), tolerance=_ROUGH_TOLERANCE, exact_information=False
    )
    if not rough.converged:  # perhaps on a spike
        point = first_point(laplace, start)
        return point.parameters, None, enough_nodes(model, point)
    return rough.point.parameters, rough.information, enough_nodes(model, rough.point)


def _collect(
    whole: Model, approach: FloatArray, bases: tuple[Basis, ...], integrator: Integrator, settled: Settled
) -> Estimates:
    """The estimates at a settled optimum. `approach` holds the parameters before it was settled."""
    point, limits = settled.optimum.point, settled.limits
    predictors = point.predictors if point.predictors.size else settled.model.fixed(point.parameters)
    if any(limit.null.shape[1] for limit in limits):
        predictors = np.choose([limit.sides + 1 for limit in limits], [-np.inf, predictors, np.inf])
    covariance, flat = _invert(settled.optimum.information)
    return Estimates(
        whole=whole,
        approach=approach,
        bases=bases,
        limits=limits,
        model=settled.model,
        integrator=integrator,
        parameters=point.parameters,
        covariance=covariance,
        flat=flat,
        predictors=predictors,
        loglik=point.value,
        converged=settled.optimum.converged,
    )


def _invert(information: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The inverse where the likelihood curves, and the directions where it does not."""
    if not np.isfinite(information).all():
        return np.full_like(information, np.nan), np.empty((len(information), 0))
    scales = 1 / np.sqrt(np.maximum(information.diagonal(), _LEAST_CURVATURE))
    eigenvalues, axes = np.linalg.eigh(information * scales * scales[:, None])
    curved = eigenvalues > _FLAT_SCALED + _FLAT * (axes**2).T @ scales**2
    axes = axes * scales[:, None]
    flat = np.linalg.qr(axes[:, ~curved])[0] if not curved.all() else axes[:, :0]
    return axes[:, curved] / eigenvalues[curved] @ axes[:, curved].T, flat


def _restricted(ordinary: Estimates, start: FloatArray) -> Estimates:
    """REML. Separated rows stay pinned, since the integral over a diverging coefficient is infinite."""
    whole, separation = ordinary.whole, ordinary.limits[MEAN]
    limits = (separation, *map(no_limit, whole.predictors[1:]))
    model, integrator = pin(whole, limits), Laplace()
    means, integrated = model.spans[MEAN].stop, model.integrating((MEAN,))
    objective = LaplaceObjective(integrated)
    optimum = search(objective, pinned_parameters(whole, limits, start)[means:])
    settled = settle(integrated, integrator, optimum)
    point, objective = settled.optimum.point, LaplaceObjective(settled.model)
    if not point.mode:
        return replace(ordinary, converged=False)
    limits = (separation, *settled.limits[1:])
    rest = _collect(whole, ordinary.approach, ordinary.bases, integrator, replace(settled, limits=limits))
    coefficients = objective.field.coefficient_index
    # β given the rest has covariance H⁻¹, and moves with the rest.
    slopes = np.vstack([objective.mode_slopes(point)[coefficients], np.eye(len(rest.parameters))])
    covariance = slopes @ rest.covariance @ slopes.T
    covariance[:means, :means] += point.mode.factor.inverse_entries(*np.meshgrid(coefficients, coefficients))
    log_volume = _log_volume(ordinary)  # the flat prior has density 1 in the user's coefficients
    return replace(
        rest,
        reml=True,
        model=pin(whole, limits),
        parameters=np.append(point.mode.mean[coefficients], rest.parameters),
        covariance=covariance,
        flat=np.vstack([np.zeros((means, rest.flat.shape[1])), rest.flat]),
        loglik=rest.loglik + means * np.log(2 * np.pi) / 2 + log_volume,
    )


def _log_volume(estimates: Estimates) -> float:
    """What a unit cube of the determined mean parameters measures in the user's coefficients."""
    basis, limit = estimates.bases[MEAN], estimates.limits[MEAN]
    triangle = np.asarray(np.linalg.qr(basis.transform[basis.kept] @ limit.free, mode="r"))
    return float(np.log(np.abs(triangle.diagonal())).sum())
