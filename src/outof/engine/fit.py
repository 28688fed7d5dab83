"""From a design and a likelihood to estimates."""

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
    return _restricted(estimates, start) if reml and settled.model.spans[0].stop else estimates


def _with_enough_nodes(model: Model, start: FloatArray) -> tuple[Integrator, Optimum]:
    """Nodes are added until more change nothing at the optimum."""
    checked, information, nodes = _approach_by_laplace(model, start)
    optimum = search(Quadrature(nodes, refined=True).objective(model), checked, information)
    while np.abs(optimum.point.parameters - checked).max() > 0.02:
        checked = optimum.point.parameters
        if (enough := enough_nodes(model, optimum.point, nodes)) > nodes:
            objective, nodes = Quadrature(enough, refined=True).objective(model), enough
            optimum = climb(objective, checked, optimum.information)
    return Quadrature(nodes, refined=True), optimum


def _approach_by_laplace(model: Model, start: FloatArray) -> tuple[FloatArray, FloatArray | None, int]:
    """Parameters close to the optimum, the information there, and the nodes needed there."""
    laplace = LaplaceObjective(model)
    rough = maximise(laplace, first_point(laplace, start), tolerance=1e-2, exact_information=False)
    if not rough.converged:  # perhaps on a spike
        point = first_point(laplace, start)
        return point.parameters, None, enough_nodes(model, point)
    return rough.point.parameters, rough.information, enough_nodes(model, rough.point)


def _collect(
    whole: Model, approach: FloatArray, bases: tuple[Basis, ...], integrator: Integrator, settled: Settled
) -> Estimates:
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
    scales = 1 / np.sqrt(np.maximum(information.diagonal(), 1e-2))
    bends, axes = np.linalg.eigh(information * scales * scales[:, None])
    axes, curved = axes * scales[:, None], bends > 1e-12 + 1e-7 * (axes**2).T @ scales**2
    flat = np.linalg.qr(axes[:, ~curved])[0] if not curved.all() else axes[:, :0]
    return axes[:, curved] / bends[curved] @ axes[:, curved].T, flat


def _restricted(ordinary: Estimates, start: FloatArray) -> Estimates:
    """REML. Separated rows stay pinned, since the integral over a diverging coefficient is infinite."""
    whole, separation = ordinary.whole, ordinary.limits[0]
    limits = (separation, *map(no_limit, whole.predictors[1:]))
    model, integrator = pin(whole, limits), Laplace()
    means, integrated = model.spans[0].stop, model.integrating((0,))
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
    # The flat prior has density 1 in the user's coefficients.
    log_volume = _log_volume(ordinary)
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
    basis, limit = estimates.bases[0], estimates.limits[0]
    triangle = np.asarray(np.linalg.qr(basis.transform[basis.kept] @ limit.free, mode="r"))
    return float(np.log(np.abs(triangle.diagonal())).sum())
