"""The small-sample reference, against the exact tests of the linear model and against dense algebra."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from dense import effects_covariance
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats
from scipy.special import expit, logit
from simulated import RESPONSE, herds

import outof
from outof.engine.latent.working import WorkingModel
from outof.inference.reference.distribution import Student, joint_p
from outof.inference.reference.satterthwaite import EstimatedVariances


def nearly_normal(sizes, sds=0.01, seed=0):
    """So many trials, and proportions so near a half, that the logits follow a normal linear model."""
    rng, arm = np.random.default_rng(seed), np.repeat(list("abc")[: len(sizes)], sizes)
    p = expit(rng.normal(0, np.repeat(np.broadcast_to(sds, len(sizes)), sizes)))
    data = pd.DataFrame({"y": np.round(p * 1e8), "n": 10**8, "arm": arm})
    return data, [logit(rows["y"] / rows["n"]) for _, rows in data.groupby("arm")]


@pytest.mark.parametrize("reml", [False, True])
def test_two_arms_give_students_t(reml):
    data, arms = nearly_normal((3, 5))
    row, exact = outof.fit(RESPONSE + "arm", data, reml=reml).fixef().iloc[1], stats.ttest_ind(*arms[::-1])
    assert_allclose(row[["statistic", "df", "p_value"]], [exact.statistic, 6, exact.pvalue], rtol=2e-3)


def test_a_dispersion_for_each_arm_gives_welchs_t():
    data, arms = nearly_normal((4, 7), (0.02, 0.005))
    row = outof.fit(RESPONSE + "arm", data, dispformula="~ arm").fixef().iloc[1]
    exact = stats.ttest_ind(*arms[::-1], equal_var=False)
    assert_allclose(row[["statistic", "df", "p_value"]], [exact.statistic, exact.df, exact.pvalue], rtol=2e-3)


@pytest.mark.parametrize("test", ["anova", "drop1"])
def test_three_arms_give_the_analysis_of_variance(test):
    data, arms = nearly_normal((3, 4, 5))
    row, exact = getattr(outof.fit(RESPONSE + "arm", data), test)().loc["arm"], stats.f_oneway(*arms)
    assert_allclose(row, [exact.statistic, 2, 9, exact.pvalue], rtol=3e-3)


def test_three_dispersions_give_welchs_analysis_of_variance():
    data, arms = nearly_normal((4, 5, 8), (0.02, 0.01, 0.005))
    sizes, means, variances = np.transpose([(len(arm), arm.mean(), arm.var()) for arm in arms])
    weights = sizes / variances
    spread = np.sum((1 - weights / weights.sum()) ** 2 / (sizes - 1))
    statistic = weights @ (means - np.average(means, weights=weights)) ** 2 / 2 / (1 + spread / 4)
    row = outof.fit(RESPONSE + "arm", data, dispformula="~ arm").anova().loc["arm"]
    assert_allclose(row[["statistic", "df"]], [statistic, 8 / (3 * spread)], rtol=3e-3)


def test_the_profile_interval_is_students_too():
    fit = outof.fit(RESPONSE + "arm", nearly_normal((3, 4))[0])
    assert_allclose(fit.confint("profile"), fit.confint(), atol=5e-5)


def test_a_split_plot_has_each_stratums_df():
    rng, (donor, visit) = np.random.default_rng(1), np.divmod(np.arange(24), 3)
    p = expit(rng.normal(0, 0.02, 8)[donor] + rng.normal(0, 0.005, 24))
    data = {"y": np.round(p * 1e8), "id": donor, "arm": donor < 4, "visit": visit}
    fit = outof.fit("y ~ arm + factor(visit) + (1 | id)", data, trials=10**8)
    assert_allclose(fit.anova()["df"], [6, 14], rtol=5e-3)


@pytest.mark.parametrize(
    "random", ["(1 | id) + (1 | site)", "(x | id)", "(x || id)", "cs(0 + arm | id)", "ar1(0 + time | id)"]
)
def test_the_slopes_match_dense_algebra(random):
    data = herds(rows=96)
    fitted = outof.fit(RESPONSE + f"x + arm + {random}", data, "binomial", nagq=1).model
    model, rng = fitted.estimates.model, np.random.default_rng(0)
    at = rng.uniform(0.4, 0.8, model.size)
    weights, columns = rng.uniform(2, 9, 96), model.predictors[0].columns

    def random_part(parameters):
        total = np.zeros((96, 96))
        for term in model.terms:
            rows = term.design
            total += effects_covariance(model, term, parameters) * (rows.codes[:, None] == rows.codes)
        return total

    steps = 1e-5 * np.eye(model.size)[model.theta]
    lines = [
        np.diag(1 / weights),
        *((random_part(at + step) - random_part(at - step)) / 2e-5 for step in steps),
    ]
    inverse = linalg.inv(np.diag(1 / weights) + random_part(at))
    estimator = linalg.solve(columns @ inverse @ columns.T, columns @ inverse)
    projection = inverse - inverse @ columns.T @ estimator
    information = [[np.sum((projection @ a).T * (projection @ b)) / 2 for a in lines] for b in lines]
    moves = np.array([np.diag(estimator @ line @ estimator.T) for line in lines])
    slopes = EstimatedVariances(
        WorkingModel.of(model, 0), weights, np.ones(96), at[model.theta], np.ones((1, 96))
    ).slopes
    # A series' correlation moves along a chord, not the tangent.
    assert_allclose(
        (np.einsum("kii->ki", slopes) ** 2).sum(axis=0),
        (moves * linalg.solve(information, moves)).sum(axis=0),
        rtol=0.03 if "ar1" in random else 1e-3,
    )


def test_the_correction_vanishes_on_large_data():
    fit = outof.fit(RESPONSE + "x + arm + (1 | id)", herds(rows=6000))
    plain = fit.update(inference="asymptotic")
    assert_allclose(fit.fixef()["se"], plain.fixef()["se"], rtol=2e-3)
    assert fit.fixef()["df"].min() > 500 and fit.loglik == plain.loglik


def test_weights_equal_repeated_rows():
    data = herds(rows=32).assign(w=np.arange(32) % 3 + 1)
    formula, options = RESPONSE + "arm + (1 | id)", {"dispformula": "~ x"}
    weighted = outof.fit(formula, data, weights="w", **options)
    repeated = outof.fit(formula, data.loc[data.index.repeat(data["w"])], **options)
    for component in ("cond", "disp"):
        assert_allclose(weighted.fixef(component), repeated.fixef(component), rtol=2e-3, atol=1e-4)


def test_the_summary_names_its_reference():
    donors = outof.datasets.load("donors")
    fit = outof.fit(RESPONSE + "group", donors)
    assert "Satterthwaite" in fit.summary()
    assert "asymptotic z" in fit.update(inference="asymptotic").summary()
    assert "6 residual df" in fit.update(family="quasibinomial").summary()
    assert np.isinf(fit.update(family="binomial").fixef()["df"]).all()
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


def test_a_dispersion_at_zero_still_costs_degrees_of_freedom():
    fit = outof.fit("y ~ arm", {"y": [20, 21, 20, 30, 31, 30], "arm": list("aaabbb")}, trials=100)
    assert "dispersion_boundary" in fit.flags
    assert_allclose(fit.fixef()["df"], 4, rtol=0.01)
    assert_allclose(fit.fixef()["se"], fit.update(family="binomial").fixef()["se"], rtol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.integers(0, 6), min_size=4, max_size=9),
    st.sampled_from(["betabinomial", "cmb", "binomial"]),
    st.sampled_from(["", " + (1 | id)"]),
)
def test_any_small_table_has_ordered_intervals(counts, family, random):
    rows = np.arange(len(counts))
    fit = outof.fit(
        "y ~ arm" + random, {"y": counts, "arm": rows % 2 == 0, "id": rows // 2}, family, trials=6
    )
    for table in (fit.fixef(), fit.varcorr(), fit.dispersion()):
        known = table.dropna(subset="estimate")
        assert ((known["lower"] <= known["estimate"]) & (known["estimate"] <= known["upper"])).all()
    assert not (fit.fixef()["df"] < 1).any()


@pytest.mark.parametrize("df", [1, 2, 4, 10, 40])
@pytest.mark.parametrize(("alpha", "most"), [(0.05, 0.053), (0.001, 0.0011)])
def test_a_floor_keeps_the_level_at_every_variance(df, alpha, most):
    """Exactly, in a balanced normal model whose variance is estimated as no less than 1."""
    nodes = (np.arange(1500) + 0.5) / 1500
    variances = np.geomspace(1, 3000, 20)[:, None]
    estimates = np.maximum(variances * stats.chi2.ppf(nodes**3, df) / df, 1)
    critical = Student(np.array([df]), 1 / estimates).critical(1 - alpha)
    levels = 2 * stats.norm.sf(critical * np.sqrt(estimates / variances)) @ (3 * nodes**2) / len(nodes)
    assert levels.max() < most


def test_a_floor_puts_a_test_between_t_and_z():
    rng = np.random.default_rng(0)
    student, sizes = Student(rng.uniform(1, 30, 200), rng.random(200) ** 0.2), rng.uniform(0, 6, 200)
    p_value = student.p_value(sizes)
    assert (p_value >= 2 * stats.norm.sf(sizes) * (1 - 1e-9)).all()
    assert (p_value < 2 * stats.t.sf(sizes, student.df)).all()
    assert_allclose(student.critical(1 - p_value), sizes, atol=1e-5)
    assert_allclose(student.p_value(sizes, partial(joint_p, num_df=1)), p_value)


def unequal_trials():
    """Twenty trials with one odds ratio, of which one holds half of the events."""
    study, treated = np.divmod(np.arange(40), 2)
    n = np.where(study == 0, 4000, 200)
    data = {"y": np.round(n * (0.02 + 0.007 * treated)), "n": n, "treated": treated, "id": study}
    return outof.fit(RESPONSE + "treated + factor(id) + (0 + I(treated - 0.5) | id)", data, "binomial")


def test_one_large_trial_does_not_silence_the_rest():
    fit = unequal_trials()
    wald, plain = fit.fixef().loc["treated"], fit.update(inference="asymptotic").fixef().loc["treated"]
    assert fit.varcorr()["estimate"].item() == 0
    assert 1 < (wald["upper"] - wald["lower"]) / (plain["upper"] - plain["lower"]) < 1.5
    # With the variance held at zero, a likelihood ratio needs little enlarging to become an F.
    assert 1 < fit.drop1().loc["treated", "statistic"] / wald["statistic"] ** 2 < 1.4


@pytest.mark.parametrize("seed", range(4))
def test_tests_and_intervals_agree_near_a_boundary(seed):
    rng, rows = np.random.default_rng(seed), np.arange(12)
    data = {
        "y": rng.binomial(200, 0.3 + 0.04 * (rows % 3 == 1)),
        "arm": rows % 3,
        "x": rows % 2,
        "id": rows // 2,
    }
    formula, family = [("", "betabinomial"), (" + (1 | id)", "binomial")][seed % 2]
    fit = outof.fit("y ~ x + factor(arm)" + formula, data, family, trials=200)

    def nearer_limit(row):
        return np.abs(row[["lower", "upper"]].to_numpy(float)).min()

    p_value = fit.fixef().loc["x", "p_value"]
    assert fit.anova().loc["x", "p_value"] == pytest.approx(p_value)
    assert nearer_limit(fit.fixef(level=1 - p_value).loc["x"]) < 1e-8
    p_value = fit.drop1().loc["x", "p_value"]
    assert outof.lrt(fit.update("~ . - x"), fit)["p_value"].iloc[-1] == pytest.approx(p_value)
    assert nearer_limit(fit.confint("profile", level=1 - p_value).loc["x"]) < 1e-4
    means = fit.emmeans("arm")
    for adjust in ("none", "tukey", "dunnett", "sidak"):
        p_value = means.pairs(adjust=adjust)["p_value"].iloc[0]
        assert nearer_limit(means.pairs(adjust=adjust, level=1 - p_value).iloc[0]) < 1e-6


def test_a_new_level_has_the_linear_models_prediction_interval():
    rng, donor = np.random.default_rng(2), np.repeat(np.arange(6), 2)
    logits = rng.normal(0, 0.02, 6)
    data = {"y": np.round(expit(logits[donor]) * 1e8), "id": donor}
    row = outof.fit("y ~ (1 | id)", data, "binomial", trials=10**8).predict({"id": [99]}, "link").iloc[0]
    exact = stats.t.interval(0.95, 5, logits.mean(), logits.std(ddof=1) * np.sqrt(1 + 1 / 6))
    assert_allclose(row[["lower", "upper"]], exact, rtol=2e-3)


@pytest.mark.parametrize("excess", [0.9, 1.05, 1.2])
def test_a_small_variance_of_many_levels_leaves_predictions_narrow(excess):
    spread = stats.norm.ppf((np.arange(60) + 0.5) / 60)
    data = {"y": np.round(5000 + 50 * np.sqrt(excess) * spread / spread.std(ddof=1)), "id": range(60)}
    fit = outof.fit("y ~ (1 | id)", data, "binomial", trials=10**4)
    mean, count = (fit.predict(interval=kind).eval("upper - lower") for kind in ("confidence", "prediction"))
    binomial = 2 * 1.96 * 0.005
    assert (mean < 0.7 * binomial).all() and count.between(binomial * 0.98, binomial * 1.25).all()


@pytest.mark.parametrize("reml", [False, True])
def test_a_wandering_series_is_known_where_it_was_seen(reml):
    rng, time = np.random.default_rng(3), np.arange(30)
    walk = np.cumsum(rng.normal(0.1, 0.1, 30))
    data = {"y": rng.binomial(1000, expit(walk - 1.5)), "time": time, "x": time % 2}
    fit = outof.fit("y ~ x + ar1(time)", data, "binomial", trials=1000, reml=reml)
    mean, count = (fit.predict(interval=kind).eval("upper - lower") for kind in ("confidence", "prediction"))
    assert (mean < count).all() and (mean < 4 * np.sqrt(0.25 / 1000)).all()
    assert fit.fixef()["df"].tolist() == [1, 28]
    assert ("runs to 1" in fit.flags.get("variance_boundary", "")) == reml
    assert reml or "no upper bound" in fit.summary()
    sd = fit.varcorr().iloc[0]
    assert 0.1 < sd["lower"] < 1 and sd["upper"] == np.inf


def test_the_adjusted_estimate_is_remls_and_lies_inside_its_interval():
    data, arms = nearly_normal((3, 3), 0.05)
    squares = sum(arm.var() * 2 for arm in arms)
    clusters = outof.fit(RESPONSE + "arm + (1 | id)", data.assign(id=range(6)), "binomial")
    for table, to_variance in (
        (clusters.varcorr(0.2), np.square),
        (outof.fit(RESPONSE + "arm", data).dispersion(0.2), lambda rho: 4 * rho),
    ):
        row = table.iloc[0]
        assert_allclose(
            to_variance(row[["estimate", "ml_estimate"]].astype(float)), squares / np.array([4, 6]), 0.01
        )
        assert row["ml_estimate"] < row["lower"] < row["estimate"] < row["upper"]
    assert "ml_estimate" in clusters.summary()
    assert "ml_estimate" not in clusters.update(inference="asymptotic").varcorr()


def test_a_profile_limit_that_does_not_exist_is_infinite():
    """With no successes, a large enough variance makes any mean plausible."""
    data = {"y": [0] * 4, "arm": list("abab"), "id": [0, 0, 1, 1]}
    limits = outof.fit("y ~ arm + (1 | id)", data, "binomial", trials=2).predict(type="link")
    assert np.isinf(limits[["lower", "upper"]]).all(axis=None)


@pytest.mark.parametrize(
    ("terms", "arguments"),
    [
        ("factor(id)", {"family": "betabinomial"}),
        ("factor(id) + (0 + half | id)", {"family": "binomial"}),
        ("(1 | id) + (0 + half | id)", {"family": "binomial", "cluster": "id", "nagq": 1}),
    ],
)
def test_on_few_df_a_likelihood_ratio_agrees_with_wald(terms, arguments):
    """Two huge trials among twenty leave about 2 df, on which any enlarging of the ratio explodes."""
    study, treated = np.divmod(np.arange(40), 2)
    n = np.where(study < 2, 8000, 100)
    y = np.round(n * (0.13 - 0.03 * treated) + 2 * np.sin(np.arange(40) ** 2))
    data = {"y": y, "n": n, "half": treated - 0.5, "id": study}
    fit = outof.fit(RESPONSE + "half + " + terms, data, **arguments)
    wald = fit.fixef().loc["half"]
    assert wald["df"] < 5
    assert fit.drop1().statistic["half"] == pytest.approx(wald["statistic"] ** 2, rel=0.03)
    assert_allclose(fit.confint("profile").loc["half"], wald[["lower", "upper"]], rtol=0.01)
    # An offset moves the null, here to a limit of the interval.
    at_limit = fit.update(f"{RESPONSE}offset({wald['upper']} * half) + {terms}")
    if "cluster" not in arguments:
        assert outof.lrt(at_limit, fit).p_value.iloc[1] == pytest.approx(0.05, abs=0.002)
