"""The default likelihood against direct integration, and the flag where it is not reached."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from simulated import RESPONSE, herds

import outof
from outof.engine.exact.maximum import ACCURACY, LOGLIK_ACCURACY
from outof.engine.exact.refined import refine
from outof.engine.integrate.integrator import VectorQuadrature

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def binary_pairs(seed=0, groups=60):
    """Two pairs of rows a group, with an intercept for each pair and a slope for each group."""
    rng, row = np.random.default_rng(seed), np.arange(4 * groups)
    g, pair, x = row // 4, row // 2, rng.normal(size=len(row))
    eta = -1.5 + rng.normal(0, 1.5, groups)[g] + rng.normal(0, 1.5, 2 * groups)[pair]
    eta += rng.normal(0.5, 1, groups)[g] * x
    return pd.DataFrame({"y": rng.binomial(1, expit(eta)), "x": x, "g": g, "pair": pair, "t": row % 4})


def chances(fit, data, effects):
    """(rows, ...): of each row's response, with these effects added."""
    intercept, slope = fit.fixef()["estimate"]
    y, x = (data[name].to_numpy().reshape(-1, *[1] * (effects.ndim - 1)) for name in "yx")
    return stats.bernoulli.pmf(y, expit(intercept + slope * x + effects))


def test_nested_intercepts():
    data = binary_pairs()
    fit = outof.fit("y ~ x + (1 | g) + (1 | pair)", data)
    sds = fit.varcorr().set_index("group")["ml_estimate"]
    rows = chances(fit, data, (sds["g"] * NODES[:, None] + sds["pair"] * NODES)[None])
    pairs = rows.reshape(-1, 2, 2, 41, 41).prod(axis=2) @ WEIGHTS
    assert fit.loglik == pytest.approx(np.log(pairs.prod(axis=1) @ WEIGHTS).sum(), abs=0.02)
    assert "lattice" in fit.summary() and "approximation" not in fit.flags


def test_correlated_slopes():
    data = binary_pairs()
    fit = outof.fit("y ~ x + (x | g)", data)
    first, second, correlation = fit.varcorr()["ml_estimate"]
    slopes = second * (correlation * NODES[:, None] + np.sqrt(1 - correlation**2) * NODES)
    rows = chances(fit, data, first * NODES[:, None] + data["x"].to_numpy()[:, None, None] * slopes)
    groups = rows.reshape(-1, 4, 41, 41).prod(axis=1) @ WEIGHTS @ WEIGHTS
    assert fit.loglik == pytest.approx(np.log(groups).sum(), abs=0.02)
    assert "quadrature" in fit.summary()


@pytest.mark.parametrize("times", [[0, 1, 2, 3], [0, 1, 4, 6], [0, 2, 1, 3]])
def test_a_series(times):
    data = binary_pairs(3).assign(t=np.tile(times, 60))
    fit = outof.fit("y ~ x + ar1(0 + t | g)", data)
    sd, correlation = fit.varcorr()["ml_estimate"]
    root = sd * np.linalg.cholesky(correlation ** np.abs(np.subtract.outer(times, times)))
    draws = stats.qmc.MultivariateNormalQMC(np.zeros(4), seed=0).random(2**14)
    rows = chances(fit, data, np.tile(root @ draws.T, (60, 1)))
    assert fit.loglik == pytest.approx(
        np.log(rows.reshape(60, 4, -1).prod(axis=1).mean(axis=1)).sum(), abs=0.05
    )


def test_propagation_agrees_with_the_lattice(monkeypatch):
    exact = outof.fit("y ~ x + (1 | g/pair)", binary_pairs(), inference="asymptotic")
    monkeypatch.setattr("outof.engine.exact.choice.exact_rule", lambda model: None)
    propagated = exact.update()
    assert "expectation propagation" in propagated.summary()
    assert propagated.loglik == pytest.approx(exact.loglik, abs=0.3)
    gaps = propagated.fixef()["estimate"] - exact.fixef()["estimate"]
    assert (gaps.abs() < 0.1 * exact.fixef()["se"]).all()


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_propagation_is_flagged_where_the_data_hardly_fix_the_effects(seed, monkeypatch):
    rng, g = np.random.default_rng(seed), np.arange(160) // 4
    x = rng.normal(size=len(g))
    data = pd.DataFrame({"y": rng.binomial(1, expit(x + rng.normal(0, 5, 40)[g])), "x": x, "g": g})
    exact = outof.fit("y ~ x + (1 | g)", data, inference="asymptotic")
    monkeypatch.setattr("outof.engine.exact.choice.has_one_scalar_effect", lambda model: False)
    monkeypatch.setattr("outof.engine.exact.choice.exact_rule", lambda model: None)
    with pytest.warns(outof.OutofWarning, match="accurately"):
        propagated = exact.update()
    gap = propagated.model.estimates.parameters - exact.model.estimates.parameters
    off_by = np.sqrt(gap @ np.linalg.solve(exact.model.estimates.covariance, gap))
    assert off_by / 3 < propagated.model.estimates.integration_error < 3 * off_by


def test_a_likelihood_that_levels_off_keeps_its_errors_and_its_lower_limit():
    """A binary series with a huge sd is a probit model, so the data give the sd no upper limit."""
    fit = outof.fit("y ~ x + ar1(0 + t | g)", binary_pairs(2))
    sd = fit.varcorr().iloc[0]
    assert sd["lower"] < 1 < sd["estimate"] and sd["upper"] == np.inf
    assert (fit.fixef()["se"] < 1.5 * fit.update(inference="asymptotic").fixef()["se"]).all()


@pytest.mark.parametrize(("option", "remedy"), [({"nagq": 1}, 'nagq="auto"'), ({"reml": True}, "reml=False")])
def test_laplace_is_flagged_only_where_it_is_poor(option, remedy):
    assert remedy in outof.fit("y ~ x + (1 | g/pair)", binary_pairs(), **option).flags["approximation"]
    assert "approximation" not in outof.fit(RESPONSE + "x + (x | id)", herds(), "binomial", **option).flags


def test_a_variance_on_its_way_to_infinity_is_flagged():
    data = binary_pairs(groups=10)
    fit = outof.fit("y ~ (1 | g/pair)", data.assign(y=data["pair"] % 3 // 2))
    assert "no finite estimate" in fit.flags["approximation"] and not fit.converged


def test_a_variance_of_zero_gives_the_fit_without_the_term():
    data = binary_pairs()
    mirrored = pd.concat([data.assign(block=0), data.assign(block=1)], ignore_index=True)
    larger = outof.fit("y ~ x + (1 | block/g)", mirrored)
    smaller = outof.fit("y ~ x + (1 | block:g)", mirrored)
    assert larger.varcorr()["estimate"].min() == 0
    assert larger.loglik == pytest.approx(smaller.loglik, abs=0.01)
    assert larger.fixef()["estimate"].to_numpy() == pytest.approx(smaller.fixef()["estimate"], abs=0.002)


@pytest.mark.parametrize("terms", ["(1 | g/pair)", "(x | g)", "(1 | g) + (1 | t)"])
def test_profiles_and_ratio_tests_use_the_same_likelihood(terms):
    data = binary_pairs()
    fit = pickle.loads(pickle.dumps(outof.fit(f"y ~ x + {terms}", data, inference="asymptotic")))
    upper = fit.confint("profile").loc["x", "upper"]
    at_limit = outof.fit(f"y ~ offset(shift) + {terms}", data.assign(shift=upper * data["x"]))
    assert 2 * (fit.loglik - at_limit.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.2)
    assert fit.predict().notna().all(axis=None) and fit.ranef()["estimate"].notna().all()


@pytest.mark.parametrize("terms", ["ar1(0 + t | g)", "(1 | g/pair)", "(x | g)"])
def test_a_small_fit_predicts_its_own_rows_or_says_why_not(terms):
    for seed in range(6):
        fit = outof.fit(f"y ~ x + {terms}", binary_pairs(seed, groups=15), inference="asymptotic")
        assert fit.predict().notna().all(axis=None) if fit.converged else "approximation" in fit.flags


@pytest.mark.parametrize("terms", ["(1 | g/pair)", "(x | g)"])
def test_many_rows_are_corrected_to_the_maximum_of_the_exact_rule(terms, monkeypatch):
    data = binary_pairs(groups=1000)
    rng = np.random.default_rng(1)
    effects = rng.normal(0, 0.5, (3, 2000))
    eta = effects[0, data["g"]] + effects[1, data["pair"]] + effects[2, data["g"]] * data["x"] / 2
    data = data.assign(n=5, y=rng.binomial(5, expit(eta)))
    corrected = outof.fit(f"{RESPONSE}x + {terms}", data, "binomial", inference="asymptotic")
    monkeypatch.setattr("outof.engine.exact.corrected._MANY_ROWS", np.inf)
    exact = corrected.update()
    assert "correction" in corrected.summary() and "correction" not in exact.summary()
    assert corrected.loglik == pytest.approx(exact.loglik, abs=0.01)
    for table in (outof.Fit.fixef, outof.Fit.varcorr):
        found, wanted = (table(fit)[["estimate", "lower", "upper"]].to_numpy() for fit in (corrected, exact))
        errors = (wanted[:, 2:] - wanted[:, 1:2]) / 4
        assert (np.abs(found - wanted) < errors * [0.05, 0.15, 0.15]).all()


def test_the_finest_rule_that_can_be_climbed_is_checked_by_a_finer_one(monkeypatch):
    estimates = outof.fit("y ~ x + (x | g)", binary_pairs(), nagq=1).model.estimates
    model, rule = estimates.model, VectorQuadrature()
    point = rule.objective(model).at(estimates.parameters)
    finer = VectorQuadrature(refinement=1).objective(model).at(estimates.parameters)
    monkeypatch.setattr("outof.engine.exact.refined._MOST_ROW_NODES", rule.nodes * len(model.counts))
    chosen, _, error = refine(model, rule, point, None)
    assert chosen == rule
    assert error == pytest.approx(abs(finer.value - point.value) * ACCURACY / LOGLIK_ACCURACY, rel=1e-3)


@pytest.mark.parametrize("seed", [1, 6])
def test_a_peak_on_a_kink_predicts_its_rows(seed):
    """Counts that barely vary put the CMB's peak on a kink, where the Hessian is not that of a peak."""
    rng, g = np.random.default_rng(seed), np.arange(12) % 4
    x, n = rng.normal(size=12), rng.integers(2, 6, 12)
    y = np.rint(n * expit(0.5 * x + rng.normal(0, 0.5, 4)[g])).astype(int)
    fit = outof.fit(RESPONSE + "x + (1 | g)", {"y": y, "n": n, "x": x, "g": g}, "cmb")
    assert fit.converged and (np.abs(fit.predict()["estimate"] * n - y) < 1).all()
