"""The latent field's index arrays."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from outof.engine.model import build_model
from outof.options import Options


def model_of(terms, data):
    options = Options(f"y ~ {terms}", "binomial")
    return options.design(data), options.likelihood()


@pytest.mark.parametrize("others", ["", " + (1 | h)"])
def test_a_dense_term_takes_memory_of_the_order_of_its_matrix(others):
    rng, rows = np.random.default_rng(0), 20_000
    data = pd.DataFrame(rng.normal(size=(rows, 100))).add_prefix("x")
    term = f"(0 + {' + '.join(data.columns)} || g){others}"
    data = data.assign(y=rng.integers(0, 2, rows), g=np.arange(rows) % 2, h=np.arange(rows) % 51)
    design, likelihood = model_of(term, data)
    build_model(*model_of("(x0 | g) + (1 | h)", data))  # loads the kernels
    tracemalloc.start()
    build_model(design, likelihood)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * design.parts["cond"].random[0].values.nbytes


@pytest.mark.parametrize(
    "terms", ["(x | g) + (x + z || h)", "(1 | g) + (x + z | h) + ar1(t + 0 | g)", "(x | g/h)"]
)
@pytest.mark.parametrize("levels", [(4, 30), (60, 25), (700, 600)])
def test_each_pair_of_slots_finds_its_entry(terms, levels):
    rng, rows = np.random.default_rng(0), 1500
    data = {name: rng.integers(0, count, rows) for name, count in zip("ghty", (*levels, 3, 2), strict=True)}
    data |= {name: rng.normal(size=rows) for name in "xz"}
    field = build_model(*model_of("x + " + terms, data))[0].integrating((0,)).field
    for slot, other in np.ndindex(field.pairs.shape[:2]):
        array, shift = field.pairs[slot, other]
        assert (
            field.positions[array] + shift
            == field.pattern.positions(field.columns[slot], field.columns[other])
        ).all()
