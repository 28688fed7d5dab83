"""Custom contrasts, effects by another column, and tests against one half."""

import json

import numpy as np
import pandas as pd
import pytest
from many.studies import census, outcomes
from scipy.special import logit

import outof
from outof.cli import main
from outof.formula import design_matrix
from outof.many.question import Question, read_test

SAMPLES = pd.DataFrame(
    {
        "g": list("aabbcc" * 6),
        "arm": list("pq" * 18),
        "visit": np.repeat(["v1", "v2", "v3"], 12),
        "day": np.random.default_rng(0).uniform(2000, 2010, 36),
        "week": np.repeat([0, 1, 4], 12),
    }
)
Y, N = outcomes(1, 36, 40, shifts=((SAMPLES["arm"] == "q") * SAMPLES["week"] / 4).to_numpy()[:, None])


def fit(formula, **arguments):
    return outof.fit_many(Y, N, formula, SAMPLES, **arguments)


def least_squares(formula, test, contrasts="pairs", by=None, rows=slice(None)):
    """The contrasts of a linear model, in which they are exact."""
    part, recipe = design_matrix(formula, SAMPLES[rows])
    tested = read_test(Question(test, contrasts, by), part, recipe, SAMPLES[rows])
    coefficients = np.linalg.lstsq(part.matrix, Y[rows, 0], rcond=1e-14)[0]
    return {name: row @ coefficients for name, row in tested.contrasts.items()}


@pytest.mark.parametrize("term", ["g", "C(g, base = 'b')", "C(g, contr.sum)", "0 + g"])
def test_a_list_of_weights_follows_the_levels_whatever_the_coding(term):
    means = pd.Series(Y[:, 0]).groupby(SAMPLES["g"]).mean()
    weights = {"trend": [-1, 0, 1], "rest": {"a": -1, "b": 1 / 3, "c": 2 / 3}, "alone": {"b": 1}}
    expected = {"trend": means @ [-1, 0, 1], "rest": means @ [-1, 1 / 3, 2 / 3], "alone": means["b"]}
    assert least_squares(f"~ {term}", "g", weights) == pytest.approx(expected)
    for series in (pd.Series({"c": 1, "a": -1, "b": 0}), pd.Series([-1, 0, 1])):
        for given in (series, {"contrast 1": series}):
            assert least_squares(f"~ {term}", "g", given) == pytest.approx({"contrast 1": expected["trend"]})


def test_the_cells_of_an_interaction_are_in_the_order_of_marginal_means():
    cells = (
        outof.fit("y ~ g * arm", SAMPLES.assign(y=Y[:, 0]), "binomial", trials=100).emmeans("g * arm").table()
    )
    means = pd.Series(Y[:, 0]).groupby([SAMPLES["g"], SAMPLES["arm"]]).mean()
    ordered, weights = means[list(zip(cells["g"], cells["arm"], strict=True))], [3, -1, 0, 1, 2, -5]
    found = least_squares("~ g * arm", "g:arm", {"list": weights, "named": {"c:q": 1, "a:p": -1}})
    assert found == pytest.approx({"list": ordered @ weights, "named": means["c", "q"] - means["a", "p"]})


@pytest.mark.parametrize(
    ("inner", "test"),
    [("g", "g"), ("day", "day"), ("g * arm", "g:arm"), ("arm * day", "arm:day"), ("1", "(Intercept)")],
)
def test_the_effect_by_a_factor_is_that_of_each_level_alone(inner, test):
    found = least_squares("~ visit" if inner == "1" else f"~ {inner} * visit", test, by="visit")
    expected = {
        f"{name} | visit = {visit}": value
        for visit in ("v1", "v2", "v3")
        for name, value in least_squares(
            f"~ {inner}", test, rows=(SAMPLES["visit"] == visit).to_numpy()
        ).items()
    }
    assert found == pytest.approx(expected, rel=1e-6)


def test_custom_contrasts_are_rows_beside_the_usual_test():
    plain, custom = fit("~ g"), fit("~ g", contrasts={"c over a": np.array([-1, 0, 1])})
    pd.testing.assert_frame_equal(custom.table, plain.table)
    same = plain.contrasts.query("contrast == 'c - a'")
    assert set(custom.contrasts["contrast"]) == {"c over a"}
    np.testing.assert_allclose(custom.contrasts[["estimate", "p_value"]], same[["estimate", "p_value"]])


@pytest.mark.parametrize(("by", "levels"), [("visit", ["v1", "v2", "v3"]), ("week", [0, 1, 4])])
def test_by_gives_a_column_and_finds_the_effect_at_each_level(by, levels):
    result = fit(f"~ arm * {by}", test="arm", by=by)
    assert list(result.contrasts.columns[:3]) == ["contrast", by, "estimate"]
    assert set(result.contrasts["contrast"]) == {"q - p"}
    means = result.contrasts.groupby(by)["estimate"].mean()
    assert means.to_dict() == pytest.approx(dict(zip(levels, [0, 0.25, 1], strict=True)), abs=0.15)
    pd.testing.assert_frame_equal(result.table, fit(f"~ arm * {by}", test="arm").table)
    assert f"q - p | {by} = {levels[2]}" in result.summary()


@pytest.mark.parametrize("by", [None, "arm"])
def test_abundance_centres_each_custom_contrast(by):
    counts, _ = census(1, "a" * 36)
    arguments = {"test": "g", "by": by, "contrasts": {"one": [-1, 1, 0], "two": [-2, 1, 1]}}
    table = outof.abundance(
        counts, "~ g * arm", samples=SAMPLES.set_axis(counts.index), **arguments
    ).contrasts
    shifts = (table["estimate"] - table["centred_estimate"]).to_numpy().reshape(8, -1)
    assert shifts.shape[1] == (4 if by else 2)
    np.testing.assert_allclose(shifts, shifts[[0] * 8], atol=1e-9)


@pytest.mark.parametrize(("formula", "null"), [("~ 1", 0.5), ("~ 1 + offset(expected)", 0.25)])
def test_the_intercept_is_tested_against_one_half_or_the_offset(formula, null):
    truth = np.where(np.arange(100) < 10, 0.8, null)
    y = np.random.default_rng(0).binomial(60, truth, (8, 100))
    result = outof.fit_many(y, 60, formula, {"expected": [logit(null)] * 8}, test="(Intercept)")
    table = result.table
    assert (table["q_value"][:10] < 0.01).all()
    assert (table["p_value"][10:] < 0.05).mean() < 0.12
    np.testing.assert_allclose(table["proportion[all]"], y.mean(axis=0) / 60, atol=0.01)
    assert table["estimate"][:10].mean() == pytest.approx(logit(0.8) - logit(null), abs=0.1)
    assert f"against {'one half' if null == 0.5 else 'the offset'}" in result.summary()
    assert result.overall["p_value"].iloc[0] == table["q_value"].min()


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("~ g", {"contrasts": {"w": [1, -1]}}, "needs 3 finite weights.*a, b, c"),
        ("~ g", {"contrasts": {"w": {"a": 1, "d": -1}}}, "no level 'd'"),
        ("~ g", {"contrasts": None}, "weights by level"),
        ("~ g", {"contrasts": "all"}, "not known"),
        ("~ day", {"contrasts": {"w": [1, -1]}}, "levels of a factor"),
        ("~ g + visit", {"test": "g", "by": "visit"}, r"~ g \* visit"),
        ("~ g * visit", {"test": "g:visit", "by": "visit"}, "part of the tested term"),
        ("~ g * visit", {"test": "g", "by": ["visit"]}, "one column, not a list"),
        ("~ g * visit", {"test": "g", "by": "visit", "contrasts": "none"}, "Drop one"),
        ("~ g * day", {"test": "g", "by": "day"}, "36 values"),
        ("~ g * day", {"test": "day"}, "by='g'"),
        ("~ day * (g + arm)", {"test": "day", "by": "g"}, "day:arm"),
        ("~ 0 + g", {"test": "(Intercept)"}, "not one term"),
    ],
)
def test_refusals(formula, arguments, message):
    with pytest.raises(outof.OutofError, match=message):
        fit(formula, **arguments)


def test_the_command_line_asks_the_same(tmp_path, capsys):
    path = tmp_path / "sites.csv"
    SAMPLES[["g", "arm"]].assign(n=100).join(pd.DataFrame(Y[:, :5]).add_prefix("site")).to_csv(
        path, index=False
    )
    command = [
        "many",
        str(path),
        "~ g * arm",
        "--trials",
        "n",
        "--test",
        "g",
        "--by",
        "arm",
        "--format",
        "json",
    ]
    assert main([*command, "--contrasts", "rest=-1,1/2,1/2", "--contrasts", "last=c:1, b:-1"]) == 0
    printed = json.loads(capsys.readouterr().out)
    weights = {"rest": [-1, 0.5, 0.5], "last": {"c": 1, "b": -1}}
    result = outof.fit_many(Y[:, :5], 100, "~ g * arm", SAMPLES, test="g", by="arm", contrasts=weights)
    found = pd.DataFrame(printed["contrasts"])
    assert (
        found[["contrast", "arm"]].to_numpy().tolist()
        == result.contrasts[["contrast", "arm"]].to_numpy().tolist()
    )
    np.testing.assert_allclose(found["p_value"], result.contrasts["p_value"])
    assert printed["overall"][0]["p_value"] == pytest.approx(result.overall["p_value"].iloc[0])
    for wrong in ("rest=", "rest=1,x,2", "rest=a:1,2", "rest=a:1,a:-1", "rest=1/0,1,1"):
        assert main([*command, "--contrasts", wrong]) == 2
        assert "NAME=WEIGHTS" in capsys.readouterr().err
