"""A term is removed by what it means, however it was spelt."""

import numpy as np
import pytest
from simulated import RESPONSE, herds

import outof
from outof.formula import parse_formula, update_formula
from outof.formula.factors import Contrast


@pytest.mark.parametrize(
    ("old", "removed", "left"),
    [
        ("x + (1 | g/t)", "(1 | g:t)", "x + (1 | g)"),
        ("(1 | g/t)", "(1 | t:g)", "(1 | g)"),
        ("(1 | g/t)", "(1 | t %in% g)", "(1 | g)"),
        ("(1 | g/t)", "(1 | g)", "(1 | g:t)"),
        ("(1 | a/b/c)", "(1 | c:b:a)", "(1 | a/b)"),
        ("(1 | g) + (1 | g:t) + (1 | h)", "(1 | g/t)", "(1 | h)"),
        ("(1 | g) + (1 | h)", "((1 | g) + (1 | h))", "1"),
        ("(1 | g) + (1 | g/t)", "(1 | g)", "(1 | g:t)"),
        ("(x + z | g)", "us(1 + z + x | `g`)", "1"),
        ("(x - 1 | g)", "(0 + x | g)", "1"),
        ("(x || g/t)", "diag(1 + x | t:g)", "(x || g)"),
        ("(x || g)", "(0 + x | g)", "(1 || g)"),
        ("(x + z || g)", "(1 | g)", "(0 + x + z || g)"),
        ("(1 | g) + (0 + x | g)", "(x || g)", "1"),
        ("(x | g) + (1 | g)", "(1 | g)", "(x | g)"),
        ("ar1(t + 0 | a/b)", "ar1(0 + t | b:a)", "ar1(t + 0 | a)"),
        ("ar1(t) + ar1(s)", "ar1(t)", "ar1(s)"),
        ("(1 | g)", "(1 | h)", "(1 | g)"),
        ("a/b", "b:a", "a"),
        ("a/b/c", "c %in% (a + b)", "a/b"),
        ("a + offset(log(t))", "offset(log( t ))", "a"),
    ],
)
def test_removal(old, removed, left):
    assert update_formula(f"y ~ {old}", f". ~ . - {removed}") == str(parse_formula(f"y ~ {left}"))


@pytest.mark.parametrize("removed", ["(1 | g)", "(0 + x | g)", "(x || g)", "cs(x | g)"])
def test_part_of_a_correlated_term_is_not_kept_in_silence(removed):
    with pytest.raises(outof.OutofError, match=r"to remove; it has \(x \| g\)"):
        update_formula("y ~ (x | g)", f". ~ . - {removed}")


def test_each_term_of_a_formula_can_be_removed_as_it_prints():
    rng = np.random.default_rng(1)
    patterns = ["(1 | {}/{})", "(x || {}/{})", "(0 + z | {}*{})", "cs(w | {}:{})", "ar1(t + 0 | {}/{})"]
    for _ in range(30):
        groups = rng.permutation(list("abcdef")).reshape(3, 2)
        text = "y ~ " + " + ".join(rng.choice(patterns).format(*pair) for pair in groups)
        terms = parse_formula(text).random
        for term in terms:
            left = parse_formula(update_formula(text, f". ~ . - {term}")).random
            assert [kept.meaning for kept in left] == [kept.meaning for kept in terms if kept != term]


def test_a_fit_loses_the_inner_grouping():
    data = herds()
    smaller = outof.fit(RESPONSE + "x + (1 | id/arm)", data, "binomial").update(". ~ . - (1 | id:arm)")
    assert smaller.loglik == pytest.approx(outof.fit(RESPONSE + "x + (1 | id)", data, "binomial").loglik)


def test_a_fit_loses_a_term_that_a_dot_made():
    fit = outof.fit(RESPONSE + ".", herds()[["y", "n", "x", "site"]], "binomial")
    assert list(fit.update(". ~ . - x").fixef().index) == ["(Intercept)", "site"]
    named = outof.fit(RESPONSE + "x + site", herds(), "binomial")
    np.testing.assert_allclose(fit.drop1()["p_value"], named.drop1()["p_value"])


@pytest.mark.parametrize("size", [2, 3, 7, 20])
def test_polynomial_contrasts_are_orthonormal(size):
    matrix, _ = Contrast("poly").coding("g", list(map(str, range(size))))
    with_constant = np.column_stack([np.full(size, size**-0.5), matrix])
    np.testing.assert_allclose(with_constant.T @ with_constant, np.eye(size), atol=1e-10)
    assert (matrix[-1] > 0).all()
