"""Each boundary gives the limiting model's log-likelihood and standard errors, and its flag."""

import numpy as np
import pandas as pd
import pytest
import sweep
from scipy import stats
from scipy.special import expit
from simulated import AS_GLMMTMB, RESPONSE, herds

import outof


def fit(terms, data, family="betabinomial", **arguments):
    result = outof.fit(RESPONSE + terms, data, family, **AS_GLMMTMB | arguments)
    assert result.converged
    return result


def assert_is_limit(result, limit, flags):
    assert set(result.flags) == set(flags)
    assert result.loglik == pytest.approx(limit.loglik, abs=1e-6)
    assert np.isfinite(result.aic)
    wanted = limit.fixef()[["estimate", "se"]]
    np.testing.assert_allclose(
        result.fixef().loc[wanted.index, ["estimate", "se"]], wanted, rtol=1e-3, atol=1e-5
    )


def test_underdispersed_counts_are_sent_to_the_cmb():
    snails, terms = outof.datasets.load("snails"), "species + exposure + humidity + temp"
    with pytest.warns(outof.OutofWarning, match="dispersion_boundary") as caught:
        result = fit(terms, snails)
    assert len(caught) == 1
    assert_is_limit(result, fit(terms, snails, "binomial"), ["dispersion_boundary"])
    assert 'family="cmb"' in result.flags["dispersion_boundary"]
    rho = result.dispersion().iloc[0]
    assert (rho["estimate"], rho["lower"], rho["at_boundary"]) == (0, 0, True)
    assert 0 < rho["upper"] < 0.02


def test_binomial_counts_are_seldom_sent_to_the_cmb():
    flags = [fit("x + arm", herds(seed, 40, rho=0, sd=0)).flags for seed in range(100)]
    sentences = [found["dispersion_boundary"] for found in flags if found]
    assert len(sentences) > 40
    assert sum("cmb" in sentence for sentence in sentences) < 10


def test_one_group_at_the_binomial_limit_leaves_the_others_their_dispersion():
    data = outof.datasets.load("three_groups")
    result = fit("group", data, dispformula="~ group")
    apart = {name: fit("1", rows) for name, rows in data.groupby("group")}
    assert result.loglik == pytest.approx(sum(part.loglik for part in apart.values()), abs=1e-6)
    assert "group = under" in result.flags["dispersion_boundary"]
    for name, row in result.dispersion().set_index("group").iterrows():
        wanted = apart[name].dispersion().iloc[0]
        assert list(row[["estimate", "lower", "upper"]]) == pytest.approx(list(wanted.iloc[:3]), rel=2e-3)


def test_all_or_none_counts_are_single_trials():
    data = herds().eval("y = n * (2 * y > n)")
    single = fit("x", data.eval("y = y // n").assign(n=1), "binomial")
    assert_is_limit(fit("x", data), single, ["dispersion_boundary"])


def test_the_least_possible_spread_gives_infinite_nu_even_on_a_kink():
    result = fit("1", pd.DataFrame({"y": [3, 3, 3, 3, 2, 1], "n": [4, 4, 4, 4, 2, 2]}), "cmb")
    assert result.loglik == pytest.approx(2 * np.log(0.5), abs=1e-5)
    assert result.fitted().iloc[0] == pytest.approx(0.75, abs=1e-5)
    assert result.dispersion()["estimate"].item() == np.inf


def test_one_trial_a_row_leaves_the_dispersion_unidentified():
    data = herds().eval("y = 1 * (2 * y > n)").assign(n=1)
    for family in ("betabinomial", "cmb"):
        result = fit("x", data, family)
        assert_is_limit(result, fit("x", data, "binomial"), ["dispersion_unidentified"])
        assert result.dispersion()["estimate"].isna().all()


@pytest.mark.parametrize("nagq", [1, "auto"])
def test_a_variance_of_zero(nagq):
    data = pd.concat([herds(rows=16).assign(id=unit) for unit in range(6)])
    result = fit("x + (1 | id)", data, nagq=nagq)
    assert_is_limit(result, fit("x", data), ["variance_boundary"])
    assert result.varcorr()["estimate"].item() == 0


def test_a_correlation_of_one():
    unit, x = np.repeat(np.arange(9), 5), np.tile(np.arange(5.0), 9)
    data = pd.DataFrame(
        {"y": np.round(200 * expit((unit - 4) * (0.2 + 0.1 * x))), "n": 200, "x": x, "id": unit}
    )
    result = fit("x + (x | id)", data, "binomial")
    assert "perfectly correlated" in result.flags["variance_boundary"]
    assert result.varcorr().query("kind == 'corr'")["estimate"].item() == pytest.approx(1, abs=1e-12)


def test_no_extra_zeros():
    data = herds().query("y > 0")
    assert_is_limit(fit("x", data, ziformula="~ arm"), fit("x", data), ["zero_inflation_boundary"])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
@pytest.mark.parametrize("terms", ["x + arm", "x + arm + (1 | id)"])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_separated_group_is_infinite_with_a_likelihood_ratio_test(link, terms, sign):
    data = herds()
    data.loc[data["arm"] == "c", "y"] = data["n"] * (sign > 0)
    result = fit(terms, data, link=link)
    assert_is_limit(result, fit(terms, data.query("arm != 'c'"), link=link), ["separation"])
    row = result.fixef().loc["arm[c]"]
    assert row["estimate"] == row["upper" if sign > 0 else "lower"] == sign * np.inf

    def deviance(value):
        held = data.assign(b=1 * (data["arm"] == "b"), held=value * (data["arm"] == "c"))
        return 2 * (result.loglik - fit(terms.replace("arm", "b + offset(held)"), held, link=link).loglik)

    assert row["p_value"] == pytest.approx(stats.chi2.sf(deviance(0.0), 1), rel=1e-2)
    assert deviance(row["lower" if sign > 0 else "upper"]) == pytest.approx(3.8415, abs=2e-3)


def test_complete_separation_by_a_covariate():
    x = np.arange(1.0, 11)
    result = fit("x", {"y": 5 * (x > 5), "n": np.full(10, 5), "x": x}, "binomial")
    assert result.loglik == pytest.approx(0, abs=1e-9)
    assert list(result.fixef()["estimate"]) == [-np.inf, np.inf]
    np.testing.assert_array_equal(result.predict({"x": [0, 5.5, 20]})["estimate"], [0, np.nan, 1])


def test_an_aliased_column_is_left_out_and_not_counted():
    data = herds().eval("twice = 2 * x + 1")
    result = fit("x + twice", data)
    assert_is_limit(result, fit("x", data), ["rank_deficient"])
    assert result.n_params == 3
    assert np.isnan(result.fixef().loc["twice", "estimate"])
    assert list(result.predict({"x": [1, 1], "twice": [3, 0]})["estimate"].isna()) == [False, True]


def test_a_cubic_in_calendar_years_keeps_every_column():
    data = herds().eval("year = 2000 + 5 * x")
    result = fit("year + I(year^2) + I(year^3)", data)
    assert not result.flags
    assert result.loglik == pytest.approx(fit("poly(x, 3)", data).loglik, abs=1e-6)


@pytest.mark.parametrize(("p", "rho"), [(0.3, 1e-8), (1e-8, 4e-9)])
def test_a_billion_trials_with_a_tiny_rho_is_overdispersed(p, rho):
    y = outof.distributions.betabinom(10**9, p, rho).rvs(300, seed=1)
    result = fit("1", {"y": y, "n": np.full(300, 10**9)})
    assert not result.flags
    assert result.dispersion()["estimate"].item() == pytest.approx(rho, rel=0.3)
    assert result.fitted().iloc[0] == pytest.approx(y.mean() / 1e9, rel=0.01)


@pytest.mark.parametrize("large_rows", [2, 4, 8, 16])
def test_the_higher_of_two_peaks_in_the_dispersion_wins(large_rows):
    y, n = np.array([0, 6, 1, 5, 0, 6, 3] * 2 + [500] * large_rows), np.array([6] * 14 + [1000] * large_rows)
    profile = [outof.distributions.betabinom(n, 0.5, rho).logpmf(y).sum() for rho in np.linspace(0, 0.9, 901)]
    assert fit("1", {"y": y, "n": n}).loglik == pytest.approx(max(profile), abs=1e-3)


def test_dropped_rows_are_flagged_and_outputs_keep_the_index():
    data = herds().astype({"x": float}).set_axis([f"r{row}" for row in range(120)])
    data.loc["r3", "x"], data.loc["r7", ["y", "n"]] = np.nan, 0
    result = fit("x", data)
    assert_is_limit(result, fit("x", data.drop(["r3", "r7"])), ["rows_dropped"])
    assert result.n_obs == 118
    assert all(label in result.flags["rows_dropped"] for label in ("r3", "r7"))
    for output in (result.fitted(), result.residuals(), result.predict()["estimate"]):
        assert output.index.equals(data.index)
        assert list(output.index[output.isna()]) == ["r3", "r7"]


def test_the_log_link_stops_at_a_proportion_of_one():
    data = pd.DataFrame({"y": [3, 5, 10, 10], "n": 10, "arm": list("aabb")})
    result = fit("arm", data, "binomial", link="log")
    assert result.loglik == pytest.approx(fit("arm", data, "binomial").loglik, abs=1e-4)
    assert "ceiling" in result.flags["separation"]


def test_a_search_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(
        "outof.engine.optimise.search.climb_kinks", lambda objective, point, information: (point, False)
    )
    monkeypatch.setattr("outof.engine.optimise.trust_region._MAX_STEPS", 1)
    result = outof.fit(RESPONSE + "x", herds())
    assert not result.converged
    assert result.summary().startswith("NOT CONVERGED")


OVERSTATED = pytest.mark.xfail(strict=True, reason="a nested model has a Laplace peak at infinite nu")


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[OVERSTATED] * (seed == 20_031)) for seed in range(20_000, 20_040)]
)
def test_a_slice_of_the_sweep(seed):
    assert sweep.faults(seed) == []


def test_a_kink_at_the_mode_cannot_inflate_the_log_likelihood():
    data, model = sweep.case(97)
    result = sweep.fit(data, **model | {"fixed": "x + g"}, nagq=1)
    fixed_only = sweep.fit(data, **model | {"fixed": "x + g", "random": ""})
    assert result.loglik == pytest.approx(fixed_only.loglik, abs=0.5)


BINARY = herds().eval("y = 1 * (2 * y > n)").assign(n=1, row=range(120))


@pytest.mark.parametrize(
    ("terms", "data", "arguments", "words"),
    [
        ("arm", {"y": [10, 60], "n": [100, 100], "arm": ["a", "b"]}, {}, "no replicates"),
        ("arm", BINARY, {"family": "binomial", "ziformula": "~ 1"}, "cannot be told from a failure"),
        ("x + (1 | row)", BINARY, {"family": "binomial"}, "variance of row"),
        ("x + (1 | id/tube)", herds().assign(tube=1), {}, "groups the rows alike"),
    ],
)
def test_what_the_design_cannot_tell_is_flagged(terms, data, arguments, words):
    assert words in " ".join(fit(terms, data, **arguments).flags.values())


def test_identical_replicates_give_the_quasi_binomial_no_scale():
    with pytest.raises(outof.OutofError, match="fits every row exactly"):
        fit("arm", {"y": [5, 5, 6, 6], "n": [10] * 4, "arm": list("aabb")}, "quasibinomial")
