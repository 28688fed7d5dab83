import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import outof
from outof.diagnostics.influence import group_distances, row_distances
from outof.diagnostics.moments import Sums
from outof.inference.conditional_draws import conditional_draws
from outof.inference.linearised import linearised

FIXED, MIXED = "cbind(y, n - y) ~ x + arm", "cbind(y, n - y) ~ x + arm + (1 | id)"


def study(seed, rows=200, groups=20, sd=0.0, square=0.0, trials=(10, 30)):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows), "arm": np.resize(["a", "b"], rows)})
    data["id"], data["n"] = np.arange(rows) * groups // rows, rng.integers(*trials, rows)
    data["p"] = special.expit(-0.5 + data.x / 2 + square * data.x**2 + rng.normal(0, sd, groups)[data.id])
    return data.assign(y=rng.binomial(data.n, data.p)), rng


def scattered(data, rng, precision):
    return rng.binomial(data.n, rng.beta(data.p * precision, (1 - data.p) * precision))


def steady(data, rng):
    """Half the binomial's variance."""
    good = np.floor((2 * data.n - 1) * data.p + rng.random(len(data))).astype(int)
    return rng.hypergeometric(good, 2 * data.n - 1 - good, data.n)


FAULTS = {
    "over": ("dispersion", "betabinomial", lambda d, rng: scattered(d, rng, d.n - 2)),
    "under": ("dispersion", "cmb", steady),
    "zeros": ("zeros", "ziformula", lambda d, rng: d.y * (rng.random(len(d)) > 0.2)),
    "full": ("full_counts", "failures", lambda d, rng: d.y.where(rng.random(len(d)) > 0.1, d.n)),
    "group": (
        "dispersion_by_group",
        "arm",
        lambda d, rng: np.where(d.arm == "a", steady(d, rng), scattered(d, rng, 10)),
    ),
    "mean": (
        "spread_by_mean",
        "more",
        lambda d, rng: np.where(d.x < 0, steady(d, rng), scattered(d, rng, 10)),
    ),
    "n": (
        "spread_by_trials",
        "more",
        lambda d, rng: np.where(d.n < 20, steady(d, rng), scattered(d, rng, 15)),
    ),
}


@pytest.mark.parametrize(("formula", "sd"), [(FIXED, 0), (MIXED, 0.7)])
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_with_its_remedy(fault, formula, sd):
    check, word, draw = FAULTS[fault]
    data, rng = study(1, 400, sd=sd)
    row = outof.fit(formula, data.assign(y=draw(data, rng)), "binomial").check().loc[check]
    assert row.status == "problem"
    assert word in row.verdict


@pytest.mark.parametrize("family", ["binomial", "betabinomial", "quasibinomial"])
def test_a_missing_square_is_found_and_then_mended(family):
    data, _ = study(2, square=0.25)
    checks = outof.fit(FIXED, data, family).check()
    assert checks.status["curvature"] == "problem"
    assert "up along x" in checks.verdict["curvature"]
    assert outof.fit(FIXED + " + I(x^2)", data, family).check().status["curvature"] == "ok"


@pytest.mark.parametrize(("formula", "sd", "groups"), [(FIXED, 0, 20), (MIXED, 1, 50)])
def test_correct_models_are_seldom_rejected(formula, sd, groups):
    fits = (
        outof.fit(formula, study(seed, sd=sd, groups=groups)[0], "binomial", nagq=1) for seed in range(60)
    )
    p_values = pd.DataFrame([fit.check().p_value for fit in fits]).dropna(axis=1)
    assert p_values.shape[1] == 8
    assert (p_values < 0.05).sum().max() <= stats.binom.ppf(0.995, 60, 0.05)
    assert (p_values < 0.05).mean().mean() < 0.05
    assert (p_values[["dispersion", "spread_by_trials"]] < 0.5).mean().min() > 0.3  # and not by being blind


def test_many_small_groups_keep_standard_normal_residuals():
    data, _ = study(3, 20_000, 10_000, sd=1.5, trials=(2, 6))
    fit = outof.fit(MIXED, data, "binomial")
    checks = fit.check()
    assert fit.residuals().std() < 0.9
    assert stats.kstest(checks.residuals, "norm").pvalue > 0.01
    assert "problem" not in set(checks.status)


def test_conditional_draws_follow_a_skewed_distribution():
    data = pd.DataFrame({"y": [0, 3, 20, 35, 1, 12], "n": 40, "id": list("abcdef")})
    fit = outof.fit("cbind(y, n - y) ~ 1 + (1 | id)", data, "binomial")
    centre, sd = fit.fixef().estimate.iloc[0], fit.varcorr().ml_estimate.iloc[0]
    draws = conditional_draws(linearised(fit.model), 20_000, np.random.default_rng(0))
    drawn, grid = draws.by_copy(draws.predictors)[0, :, 0], np.linspace(-20, 5, 5001)
    exact = integrate.cumulative_trapezoid(
        special.expit(-grid) ** 40 * stats.norm.pdf(grid, centre, sd), initial=0
    )
    assert stats.kstest(drawn, lambda at: np.interp(at, grid, exact / exact[-1])).statistic < 0.015


def test_the_variance_ratio_is_about_pearsons():
    data, rng = study(4, 60)
    fit = outof.fit(FIXED, data.assign(y=scattered(data, rng, 30)), "binomial")
    pearson = (fit.residuals("pearson") ** 2).sum() / (60 - 3)
    assert fit.check().estimate["dispersion"] == pytest.approx(pearson, rel=0.03)


def test_tails_are_those_of_chi_squared():
    sums = Sums(np.array([25.0 - 10]), np.array([20.0]), np.array([np.sqrt(8 / 10)]))
    assert sums.p_values()[0] == pytest.approx(2 * stats.chi2.sf(25, 10))


def test_curvature_is_raos_score_test():
    data, _ = study(5, square=0.1)
    fit = outof.fit("cbind(y, n - y) ~ x", data, "binomial")
    columns, mean = np.vander(data.x, 3), fit.fitted().to_numpy()
    score = columns.T @ (data.y - data.n * mean)
    rao = score @ np.linalg.solve(columns.T * (data.n * mean * (1 - mean)).to_numpy() @ columns, score)
    checks = fit.check()
    inflation = max(checks.estimate["dispersion"], 1)
    assert checks.estimate["curvature"] ** 2 * inflation == pytest.approx(rao, rel=0.1)


def test_rows_are_named_by_their_labels():
    data, _ = study(6, sd=0.5)
    data.index = [f"well {number}" for number in data.index]
    data.loc["well 3", "x"] = np.nan
    data.loc["well 70", ["x", "y", "n"]] = [5.0, 0, 60]
    checks = outof.fit(MIXED, data, "binomial").check()
    assert checks.named["outliers"][0] == "well 70"
    assert checks.named["influential_rows"] == ["well 70"]
    assert "well 70" in checks.verdict["outliers"]
    assert list(checks.residuals.index[checks.residuals.isna()]) == ["well 3"]


def exact_distance(fit, kept, **arguments):
    step = (
        outof.fit(fit.model.options.formula, kept, "binomial", **arguments).fixef().estimate
        - fit.fixef().estimate
    )
    return step @ np.linalg.solve(fit.vcov(), step) / len(step)


@pytest.mark.parametrize(("formula", "sd"), [(FIXED, 0), (MIXED, 0.7)])
def test_row_distances_match_refits(formula, sd):
    data, _ = study(7, sd=sd)
    fit = outof.fit(formula, data, "binomial")
    distances = row_distances(fit.model, linearised(fit.model)).observed
    for row in np.argsort(-distances)[:3]:
        assert distances[row] == pytest.approx(exact_distance(fit, data.drop(row)), rel=0.1)


@pytest.mark.parametrize("extra", ["", " + (1 | batch)", " + (1 | id:arm)"])
def test_group_distances_match_refits(extra):
    data, rng = study(8, 400, 40, sd=0.7)
    data["batch"] = rng.integers(0, 8, 400)
    shift = rng.normal(0, 0.4, 80)[data.batch if "batch" in extra else 2 * data.id + (data.arm == "a")]
    data["y"] = rng.binomial(data.n, special.expit(special.logit(data.p) + shift * bool(extra)))
    fit = outof.fit(MIXED + extra, data, "binomial")
    linear = linearised(fit.model)
    distances = group_distances(fit.model, linear, data.id.to_numpy()).observed
    for group in np.argsort(-distances)[:2]:
        assert distances[group] == pytest.approx(exact_distance(fit, data[data.id != group]), rel=0.15)


def test_an_influential_group_and_too_few_groups():
    data, rng = study(9, sd=0.5)
    odd = data.id == 4
    data.loc[odd, "x"] *= 3
    data.loc[odd, "y"] = rng.binomial(data.n[odd], special.expit(-data.x[odd]))
    assert outof.fit(MIXED, data, "binomial").check().named["influential_groups"][0] == "id = 4"
    checks = outof.fit(MIXED, study(9, groups=3, sd=1)[0], "binomial").check()
    assert checks.status["few_groups"] == "caution"
    assert "id has only 3 levels" in checks.verdict["few_groups"]


def test_weights_stand_for_repeated_rows():
    data, rng = study(10, 3000, trials=(4, 6))
    data = data.assign(x=data.x.round(), y=scattered(data, rng, 60))[["y", "n", "x", "arm"]]
    repeated = outof.fit(FIXED, data, "binomial").check()
    weighted = outof.fit(FIXED, data.value_counts().reset_index(), "binomial", weights="count").check()
    exact = ["zeros", "full_counts", "influential_rows", "r2"]
    np.testing.assert_allclose(weighted.estimate[exact], repeated.estimate[exact], rtol=1e-4)
    assert weighted.estimate["dispersion"] == pytest.approx(repeated.estimate["dispersion"], abs=0.002)
    scores = [special.ndtri(table.p_value.dropna() / 2) for table in (weighted, repeated)]
    np.testing.assert_allclose(*scores, atol=0.2)  # each has its own simulated variances


def test_the_beta_binomial_at_its_boundary_is_sent_to_the_cmb():
    data, rng = study(11)
    fit = outof.fit(FIXED, data.assign(y=steady(data, rng)))
    assert "dispersion_boundary" in fit.flags
    assert 'family="cmb"' in fit.check().verdict["dispersion"]


def test_r2_and_icc_are_shares_of_the_variance():
    data, _ = study(12, 6000, 3000, sd=0.8)
    fit = outof.fit(MIXED, data, "binomial")
    found, shares = fit.check().estimate, data.y / data.n
    left = (shares - fit.predict(random="average").estimate).to_numpy()
    assert found["r2"] == pytest.approx(1 - left.var() / shares.var(), abs=0.01)
    assert found["r2_conditional"] == pytest.approx(1 - (shares - data.p).var() / shares.var(), abs=0.01)
    assert found["icc"] == pytest.approx(np.corrcoef(left[::2], left[1::2])[0, 1], abs=0.03)
    variance = fit.varcorr().ml_estimate.iloc[0] ** 2
    assert found["icc_latent"] == pytest.approx(variance / (variance + np.pi**2 / 3))


def test_checks_repeat_print_and_pickle():
    data, rng = study(13)
    data = data.assign(y=FAULTS["group"][2](data, rng), arm=data.arm.map({"a": "<b>", "b": "<script>\x1b"}))
    fit = outof.fit(FIXED, data, "binomial")
    checks = fit.check()
    assert checks.equals(fit.check())
    assert not checks.residuals.equals(fit.check(seed=1).residuals)
    assert pickle.loads(pickle.dumps(checks)).residuals.equals(checks.residuals)
    assert "dispersion_by_group" in repr(checks).splitlines()[0]
    assert "\x1b" not in repr(checks)
    assert "arm = &lt;" in checks._repr_html_()
    with pytest.raises(outof.OutofError, match="seed"):
        fit.check(seed=-1)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)).filter(any), min_size=1, max_size=7),
    st.sampled_from(["0", "1", "x", "arm * x", "x + (1 | id)", "ar1(arm + 0 | id)"]),
    st.sampled_from(["binomial", "betabinomial", "cmb", "compois"]),
)
def test_odd_small_fits_get_a_table(counts, terms, family):
    rows = len(counts)
    data = pd.DataFrame(counts, columns=["y", "f"]).assign(x=np.arange(rows), arm=np.resize(["a", "b"], rows))
    try:
        fit = outof.fit(f"cbind(y, f) ~ {terms}", data.assign(id=data.x // 2), family)
    except outof.OutofError:
        return
    checks = fit.check()
    assert checks.p_value.dropna().between(0, 1).all()
    assert np.isfinite(checks.residuals).all()
    assert " nan" not in repr(checks)


def test_the_ratio_is_the_one_that_is_tested():
    """With many coefficients, maximum likelihood's ρ is too low, and Pearson's ratio is far above 1."""
    data, rng = study(14, 60, 30, trials=(100, 200))
    fit = outof.fit("cbind(y, n - y) ~ x + factor(id)", data.assign(y=scattered(data, rng, 10)))
    assert (fit.residuals("pearson") ** 2).sum() / 29 > 1.8
    row = fit.check().loc["dispersion"]
    assert row.p_value > 0.05
    assert row.estimate == pytest.approx(1, abs=0.15)


def test_robust_fits_get_the_checks_of_the_mean():
    data, rng = study(15, 400, 40, sd=0.7, square=0.3)
    fit = outof.fit(FIXED, data.assign(w=rng.lognormal(0, 0.3, 400)), "binomial", cluster="id")
    for checks in (fit.check(), fit.update(sampling_weights="w").check()):
        assert checks.status[["dispersion", "curvature"]].tolist() == ["skipped", "problem"]
        assert "for id = " in checks.verdict["influential_groups"]
    assert fit.update(". ~ . + I(x^2)").check().status["curvature"] == "ok"
    assert fit.update(inference="asymptotic").check().status["few_groups"] == "caution"


@pytest.mark.parametrize("seed", range(3))
def test_a_count_far_out_in_a_long_tail_is_no_lack_of_spread(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": np.r_[-8.0, np.linspace(-2, 2, 24)], "n": 150})
    data["p"] = special.expit(data.x)
    data["y"] = np.r_[4, scattered(data, rng, 25)[1:]]  # where 0.05 are expected
    assert 0.8 < outof.fit("cbind(y, n - y) ~ x", data).check().estimate["dispersion"] < 1.6


def test_long_tails_leave_the_ratio_of_a_true_model_near_one():
    found = []
    for seed in range(20):
        data, rng = study(seed, 30, trials=(100, 200))
        data["p"] = special.expit(-3 + 2.5 * data.x)
        found.append(outof.fit(FIXED, data.assign(y=scattered(data, rng, 25))).check().loc["dispersion"])
    assert pd.DataFrame(found).estimate.between(0.5, 1.6).all()
    assert (pd.DataFrame(found).p_value < 0.05).sum() <= stats.binom.ppf(0.995, 20, 0.05)


def test_flag_estimate_and_check_agree_where_only_the_adjusted_rho_is_above_zero():
    data = pd.DataFrame({"id": np.repeat(list("abcdef"), 2), "arm": ["a", "b"] * 6, "n": [800, 100] * 6})
    data["y"] = [496, 83, 504, 65, 280, 33, 264, 35, 200, 21, 48, 5]
    fit = outof.fit("cbind(y, n - y) ~ arm + id", data)
    rho, checks = fit.dispersion().iloc[0], fit.check()
    assert rho.ml_estimate == 0 < rho.estimate
    assert "use the larger estimate" in fit.flags["dispersion_boundary"]
    assert checks.status["dispersion"] == "ok"
    plain = fit.update(inference="asymptotic")
    assert "too small" in plain.flags["dispersion_boundary"]
    assert "too small" in plain.check().verdict["dispersion"]


@pytest.mark.parametrize("inference", ["small-sample", "asymptotic"])
def test_a_coefficient_that_a_few_heavy_rows_decide_is_named(inference):
    data, _ = study(16)
    data["w"] = np.where(data.index.isin([1, 3, 5]), 300, 1)
    fit = outof.fit("cbind(y, n - y) ~ arm", data, "binomial", sampling_weights="w", inference=inference)
    assert fit.check().named["few_groups"] == ["arm[b]"]
    assert fit.update(sampling_weights=1).check().status["few_groups"] == "skipped"


def test_the_flag_says_where_only_the_adjusted_sd_is_above_zero():
    data = {"y": [45, 54, 56, 65], "n": [100] * 4, "arm": list("aabb"), "id": list("wxyz")}
    fit = outof.fit("cbind(y, n - y) ~ arm + (1 | id)", data, "binomial")
    sd = fit.varcorr().iloc[0]
    assert sd.ml_estimate == 0 < sd.estimate
    assert "keep the term" in fit.flags["variance_boundary"]
