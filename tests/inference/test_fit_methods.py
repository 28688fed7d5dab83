"""Predictions, random effects, dispersions and updates of a fit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from simulated import AS_GLMMTMB, RESPONSE, herds

import outof
from outof import OutofError


@pytest.fixture(scope="module")
def cbpp():
    return outof.fit(RESPONSE + "period + (1 | herd)", outof.datasets.load("cbpp"), "binomial", **AS_GLMMTMB)


def test_predictions_match_glmmtmb(cbpp):
    first = cbpp.predict(type="link").iloc[:2]
    assert_allclose(first[["estimate", "se"]].iloc[0], [-0.8085121, 0.3783301], rtol=1e-3)
    zero = cbpp.predict(type="link", random="zero").iloc[:2]
    assert_allclose(zero[["estimate", "se"]].T, [[-1.3985321, -2.3908649], [0.2324720, 0.3102140]], rtol=1e-3)
    assert (first - zero)["estimate"].iloc[1] == pytest.approx(cbpp.ranef()["estimate"][0])
    assert_allclose(cbpp.predict()["estimate"], cbpp.fitted(), rtol=1e-6)


def test_averaged_predictions_integrate_the_random_effects(cbpp):
    effects = stats.norm(cbpp.fixef()["estimate"].iloc[0], cbpp.varcorr()["estimate"].item())
    assert cbpp.predict(random="average")["estimate"].iloc[0] == pytest.approx(
        effects.expect(expit), rel=1e-6
    )


def test_the_types_of_prediction_agree():
    data = herds(zeros=0.2)
    fit = outof.fit(RESPONSE + "x", data, ziformula="~ arm")
    link, conditional, zprob, response, count, disp = (
        fit.predict(data, kind)["estimate"]
        for kind in ("link", "conditional", "zprob", "response", "count", "disp")
    )
    assert_allclose(
        [conditional, response, count], [expit(link), conditional * (1 - zprob), response * data["n"]]
    )
    assert_allclose(disp, fit.dispersion()["ml_estimate"].item())


def test_a_proportion_under_the_log_link_stops_at_one():
    fit = outof.fit("y ~ x", {"y": [2, 4, 9], "x": [0, 1, 2]}, "binomial", trials=20, link="log")
    assert fit.predict({"x": [9]}).iloc[0][["estimate", "upper"]].tolist() == [1, 1]


def test_random_effects_are_shrunken_residuals(cbpp):
    data, effects = outof.datasets.load("cbpp"), cbpp.ranef().set_index("level")
    precision, p = cbpp.varcorr()["estimate"].item() ** -2, cbpp.fitted()
    assert_allclose(
        (data["y"] - data["n"] * p).groupby(data["herd"]).sum(), precision * effects["estimate"], atol=1e-5
    )
    assert_allclose(
        (data["n"] * p * (1 - p)).groupby(data["herd"]).sum() + precision, effects["sd"] ** -2, rtol=1e-6
    )


def test_dispersions_match_the_published_ones():
    data = outof.datasets.load("three_groups")
    table = outof.fit(RESPONSE + "group", data, "cmb", dispformula="~ group", **AS_GLMMTMB).dispersion()
    expected = [[0.714, 0.494, 1.030], [0.410, 0.281, 0.598], [2.791, 1.947, 4.000]]
    assert_allclose(table[["estimate", "lower", "upper"]], expected, atol=2e-3)


def test_odds_ratios_exponentiate_the_limits(cbpp):
    columns = ["estimate", "lower", "upper"]
    assert_allclose(cbpp.fixef(exponentiate=True)[columns], np.exp(cbpp.fixef()[columns]))
    assert_allclose(np.diag(cbpp.vcov()), cbpp.fixef()["se"] ** 2)


def test_update_keeps_the_rows_and_finds_new_columns():
    data = herds().assign(x=lambda rows: rows["x"].mask(rows.index < 5))
    fit = outof.fit("y ~ x", data, trials=data["n"].to_numpy())
    assert np.isnan(fit.fitted()[:5]).all()
    assert fit.update(". ~ . - x + arm").loglik == pytest.approx(outof.fit(RESPONSE + "arm", data[5:]).loglik)
    assert pickle.loads(pickle.dumps(fit)).update("~ 1").n_obs == 115
    with pytest.raises(OutofError, match="famly"):
        fit.update(famly="cmb")
