"""The level that the formula names as the base is the control."""

import numpy as np
import pandas as pd
import pytest
from many.studies import outcomes

import outof
from outof.formula import design_matrix

SAMPLES = pd.DataFrame({"g": np.repeat(["a", "m", "z"], 4), "dose": np.repeat([0.5, 2, 10], 4)})


@pytest.mark.parametrize(
    ("term", "base"),
    [
        ("g", "a"),
        ("C(g, base = 'm')", "m"),
        ("C(g, base = 3)", "z"),
        ("relevel(g, 'm')", "m"),
        ("C(g, contr.treatment(base = 2))", "m"),
        ("C(g, contr.SAS)", "z"),
        ("C(g, contr.sum)", "a"),
        ("C(relevel(g, 'z'), contr.poly)", "z"),
        ("C(relevel(g, 'z'), contr.SAS)", "m"),
        ("0 + C(g, base = 'm')", "m"),
        ("C(dose, base = '2')", 2),
    ],
)
def test_the_base_level_is_the_control(term, base):
    name = "dose" if "dose" in term else "g"
    assert design_matrix(f"~ {term}", SAMPLES)[1].base_levels() == {name: base}
    y, n = outcomes(1, 12, 5)
    result = outof.fit_many(y, n, f"~ {term}", SAMPLES, contrasts="control")
    names = result.contrasts["contrast"].unique()
    assert [name.split(" - ")[1] for name in names] == [str(base)] * 2


def test_the_base_of_two_groups_sets_the_sign():
    y, _ = outcomes(2, 8, 5, effect=1.0)
    plain, turned = (
        outof.abundance(y, formula, samples=SAMPLES[:8]) for formula in ("~ g", "~ C(g, base = 'm')")
    )
    assert set(turned.contrasts["contrast"]) == {"a - m"}
    np.testing.assert_allclose(turned.table["estimate"], -plain.table["estimate"], atol=1e-4)
