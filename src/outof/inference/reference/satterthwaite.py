"""How uncertain a working model's covariance is, given that its variances were estimated.

This is what Satterthwaite's degrees of freedom need in a mixed model (Giesbrecht and Burns, 1985). V is moved
along straight lines V + εVⱼ, so nothing degenerates at a variance of zero. The information of the restricted
likelihood, ½ tr(PVⱼPVₖ), is then minus half the slope of tr(PVⱼ).
"""

from copy import copy
from dataclasses import replace

import numpy as np

from outof.arrays import FloatArray
from outof.engine.latent.field import Field
from outof.engine.latent.working import WorkingModel
from outof.terms import RandomTerm

_STEP = 1e-5  # ε, for forward differences
_TURN = 0.04  # of the angle of a series' correlation, for a difference in it
_OFF_BOUNDARY = 0.03  # θ is taken so far from a boundary, where G would have no slope
_LEAST_INFORMATION = 1e-4  # gives no df to a variance without residuals
_NO_SLOPE = 1e-9  # a dispersion coefficient with no larger effect moves no row
_LEAST_WEIGHT = 1e-3  # of all the rows together, which is zero if all are at a limit
_LEAST_SHARE = 0.01  # of all the terms' variance: it gives a term of zero a scale to move on


def covariance_slopes(
    working: WorkingModel,
    weights: FloatArray,
    frequencies: FloatArray,
    theta: FloatArray,
    directions: FloatArray,
) -> FloatArray:
    """Matrices Dₖ such that Σ (g'Dₖg)² is the sampling variance of the estimated variance g'Cg.

    `directions` holds the slopes of the rows' log variances in the dispersion's coefficients.
    """
    linear = _LinearCovariance(working, weights, frequencies, theta[working.theta_index], directions)
    if not linear.count:
        return np.empty((0, len(working.columns), len(working.columns)))
    covariance, traces = linear.at(np.zeros(linear.count))
    slopes, information = np.empty((linear.count, *covariance.shape)), np.empty((linear.count, linear.count))
    for which, step in enumerate(_STEP * np.eye(linear.count)):
        moved_covariance, moved_traces = linear.at(step)
        slopes[which] = (moved_covariance - covariance) / _STEP
        information[which] = (traces - moved_traces) / (2 * _STEP)
    scales = 1 / np.sqrt(np.maximum(information.diagonal(), _LEAST_INFORMATION))
    eigenvalues, axes = np.linalg.eigh((information + information.T) / 2 * scales * scales[:, None])
    # The floor lets variances that only repeat each other drop out.
    mixing = (axes * scales[:, None] / np.sqrt(np.maximum(eigenvalues, _STEP))).T
    return np.asarray(mixing @ slopes.reshape(linear.count, -1)).reshape(slopes.shape)


class _LinearCovariance:
    """V as a linear function of the rows' variances and the terms' covariances."""

    def __init__(
        self,
        working: WorkingModel,
        weights: FloatArray,
        frequencies: FloatArray,
        theta: FloatArray,
        rows: FloatArray,
    ) -> None:
        sizes = np.abs(rows).max(axis=1)
        self._rows = rows[sizes > _NO_SLOPE] / sizes[sizes > _NO_SLOPE, None]
        self._weights, self._frequencies = weights, frequencies
        self._working, theta = _with_series_copies(working, theta)
        self._terms: list[tuple[slice, FloatArray, FloatArray]] = []
        self._shape, self.count = None, len(self._rows)
        if not (field := self._working.field):
            return
        self._shape = field.shape(theta)
        factors = {term: term.factor(theta[span])[0] for term, span in field.theta_spans.items()}
        total = sum((factor**2).sum() for factor in factors.values())
        for term, factor in factors.items():
            span, at = field.slot_spans[term], theta[field.theta_spans[term]]
            noise = term.levels / max(weights.sum(), _LEAST_WEIGHT)  # in a typical level's estimated effect
            typical = factor @ factor.T + (noise + _LEAST_SHARE * total) * np.eye(len(factor))
            directions = _covariance_directions(term, at, typical)
            self._terms.append((span, factor @ factor.T + 2 * _STEP * typical, directions))
            self.count += len(directions)

    def at(self, step: FloatArray) -> tuple[FloatArray, FloatArray]:
        """C, and tr(PVⱼ) for each j, at V + Σ stepⱼ Vⱼ."""
        working, field, shape = self._working, self._working.field, self._shape
        start, roots = len(self._rows), []
        growth = 1 + step[:start] @ self._rows
        if field and shape:
            shape = replace(shape, loadings=np.empty_like(shape.loadings))
            for span, covariance, directions in self._terms:
                moved = covariance + np.tensordot(step[start : start + len(directions)], directions, 1)
                start += len(directions)
                roots.append(np.linalg.cholesky(moved))
                shape.loadings[span] = roots[-1].T @ field.values[span]
        solution = working.solve_at(self._weights / growth, shape)
        spare = self._frequencies - solution.leverages - solution.random_leverages
        traces = [self._rows @ (spare / growth)]
        if field:
            product, responses = solution.covariance @ solution.absorbed, solution.slot_responses.copy()
            for response, columns in zip(responses, field.columns, strict=True):
                response -= np.einsum("pr,pr->r", solution.remainder, product.take(columns, axis=1))
            for (span, _, directions), root in zip(self._terms, roots, strict=True):
                # The sum over levels of the diagonal blocks of Z'PZ, from its product with Λ.
                blocks = np.linalg.solve(root.T, responses[span] * solution.weights @ field.values[span].T)
                traces.append((directions * blocks).sum(axis=(1, 2)))
        return solution.covariance, np.concatenate(traces)


def _covariance_directions(term: RandomTerm, theta: FloatArray, typical: FloatArray) -> FloatArray:
    """The ways in which the structure lets G move, each of unit size beside `typical`."""
    if len(typical) == 1:
        return typical[None]
    boundaries = term.nearest_boundary(theta)
    is_near = np.abs(theta - boundaries) < _OFF_BOUNDARY
    factor, slopes = term.factor(np.where(is_near, boundaries + _OFF_BOUNDARY, theta))
    root = np.linalg.cholesky(typical)
    halves = np.linalg.solve(root, slopes) @ np.linalg.solve(root, factor).T
    units = np.linalg.qr((halves + halves.transpose(0, 2, 1)).reshape(len(theta), -1).T)[0]
    units = units.T.reshape(slopes.shape)
    return np.asarray(root @ (units + units.transpose(0, 2, 1)) / 2 @ root.T)


def _with_series_copies(working: WorkingModel, theta: FloatArray) -> tuple[WorkingModel, FloatArray]:
    """The Vⱼ for a series' correlation is the variance, from zero, of a copy with another correlation."""
    if not working.field:
        return working, theta
    copies = {}
    for term, span in working.field.theta_spans.items():
        inwards = np.copysign(_TURN, theta[span] - term.nearest_boundary(theta[span]))
        for which in range(1, term.size) if term.is_series else ():
            copies[copy(term)] = turned = np.append(0.0, theta[span][1:])
            turned[which] += inwards[which]
    if not copies:
        return working, theta
    field = Field(working.field.terms | dict.fromkeys(copies, 0))
    return replace(working, field=field), np.concatenate([theta, *copies.values()])
