"""Whether the curvature at the random effects' mode describes their integrand.

Where it does not (between the CMB's kinks at large ν, or where zeros flatten the top), the Laplace
approximation can be far above the integral, and has peaks that the likelihood lacks.
"""

import numpy as np

from outof.engine.model import Model
from outof.engine.objective import Point

_DRAWS = 8  # antithetic pairs; a gross error shows in a few
_USUAL_FALL, _USUAL_FALL_A_VARIABLE = 2, 0.5  # allowed for the noise of so few draws, and for mild skew
_LARGEST_BOUND = 5.0  # the bound is very loose once it is large


def overstatement(model: Model, point: Point) -> float:
    """How much more the joint density falls around the mode than its quadratic does, past what is usual.

    By Jensen's inequality the mean extra fall bounds the amount by which Laplace exceeds the integral.
    """
    if point.is_by_rule or not (model.field and (mode := point.mode)):
        return 0.0
    field, rows = model.field, model.likelihood.on(model.counts)
    noise = np.random.default_rng(0).normal(size=(_DRAWS, field.size))
    steps = mode.factor.colour(noise)
    prior_slope, fall = field.times_prior(mode.shape.prior, mode.mean), 0.0
    for step in (*steps, *-steps):
        moved = rows(field.add_effects(mode.shape.loadings, step, point.predictors.copy()), 0)
        fall += (point.rows[0] - moved[0]).sum() + step @ (
            prior_slope + field.times_prior(mode.shape.prior, step) / 2
        )
    extra = (fall - (noise**2).sum()) / (2 * _DRAWS)
    return float(np.clip(extra - _USUAL_FALL - _USUAL_FALL_A_VARIABLE * field.size, 0.0, _LARGEST_BOUND))
