"""What follows a posterior: leaving rows out, comparing, checking, ArviZ and pyINLA."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import outof
from outof import OutofError, progress
from outof.posterior import criteria
from outof.posterior.hyperparameters import importance_design
from outof.priors import Flat, Normal

pytestmark = pytest.mark.filterwarnings("ignore::outof.OutofWarning")
COUNTS = "cbind(y, n - y) ~ "
CBPP = outof.datasets.load("cbpp")
OUTLIER = {"y": [50, 55, 47, 52, 49, 51, 53, 48, 300], "n": [1000] * 9}


def test_the_cpo_of_a_row_that_decides_rho_matches_quadrature():
    level, rho = np.linspace(-5, 1, 601)[:, None], expit(np.linspace(-18, 4, 221))
    shapes = expit(level) * (1 / rho - 1), expit(-level) * (1 / rho - 1)
    rows = np.array([stats.betabinom.logpmf(count, 1000, *shapes) for count in OUTLIER["y"]])
    joint = rows.sum(axis=0) + stats.norm.logpdf(level, 0, 10) + np.log(rho * (1 - rho) / (1 + 999 * rho))
    exact = logsumexp(joint) - logsumexp(joint - rows, axis=(1, 2))
    cpo = outof.bayes(COUNTS + "1", OUTLIER).cpo
    assert np.log(cpo["cpo"]).tolist() == pytest.approx(exact, abs=0.05)
    assert cpo["pit"].iloc[-1] > 0.999 and not cpo["failure"].any()


def test_the_cpo_of_a_row_that_moves_a_coefficient_far_matches_quadrature():
    y, n, level = np.array([2, 3, 150]), np.array([40, 60, 200]), np.linspace(-8, 4, 2401)
    rows = stats.binom.logpmf(y[:, None], n[:, None], expit(level))
    joint = rows.sum(axis=0) + stats.norm.logpdf(level, 0, 10)
    cpo = outof.bayes(COUNTS + "1", {"y": y, "n": n}, "binomial").cpo["cpo"]
    assert np.log(cpo).tolist() == pytest.approx(logsumexp(joint) - logsumexp(joint - rows, axis=1), abs=0.15)


def test_a_cpo_that_cannot_be_had_is_marked(monkeypatch):
    data = {"y": [3, 5, 2, 7], "n": [20] * 4, "g": list("aaab")}
    alone = outof.bayes(COUNTS + "g", data, "binomial", priors={"g": Flat()})
    assert alone.cpo["failure"].tolist() == [0, 0, 0, 1] and np.isnan(alone.criteria()["log_cpo"])
    monkeypatch.setattr(criteria, "_REFIT_LIMITS", (0, 0))
    posterior = outof.bayes(COUNTS + "1", OUTLIER)
    assert posterior.cpo["failure"].tolist() == [0] * 8 + [1]
    assert "no CPO" in outof.compare({"only": posterior}).notes[-1]


def test_posteriors_are_ranked_by_their_rows_predictions(tmp_path):
    fits = {family: outof.bayes(COUNTS + "period", CBPP, family) for family in ("binomial", "betabinomial")}
    ranking = outof.compare(fits)
    gaps = np.log(fits["binomial"].cpo["cpo"] / fits["betabinomial"].cpo["cpo"])
    assert list(ranking.index) == ["betabinomial", "binomial"]
    assert ranking.loc["binomial", ["delta_elpd", "delta_se"]].tolist() == pytest.approx(
        [gaps.sum(), gaps.std() * len(gaps) ** 0.5]
    )
    assert "predicts best" in ranking.report(tmp_path / "ranking.html").read_text(encoding="utf-8")
    with pytest.raises(OutofError, match="different rows"):
        outof.compare(fits | {"fewer": outof.bayes(COUNTS + "period", CBPP[1:])})
    with pytest.raises(OutofError, match="not some of each"):
        outof.compare(fits | {"fit": outof.fit(COUNTS + "period", CBPP)})


def test_checks_name_each_fault_and_pass_a_true_model():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": list("abc") * 30, "n": 40, "y": rng.binomial(40, 0.4, 90)})

    def problems(y, family):
        checks = outof.bayes(COUNTS + "g", data.assign(y=y), family).check()
        return checks[checks["status"] == "problem"]["verdict"].to_dict()

    assert not problems(data["y"], "binomial")
    varied = rng.binomial(40, rng.beta(2, 3, 90))
    assert "intervals are too narrow" in problems(varied, "binomial")["dispersion"]
    assert "g = " in problems(data["y"].mask(data["g"] == "c", varied), "betabinomial")["dispersion_by_group"]
    assert "ziformula" in problems(data["y"] * (rng.random(90) > 0.15), "betabinomial")["zeros"]
    assert "Row 7 is" in problems(data["y"].mask(data.index == 7, 38), "binomial")["outliers"]


@pytest.mark.parametrize(
    ("rows", "label"), [(6, "rows, in the order of their expected values"), (200, "proportion")]
)
def test_large_counts_are_checked_as_proportions(rows, label):
    y = np.random.default_rng(1).binomial(5000, 0.05, rows)
    assert outof.bayes("y ~ 1", {"y": y}, trials=5000).plot("ppc").axes[0].get_xlabel() == label


def test_arviz_gets_whole_counts_a_row_for_each_weight_and_plain_labels():
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    data = pd.DataFrame({"y": [0, 1, 2, 3], "n": 4, "w": [3, 6, 7, 4]}, index)
    posterior = outof.bayes(COUNTS + "1", data, weights="w")
    tree = posterior.to_arviz(4000, seed=1)
    assert tree["observed_data"]["y"].dtype.kind == tree["posterior_predictive"]["y"].dtype.kind == "i"
    assert tree["observed_data"]["y"].to_numpy().tolist() == np.repeat(data["y"], data["w"]).tolist()
    assert tree["observed_data"]["label"].dtype.kind == "U"
    variances = tree["log_likelihood"]["y"].to_numpy()[0].var(axis=0)
    assert variances.sum() == pytest.approx(posterior.waic["p_eff"], rel=0.1)


def inla(family="binomial", data=CBPP, model=None, **options):
    return outof.inla(
        {"response": "y", "fixed": ["1", "period"]} | (model or {}), family, data, "n", **options
    )


def test_inla_takes_a_prior_for_each_coefficient():
    fixed = {"mean": {"period_p2": 1}, "prec": {"period_p2": 4, "period[p3]": 100, "default": 1}}
    priors = inla(control={"fixed": fixed})["summary_fixed"].index, inla(control={"fixed": fixed}).priors
    assert priors[1][priors[0]].tolist() == [
        "flat",
        *map(str, [Normal(1, 0.5), Normal(0, 0.1), Normal(0, 1)]),
    ]
    with pytest.raises(OutofError, match="no parameter 'coef:dose'"):
        inla(control={"fixed": {"prec": {"dose": 1}}})
    with pytest.raises(KeyError, match="summary_fixed"):
        inla()["summary"]


def test_inla_takes_links_and_offsets_as_pyinla_writes_them():
    plain, shifted = inla(control={"family": {"link": "default"}}), CBPP.assign(known=2.0)
    probit = inla(control={"family": {"control.link": {"model": "probit"}}})
    assert (plain.options.link, probit.options.link) == (None, "probit")
    for result in (inla(offset=np.full(len(CBPP), 2.0)), inla(data=shifted, model={"offset": "known"})):
        moves = result.summary_fixed["mean"] - plain.summary_fixed["mean"]
        assert moves.tolist() == pytest.approx([-2, 0, 0, 0], abs=1e-3)


def test_inla_fixes_a_hyperparameter_at_its_default_initial_value():
    result = inla(model={"random": [{"id": "herd", "hyper": {"prec": {"fixed": True}}}]})
    assert result.priors["SD for herd"] == f"fixed at {np.exp(-2):.4g}"


def test_inla_has_the_zero_inflated_families():
    control = {"family": {"hyper": [{"id": "prob", "param": [-2, 1]}]}}
    priors = {"fixed": Normal(0, precision=0.001), "intercept": Flat(), "zi": Normal(-2, 1)}
    same = outof.bayes(
        COUNTS + "period", CBPP, ziformula="~ 1", priors=priors | {"rho": Normal(0, precision=0.4)}
    )
    got = inla("zeroinflatedbetabinomial1", control=control)
    pd.testing.assert_frame_equal(got.summary_hyperpar, same.summary_hyperpar)
    with pytest.raises(OutofError, match="Use 'zeroinflatedbinomial1'"):
        inla("zeroinflatedbinomial0")


def test_a_long_wait_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    outof.bayes(COUNTS + "period", CBPP, progress=False)
    assert not capsys.readouterr().err
    outof.bayes(COUNTS + "period", CBPP)
    assert capsys.readouterr().err.startswith("Integrating: ")


@pytest.mark.parametrize(("order", "most_error"), [("abco", 0.5), ("ocba", 0.0)])
def test_two_modes_among_four_precisions(monkeypatch, order, most_error):
    """With the shortcut and without. The exact values are from importance sampling."""
    monkeypatch.setattr(importance_design, "_MOST_PILOT_ERROR", most_error)
    row = np.arange(16)
    data = pd.DataFrame({"x": row % 2, "a": row // 4, "b": row // 2, "c": row % 4, "o": row, "n": 100})
    data["y"] = [25, 49, 26, 39, 42, 53, 44, 60, 2, 6, 3, 2, 8, 14, 24, 30]
    posterior = inla(data=data, model={"fixed": ["x"], "random": [{"id": name} for name in order]})
    assert posterior.converged and posterior.mlik == pytest.approx(-71.55, abs=0.1)
    assert posterior.summary_hyperpar.loc["SD for a", "mean"] == pytest.approx(0.455, abs=0.06)
    assert posterior.summary_fixed["sd"].iloc[0] == pytest.approx(0.589, abs=0.03)
