"""Syntax errors, limits, and arbitrary text: only an OutofError comes out."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from outof import OutofError
from outof.formula import build_design, design_matrix, parse_formula
from outof.formula.evaluation.expressions import _FUNCTIONS

DATA = pd.DataFrame(
    {
        "y": [1, 0, 3, 4, 2, 5],
        "n": [4, 5, 6, 8, 3, 7],
        "x": [0.0, -1.0, 2.0, 3.5, np.nan, 1e200],
        "g": list("abcabc"),
        "h": pd.Categorical(list("uvuvuv")),
        "ok": [True, False] * 3,
        "day": pd.date_range("2020-01-01", periods=6),
    }
)
QUICK = settings(derandomize=True, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x +", "character 8: it ends too soon"),
        ("y ~ log(x + g", r"character 8: this \( is never closed"),
        ("y ~ x)", r"character 6: '\)' is out of place"),
        ("y ~ body mass", "missing before 'mass'.*backticks"),
        ("y ~ d$x", r"'\$' has no meaning"),
        ("y ~ `x", "never closed"),
        ("y + x", "has no ~"),
        ("y ~ x + 1 | g", "in parentheses"),
        ("y ~ 2 * x", r"inside I\(\)"),
        ("y ~ x^0.5", r"write I\(x\^0.5\)"),
        ("y ~ x * (1 | g)", "cannot be part of an interaction"),
        ("y ~ (0 | g)", "no effects"),
        ("y ~ toep(x | g)", "not available"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ ns(n, dof = 3)", "takes x, df, knots"),
        ("y ~ poly(n, 6)", "more than 6 distinct values"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nested more than 50"),
        ("y ~ " + ":".join("x" * 500), "nested more than 50"),
        ("y ~ " + "x + " * 6000 + "x", "limit is 20,000"),
        ("y ~ (" + " + ".join(f"v{k}" for k in range(30)) + ")^20", "limit of 2,000"),
    ],
    ids=lambda value: value[:30],
)
def test_the_message_says_what_is_wrong(formula, words):
    with pytest.raises(OutofError, match=words):
        build_design({"cond": formula}, DATA, trials="n")


def test_a_long_sum_is_not_deep():
    assert len(parse_formula("y ~ " + " + ".join(f"v{k}" for k in range(2000))).fixed.terms) == 2000


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("id", r"id has 20,000 levels.*\(1 \| id\)"),
        ("a:b:c", "a:b:c alone has 216,000 columns"),
        ("(a | b)", "60 effects for each level"),
        ("diag(id | a)", "20,000 effects"),
    ],
)
def test_limits_come_before_allocation(right, words):
    data = dict(zip("abc", np.random.default_rng(0).integers(60, size=(3, 20_000)), strict=True))
    data = {name: pd.Categorical(values) for name, values in data.items()}
    data["id"] = [f"s{k}" for k in range(20_000)]
    parse_formula(f"~ {right}")
    tracemalloc.start()
    try:
        with pytest.raises(OutofError, match=words):
            design_matrix(f"~ {right}", data)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_matrix_past_four_gigabytes_is_refused():
    with pytest.raises(OutofError, match=r"needs 4\.6 GB"):
        design_matrix("~ factor(k)", {"k": np.arange(300_000) % 1900})


def attempt(formula, **options):
    with suppress(OutofError):
        built = build_design({"cond": formula}, DATA, **options)
        assert np.isfinite(built.parts["cond"].matrix).all()
        again = built.recipe.parts(built.frame)["cond"]
        np.testing.assert_allclose(again.matrix, built.parts["cond"].matrix)
        built.recipe.parts(DATA.iloc[4:5])
        built.sum_coded()


ATOMS = [*DATA, ".", "0", "1", "2", "0.5", "1e999", "TRUE", '"a"', "c(1, 3)", "c()", "pi"]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "|", "||", "==", "<", "&", "%%"]
CALLS = [*(name for name in _FUNCTIONS if name[0].isalpha()), "", "-", "!", "offset", "cs", "ar1", "cbind"]
KEYWORDS = ["", "", "", "", "df = ", "knots = ", "levels = ", "labels = ", "base = ", "raw = "]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds(
            lambda name, first, rest: f"{name}({', '.join([first, *map(''.join, rest)])})",
            st.sampled_from(CALLS),
            inner,
            st.lists(st.tuples(st.sampled_from(KEYWORDS), inner), max_size=2),
        )
    ),
    max_leaves=5,
)


@QUICK
@given(st.text() | st.lists(st.sampled_from([*ATOMS, *OPERATORS, *"~(),=` "])).map("".join))
def test_arbitrary_text(text):
    attempt(text)
    attempt(f"y ~ {text}", trials="n")


@QUICK
@given(EXPRESSIONS)
@example("(0 == 0) * x")
def test_arbitrary_expressions(expression):
    attempt(f"y ~ {expression}", trials="n")
    attempt(f"y ~ I({expression})", bounded=False)
    attempt(f"{expression} ~ 1", trials="n")
