"""Columns, names, terms and predictions against R's model.matrix (see model_matrices.R)."""

import json
from pathlib import Path

import numpy as np
import pytest

from outof.formula import design_matrix

TABLES, *CASES = json.loads(Path(__file__).with_name("model_matrices.json").read_text())
TOLERANCE = {"rtol": 1e-9, "atol": 1e-10}  # the file has 11 digits


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])
def test_matrix_is_rs(case):
    part, recipe = design_matrix("~ " + case["formula"], TABLES["fitted"])
    np.testing.assert_allclose(part.matrix, case["matrix"], **TOLERANCE)
    assert [term.label for term in part.terms] == case["terms"]
    for number, term in enumerate(part.terms, start=1):
        assert list(term.columns) == [k for k, owner in enumerate(case["assign"]) if owner == number]
    unbracketed = str.maketrans("", "", "[]")
    assert [n.translate(unbracketed) for n in part.names] == [n.translate(unbracketed) for n in case["names"]]
    if "new" in case:
        np.testing.assert_allclose(recipe.parts(TABLES["new"])["cond"].matrix, case["new"], **TOLERANCE)
