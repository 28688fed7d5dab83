"""Clusters and sampling weights, against R and against dense arithmetic."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulated import RESPONSE, herds

import outof
from outof.engine.model import build_model
from outof.inference.reference.robust import row_scores, units_of
from outof.inference.reference.sandwich import Sandwich, Units

R = json.loads(Path(__file__).with_name("references.json").read_text())
CBPP = outof.datasets.load("cbpp").assign(w=1 + np.arange(1, 57) % 5 * 3)
HERDS = herds(zeros=0.1).assign(w=np.random.default_rng(0).lognormal(size=120), times=np.arange(120) % 3 + 1)


def cbpp(terms="period", data=CBPP, **arguments):
    return outof.fit(RESPONSE + terms, data, "binomial", **arguments)


@pytest.mark.parametrize("link", R["plain"])
def test_the_plain_sandwich_is_that_of_r(link):
    fit = cbpp(link=link, cluster="herd", inference="asymptotic")
    assert_allclose(fit.fixef().se, R["plain"][link], rtol=1e-5)
    assert_allclose(np.diag(fit.vcov()), fit.fixef().se ** 2)


@pytest.mark.parametrize(("case", "terms"), [("cr2", "period"), ("cr2_with_fixed_herds", "period + herd")])
def test_cr2_and_its_tests_are_those_of_clubsandwich(case, terms):
    fit = cbpp(terms, cluster="herd")
    assert_allclose(fit.fixef()[["se", "df"]][1:4].T, [R[case]["se"], R[case]["df"]], rtol=1e-5)
    assert_allclose(fit.anova().loc["period", ["statistic", "df", "p_value"]], R[case]["joint"], rtol=1e-5)


def test_survey_errors_are_those_of_svyglm():
    table = cbpp(sampling_weights="w", cluster="herd", inference="asymptotic").fixef()
    assert_allclose(table[["estimate", "se"]].T, [R["survey"]["estimate"], R["survey"]["se"]], rtol=1e-5)


def test_weighted_cr2_is_near_that_of_clubsandwich():
    """It is exact for single rows. A cluster is given one weight, where clubSandwich keeps each row's."""
    single, clustered = (cbpp(sampling_weights="w", cluster=name).fixef()[1:] for name in (None, "herd"))
    assert_allclose(single.se, R["hc2_weighted"]["se"], rtol=1e-5)
    assert_allclose(single.df, R["hc2_weighted"]["df"], rtol=0.07)
    assert_allclose(clustered.se, R["cr2_weighted"]["se"], rtol=0.01)


def dense_cr2(matrix, residuals, clusters, function):
    """Bell and McCaffrey's definitions, with the rows × rows matrices."""
    inverse = np.linalg.inv(matrix.T @ matrix)
    left, terms = np.eye(len(matrix)) - matrix @ inverse @ matrix.T, []
    for rows in clusters == np.unique(clusters)[:, None]:
        values, axes = np.linalg.eigh(left[np.ix_(rows, rows)])
        terms.append(function @ inverse @ matrix[rows].T @ (axes / np.sqrt(values)) @ axes.T @ left[rows])
    gram = np.array(terms) @ np.array(terms).T
    return np.sum((terms @ residuals) ** 2), np.trace(gram) ** 2 / np.sum(gram**2)


@pytest.mark.parametrize(("rows", "count"), [(40, 40), (60, 9), (90, 4), (1500, 500), (1800, 600)])
def test_clusters_of_any_size_match_the_dense_formulas(rows, count):
    rng = np.random.default_rng(rows)
    clusters = np.append(np.arange(count), rng.integers(count, size=rows - count))
    matrix, function = rng.uniform(-1, 1, (rows, 2 if count > 500 else 3)), np.array([1.0, -2.0, 0.5])
    function, noise = function[: matrix.shape[1]], rng.normal(size=rows)
    residuals = noise - matrix @ np.linalg.lstsq(matrix, noise)[0]
    units = Units.of(clusters, np.ones(rows))
    sandwich = Sandwich(matrix, units)
    influence = function @ np.linalg.inv(matrix.T @ matrix)
    variance = influence @ sandwich.adjusted_meat(units.scores(matrix.T, residuals)) @ influence
    found = variance, sandwich.df(function[None])[0]
    assert_allclose(found, dense_cr2(matrix, residuals, clusters, function), rtol=1e-4)


def test_a_huge_table_gets_df_that_are_never_too_many(monkeypatch):
    fit = outof.fit(RESPONSE + "arm * x", HERDS, "binomial", cluster="id")
    gradient = fit.model.estimates.linear("cond", fit.model.part("cond").matrix).gradient
    exact = fit.model.reference.df(gradient)
    monkeypatch.setattr("outof.inference.reference.sandwich._MOST_WORK", 0)
    cautious = fit.model.reference.df(gradient)
    assert (cautious <= exact).all()
    assert (cautious > exact / 5).all()


MODELS = {
    "binomial": ("arm + x", {"family": "binomial", "link": "cloglog"}),
    "quasi": ("arm + x", {"family": "quasibinomial"}),
    "dispersion": ("arm + x", {"dispformula": "~ x"}),
    "zeros": ("arm + x", {"family": "binomial", "ziformula": "~ x"}),
    "cmb": ("arm + x", {"family": "cmb", "displink": "identity"}),
    "compois": ("arm + x", {"family": "compois"}),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("cluster", [None, "id"])
def test_frequencies_are_repeated_rows_and_the_scale_of_weights_is_nothing(model, cluster):
    terms, arguments = MODELS[model]
    arguments |= {"cluster": cluster, "sampling_weights": "w"}
    counted = outof.fit(RESPONSE + terms, HERDS, weights="times", **arguments)
    rows = HERDS.loc[HERDS.index.repeat(HERDS.times)].sample(frac=1, random_state=0)
    repeated = outof.fit(RESPONSE + terms, rows.assign(w=rows.w * 1e250), **arguments)
    assert counted.n_obs == repeated.n_obs == 240
    for component in counted.model.design.parts:
        assert_allclose(counted.fixef(component), repeated.fixef(component), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "arguments"),
    [
        ("x", {"dispformula": "~ x", "ziformula": "~ 1"}),
        ("x + (1 | id)", {}),
        ("x + (x | id)", {"nagq": 1}),
        ("x + (1 | id) + (1 | id:time)", {"family": "binomial"}),
    ],
)
def test_a_clusters_score_is_the_slope_of_its_own_likelihood(terms, arguments):
    fit = outof.fit(RESPONSE + terms, HERDS, cluster="id", **arguments).model
    estimates, first = fit.estimates, fit.design.clusters.codes == 0
    columns, span = estimates.model.predictors[0].columns, estimates.model.spans[0]
    scores = units_of(fit.design).scores(columns, row_scores(estimates)[0])

    def loglik(step):
        model, _ = build_model(fit.design, fit.likelihood)
        model.predictors[0].offset[:] += step @ columns * first
        value = estimates.integrator.objective(model).at(estimates.parameters).value
        model.predictors[0].offset[:] = 0
        return value

    slopes = [(loglik(step) - loglik(-step)) / 2e-3 for step in 1e-3 * np.eye(span.stop)]
    assert_allclose(scores[0], slopes, rtol=2e-3)
    assert_allclose(scores.sum(axis=0), 0, atol=1e-3)


def test_in_a_true_mixed_model_robust_errors_are_the_models():
    rng = np.random.default_rng(1)
    unit, x = np.repeat(np.arange(1500), 4), rng.normal(size=6000)
    y = rng.logistic(size=6000) < -1.5 + x + rng.normal(0, 2.5, 1500)[unit]
    fit = outof.fit("y ~ x + (1 | id)", {"y": y, "x": x, "id": unit}, inference="asymptotic")
    assert_allclose(fit.update(cluster="id").fixef().se, fit.fixef().se, rtol=0.04)


def test_ratios_profiles_and_means_follow_the_robust_errors():
    fit = outof.fit(RESPONSE + "arm + x", herds(rows=800), "binomial", cluster="id")
    wald, plain = fit.fixef(), fit.update(cluster=None)
    assert (wald.se > 1.5 * plain.fixef().se).all()
    assert_allclose(fit.confint("profile"), wald[["lower", "upper"]], atol=0.02 * wald.se.min())
    assert_allclose(fit.drop1()[["statistic", "df"]], fit.anova()[["statistic", "df"]], rtol=0.08)
    tested = outof.lrt(fit.update(". ~ . - arm"), fit)
    assert tested.p_value.iloc[1] == pytest.approx(fit.drop1().p_value["arm"])
    pair = fit.emmeans("arm").pairs(adjust="none").iloc[0]
    assert_allclose(pair[["se", "df"]].astype(float), wald.loc["arm[b]", ["se", "df"]])
    assert fit.predict({"arm": ["a"], "x": [0]}, type="link").se.iloc[0] == pytest.approx(wald.se.iloc[0])


def test_an_arm_of_one_cluster_has_no_test():
    data = HERDS.assign(arm=np.where(HERDS.id == "u3", "b", "a"))
    for inference in ("small-sample", "asymptotic"):
        fit = outof.fit(RESPONSE + "arm + x", data, "binomial", cluster="id", inference=inference)
        assert "arm[b]" in fit.flags["single_cluster"]
        assert fit.fixef().loc["arm[b]"].drop("estimate").isna().all()
        assert fit.vcov()["arm[b]"].isna().all()
        assert fit.anova().p_value.isna().tolist() == fit.drop1().p_value.isna().tolist() == [True, False]


def test_missing_labels_and_weights_are_left_out_with_a_flag():
    data = CBPP.assign(herd=CBPP.herd.mask(CBPP.index == 3), w=CBPP.w.mask(CBPP.index == 7))
    data.loc[9, "w"] = 0
    fit = cbpp(data=data, cluster=data.herd.to_numpy(), sampling_weights="w")
    assert "rows 3, 7" in fit.flags["rows_dropped"]
    assert "weight of 0 (row 9)" in fit.flags["rows_dropped"]
    clean = cbpp(data=CBPP.drop([3, 7, 9]), cluster="herd", sampling_weights="w")
    for same in (fit, pickle.loads(pickle.dumps(fit)).update(link="logit")):
        pd.testing.assert_frame_equal(same.fixef(), clean.fixef())


def test_a_dot_leaves_out_the_clusters_and_weights():
    fit = cbpp(".", CBPP.drop(columns="obs"), cluster="herd", sampling_weights="w")
    assert list(fit.anova().index) == ["period"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: cbpp(weights=CBPP.w / 2), "sampling_weights="),
        (lambda: cbpp(sampling_weights=CBPP.w - 2), "cannot be negative"),
        (lambda: cbpp(cluster="hred"), "herd"),
        (lambda: cbpp(cluster=3), "cluster="),
        (lambda: cbpp(data=CBPP.assign(farm="a"), cluster="farm"), "single level"),
        (lambda: cbpp("(1 | period)", cluster="herd"), "period link rows"),
        (lambda: cbpp("(1 | herd)", sampling_weights="w"), "random effects"),
        (lambda: cbpp("(1 | herd)", cluster="herd", reml=True), "reml"),
        (lambda: cbpp(cluster="herd").confint("bootstrap"), "bootstrap"),
        (lambda: outof.lrt(cbpp("1", cluster="herd"), cbpp(cluster="herd"), method="bootstrap"), "bootstrap"),
        (lambda: outof.lrt(cbpp("1", cluster="herd"), cbpp()), "different clusters"),
        (lambda: outof.lrt(cbpp(cluster="herd"), cbpp("period + (1 | herd)", cluster="herd")), "variance"),
        (lambda: outof.compare({"survey": cbpp(sampling_weights="w")}), "no likelihood or AIC"),
        (lambda: outof.power(cbpp(cluster="herd")), "random effect"),
        (lambda: outof.bayes(RESPONSE + "period", CBPP, cluster="herd"), "cluster= has no Bayesian meaning"),
        (lambda: outof.bayes(RESPONSE + "period", CBPP, sampling_weights="w"), "no Bayesian meaning"),
        (lambda: outof.bayes(RESPONSE + "period", CBPP, prior={}), "priors"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(call, words):
    with pytest.raises(outof.OutofError, match=words):
        call()


def test_the_summary_and_the_report_say_what_was_done(tmp_path):
    fit = cbpp("period + herd", cluster="herd", sampling_weights="w")
    assert np.isnan([fit.loglik, fit.aic, fit.bic]).all()
    assert "no log-likelihood or AIC" in str(fit)
    fit.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "weighted by their sampling weights" in page
    assert "15 clusters of herd" in page


def test_new_counts_warn_that_they_ignore_the_clusters():
    fit = cbpp(cluster="herd")
    for draw in (fit.simulate, lambda: fit.predict(interval="prediction")):
        with pytest.warns(outof.OutofWarning, match=r"\(1 \| herd\)"):
            draw()
    assert "ignores cluster=" in outof.compare({"one": fit}).notes[0]


def test_the_spread_of_clustered_fits():
    mixed = cbpp("period + (1 | herd)")
    pd.testing.assert_frame_equal(mixed.update(cluster="herd").varcorr(), mixed.varcorr())
    # Four copies of each row in one cluster say no more than the row does.
    once, copied = (
        outof.fit(RESPONSE + "period", CBPP, cluster="obs", weights=np.full(56, copies)) for copies in (1, 4)
    )
    assert_allclose(*(fit.dispersion()[["lower", "upper"]] for fit in (once, copied)), rtol=0.01)


def test_power_can_analyse_a_mixed_design_by_cluster():
    analysis = {"formula": ". ~ . - (1 | herd)", "cluster": "herd"}
    mixed = cbpp("period + (1 | herd)")
    found = outof.power(mixed, test="period", analysis=analysis, n_sim=20, seed=1, cores=1)
    assert found.table["power"].iloc[0] > 0.3


def test_memory_does_not_grow_with_a_clusters_square():
    rng = np.random.default_rng(0)
    data = {"y": rng.integers(2, size=60_000), "x": rng.normal(size=60_000), "id": np.arange(60_000) % 3}
    tracemalloc.start()
    table = outof.fit("y ~ x", data, cluster="id").fixef()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(table.df, 2, rtol=0.01)
    assert peak < 500 * 60_000


def test_a_weakly_determined_dispersion_gets_a_rescaled_profile():
    rng = np.random.default_rng(5)
    data = {"n": np.full(36, 120), "id": np.arange(36) // 2}
    data["y"] = rng.binomial(120, rng.beta(1.2, 40, 36))
    fit = outof.fit(RESPONSE + "1", data, "cmb", cluster="id")
    nu, model_based = fit.dispersion().iloc[0], fit.update(cluster=None).dispersion().iloc[0]
    assert nu.lower == 0 < nu.estimate
    assert nu.upper == pytest.approx(model_based.upper, rel=0.5)


def test_the_quasi_binomial_s_scale_has_a_robust_interval():
    """Copies of a row within its cluster add nothing to what is known of the scale."""
    y = np.random.default_rng(0).binomial(100, 0.4, 200)
    data = {"y": np.repeat(y, 9), "n": np.full(1800, 100), "id": np.arange(1800) // 9}
    copied = outof.fit(RESPONSE + "1", data, "quasibinomial", cluster="id").dispersion().iloc[0]
    once = outof.fit(RESPONSE + "1", {"y": y, "n": np.full(200, 100)}, "quasibinomial").dispersion().iloc[0]
    assert_allclose([copied.lower, copied.upper], [once.lower, once.upper], rtol=0.05)
