"""Walks and constraints against dense linear algebra."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space

from outof.formula import design_matrix
from outof.options import Options
from outof.posterior.bayesian_model import Conventions, build_bayesian_model
from outof.terms import random_term


def walk_at(times, order):
    (rows,) = design_matrix(f"~ rw{order}(t)", {"t": times})[0].random
    return random_term(rows, "cond", "t")


def dense(walk):
    matrix = np.zeros((walk.width, walk.width))
    matrix[walk.entries] = matrix[walk.entries[::-1]] = walk.precision(np.ones(1)).values
    return matrix


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from([1, 2]), st.lists(st.floats(0.3, 4), min_size=3, max_size=12))
def test_a_scaled_walk_has_typical_variance_one_and_the_right_determinant(order, gaps):
    walk = walk_at(np.cumsum(gaps), order)
    eigenvalues, axes = np.linalg.eigh(dense(walk))
    assert dense(walk) @ walk.null_space == pytest.approx(0, abs=1e-9 * eigenvalues[-1])
    assert np.log((axes[:, order:] ** 2 / eigenvalues[order:]).sum(axis=1)).mean() == pytest.approx(
        0, abs=1e-7
    )
    flat = (order - 1) * np.log(2 * np.pi)
    assert walk.precision(np.ones(1)).log_determinant == pytest.approx(
        np.log(eigenvalues[order:]).sum() + flat
    )


@pytest.mark.parametrize("order", [1, 2])
def test_even_steps_give_plain_differences(order):
    differences = np.diff(np.eye(7), order, axis=0)
    assert dense(replace(walk_at(np.arange(7.0), order), scaled=False)) == pytest.approx(
        differences.T @ differences
    )


def test_a_constrained_factor_is_the_inverse_on_the_constraints():
    data = pd.DataFrame(
        {"t": np.tile(np.arange(6), 2), "g": np.repeat(["a", "b"], 6), "y": np.arange(12) % 5}
    )
    options = Options("y ~ rw2(t + 0 | g)", "binomial", 6)
    field = build_bayesian_model(options.design(data), options.likelihood(), None, Conventions()).field
    shape, unit = field.shape(np.array([0.7])), np.eye(field.size)
    factor = field.factorise(shape, -np.ones((1, 12)), np.zeros((1, 1), np.int64))

    design = np.array([field.add_effects(shape.loadings, row, np.zeros((1, 12)))[0] for row in unit])
    curvature = design @ design.T + [field.times_prior(shape.prior, row) for row in unit]
    free = null_space(unit[next(iter(field.index.values()))].sum(axis=1))
    inverse = free @ np.linalg.inv(free.T @ curvature @ free) @ free.T
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(free.T @ curvature @ free)[1])
    assert factor.inverse_entries(*np.indices(inverse.shape)) == pytest.approx(inverse, abs=1e-9)
    assert factor.colour(unit).T @ factor.colour(unit) == pytest.approx(inverse, abs=1e-7)
