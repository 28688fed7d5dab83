"""The small-sample reference, against the exact tests of the linear model and against dense algebra."""

import pickle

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
from outof.inference.reference.satterthwaite import covariance_slopes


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
    slopes = covariance_slopes(
        WorkingModel.of(model, 0), weights, np.ones(96), at[model.theta], np.ones((1, 96))
    )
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
