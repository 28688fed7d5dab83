"""A quick approximation of the hyperparameters' log posterior, for a survey's thousands of points.

Expectation propagation fits each row's site to its likelihood over the row's cavity. Here the cavities stay
as they are at one node. A site then depends only on its row's dispersion, or chance of an extra zero, and can
be tabulated. A point costs one factorisation, and no likelihood.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from outof.arrays import FloatArray, chunks
from outof.engine.integrate.propagation.propagator import Approximation, Sites
from outof.engine.integrate.propagation.row_quadrature import normal_rule
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.density import HyperNode
from outof.posterior.hyperparameters.designs import HyperNormal

_KNOTS, _KNOT_STEP = 21, 0.8  # of the table, in posterior sds of a row's predictor
_NODES = 33  # over a row's marginal, which a sharp likelihood may cut into
_LEAST_VARIANCE = 0.04  # of a tilted z: about what those nodes resolve
_CHUNK = 2**13  # points times rows at a time, which stay in the processor's cache
_LEAST_SD = 1e-6  # for a row whose other predictor is fixed


@dataclass(frozen=True)
class Shortcut:
    bayesian: BayesianModel
    position: int  # of the predictor that the sites depend on
    middle: FloatArray  # that predictor in each row, at the middle knot
    steps: FloatArray  # and between knots
    table: FloatArray  # (3, rows × knots): each site's constant, shift and precision

    @staticmethod
    def of(bayesian: BayesianModel, node: HyperNode, normal: HyperNormal) -> "Shortcut | None":
        """None unless the field adds to the mean alone, and the hyperparameters to one predictor at most."""
        model = bayesian.model
        moving = [position for position, each in enumerate(model.predictors) if len(each.columns)]
        if len(moving) > 1 or model.latent_predictors != [0]:
            return None
        position, approximation = (moving[0] if moving else 0), node.approximation(bayesian)
        middle = approximation.fixed[position]
        moved = [model.fixed(bayesian.parameters(node.hyper + axis))[position] for axis in normal.axes]
        steps = _KNOT_STEP * np.maximum(np.linalg.norm(moved - middle, axis=0), _LEAST_SD)
        changes = np.zeros((_KNOTS if moving else 1, *approximation.fixed.shape))
        changes[:, position] = np.outer(np.arange(len(changes)) - len(changes) // 2, steps)
        table = np.broadcast_to(
            [_sites(approximation, change) for change in changes], (_KNOTS, len(steps), 3)
        )
        return (
            Shortcut(bayesian, position, middle, steps, table.T.reshape(3, -1))
            if np.isfinite(table).all()
            else None
        )

    def log_density(self, hypers: FloatArray) -> FloatArray:
        """Up to a constant, at each row."""
        return np.array([value for value, _ in self.at_each(hypers)])

    def at_each(self, hypers: FloatArray) -> Iterator[tuple[float, Sites]]:
        """The log density at each row, and the sites that give it."""
        model = self.bayesian.model
        for some in chunks(len(hypers), _CHUNK // len(model.counts)):
            parameters = [self.bayesian.parameters(hyper) for hyper in hypers[some]]
            fixed = np.array([model.fixed(each) for each in parameters])
            constant, shift, precision = self._looked_up(fixed[:, self.position])
            # The integral of a normal is its value where the field is zero, and half the gain to its mean.
            offset = fixed[:, 0]
            at_zero = (constant + offset * (shift - precision * offset / 2)) @ model.frequencies
            half_slopes = (shift - precision * offset) * model.frequencies / 2
            for at, hyper in enumerate(hypers[some]):
                shape, sites = (
                    model.latent_field.shape(parameters[at][model.theta]),
                    Sites(shift[at, None], precision[at, None, None]),
                )
                if not (found := Approximation.of(model, shape, fixed[at], sites)):
                    yield -np.inf, sites
                    continue
                value = at_zero[at] + half_slopes[at] @ (found.centre[0] - offset[at])
                value += (shape.log_determinant - found.gaussian.factor.log_determinant) / 2
                yield float(value + self.bayesian.log_prior(hyper)), sites

    def _looked_up(self, predictor: FloatArray) -> FloatArray:
        """(3, points, rows), by a parabola through the nearest knots. Past the ends the sites stand still."""
        place = np.clip((predictor - self.middle) / self.steps + _KNOTS // 2, 0, _KNOTS - 1)
        nearest = np.clip(np.rint(place).astype(int), 1, _KNOTS - 2)
        entries, offset = nearest + _KNOTS * np.arange(len(self.steps)), place - nearest
        below, at, above = (self.table.take(entries + step, axis=1) for step in (-1, 0, 1))
        return np.asarray(at + offset / 2 * (above - below + offset * (above + below - 2 * at)))


def _sites(approximation: Approximation, change: FloatArray) -> FloatArray:
    """(rows, 3): the sites that match the cavities' tilted moments, once the predictors have changed."""
    model, normals, old = approximation.model, approximation.row_normals, approximation.standard_sites
    nodes, masses = normal_rule(_NODES)
    centre, sd, z = normals.centre[0], normals.root[0, 0], nodes[:, None]
    predictors = np.repeat((normals.centre + change)[:, None], len(nodes), axis=1)
    predictors[0] += z * sd
    values = model.likelihood.on(model.counts.repeated(len(nodes)))(predictors.reshape(len(change), -1), 0)
    tilted = (
        np.log(masses)[:, None]
        + values.reshape(len(nodes), -1)
        - z * (old.shift[0] - z * old.precision[0, 0] / 2)
    )
    weights = softmax(tilted, axis=0)
    mean = nodes @ weights
    variance = np.maximum(nodes**2 @ weights - mean**2, _LEAST_VARIANCE)
    # In z, the new site is the old one times the tilted normal over the standard one.
    constant = logsumexp(tilted, axis=0) - (np.log(variance) + mean**2 / variance) / 2
    slope, precision = (old.shift[0] + mean / variance) / sd, (old.precision[0, 0] + 1 / variance - 1) / sd**2
    sites = np.column_stack(
        [constant - centre * (slope + precision * centre / 2), slope + precision * centre, precision]
    )
    return np.where(model.frequencies[:, None] > 0, sites, 0.0)
