"""Moving rows through a small buffer, so that a loop over them is known not to overlap and can be vectorised.

A block holds, each in a stretch of BLOCK numbers: successes, trials, constants, the coordinates, and from
RESULTS on the packed derivatives.
"""

import numpy as np

from outof.arrays import FloatArray
from outof.compiled import inlined

BLOCK = 136  # not a power of two, whose stretches would contend for the cache
_DATA_LINES, _MOST_COORDINATES, _MOST_DERIVATIVES = 3, 2, 10  # ten: of two coordinates, to third order
RESULTS = (_DATA_LINES + _MOST_COORDINATES) * BLOCK


@inlined
def new_block() -> FloatArray:
    return np.empty(RESULTS + _MOST_DERIVATIVES * BLOCK)


@inlined
def load(block: FloatArray, data: FloatArray, coordinates: FloatArray, first: int, size: int) -> None:
    for line in range(_DATA_LINES):
        for row in range(size):
            block[line * BLOCK + row] = data[line, np.uint64(first + row)]
    for line in range(min(len(coordinates), _MOST_COORDINATES)):
        for row in range(size):
            block[(_DATA_LINES + line) * BLOCK + row] = coordinates[line, np.uint64(first + row)]


@inlined
def put(block: FloatArray, row: int, line: int, first: float, second: float) -> None:
    """Two derivatives. A loop over a row's derivatives would stop the loop over rows from vectorising."""
    block[RESULTS + line * BLOCK + row] = first
    block[RESULTS + (line + 1) * BLOCK + row] = second


@inlined
def unload(block: FloatArray, out: FloatArray, first: int, size: int) -> None:
    """Write as many of the derivatives as `out` has room for."""
    for line in range(len(out)):
        for row in range(size):
            out[line, np.uint64(first + row)] = block[np.uint64(RESULTS + line * BLOCK + row)]
