"""How uncertain a working model's covariance is, given that its variances were estimated.

V is moved along straight lines V + εVⱼ, so nothing degenerates at a variance of zero. The information of the
restricted likelihood, ½ tr(PVⱼPVₖ), is then minus half the slope of tr(PVⱼ).
"""

from dataclasses import replace

import numpy as np

from outof.arrays import FloatArray
from outof.engine.latent.field import Term
from outof.engine.latent.working import Working, field_of

_STEP = 1e-5
_TURN = 0.04  # of the angle of a series' correlation


def covariance_slopes(
    working: Working, weights: FloatArray, frequencies: FloatArray, theta: FloatArray, directions: FloatArray
) -> FloatArray:
    """Matrices Dₖ such that Σ (g'Dₖg)² is the sampling variance of the estimated variance g'Cg.

    `directions` holds the slopes of the rows' log variances in the dispersion's coefficients.
    """
    lines = _Lines(working, weights, frequencies, theta[working.own], directions)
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
        working: Working,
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
        own = [theta[span] for span in field.term_parameters]
        factors = [term.structure.factor(at)[0] for term, at in zip(field.terms, own, strict=True)]
        total = sum((factor**2).sum() for factor in factors)
        for term, span, at, factor, noise in zip(
            field.terms, field.term_slots, own, factors, self._working.noise(weights), strict=True
        ):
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
        solution = working.solve(self._weights / growth, shape)
        responses = working.responses(solution)
        spare = self._frequencies - solution.leverages - working.random_leverages(solution, responses)
        traces = [self._rows @ (spare / growth)]
        if field:
            pull = solution.covariance @ solution.absorbed
            for response, columns in zip(responses, field.columns, strict=True):
                response -= np.einsum("pr,pr->r", solution.remainder, pull.take(columns, axis=1))
            for (span, _, directions), root in zip(self._terms, roots, strict=True):
                # The sum over levels of the diagonal blocks of Z'PZ, from its product with Λ.
                blocks = np.linalg.solve(root.T, responses[span] * solution.weights @ field.values[span].T)
                traces.append((directions * blocks).sum(axis=(1, 2)))
        return solution.covariance, np.concatenate(traces)


def _covariance_directions(term: Term, theta: FloatArray, typical: FloatArray) -> FloatArray:
    """The ways in which the structure lets G move, each of unit size beside `typical`."""
    if len(typical) == 1:
        return typical[None]
    edges = term.structure.nearest_boundary(theta)
    factor, slopes = term.structure.factor(np.where(np.abs(theta - edges) < 0.03, edges + 0.03, theta))
    root = np.linalg.cholesky(typical)
    halves = np.linalg.solve(root, slopes) @ np.linalg.solve(root, factor).T
    units = np.linalg.qr((halves + halves.transpose(0, 2, 1)).reshape(len(theta), -1).T)[0]
    units = units.T.reshape(slopes.shape)
    return np.asarray(root @ (units + units.transpose(0, 2, 1)) / 2 @ root.T)


def _with_twin_series(working: Working, theta: FloatArray) -> tuple[Working, FloatArray]:
    """The line for a series' correlation is the variance, from zero, of a twin with another correlation."""
    if not (field := working.field):
        return working, theta
    twins = [
        (term, [0.0, (angle := np.arcsin(np.sin(theta[span][1]))) - np.copysign(_TURN, angle)])
        for term, span in zip(field.terms, field.term_parameters, strict=True)
        if term.structure.slots < term.structure.width
    ]
    if not twins:
        return working, theta
    terms, angles = zip(*twins, strict=True)
    return replace(working, field=field_of([*field.terms, *terms])), np.concatenate([theta, *angles])
