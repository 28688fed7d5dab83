"""Simulate new random effects of one term, and what they add to some rows' predictor."""

import numpy as np
from scipy.linalg import solve_banded

from outof.arrays import BoolArray, FloatArray
from outof.terms.design import RandomDesign
from outof.terms.term import RandomTerm


class EffectSampler:
    """Rows of one level share its effects. Rows that are not `drawn` get zero."""

    def __init__(self, term: RandomTerm, rows: RandomDesign, theta: FloatArray, drawn: BoolArray) -> None:
        self._codes, self._effects = rows.codes, rows.effects
        self._loadings, self._root = term.loadings(rows, theta) * drawn, term.precision_root(theta)

    def draw(self, rng: np.random.Generator, count: int = 1) -> FloatArray:
        """(count, rows)"""
        bands, width = len(self._root) - 1, self._root.shape[1]
        latent = rng.standard_normal((width, count * (self._codes.max(initial=0) + 1)))
        if bands:
            latent = solve_banded((0, bands), self._root, latent)
        by_draw = latent.reshape(width, count, -1).swapaxes(0, 1)
        return np.asarray((self._loadings * by_draw[:, self._effects, self._codes]).sum(axis=1))
