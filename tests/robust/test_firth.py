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


def rare_trials():
    """Eighteen trials with a few events an arm, and an odds ratio of 0.3."""
    rng, (study, treated) = np.random.default_rng(3), np.divmod(np.arange(36), 2)
    n = rng.integers(50, 200, 18)[study]
    y = rng.binomial(n, special.expit(rng.normal(-3.4, 0.7, 18)[study] - 1.2 * treated))
    return {"y": y, "n": n, "study": study, "treated": treated}


def test_the_penalty_does_not_raise_the_dispersion_of_rare_events():
    plain = outof.fit(RESPONSE + "factor(study) + treated", rare_trials())
    fit, ends = plain.update(firth=True), ["estimate", "lower", "upper"]
    assert_allclose(fit.dispersion()[ends], plain.dispersion()[ends], atol=1e-6)
    row, before = fit.fixef().loc["treated"], plain.fixef().loc["treated"]
    assert_allclose(
        row[["se", "statistic", "lower", "upper"]], before[["se", "statistic", *ends[1:]]], rtol=0.15
    )
    assert row.p_value < 0.01


def test_the_penalty_is_no_evidence_of_a_variance():
    fit = outof.fit(RESPONSE + "arm + x", HERDS, firth=True)
    tests = [outof.lrt(each.update(family="binomial"), each) for each in (fit, fit.update(firth=False))]
    assert tests[0].statistic.iloc[1] == pytest.approx(tests[1].statistic.iloc[1])


@pytest.mark.parametrize("family", ["binomial", "betabinomial"])
def test_every_test_of_a_term_is_that_of_its_coefficient(family):
    fit = outof.fit(RESPONSE + "x + arm", HERDS.query("arm != 'b'"), family, firth=True)
    found = [fit.anova(2), fit.anova(3), fit.drop1(), outof.lrt(fit.update(". ~ x"), fit)]
    assert_allclose([table.p_value.iloc[-1] for table in found], fit.fixef().p_value["arm[c]"], rtol=1e-4)


def test_the_report_s_headline_agrees_with_its_table(tmp_path):
    data = {"y": [0, 5], "n": [12, 12], "dose": [0, 1]}
    fit = outof.fit(RESPONSE + "dose", data, "binomial", firth=True)
    assert fit.fixef().p_value["dose"] < 0.05 < fit.update(inference="asymptotic").anova().p_value["dose"]
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "varies with dose" in page
    assert "Wald" not in page
