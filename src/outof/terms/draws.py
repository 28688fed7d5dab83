"""Simulate what one term adds to some rows' predictor, beyond its fitted effects."""

from functools import partial

import numpy as np
from scipy.linalg import solve_banded

from outof.arrays import BoolArray, FloatArray
from outof.terms.design import RandomDesign
from outof.terms.series import SeriesTerm
from outof.terms.term import RandomTerm


class EffectSampler:
    """Rows of one level share its effects. `fresh` rows get new ones, and others what the fitted leave open.

    At new times that is a new path less its own kriging (Journel and Huijbregts, 1978).
    """

    def __init__(
        self, term: RandomTerm, rows: RandomDesign, theta: FloatArray, fresh: BoolArray, compact: bool = False
    ) -> None:
        """With `compact`, nothing is drawn for a level that no row needs."""
        needed = fresh | (rows.moments is not None)
        self._codes = np.unique(rows.codes * needed, return_inverse=True)[1] if compact else rows.codes
        if rows.moments is None:
            self._effects, self._loadings = rows.effects, term.loadings(rows, theta) * fresh
            self._latent = partial(_with_precision, term.precision_root(theta))
        else:
            assert isinstance(term, SeriesTerm)
            times, self._loadings = term.errors(rows, theta, fresh)
            distinct, which = np.unique(times.ravel(), return_inverse=True)
            self._effects, self._latent = which.reshape(times.shape), partial(term.paths, distinct, theta)

    def draw(self, rng: np.random.Generator, count: int = 1) -> FloatArray:
        """(count, rows)"""
        latent = self._latent(rng, count * (self._codes.max(initial=0) + 1))
        by_draw = latent.reshape(len(latent), count, -1).swapaxes(0, 1)
        return np.asarray((self._loadings * by_draw[:, self._effects, self._codes]).sum(axis=1))


def _with_precision(root: FloatArray, rng: np.random.Generator, count: int) -> FloatArray:
    """(effects, count), from the banded Cholesky factor of their precision."""
    noise = rng.standard_normal((root.shape[1], count))
    return np.asarray(solve_banded((0, len(root) - 1), root, noise)) if len(root) > 1 else noise
