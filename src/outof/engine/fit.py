"""From a design and a likelihood to estimates."""

from dataclasses import replace

import numpy as np

from outof.arrays import FloatArray
from outof.basis import Basis
from outof.engine.boundaries.limits import no_limit, pin, pinned_parameters
from outof.engine.boundaries.settle import Settled, settle
from outof.engine.estimates import Estimates, Method
from outof.engine.integrate.laplace import Laplace
from outof.engine.integrate.quadrature import Quadrature, enough_nodes, has_one_scalar_effect
from outof.engine.model import Model
from outof.engine.optimise.search import climb, first_point, search
from outof.engine.optimise.starts import first_start
from outof.engine.optimise.trust_region import Optimum, maximise


def estimate(whole: Model, bases: tuple[Basis, ...], nodes: int | None = 1, reml: bool = False) -> Estimates:
    """Maximise the likelihood. With `nodes=None`, quadrature is used where it applies, with enough nodes."""
    start = first_start(whole)
    if nodes is None and has_one_scalar_effect(whole) and not reml:
        method, optimum = _with_enough_nodes(whole, start)
    else:
        method = Method(nodes or 1)
        optimum = search(method.objective(whole), start)
    settled = settle(whole, method, optimum)
    estimates = _collect(whole, optimum.point.parameters, bases, method, settled)
    return _restricted(estimates, start) if reml and settled.model.spans[0].stop else estimates


def _with_enough_nodes(model: Model, start: FloatArray) -> tuple[Method, Optimum]:
    """Nodes are added until more change nothing at the optimum."""
    checked, information, nodes = _approach_by_laplace(model, start)
    optimum = search(Quadrature(model, nodes, accurate=True), checked, information)
    while np.abs(optimum.point.parameters - checked).max() > 0.02:
        checked = optimum.point.parameters
        if (enough := enough_nodes(model, optimum.point, nodes)) > nodes:
            objective, nodes = Quadrature(model, enough, accurate=True), enough
            optimum = climb(objective, checked, optimum.information)
    return Method(nodes, accurate=True), optimum


def _approach_by_laplace(model: Model, start: FloatArray) -> tuple[FloatArray, FloatArray | None, int]:
    """Parameters close to the optimum, the information there, and the nodes needed there."""
    laplace = Laplace(model)
    rough = maximise(laplace, first_point(laplace, start), tolerance=1e-2, exact_information=False)
    if not rough.converged:  # perhaps on a spike
        point = first_point(laplace, start)
        return point.parameters, None, enough_nodes(model, point)
    return rough.point.parameters, rough.information, enough_nodes(model, rough.point)


def _collect(
    whole: Model, approach: FloatArray, bases: tuple[Basis, ...], method: Method, settled: Settled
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
        method=method,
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
    model, method = pin(whole, limits), Method(reml=True)
    means, integrated = model.spans[0].stop, model.integrating((0,))
    objective = Laplace(integrated)
    optimum = search(objective, pinned_parameters(whole, limits, start)[means:])
    settled = settle(integrated, method, optimum)
    point, objective = settled.optimum.point, Laplace(settled.model)
    if not point.mode:
        return replace(ordinary, converged=False)
    limits = (separation, *settled.limits[1:])
    rest = _collect(whole, ordinary.approach, ordinary.bases, method, replace(settled, limits=limits))
    border = objective.field.border_index
    # β given the rest has covariance H⁻¹, and moves with the rest.
    slopes = np.vstack([objective.mode_slopes(point)[border], np.eye(len(rest.parameters))])
    covariance = slopes @ rest.covariance @ slopes.T
    covariance[:means, :means] += point.mode.factor.inverse_entries(*np.meshgrid(border, border))
    # The flat prior has density 1 in the user's coefficients.
    log_volume = _log_volume(ordinary)
    return replace(
        rest,
        model=pin(whole, limits),
        parameters=np.append(point.mode.latent[border], rest.parameters),
        covariance=covariance,
        flat=np.vstack([np.zeros((means, rest.flat.shape[1])), rest.flat]),
        loglik=rest.loglik + means * np.log(2 * np.pi) / 2 + log_volume,
    )


def _log_volume(estimates: Estimates) -> float:
    """What a unit cube of the determined mean parameters measures in the user's coefficients."""
    basis, limit = estimates.bases[0], estimates.limits[0]
    triangle = np.asarray(np.linalg.qr(basis.transform[basis.kept] @ limit.free, mode="r"))
    return float(np.log(np.abs(triangle.diagonal())).sum())
