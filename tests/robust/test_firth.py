"""Firth's penalty, against brglm2 and logistf."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from simulated import RESPONSE, herds

import outof
from outof.engine.firth import Firth

R = json.loads(Path(__file__).with_name("references.json").read_text())
SNAILS = outof.datasets.load("snails")
HERDS = herds().eval("y = y * (arm != 'c')")


def snails(terms="factor(exposure) + species + temp", **arguments):
    return outof.fit(RESPONSE + terms, SNAILS, **{"family": "binomial", "firth": True} | arguments)


@pytest.mark.parametrize("link", R["jeffreys"])
def test_estimates_are_those_of_brglm2(link):
    fit, want = snails(link=link, inference="asymptotic"), R["jeffreys"][link]
    table = fit.fixef()
    assert_allclose(table[["estimate", "se"]].T, [want["estimate"], want["se"]], rtol=1e-4)
    assert_allclose(table.upper, table.estimate + 1.959964 * table.se, rtol=1e-6)
    assert fit.loglik == pytest.approx(want["loglik"], abs=1e-4)
    assert not fit.flags


def test_default_intervals_and_tests_are_those_of_logistf():
    fit, want = pickle.loads(pickle.dumps(snails())), R["logistf"]
    for limits in (fit.fixef()[["lower", "upper"]], fit.confint()):
        assert_allclose(limits.T, [want["lower"], want["upper"]], rtol=1e-4)
    assert_allclose(fit.fixef().p_value, want["p_value"], rtol=1e-4, atol=1e-15)
    assert_allclose(fit.confint("wald").mean(axis=1), fit.fixef().estimate)
    assert 3 * fit.drop1().statistic["factor(exposure)"] == pytest.approx(want["exposure"], rel=1e-6)
    assert outof.lrt(snails("species + temp"), fit).statistic.iloc[1] == pytest.approx(want["exposure"])
    assert "Firth's penalised likelihood" in str(fit)


@pytest.mark.parametrize("seed", range(5))
def test_a_cell_gets_half_a_success_and_half_a_failure(seed):
    rng = np.random.default_rng(seed)
    n, times = (10 ** rng.uniform(0, 6, 4)).astype(int), rng.integers(1, 4, 4)
    y = rng.binomial(n, [0, 1, 0.3, 0.001])
    data = {"y": y, "n": n, "cell": list("abcd")}
    fit = outof.fit(RESPONSE + "0 + cell", data, "binomial", weights=times, firth=True)
    assert_allclose(fit.fixef().estimate, special.logit((times * y + 0.5) / (times * n + 1)), atol=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [{"link": link} for link in ("logit", "probit", "cloglog", "cauchit")] + [{"family": "compois"}],
)
def test_the_gradient_is_the_slope(arguments):
    estimates = outof.fit(RESPONSE + "arm + x + offset(x^2 / 9)", herds(), **arguments).model.estimates
    penalty, at = Firth(estimates.whole, estimates.whole.predictors[0].columns), estimates.approach
    slopes = [(penalty.at(at + step)[0] - penalty.at(at - step)[0]) / 2e-5 for step in 1e-5 * np.eye(len(at))]
    assert_allclose(penalty.at(at)[1], slopes, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "arguments"),
    [
        ("arm + x", {}),
        ("arm + x", {"family": "cmb"}),
        ("arm + x", {"family": "compois"}),
        ("arm + x + (1 | id)", {"family": "betabinomial"}),
    ],
)
def test_only_the_separated_coefficient_changes_much(terms, arguments):
    plain = outof.fit(RESPONSE + terms, HERDS, **arguments)
    assert "firth=True" in plain.flags["separation"]
    fit = plain.update(firth=True)
    table, before = fit.fixef(), plain.fixef().drop("arm[c]")
    assert fit.converged
    assert not fit.flags
    assert np.isfinite(table.drop(columns="df")).all(axis=None)
    assert table.upper["arm[c]"] < 0
    assert ((table.estimate - before.estimate).abs() < 0.15 * before.se.reindex(table.index)).sum() == 3


def test_a_dispersion_still_reaches_its_boundary():
    data = {"y": [0] * 2000 + [5] * 20, "n": [10] * 2020, "arm": ["a"] * 2000 + ["b"] * 20}
    fit = outof.fit(RESPONSE + "arm", data, firth=True)
    assert list(fit.flags) == ["dispersion_boundary"]
    assert fit.fixef().estimate.iloc[0] == pytest.approx(special.logit(0.5 / 20_001), abs=1e-3)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: snails(link="log"), "log link"),
        (lambda: snails(family="quasibinomial"), "quasi-binomial"),
        (lambda: snails(ziformula="~ 1"), "ziformula"),
        (lambda: snails(reml=True), "reml"),
        (lambda: snails(cluster="humidity"), "cluster="),
        (lambda: snails(sampling_weights="humidity"), "sampling_weights="),
        (lambda: snails(firth="yes"), "firth"),
        (lambda: outof.compare({"a": snails(), "b": snails(firth=False)}), "same firth="),
        (lambda: outof.bayes(RESPONSE + "temp", SNAILS, firth=True), "no Bayesian meaning"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(call, words):
    with pytest.raises(outof.OutofError, match=words):
        call()


def test_the_flag_offers_the_penalty_only_where_it_applies():
    assert "firth" not in snails(firth=False, family="quasibinomial").flags["separation"]
