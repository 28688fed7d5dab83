"""Which rows are separated, against a search over every direction that can matter."""

from itertools import product

import numpy as np
import pytest

from outof.basis import orthogonalise
from outof.engine.boundaries.separation import find_separation


@pytest.mark.parametrize("width", [1, 2, 3])
def test_finds_exactly_the_rows_that_some_direction_sends_away(width):
    # With entries of at most 1, every ray of the cone is a cross product, with entries of at most 2.
    directions = np.array([direction for direction in product(range(-2, 3), repeat=width) if any(direction)])
    rng, outcomes = np.random.default_rng(width), set()
    for _ in range(100):
        matrix = rng.integers(-1, 2, (rng.integers(width, 9), width)).astype(float)
        basis = orthogonalise(matrix)
        if not basis.kept.all():
            continue
        sides = rng.choice([-1, 0, 1], len(matrix), p=[0.45, 0.1, 0.45])
        silent = (sides == 0) & (rng.random(len(matrix)) < 0.5)
        moves = directions @ matrix.T
        allowed = moves[np.where(sides == 0, (moves == 0) | silent, moves * sides >= 0).all(axis=1)]

        limit = find_separation((matrix @ basis.transform).T, sides, silent)

        assert bool(limit.null.shape[1]) == bool(len(allowed))
        np.testing.assert_array_equal(limit.sides, sides * (allowed != 0).any(axis=0))
        outcomes.add(bool(len(allowed)))
    assert outcomes == {False, True}


def test_finds_separation_beside_rows_that_balance_exactly():
    # Repeated rows with both outcomes make the linear program degenerate.
    digits = [
        "101001101111111101010001000",
        "101001010100110111101110111",
        "100001101001000110000000010",
        "000000010100110000001101000",
    ]
    *covariates, successes = np.array([list(column) for column in digits], int)
    matrix = np.column_stack([np.ones(len(successes)), *covariates])
    columns = (matrix @ orthogonalise(matrix).transform).T

    limit = find_separation(columns, 2 * successes - 1, np.zeros(len(successes), bool))

    np.testing.assert_array_equal(limit.sides, -covariates[-1])
