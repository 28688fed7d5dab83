"""The loops of `row_loops` as matrix products, for the slots that hold the same variable in every row."""

from collections.abc import Iterator
from itertools import groupby, product

import numpy as np

from outof.arrays import FloatArray, IntArray, chunks, consecutive

_CACHED_ENTRIES = 2**16  # rows are taken in pieces that stay in the processor's cache
_FEWEST_ROWS = 512  # of a piece, so that the products of a wide block stay efficient


class DenseBlock:
    """The last slots of a field, whose variables end the latent vector in the same order."""

    def __init__(self, predictors: IntArray, positions: IntArray) -> None:
        """The predictor of each slot, and where the factor stores the entry of each pair of them."""
        self._last, self._positions = slice(-len(predictors), None), positions
        runs = [(predictor, len(list(slots))) for predictor, slots in groupby(predictors.tolist())]
        self._runs = list(zip([run[0] for run in runs], consecutive([run[1] for run in runs]), strict=True))

    def add_effects(self, loadings: FloatArray, latent: FloatArray, out: FloatArray) -> None:
        for predictor, run in self._runs:
            out[predictor] += latent[self._last][run] @ loadings[self._last][run]

    def add_scores(self, loadings: FloatArray, scores: FloatArray, out: FloatArray) -> None:
        for predictor, run in self._runs:
            out[self._last][run] += loadings[self._last][run] @ scores[predictor]

    def assemble(self, loadings: FloatArray, rows: FloatArray, second: IntArray, out: FloatArray) -> None:
        products = np.zeros(self._positions.shape)
        for piece, first, run, other, partners in self._pairs(rows):
            values = loadings[self._last, piece]
            products[run, partners] += values[run] * rows[second[first, other], piece] @ values[partners].T
        out[self._positions] -= products  # an entry that is listed twice is still changed once

    def differentiate_determinant(
        self,
        loadings: FloatArray,
        rows: FloatArray,
        second: IntArray,
        third: IntArray,
        inverse: FloatArray,
        by_predictor: FloatArray,
        by_loading: FloatArray,
    ) -> None:
        block = inverse[self._positions]
        for piece, first, run, other, partners in self._pairs(rows):
            values = loadings[self._last, piece]
            responses = block[run, partners] @ values[partners]
            covariance = np.einsum("sr,sr->r", values[run], responses)
            by_predictor[:, piece] += rows[third[:, first, other], piece] * (covariance / 2)
            responses *= rows[second[first, other], piece]
            by_loading[self._last][run, piece] += responses

    def _pairs(self, rows: FloatArray) -> Iterator[tuple[slice, int, slice, int, slice]]:
        """Each piece of the rows, with each ordered pair of runs of slots after their predictors."""
        pieces = chunks(rows.shape[1], max(_CACHED_ENTRIES // len(self._positions), _FEWEST_ROWS))
        return ((piece, *one, *other) for piece, one, other in product(pieces, self._runs, self._runs))
