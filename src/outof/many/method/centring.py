"""The typical effect among the outcomes, and the noise that subtracting it adds."""

import numpy as np

from outof.arrays import FloatArray

_CENTRE_STEPS, _SIMULATED_STEPS = 200, 8  # towards a spatial median; the draws need only a rough one
_SETTLED = 1e-7  # a step that is this share of the points' typical distance ends the search
_DRAWS = 300  # they give the inflation to a few percent
_CLEAR_GAP = 3  # standard errors from the centre, past which an effect is taken to be real
_ROUNDING = 1e-8
_TINY = 1e-100


def find_centre(effects: FloatArray, errors: FloatArray) -> FloatArray:
    """The spatial median of effects in an orthogonal basis, which no coding of the levels changes.

    An infinite effect, which has an infinite error, counts for its side but cannot make the centre infinite.
    """
    finite = np.isfinite(errors)
    if not finite.any():
        return np.zeros(effects.shape[1])
    centre = _median(effects[~np.isnan(errors)], _CENTRE_STEPS)
    longest = np.linalg.norm(effects[finite], axis=1).max()
    return centre * min(1.0, longest / (np.linalg.norm(centre) + _TINY))


def median_inflation(gaps: FloatArray, errors: FloatArray, residuals: FloatArray) -> FloatArray:
    """The variance of each effect less the centre, over that of the effect: the centre is an estimate too.

    It is found from fixed normal draws, which correlate as the outcomes' residuals do.
    """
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
    centred = noise - _median(noise[is_typical], _SIMULATED_STEPS)
    factors[known] = np.einsum("odq,odq->o", centred, centred) / np.einsum("odq,odq->o", noise, noise)
    return np.maximum(factors, 1.0)


def _median(points: FloatArray, steps: int) -> FloatArray:
    """Over the first axis, of points whose coordinates are the last. By the iteration of Weiszfeld (1937)."""
    if points.shape[-1] == 1:
        return np.asarray(np.median(points, axis=0))
    centre = points.mean(axis=0)
    for _ in range(steps):
        gaps = points - centre
        distances = np.sqrt(np.einsum("...q,...q->...", gaps, gaps))
        weights = 1 / (distances + _TINY)
        step = np.einsum("o...,o...q->...q", weights, gaps) / weights.sum(axis=0)[..., None]
        centre = centre + step
        if np.abs(step).max() < _SETTLED * distances.mean():
            break
    return np.asarray(centre)
