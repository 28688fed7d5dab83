"""Expectation propagation as a log-likelihood to maximise (Hall and others, 2020), and what it leaves out."""

from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.engine.integrate.laplace import LaplaceObjective
from outof.engine.integrate.propagation.corrections import Corrections
from outof.engine.integrate.propagation.propagator import Propagated, Propagator
from outof.engine.integrate.propagation.small_matrices import times_each
from outof.engine.model import Model
from outof.engine.objective import Point, differenced_information
from outof.families import packed_index

_TOLERANCE = 1e-10  # of the sites, as a divergence; their error is then too small to show in differences
_STEP = 2e-3  # of those differences
_ALL_PAIRS = 2_500  # rows; the pairs are summed only once for each parameter, so many more can be afforded


@dataclass(frozen=True)
class PropagatedPoint(Point):
    """Its predictors are posterior means, and it has no mode."""

    propagated: Propagated | None = None


class PropagationObjective:
    information_is_cheap = False
    resolution = 1e-5  # the rows' rules change with their variances, and the value jumps a little

    def __init__(self, model: Model) -> None:
        self.model, self._laplace = model, LaplaceObjective(model)
        self._propagator = Propagator(model, _TOLERANCE)

    def at(self, parameters: FloatArray, near: Point | None = None) -> Point:
        known = near.propagated if isinstance(near, PropagatedPoint) else None
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # such points are refused
            found = self._propagator.at(parameters, known.approximation.sites if known else None)
            if not (found and found.converged):
                return Point.impossible(parameters)
            gradient, scores = self._gradient(found)
        if not np.isfinite(gradient).all():
            return Point.impossible(parameters)
        predictors = found.approximation.row_normals.centre
        rows = self._laplace.rows(predictors, 0)
        return PropagatedPoint(
            parameters, found.log_likelihood, gradient, predictors, rows, scores=scores, propagated=found
        )

    def information(self, point: Point) -> FloatArray:
        return differenced_information(self, point, _STEP, central=False)

    def pair_term(self, point: Point) -> tuple[float, FloatArray] | None:
        """The pairs of rows' correction of the log-likelihood, and its gradient."""
        values = []
        for nudge in (0, *(_STEP * np.eye(self.model.size))):
            moved = self.at(point.parameters + nudge, point)
            if not (isinstance(moved, PropagatedPoint) and (found := moved.propagated)):
                return None
            values.append(Corrections(found.approximation, found.hermite, _ALL_PAIRS).log_likelihood())
        return (values[0], (np.array(values[1:]) - values[0]) / _STEP) if np.isfinite(values).all() else None

    def _gradient(self, found: Propagated) -> tuple[FloatArray, FloatArray]:
        """At a fixed point the sites can be held still, so it is that of a model with quadratic rows."""
        model, approximation, axes = self.model, found.approximation, self.model.latent_predictors
        sites, normal, count = approximation.sites, approximation.gaussian, len(model.predictors)
        rows = np.zeros((packed_index(count, 3).max() + 1, len(model.counts)))
        if len(axes) < count:
            rows[1 : 1 + count] = self._propagator.tilted_scores(approximation)
        rows[1 + np.array(axes)] = sites.shift - times_each(
            sites.precision, approximation.row_normals.centre[axes]
        )
        rows[packed_index(count, 2)[np.ix_(axes, axes)]] = -sites.precision
        rows *= model.frequencies
        slopes = self._laplace.determinant_slopes(normal.shape, rows, normal.factor.stored_inverse)
        return self._laplace.through_mode(normal, rows, slopes)[0], slopes.by_predictor
