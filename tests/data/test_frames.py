"""Every kind of table gives the same design."""

import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from outof import OutofError, datasets
from outof.formula import as_frame, build_design

COLUMNS = {
    "y": [1, None, 3, 4, 2, 5, 1],
    "n": [4, 5, 6, 8, 3, 7, 2],
    "x": [0.5, 1.0, 2.0, 3.5, 4.0, 6.0, 1.5],
    "g": ["b", "a", None, "a", "b", "c", "c"],
    "ok": [True, False, True, None, False, True, False],
    "id": [2**60 + 1, 2**60, None, 2**60, 2**60, 2**60 + 2, 2**60],
}
FORMULAS = {"cond": "cbind(y, n - y) ~ g * x + ok + (1 | id)"}
MAKERS = {
    "nullable": lambda columns: pd.DataFrame({name: pd.array(values) for name, values in columns.items()}),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "pyarrow": pa.table,
    "dict": dict,
}


@pytest.mark.parametrize("kind", MAKERS)
def test_the_same_design(kind):
    want = build_design(FORMULAS, pd.DataFrame(COLUMNS, dtype=object))
    got = build_design(FORMULAS, MAKERS[kind](COLUMNS))
    assert got.used.tolist() == [True, False, False, False, True, True, True]
    assert got.parts["cond"].names == want.parts["cond"].names
    assert_array_equal(got.parts["cond"].matrix, want.parts["cond"].matrix)
    assert_array_equal(got.counts.successes, want.counts.successes)
    assert got.parts["cond"].random[0].codes.tolist() == [1, 0, 2, 0]


def test_polars_needs_no_pyarrow_and_an_enum_keeps_its_order():
    script = """
import sys
sys.modules["pyarrow"] = None
import polars as pl
from outof.formula import design_matrix
schema = {"g": pl.Enum(["lo", "hi"]), "h": pl.Categorical}
data = pl.DataFrame({"g": ["lo", "hi"], "h": ["v", "u"]}, schema=schema)
assert design_matrix("~ g + h", data)[0].names == ("(Intercept)", "g[hi]", "h[v]")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("data", "words"),
    [("counts.csv", "read_table"), ([1, 2], "not list"), ({"y": [1], "n": [2, 3]}, "'y' has 1.*'n' has 2")],
)
def test_what_is_no_table(data, words):
    with pytest.raises(OutofError, match=words):
        as_frame(data)


def test_bundled_tables():
    rows = {name: len(datasets.load(name)) for name in datasets.names()}
    assert (len(rows), rows["cbpp"], rows["snails"]) == (11, 56, 96)
    simulated = {name for name in rows if datasets.describe(name).startswith("Simulated")}
    assert simulated == {"cell_counts", "coral_like", "donors", "three_groups", "tutorial"}
    assert_array_equal(datasets.load("coral_like.xlsx")["total"], datasets.load("coral_like")["n"])
    with pytest.raises(OutofError, match="Did you mean 'snails'"):
        datasets.load("snail")
