"""How uncertain a working model's covariance is, given that its variances were estimated.

V is moved along straight lines V + εVⱼ, so nothing degenerates at a variance of zero. The information of the
restricted likelihood, ½ tr(PVⱼPVₖ), is then minus half the slope of tr(PVⱼ).
"""

from copy import copy
from dataclasses import replace

import numpy as np

from outof.arrays import FloatArray
from outof.engine.latent.field import Field
from outof.engine.latent.working import WorkingModel
from outof.terms import RandomTerm

_STEP = 1e-5
_TURN = 0.04  # of the angle of a series' correlation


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
    lines = _Lines(working, weights, frequencies, theta[working.theta_index], directions)
    if not lines.count:
        return np.empty((0, len(working.columns), len(working.columns)))
    covariance, traces = lines.at(np.zeros(lines.count))
    slopes, information = np.empty((lines.count, *covariance.shape)), np.empty((lines.count, lines.count))
    for which, step in enumerate(_STEP * np.eye(lines.count)):
        moved_covariance, moved_traces = lines.at(step)
        slopes[which] = (moved_covariance - covariance) / _STEP
        information[which] = (traces - moved_traces) / (2 * _STEP)
    # The floors let variances that only repeat each other drop out, and give no df to one without residuals.
    scales = 1 / np.sqrt(np.maximum(information.diagonal(), 1e-4))
    bends, axes = np.linalg.eigh((information + information.T) / 2 * scales * scales[:, None])
    mixing = (axes * scales[:, None] / np.sqrt(np.maximum(bends, _STEP))).T
    return np.asarray(mixing @ slopes.reshape(lines.count, -1)).reshape(slopes.shape)


class _Lines:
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
        self._rows = rows[sizes > 1e-9] / sizes[sizes > 1e-9, None]
        self._weights, self._frequencies = weights, frequencies
        self._working, theta = _with_twin_series(working, theta)
        self._terms: list[tuple[slice, FloatArray, FloatArray]] = []
        self._shape, self.count = None, len(self._rows)
        if not (field := self._working.field):
            return
        self._shape = field.shape(theta)
        factors = {term: term.factor(theta[span])[0] for term, span in field.theta_spans.items()}
        total = sum((factor**2).sum() for factor in factors.values())
        for term, factor in factors.items():
            span, at = field.slot_spans[term], theta[field.theta_spans[term]]
            noise = term.levels / max(weights.sum(), 1e-3)  # with which a typical level's effect is measured
            typical = factor @ factor.T + (noise + 0.01 * total) * np.eye(len(factor))
            directions = _covariance_directions(term, at, typical)
            self._terms.append((span, factor @ factor.T + 2 * _STEP * typical, directions))
            self.count += len(directions)

    def at(self, step: FloatArray) -> tuple[FloatArray, FloatArray]:
        """C, and tr(PVⱼ) of every line."""
        working, field, shape, done = self._working, self._working.field, self._shape, len(self._rows)
        growth, roots = 1 + step[:done] @ self._rows, []
        if field and shape:
            shape = replace(shape, loadings=np.empty_like(shape.loadings))
            for span, covariance, directions in self._terms:
                moved = covariance + np.tensordot(
                    step[done : (done := done + len(directions))], directions, 1
                )
                roots.append(np.linalg.cholesky(moved))
                shape.loadings[span] = roots[-1].T @ field.values[span]
        solution = working.solve_at(self._weights / growth, shape)
        spare = self._frequencies - solution.leverages - solution.random_leverages
        traces = [self._rows @ (spare / growth)]
        if field:
            pull, responses = solution.covariance @ solution.absorbed, solution.slot_responses.copy()
            for response, columns in zip(responses, field.columns, strict=True):
                response -= np.einsum("pr,pr->r", solution.remainder, pull.take(columns, axis=1))
            for (span, _, directions), root in zip(self._terms, roots, strict=True):
                # The sum over levels of the diagonal blocks of Z'PZ, from its product with Λ.
                blocks = np.linalg.solve(root.T, responses[span] * solution.weights @ field.values[span].T)
                traces.append((directions * blocks).sum(axis=(1, 2)))
        return solution.covariance, np.concatenate(traces)


def _covariance_directions(term: RandomTerm, theta: FloatArray, typical: FloatArray) -> FloatArray:
    """The ways in which the structure lets G move, each of unit size beside `typical`."""
    if len(typical) == 1:
        return typical[None]
    edges = term.nearest_boundary(theta)
    factor, slopes = term.factor(np.where(np.abs(theta - edges) < 0.03, edges + 0.03, theta))
    root = np.linalg.cholesky(typical)
    halves = np.linalg.solve(root, slopes) @ np.linalg.solve(root, factor).T
    units = np.linalg.qr((halves + halves.transpose(0, 2, 1)).reshape(len(theta), -1).T)[0]
    units = units.T.reshape(slopes.shape)
    return np.asarray(root @ (units + units.transpose(0, 2, 1)) / 2 @ root.T)


def _with_twin_series(working: WorkingModel, theta: FloatArray) -> tuple[WorkingModel, FloatArray]:
    """The line for a series' correlation is the variance, from zero, of a twin with another correlation."""
    twins = {}
    for term, span in working.field.theta_spans.items() if working.field else ():
        inwards = np.copysign(_TURN, theta[span] - term.nearest_boundary(theta[span]))
        for which in range(1, term.size) if term.is_series else ():
            twins[copy(term)] = turned = np.append(0.0, theta[span][1:])
            turned[which] += inwards[which]
    if not (working.field and twins):
        return working, theta
    field = Field(working.field.terms | dict.fromkeys(twins, 0))
    return replace(working, field=field), np.concatenate([theta, *twins.values()])
