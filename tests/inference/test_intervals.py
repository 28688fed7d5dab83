"""Intervals for coefficients, dispersions, variances and new counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logit
from simulated import AS_GLMMTMB, RESPONSE, herds

import outof
from outof import OutofError, OutofWarning
from outof.inference.intervals import coefficients as intervals

SEEDS, CBPP, DONORS = map(outof.datasets.load, ("orob2", "cbpp", "donors"))


def test_profile_intervals_match_glmmtmb():
    fit = outof.fit(RESPONSE + "period + (1 | herd)", CBPP, "binomial", **AS_GLMMTMB)
    expected = [[-1.90119, -1.61677, -1.80101, -2.50076], [-0.94779, -0.40778, -0.51155, -0.80076]]
    assert_allclose(fit.confint("profile").T, expected, atol=1e-3)


def test_an_all_zero_arm_has_its_exact_profile_limit():
    fit = outof.fit("y ~ 0 + arm", {"y": [0, 0, 3, 5], "arm": list("aabb")}, "binomial", trials=20)
    limit = logit(-np.expm1(-stats.chi2.isf(0.05, 1) / 80))
    for method in ("wald", "profile", "bootstrap"):
        assert_allclose(fit.confint(method, n_sim=39, seed=0).iloc[0], [-np.inf, limit], rtol=1e-4)


def test_the_bootstrap_is_seeded_and_near_wald():
    fit = outof.fit(RESPONSE + "root", SEEDS, "binomial")
    first, second = (fit.confint("bootstrap", n_sim=399, seed=3) for _ in range(2))
    assert first.equals(second)
    assert_allclose(first, fit.confint(), atol=0.06)


def test_failed_refits_are_reported(monkeypatch):
    refit = intervals.refit

    def failing(fitted, successes):
        if successes[0] % 5 == 0:
            raise OutofError("no fit")
        return refit(fitted, successes)

    monkeypatch.setattr(intervals, "refit", failing)
    with pytest.warns(OutofWarning, match=r"\d+ of the 99 refits"):
        outof.fit(RESPONSE + "root", SEEDS, "binomial").confint("bootstrap", n_sim=99, seed=0)


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "exact"},
        {"level": 95},
        {"method": "bootstrap", "level": 1},
        {"component": "zi"},
        {"method": "bootstrap", "n_sim": 10},
        {"method": "bootstrap", "seed": -1},
        {"method": "bootstrap", "cores": 0},
    ],
)
def test_confint_refuses(arguments):
    with pytest.raises(OutofError, match=list(arguments)[-1]):
        outof.fit(RESPONSE + "group", DONORS).confint(**arguments)


def test_the_interval_for_rho_is_the_profile_of_scipys_likelihood():
    y, n = DONORS["y"], DONORS["n"]
    fit = outof.fit(RESPONSE + "1", DONORS, inference="asymptotic")
    phi = 1 / fit.dispersion()["upper"].item() - 1
    held = optimize.minimize_scalar(
        lambda mean: -stats.betabinom.logpmf(y, n, mean * phi, (1 - mean) * phi).sum(), bounds=(0.01, 0.5)
    )
    assert 2 * (fit.loglik + held.fun) == pytest.approx(stats.chi2.isf(0.05, 1), abs=1e-3)


@pytest.mark.parametrize("row", [0, 1, 2])
def test_intervals_for_sds_and_a_correlation_are_profiles(row):
    fit = outof.fit(RESPONSE + "x + (x | id)", herds(rows=88, rho=0, sd=1.3), "binomial", **AS_GLMMTMB)
    estimates, (term,) = fit.model.estimates, fit.model.estimates.model.terms
    objective = estimates.integrator.objective(estimates.model)

    def quantity(parameters):
        (first, both), (_, second) = term.covariance(parameters[estimates.model.theta])
        return [first**0.5, second**0.5, both / (first * second) ** 0.5][row]

    for limit in fit.varcorr().loc[row, ["lower", "upper"]]:
        held = optimize.minimize(
            lambda at: (-(point := objective.at(at)).value, -point.gradient),
            estimates.parameters,
            jac=True,
            constraints={"type": "eq", "fun": lambda at, limit=limit: quantity(at) - limit},
        )
        assert 2 * (fit.loglik + held.fun) == pytest.approx(stats.chi2.isf(0.05, 1), abs=0.03)


@pytest.mark.parametrize("options", [{}, {"inference": "asymptotic"}, {"reml": True}])
def test_a_zero_variance_has_an_upper_limit(options):
    data = {"y": [20, 24, 23, 21] * 3, "id": np.arange(12) // 2}
    sd = outof.fit("y ~ (1 | id)", data, "binomial", trials=50, **options).varcorr().iloc[0]
    rho = outof.fit("y ~ 1", data, trials=50, **options).dispersion().iloc[0]
    assert sd["estimate"] == sd["lower"] == 0 and 0.15 < sd["upper"] < 0.3
    assert rho["estimate"] == rho["lower"] == 0 and 0.005 < rho["upper"] < 0.02 and rho["at_boundary"]


def test_a_series_lists_its_sd_and_the_correlation_of_one_step():
    table = outof.fit(RESPONSE + "x + ar1(0 + time | id)", herds(), "binomial").varcorr()
    assert table[["term", "partner", "kind"]].fillna("").to_numpy().tolist() == [
        ["time", "", "sd"],
        ["time", "time + 1", "corr"],
    ]
    assert (table["lower"] <= table["estimate"]).all() and (table["estimate"] <= table["upper"]).all()


def test_with_known_parameters_a_prediction_interval_is_two_quantiles():
    fit = outof.fit(RESPONSE + "1", herds(rows=4000))
    mean, phi = expit(fit.fixef()["estimate"].item()), fit.dispersion()["phi"].item()
    expected = stats.betabinom.interval(0.8, 60, mean * phi, (1 - mean) * phi)
    for kind, scale in (("count", 1), ("response", 60)):
        row = fit.predict({"y": [0], "n": [60]}, kind, interval="prediction", level=0.8).iloc[0]
        assert_allclose(row[["lower", "upper"]] * scale, expected)


def test_a_prediction_interval_for_a_new_level_includes_its_variance():
    fit = outof.fit(RESPONSE + "(1 | id)", herds(rows=2000, rho=0), "binomial", inference="asymptotic")
    new, rng = {"n": [500, 500], "y": [0, 0], "id": ["new", "u1"]}, np.random.default_rng(0)
    means = expit(rng.normal(fit.fixef()["estimate"].item(), fit.varcorr()["estimate"].item(), 200_000))
    limits = fit.predict(new, "count", interval="prediction")[["lower", "upper"]].to_numpy()
    assert_allclose(limits[0], np.quantile(rng.binomial(500, means), [0.025, 0.975]), atol=2)
    assert np.ptp(limits[1]) < 0.7 * np.ptp(limits[0])
    averaged = fit.predict(new, "count", "average", "prediction")
    assert_allclose(averaged[["lower", "upper"]], limits[[0, 0]])


def test_prediction_intervals_refuse_what_is_no_count():
    fit = outof.fit("y ~ group", DONORS, trials="n")
    with pytest.raises(OutofError, match="type='link'"):
        fit.predict(type="link", interval="prediction")
    with pytest.raises(OutofError, match="trials"):
        fit.predict(DONORS[["group"]], interval="prediction")


def test_every_separated_row_gets_a_prediction_interval():
    fit = outof.fit("y ~ x", {"y": np.repeat([0, 5], 15), "x": np.arange(30.0)}, "binomial", trials=5)
    table = fit.predict(type="count", interval="prediction")
    assert ((table["lower"] <= table["estimate"]) & (table["estimate"] <= table["upper"])).all()
