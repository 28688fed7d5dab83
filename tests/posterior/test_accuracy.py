"""Posteriors against long runs of an independent sampler, and against plain quadrature."""

import numpy as np
import pandas as pd
import pytest
from posterior.accuracy import COLUMNS, EXACT, REFERENCES, errors, exact_errors, posterior_of
from scipy import stats
from scipy.special import expit, logsumexp

import outof
from outof.engine.integrate.propagation import corrections
from outof.posterior.hyperparameters import exploration
from outof.posterior.hyperparameters.designs import AxialDesign, GridDesign
from outof.posterior.marginals import predictors
from outof.priors import Fixed, Normal


@pytest.mark.parametrize("name", EXACT)
def test_pyinla_models_are_close_to_exact(name):
    posterior, error = exact_errors(name)
    assert (error < 0.05).all(), error
    for criterion, value in EXACT[name]["criteria"].items():
        assert posterior.criteria()[criterion] == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize("name", REFERENCES)
def test_every_marginal_is_close_to_the_samplers(name):
    posterior = posterior_of(name)
    assert posterior.converged
    for table, (error, noise) in errors(name, posterior).items():
        assert (error < 0.05 + 3 * noise).all(), table
    assert posterior.waic["waic"] == pytest.approx(REFERENCES[name]["waic"], abs=0.5)


@pytest.mark.parametrize("y", [[0, 0, 1, 0, 0], [3, 9, 0, 14, 6], [20, 20, 19, 20, 17]])
def test_marginals_and_criteria_match_quadrature(y):
    logit, logit_rho = np.meshgrid(np.linspace(-22, 22, 441), np.linspace(-9, 7, 81), indexing="ij")
    phi = np.exp(-logit_rho)
    masses = stats.betabinom.pmf(np.arange(21)[:, None, None], 20, expit(logit) * phi, expit(-logit) * phi)
    log_rows = np.log(masses[y])
    joint = log_rows.sum(axis=0) + stats.norm.logpdf(logit_rho, 0, 0.4**-0.5) + stats.norm.logpdf(logit, 0, 4)
    weights = np.exp(joint - logsumexp(joint))
    cpo = 1 / (weights / masses[y]).sum(axis=(1, 2))
    pit = cpo * (weights / masses[y] * masses.cumsum(axis=0)[y]).sum(axis=(1, 2))
    mean = (weights * logit).sum()
    sd, margin = np.sqrt((weights * (logit - mean) ** 2).sum()), weights.sum(axis=1)
    limits = np.interp([0.025, 0.5, 0.975], margin.cumsum() - margin / 2, logit[:, 0])

    posterior = outof.bayes(
        "y ~ 1", {"y": y}, trials=20, priors={"intercept": Normal(0, 4), "rho": Normal(0, precision=0.4)}
    )
    assert posterior.summary_fixed[COLUMNS].iloc[0].tolist() == pytest.approx(
        [mean, sd, *limits], abs=0.03 * sd
    )
    assert posterior.summary_fixed["mode"].iloc[0] == pytest.approx(
        logit[margin.argmax(), 0], abs=0.05 + 0.1 * sd
    )
    assert posterior.mlik == pytest.approx(logsumexp(joint) + np.log(0.1 * 0.2), abs=0.02)
    assert np.log(posterior.cpo["cpo"]).tolist() == pytest.approx(np.log(cpo), abs=0.2)
    assert posterior.cpo["pit"].tolist() == pytest.approx(pit, abs=0.03)


def test_marginal_likelihood_of_binary_clusters_matches_quadrature():
    data = pd.DataFrame(REFERENCES["binary_clusters"]["data"])
    nodes = np.linspace(-7, 7, 141)
    rows = stats.bernoulli.logpmf(
        data["y"].to_numpy()[:, None], expit(data["x"].to_numpy()[:, None] + 2 * nodes)
    )
    exact = logsumexp(
        rows.reshape(40, 3, -1).sum(axis=1) + stats.norm.logpdf(nodes) + np.log(0.1), axis=1
    ).sum()
    priors = {"intercept": Fixed(0), "x": Fixed(1), "g": Fixed(2)}
    assert outof.bayes("y ~ x + (1 | g)", data, "binomial", priors=priors).mlik == pytest.approx(
        exact, abs=0.03
    )


def test_shortcuts_for_large_data_agree_with_the_full_calculation(monkeypatch):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"g": np.repeat(np.arange(150), 3), "x": rng.normal(size=450)})
    data["y"] = rng.binomial(
        30, rng.beta(*(12 * expit(np.outer([1, -1], data["x"] - 1 + rng.normal(size=150)[data["g"]]))))
    )

    def run():
        posterior = outof.bayes("y ~ x + (1 | g)", data, trials=30)
        tables = (
            posterior.summary_fixed,
            posterior.summary_hyperpar.iloc[[0, 2]],
            posterior.summary_random["g"],
        )
        return posterior.reported.joint.hyper_design, pd.concat(tables)[COLUMNS]

    grid, full = run()
    monkeypatch.setattr(exploration, "_MANY_ROWS", 100)
    monkeypatch.setattr(exploration, "_NEARLY_NORMAL", 1)
    monkeypatch.setattr(corrections, "_ALL_PAIRS", 100)
    monkeypatch.setattr(predictors, "_FEW_PREDICTORS", 10)
    monkeypatch.setattr(predictors, "_MOST_CORRELATIONS", 0)
    axial, short = run()
    assert isinstance(grid, GridDesign) and isinstance(axial, AxialDesign)
    # An axial design is meant for thousands of rows, where it is closer than this.
    assert (short - full).abs().div(full["sd"], axis=0).max(axis=None) < 0.1
