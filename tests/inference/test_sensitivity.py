"""One effect under six methods, against the classical tests that some of them reduce to."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import outof
from outof.inference.reference.sandwich import robust_variance

FORMULA = "cbind(y, n - y) ~ g"
DATA = pd.DataFrame(
    {"g": list("aaabbbbb"), "y": [3, 40, 9, 30, 12, 55, 9, 0], "n": [50, 300, 40, 90, 60, 99, 70, 9]}
)


@pytest.fixture(scope="module")
def table():
    return outof.sensitivity(FORMULA, DATA, "g")


def test_the_families_are_those_of_fit(table):
    for family in table.index[:4]:
        expected = outof.fit(FORMULA, DATA, family).fixef().loc["g[b]"]
        assert_allclose(table.loc[family, expected.index].astype(float), expected)


def test_donor_level_is_the_delta_method_on_each_group(table):
    groups = (DATA["y"] / DATA["n"]).groupby(DATA["g"])
    mean = groups.mean()
    assert table.loc["donor-level", "estimate"] == pytest.approx(special.logit(mean).diff()["b"])
    assert table.loc["donor-level", "se"] == pytest.approx(np.hypot(*(groups.sem() / (mean * (1 - mean)))))


def test_arcsine_is_a_t_test(table):
    angles = np.arcsin(np.sqrt(DATA["y"] / DATA["n"]))
    test = stats.ttest_ind(angles[3:], angles[:3])
    assert_allclose(table.loc["arcsine", ["statistic", "p_value"]].astype(float), test)
    assert table["scale"].tolist() == [*["logit"] * 5, "arcsine"]


def test_splitting_a_donor_into_rows_adds_no_evidence(table):
    rows = pd.concat([DATA.assign(id=range(8))] * 3, ignore_index=True)
    split = outof.sensitivity(FORMULA + " + (1 | id)", rows, "g[b]")
    columns = ["estimate", "se", "df", "p_value"]
    assert_allclose(split.loc[["donor-level"], columns], table.loc[["donor-level"], columns], 1e-6)
    assert split.loc["quasibinomial", "flags"] == "not fitted"


def test_frequency_weights_equal_repeated_rows():
    data = DATA.assign(w=[1, 2, 3, 1, 1, 2, 4, 1])
    weighted = outof.sensitivity(FORMULA, data, "g", weights="w")
    repeated = outof.sensitivity(FORMULA, data.loc[data.index.repeat(data["w"])], "g")
    assert_allclose(weighted.iloc[:, :7], repeated.iloc[:, :7], 1e-4)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 1000), st.booleans())
def test_robust_variance_matches_its_dense_definition(seed, clustered):
    rng = np.random.default_rng(seed)
    matrix, values, function = rng.normal(size=(24, 3)), rng.normal(size=24), rng.normal(size=3)
    clusters = rng.permutation(24) % 7 if clustered else np.arange(24)
    remainder, influence = np.eye(24) - matrix @ np.linalg.pinv(matrix), function @ np.linalg.pinv(matrix)
    forms = []
    for rows in clusters == np.unique(clusters)[:, None]:
        sizes, axes = np.linalg.eigh(remainder[rows][:, rows])
        forms.append(influence[rows] @ (axes / np.sqrt(sizes)) @ axes.T @ remainder[rows])
    spectrum = np.linalg.eigvalsh(np.array(forms) @ np.array(forms).T)
    got = robust_variance(matrix, remainder @ values, np.ones(24), function, clusters if clustered else None)
    assert_allclose(got, [((forms @ values) ** 2).sum(), spectrum.sum() ** 2 / (spectrum**2).sum()])


@pytest.mark.parametrize(
    ("formula", "data", "words"),
    [
        (FORMULA, DATA.iloc[2:], "too few"),
        (FORMULA + " + (1 | u) + (1 | v)", DATA.assign(u=list("pq") * 4, v=list("rrss") * 2), "crossed"),
    ],
)
def test_a_method_that_does_not_suit_says_why(formula, data, words):
    table = outof.sensitivity(formula, data, "g")
    assert np.isnan(table.loc["donor-level", "p_value"])
    assert words in " ".join(table.attrs["notes"])


def test_every_method_loses_the_same_rows(table):
    extra = pd.DataFrame({"g": ["a"], "y": [20], "n": [20], "batch": [None]})
    data = pd.concat([DATA.assign(batch=list("uv") * 4), extra], ignore_index=True)
    with pytest.warns(outof.OutofWarning, match="rows_dropped"):
        fewer = outof.sensitivity(FORMULA, data, "g", dispformula="~ batch")
    assert_allclose(fewer["se"].drop(["betabinomial", "cmb"]), table["se"].drop(["betabinomial", "cmb"]))


def test_refusals():
    with pytest.raises(outof.OutofError, match=r"'period\[p2\]'"):
        outof.sensitivity("cbind(y, n - y) ~ period", outof.datasets.load("cbpp"), "period")
    with pytest.raises(outof.OutofError, match="no coefficient 'h'"):
        outof.sensitivity(FORMULA, DATA, "h")
    with pytest.raises(outof.OutofError, match="'family' is not known"):
        outof.sensitivity(FORMULA, DATA, "g", family="cmb")
