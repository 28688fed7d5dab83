import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import outof

GROUPS = pd.DataFrame({"group": np.repeat(["a", "b"], 20_000)})
HUGE = 10**9  # trials enough to show the predictor


@pytest.fixture(scope="module")
def herds():
    return outof.fit("cbind(y, n - y) ~ period + (1 | herd)", outof.datasets.load("cbpp"), "binomial")


def test_a_fit_simulates_its_own_means(herds):
    data = outof.datasets.load("cbpp")
    for random, matching in {"new": "average", "estimated": "include", "zero": "zero"}.items():
        counts = herds.simulate(2000, seed=1, random=random)
        errors = counts.mean(axis=1) - herds.predict(type="count", random=matching).estimate
        assert (errors.abs() < 4 * counts.sem(axis=1)).all()
    assert counts.index.equals(data.index)
    assert set(counts.dtypes) == {np.dtype("int64")}
    assert herds.simulate(3, seed=2).equals(herds.simulate(5, seed=2).iloc[:, :3])
    assert outof.simulate(herds, seed=2).equals(herds.simulate(seed=2))


@pytest.mark.parametrize("method", ["residuals", "check", "simulate", "plot"])
def test_a_negative_seed_is_refused_alike(herds, method):
    with pytest.raises(outof.OutofError, match="seed=-1 is not possible"):
        getattr(herds, method)(seed=-1)


def test_new_rows_keep_their_index_and_their_gaps(herds):
    new = pd.DataFrame({"period": ["p1", None, "p2"], "herd": [1, 1, 99], "n": [5, 5, 0]}, list("pqr"))
    counts = herds.simulate(1, new, 1)["sim_1"]
    assert counts.isna().to_dict() == {"p": False, "q": True, "r": False}
    assert counts["r"] == 0
    assert outof.simulate(herds, new, coef={"(Intercept)": 50}, seed=1)["sim_1"]["p"] == 5


def test_counts_above_n_are_reported():
    data = {"y": [2, 5, 4, 5, 1, 5], "n": [5] * 6}
    with pytest.warns(outof.OutofWarning, match="above n"):
        counts = outof.fit("cbind(y, n - y) ~ 1", data, "compois").simulate(50, seed=1)
    assert counts.max().max() > 5
    with pytest.raises(outof.OutofError, match="no distribution"):
        outof.fit("cbind(y, n - y) ~ 1", data, "quasibinomial").simulate()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(-40, 40), st.floats(0, 0.999), st.integers(1, 5000), st.sampled_from(["rho", "nu"]))
def test_counts_stay_within_their_trials(intercept, dispersion, trials, name):
    family = {"rho": "betabinomial", "nu": "cmb"}[name]
    counts = outof.simulate(
        "~ 1", GROUPS[:20], family, coef=[intercept], trials=trials, seed=0, **{name: dispersion}
    )
    assert counts["sim_1"].between(0, trials).all()


@pytest.mark.parametrize(
    ("stated", "second"),
    [
        ({"rho": 0.1}, outof.distributions.betabinom(30, 0.5, 0.1)),
        ({"rho": {"a": 0.2, "b": 0}, "dispformula": "~ group"}, outof.distributions.betabinom(30, 0.5, 0)),
        (
            {"family": "cmb", "dispcoef": [0, 1], "dispformula": "~ group"},
            outof.distributions.cmb(30, 0.5, np.e),
        ),
        ({"family": "cmb", "nu": -0.1, "displink": "identity"}, outof.distributions.cmb(30, 0.5, -0.1)),
    ],
)
def test_stated_parameters_give_their_moments(stated, second):
    coef = {"group[b]": 1, "(Intercept)": -1}
    counts = outof.simulate("cbind(y, n - y) ~ group", GROUPS, coef=coef, trials=30, seed=1, **stated)[
        "sim_1"
    ]
    np.testing.assert_allclose(counts.groupby(GROUPS.group).mean(), 30 * special.expit([-1, 0]), rtol=0.03)
    assert counts[GROUPS.group == "b"].var() == pytest.approx(second.var(), rel=0.04)


def test_extra_zeros():
    counts = outof.simulate("y ~ 1", GROUPS.assign(n=50), "binomial", coef=[0], trials="n", zprob=0.2, seed=1)
    assert (counts["sim_1"] == 0).mean() == pytest.approx(0.2, abs=0.01)


SDS, LAGS = np.array([0.5, 0.2, 0.8]), np.abs(np.subtract.outer(range(3), range(3)))
SLOPES = np.array([[1, 0], [1, 1], [1, 2]])


@pytest.mark.parametrize(
    ("term", "sd", "corr", "covariance"),
    [
        ("(1 | id)", 0.5, None, np.full((3, 3), 0.25)),
        ("(x | id)", {"id": [0.5, 0.2]}, -0.6, SLOPES @ [[0.25, -0.06], [-0.06, 0.04]] @ SLOPES.T),
        ("(x | id)", [0, 0.2], None, SLOPES @ np.diag([0, 0.04]) @ SLOPES.T),
        ("(x || id)", [0.5, 0.2], None, SLOPES @ np.diag([0.25, 0.04]) @ SLOPES.T),
        ("cs(0 + t | id)", SDS, -0.3, np.outer(SDS, SDS) * np.where(LAGS, -0.3, 1)),
        ("ar1(0 + t | id)", 0.5, {"id": 0.7}, 0.25 * 0.7**LAGS),
    ],
)
def test_random_effects_have_the_stated_covariance(term, sd, corr, covariance):
    data = {
        "id": np.repeat(range(20_000), 3),
        "x": np.tile(range(3), 20_000),
        "t": ["t1", "t2", "t3"] * 20_000,
    }
    counts = outof.simulate(f"~ {term}", data, "binomial", coef=[0], sd=sd, corr=corr, trials=HUGE, seed=1)
    predictors = special.logit(counts.to_numpy() / HUGE).reshape(-1, 3)
    np.testing.assert_allclose(np.cov(predictors.T), covariance, rtol=0.04, atol=0.008)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coef": {"(Intercept)": 0}}, r"needs a value for group\[b\]"),
        ({"coef": {"groupb": 0}}, r"Did you mean 'group\[b\]'"),
        ({"coef": [1, 2, 3]}, "Give 2 numbers"),
        ({"coef": [0, np.nan]}, "Give 2 numbers"),
        ({"rho": None}, "needs rho="),
        ({"rho": 1}, "less than 1"),
        ({"rho": {"a": 0.1}}, "dispformula of one factor"),
        ({"family": "cmb"}, "Give nu="),
        ({"dispcoef": [1]}, "only one"),
        ({"sd": 1}, "has none"),
        ({"trials": None}, "out of how many"),
        ({"link": "log"}, "above 1"),
        ({"n_sim": 0}, "n_sim"),
        ({"n_sim": 10**7}, "batches"),
        ({"roh": 1}, "'roh' is not known"),
        ({"formula": "~ group + (1 | id)"}, "need a standard deviation"),
        ({"formula": "~ group + (1 | id)", "sd": -1}, "negative"),
        ({"formula": "~ group + (1 | id)", "sd": 1, "corr": 0.5}, "no correlation"),
        ({"formula": "~ group + (group | id)", "sd": [1, 1], "corr": 1.5}, "no 2 effects can have"),
    ],
)
def test_refusals(changes, message):
    data = {"group": ["a", "b"] * 20, "id": np.arange(40) // 4}
    arguments = {"formula": "~ group", "data": data, "coef": [0, 1], "rho": 0.1, "trials": 10}
    with pytest.raises(outof.OutofError, match=message):
        outof.simulate(**arguments | changes)
