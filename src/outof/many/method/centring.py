"""The typical effect among the outcomes, and the noise that subtracting it adds.

The centre is a median of the effects, but a rare outcome's effect is no use to a median. More often than not
it is absent from the smaller group by chance, and its estimate is infinite. What does average zero under the
null hypothesis is its score. So each effect is one scoring step from the centre, and the median is blunted
into a mean as far as an outcome is sparse.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from outof.arrays import FloatArray
from outof.many.method.fits import Hypothesis, OutcomeBatch, first_guess, null_fit
from outof.many.method.moderated import Moderation, Shared, weigh

_MOST_REFITS = 12  # each moves the centre by up to a few logits, or most of the rest of its way
_NEAR = 0.2  # after a move of this share of the smallest standard error, what is left is far less
_CENTRE_STEPS, _SIMULATED_STEPS = 200, 8  # towards a median; the draws need only a rough one
_SETTLED = 1e-7  # a step that is this share of the points' typical distance ends the search
# In standard errors: the bluntness of any outcome, and what it gains with the odds that a count is 0 or n.
_LEAST_BLUNTNESS, _BLUNTNESS = 0.2, 2.0
_MOST_SPARSITY = 0.99  # keeps those odds finite
_DRAWS = 300  # they give the inflation to a few percent
_CLEAR_GAP = 3  # standard errors from the centre, past which an effect is taken to be real
_ROUNDING = 1e-8


class Departures(NamedTuple):
    """Of each outcome from a trial centre, in an orthogonal basis."""

    gaps: FloatArray  # (outcomes, tested coefficients)
    errors: FloatArray  # NaN where the counts cannot show the effect
    bluntness: FloatArray  # within about this distance, an effect pulls the centre as it would a mean
    residuals: FloatArray

    @classmethod
    def of(
        cls, hypothesis: Hypothesis, batch: OutcomeBatch, shared: Shared, centre: FloatArray
    ) -> "Departures":
        held = null_fit(hypothesis, batch, first_guess(hypothesis, batch), centre)
        evidence = weigh(hypothesis, batch, held, shared, Moderation.plain(shared.variances.lines(batch)))
        is_shown = (evidence.informed == hypothesis.n_tested) & ~np.isnan(held.theta)
        errors, regression = np.where(is_shown, evidence.error, np.nan), evidence.regression
        sparsity = np.minimum(batch.sparsity, _MOST_SPARSITY)
        return cls(
            evidence.coefficients[:, hypothesis.n_null :],
            errors,
            errors * (_LEAST_BLUNTNESS + _BLUNTNESS * sparsity / (1 - sparsity)),
            regression.residuals * np.sqrt(regression.weights),
        )


def find_centre(departures: Callable[[FloatArray], Departures], size: int) -> tuple[FloatArray, FloatArray]:
    """The centre, which no coding of the levels changes, and what it multiplies each effect's variance by."""
    centre = np.zeros(size)
    for _ in range(_MOST_REFITS):
        found, move = departures(centre), np.zeros(size)
        if not (known := np.isfinite(found.errors)).any():
            break
        move = _median(found.gaps[known], found.bluntness[known], _CENTRE_STEPS)
        centre = centre + move
        if np.linalg.norm(move) < _NEAR * found.errors[known].min():
            break
    return centre, _inflation(found._replace(gaps=found.gaps - move))


def _inflation(departures: Departures) -> FloatArray:
    """The variance of each effect less the centre, over that of the effect: the centre is an estimate too.

    It is found from fixed normal draws, which correlate as the outcomes' residuals do.
    """
    gaps, errors, bluntness, residuals = departures
    lengths = np.linalg.norm(residuals, axis=1)
    known, factors = np.isfinite(errors) & (lengths > 0), np.ones(len(errors))
    is_typical = np.sqrt((gaps[known] ** 2).mean(axis=1)) <= _CLEAR_GAP * errors[known]
    if is_typical.sum() < 2:
        is_typical[:] = True
    if known.sum() < 2:
        return factors
    # Principal axes, each turned towards its largest outcome, depend on no order of samples or outcomes.
    axes, sizes, _ = np.linalg.svd(residuals[known] / lengths[known, None], full_matrices=False)
    loadings = (axes * sizes * errors[known, None])[:, sizes > _ROUNDING]
    loadings *= np.sign(np.take_along_axis(loadings, np.abs(loadings).argmax(axis=0)[None], 0))
    normals = np.random.default_rng(0).standard_normal((loadings.shape[1], _DRAWS, gaps.shape[1]))
    noise = np.tensordot(loadings, normals, 1)
    centred = noise - _median(noise[is_typical], bluntness[known][is_typical, None], _SIMULATED_STEPS)
    factors[known] = np.einsum("odq,odq->o", centred, centred) / np.einsum("odq,odq->o", noise, noise)
    return np.maximum(factors, 1.0)


def _median(points: FloatArray, bluntness: FloatArray, steps: int) -> FloatArray:
    """What minimises the sum of √(distance² + bluntness²), by the iteration of Weiszfeld (1937).

    The points lie along the first axis, and their coordinates along the last.
    """
    centre = np.zeros(points.shape[1:])
    for _ in range(steps):
        gaps = points - centre
        distances = np.sqrt(np.einsum("...q,...q->...", gaps, gaps) + bluntness**2)
        weights = 1 / distances
        step = np.einsum("o...,o...q->...q", weights, gaps) / weights.sum(axis=0)[..., None]
        centre = centre + step
        if np.abs(step).max() < _SETTLED * distances.mean():
            break
    return centre
