"""`outof.bayes`, `outof.inla`, `Posterior` and the command, as a user meets them."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import outof
from outof import OutofError
from outof.cli import main
from outof.options import Options
from outof.posterior.bayesian_model import Conventions, build_bayesian_model
from outof.priors import LKJ, PC, Fixed, Flat, LogGamma, Normal
from outof.report.plots.posterior import PLOTS

CBPP = outof.datasets.load("cbpp")
HERDS = "cbind(y, n - y) ~ period + (1 | herd)"
QUANTITIES = ["mean", "sd", "0.025quant", "0.5quant", "0.975quant"]


@pytest.fixture(scope="module")
def herds():
    return outof.bayes(HERDS, CBPP, "binomial")


def translated(data=CBPP, family="binomial", control=None, fixed=("period",), **term):
    model = {"response": "y", "fixed": list(fixed), "random": [{"id": "herd", **term}] if term else []}
    return outof.inla(model, family, data, data["n"].to_numpy(), control)


def test_the_pyinla_tutorial_runs_unchanged():
    from outof import inla as pyinla

    df = outof.datasets.load("tutorial")
    result = pyinla(
        model={"response": "y", "fixed": ["1", "z"]},
        family="betabinomial",
        data=df,
        Ntrials=df["Ntrials"].to_numpy(),
    )
    table = pd.concat([result.summary_fixed, result.summary_hyperpar])
    assert list(table.index) == ["(Intercept)", "z", "overdispersion for the betabinomial observations"]
    assert table["mean"].tolist() == pytest.approx([0.52259, 1.03998, 0.19086], abs=2e-5)
    assert table["sd"].tolist() == pytest.approx([0.03632, 0.04210, 0.01039], abs=2e-5)
    assert result.criteria().tolist() == pytest.approx([-2165.789, 4312.311, 4312.294, -2156.147], abs=0.02)


def test_inla_translates_priors_fixed_values_and_constraints():
    control = {
        "fixed": {"prec": 1, "mean_intercept": -1, "prec.intercept": 0.25},
        "family": {"hyper": [{"initial": -2, "fixed": True}]},
    }
    got = translated(
        CBPP, "betabinomial", control, model="iid", hyper={"prec": {"prior": "pc.prec", "param": [2, 0.1]}}
    )
    priors = {"fixed": Normal(0, 1), "intercept": Normal(-1, 2), "rho": Fixed(expit(-2)), "herd": PC(2, 0.1)}
    pd.testing.assert_frame_equal(got.summary_fixed, outof.bayes(HERDS, CBPP, priors=priors).summary_fixed)
    assert list(got.summary_hyperpar.index) == ["Precision for herd", "SD for herd"]
    assert translated(model="iid").priors["SD for herd"] == str(LogGamma(1, 5e-5))


@pytest.mark.parametrize("model", ["iid", "ar1", "rw1"])
def test_beside_a_flat_intercept_a_constraint_only_moves_the_level(model):
    hyper = {"prec": {"initial": 1, "fixed": True}}
    bound = translated(
        model=model,
        constr=True,
        hyper=hyper | ({"rho": {"initial": 0, "fixed": True}} if model == "ar1" else {}),
    )
    assert bound.summary_random["herd"]["mean"].sum() == pytest.approx(0, abs=0.01)
    free = translated(
        fixed=["period", "-1"] if model == "rw1" else ["period"],
        model=model.replace("ar1", "iid"),
        constr=False,
        hyper=hyper,
    )
    difference = (bound.summary_linear_predictor - free.summary_linear_predictor)[QUANTITIES]
    assert difference.abs().max(axis=None) < 0.03


def test_results_repeat_and_survive_pickling(herds):
    for other in (outof.bayes(HERDS, CBPP, "binomial"), pickle.loads(pickle.dumps(herds))):
        pd.testing.assert_frame_equal(
            other.summary_fitted_values, herds.summary_fitted_values, check_exact=True
        )
    assert "PC: P(sd > 3) = 0.05" in str(herds)


def test_weights_are_repeated_rows():
    data = CBPP.assign(times=1 + np.arange(len(CBPP)) % 3)
    weighted = outof.bayes(HERDS, data, "binomial", weights="times")
    repeated = outof.bayes(HERDS, data.loc[data.index.repeat(data["times"])], "binomial")
    pd.testing.assert_frame_equal(weighted.summary_fixed, repeated.summary_fixed, atol=2e-3)
    pd.testing.assert_series_equal(weighted.criteria(), repeated.criteria(), atol=0.02)


def test_a_missing_response_is_predicted_and_a_missing_covariate_is_flagged():
    data = CBPP.assign(
        y=CBPP["y"].mask(np.arange(len(CBPP)) == 0), period=CBPP["period"].mask(np.arange(len(CBPP)) == 1)
    )
    with pytest.warns(outof.OutofWarning, match="rows_dropped"):
        posterior = outof.bayes(HERDS, data, "binomial")
    predicted, fitted = (
        outof.bayes(HERDS, CBPP.iloc[2:], "binomial").predict(CBPP.iloc[:1]),
        posterior.summary_fitted_values,
    )
    assert fitted.iloc[0][["mean", "sd", "0.025quant", "0.975quant"]].tolist() == pytest.approx(
        predicted.iloc[0].tolist(), abs=3e-3
    )
    assert fitted.iloc[1].isna().all() and posterior.cpo[["cpo", "pit"]].iloc[:2].isna().all(axis=None)


def test_densities_integrate_to_their_summaries(herds):
    pairs = [
        (herds.marginals_fixed["period[p4]"], herds.summary_fixed.loc["period[p4]"]),
        (herds.marginals_hyperpar["SD for herd"], herds.summary_hyperpar.loc["SD for herd"]),
        (herds.marginals_random["herd"]["h01"], herds.summary_random["herd"].iloc[0]),
        (herds.marginals_fitted_values[CBPP.index[5]], herds.summary_fitted_values.iloc[5]),
    ]
    for density, row in pairs:
        assert np.trapezoid(density["y"], density["x"]) == pytest.approx(1, abs=0.01)
        assert np.trapezoid(density["x"] * density["y"], density["x"]) == pytest.approx(
            row["mean"], abs=0.03 * row["sd"]
        )


def test_draws_predictions_and_means_agree(herds):
    draws = herds.sample(20_000, seed=1)
    summary = pd.concat([herds.summary_fixed, herds.summary_hyperpar.iloc[1:]])
    assert ((draws[summary.index].mean() - summary["mean"]).abs() < 0.04 * summary["sd"]).all()
    first, rng = draws["(Intercept)"], np.random.default_rng(0)
    rows = {"period": ["p1", "p1"], "herd": ["h01", "new"], "n": [20, 20]}
    new = expit(first + draws["SD for herd"] * rng.normal(size=len(first)))
    predicted = herds.predict(rows)
    assert predicted["estimate"].tolist() == pytest.approx(
        [expit(first + draws["herd[h01]"]).mean(), new.mean()], abs=0.004
    )
    assert predicted["upper"][1] == pytest.approx(new.quantile(0.975), abs=0.015)
    assert herds.predict(rows, random="average")["estimate"][0] == pytest.approx(new.mean(), abs=0.004)
    counts = herds.predict(rows, "count", interval="prediction")
    assert counts["upper"][1] == pytest.approx(np.quantile(rng.binomial(20, new), 0.975), abs=1)

    means, gap = herds.emmeans("period", type="response"), expit(first) - expit(first + draws["period[p2]"])
    assert means.table()["estimate"][0] == pytest.approx(expit(first).mean(), abs=0.002)
    assert means.pairs()["lower"][0] == pytest.approx(
        np.exp(-summary.loc["period[p2]", "0.975quant"]), rel=1e-3
    )
    assert means.pairs(effect="difference")["estimate"][0] == pytest.approx(gap.mean(), abs=0.002)
    assert means.pairs()["p_above"][3] == pytest.approx(
        (draws["period[p2]"] > draws["period[p3]"]).mean(), abs=0.02
    )


def test_a_group_of_zeros_has_draws_near_zero():
    posterior = outof.bayes("y ~ g", {"y": [3, 5, 2, 0, 0, 0], "g": list("aaabbb")}, "binomial", trials=20)
    assert posterior.simulate(2000, seed=1).iloc[3:].to_numpy().mean() < 0.1


def test_arviz_gets_draws_and_pointwise_likelihoods(herds):
    tree = herds.to_arviz(4000, seed=1)
    assert tree["posterior"]["herd effect"].shape == (1, 4000, 15)
    log_likelihood = tree["log_likelihood"]["y"].to_numpy()[0]
    assert log_likelihood.var(axis=0).sum() == pytest.approx(herds.waic["p_eff"], rel=0.1)


@pytest.mark.parametrize("kind", [*PLOTS, "groups", "observed", "residuals", "qq"])
def test_plots_draw(herds, kind):
    figure = herds.plot(kind)
    figure.savefig(io.BytesIO(), dpi=30)
    assert figure.axes[0].has_data() and figure.axes[0].get_xlabel()


@pytest.mark.parametrize("term", ["(0 + period | herd)", "cs(0 + period | herd)", "(1 + n || herd)"])
def test_the_engine_gets_the_reported_covariance(term):
    options = Options(f"y ~ {term}", "binomial", "n")
    (prior,) = build_bayesian_model(
        options.design(CBPP), options.likelihood(), None, Conventions()
    ).term_priors
    coordinates = np.linspace(-1, 1, len(prior.free))
    values = prior.values(coordinates)
    covariance = prior.term.covariance(prior.theta(coordinates))
    sds = np.sqrt(covariance.diagonal())
    correlations = (covariance / sds / sds[:, None])[np.triu_indices(len(sds), 1)]
    assert values == pytest.approx(np.append(sds, correlations)[: len(values)])


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (
            lambda: outof.bayes(HERDS, CBPP.assign(y=0), priors={"intercept": Flat()}),
            r"improper: every count is zero.*\(Intercept\)",
        ),
        (lambda: translated(CBPP.assign(y=CBPP["n"])), "improper: every count equals"),
        (
            lambda: outof.bayes(HERDS, CBPP, ziformula="~ 1", priors={"zi": Flat()}),
            "'zi' cannot have the prior Flat",
        ),
        (
            lambda: outof.bayes(
                HERDS, CBPP.assign(y=CBPP["y"] * (CBPP["period"] != "p2")), priors={"fixed": Flat()}
            ),
            "improper",
        ),
        (
            lambda: outof.bayes("y ~ rw2(t)", {"y": [0, 0, 0, 1, 1], "t": range(5)}, "binomial"),
            "the trend of t",
        ),
        (lambda: outof.bayes(HERDS, CBPP, priors={"heard": PC()}), "'heard'.*Did you mean 'herd'"),
        (lambda: outof.bayes(HERDS, CBPP, priors={"herd": LKJ()}), "'herd' cannot have the prior LKJ"),
        (lambda: outof.bayes(HERDS, CBPP, priors={"rho": Fixed(1.5)}), "'rho' cannot be fixed at 1.5"),
        (lambda: outof.bayes(HERDS, CBPP, priors={"herd": (1, 0.01)}), "outof.priors"),
        (lambda: outof.bayes(HERDS, CBPP, "quasibinomial"), "no posterior"),
        (lambda: PC(1, 2), "alpha=2"),
        (lambda: Normal(0, sd=-1), "sd=-1"),
        (lambda: Normal(0), "sd or precision"),
        (lambda: translated(model="besag"), "'besag'"),
        (lambda: translated(cyclic=True), "'cyclic'"),
        (lambda: translated(hyper={"prec": {"prior": "logtnormal"}}), "'logtnormal'"),
        (lambda: translated(control={"inla": {}}), "'inla'"),
        (lambda: translated(family="poisson"), "'poisson'"),
        (lambda: outof.inla({"response": "y"}, "binomial", CBPP, E=1), "'E'"),
    ],
)
def test_refusals_name_the_cause(action, words):
    with pytest.raises(OutofError, match=words):
        action()


def test_all_zeros_have_a_posterior_under_a_proper_intercept():
    posterior = outof.bayes(
        "y ~ 1", {"y": [0, 0, 0]}, "binomial", trials=10, priors={"intercept": Normal(0, 5)}
    )
    grid = np.linspace(-30, 5, 2000)
    weights = np.exp(-(grid**2) / 50) * expit(-grid) ** 30
    assert posterior.summary_fixed["mean"].iloc[0] == pytest.approx(
        np.average(grid, weights=weights), abs=0.02
    )


def test_the_command(capsys):
    arguments = [
        "bayes",
        str(outof.datasets.path("cbpp")),
        "y ~ factor(period) + (1 | herd)",
        "--trials",
        "n",
        "--family",
        "binomial",
    ]
    assert main([*arguments, "--prior", "herd=PC(1, alpha=0.01)", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["hyperpar"][1]["mean"] == pytest.approx(0.5916, abs=0.003)
    assert main([*arguments, "--table", "random", "--format", "csv"]) == 0
    assert len(pd.read_csv(io.StringIO(capsys.readouterr().out))) == 15
    assert main([*arguments, "--prior", "herd=PC(one)"]) == 2
    assert "PC(one)" in capsys.readouterr().err
