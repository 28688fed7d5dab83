"""The default priors, the other priors against quadrature, and the flag for a prior that decides."""

import numpy as np
import pandas as pd
import pytest
from posterior.accuracy import COLUMNS
from scipy import stats
from scipy.special import expit, logit, logsumexp

import outof
from outof import OutofError
from outof.priors import PC, Beta, Fixed, Flat, HalfNormal, HalfT, Normal, StudentT, VarianceRatio

pytestmark = pytest.mark.filterwarnings("ignore::outof.OutofWarning")
COUNTS = "cbind(y, n - y) ~ "
CELLS = {"y": [238, 262, 221, 395, 362, 410], "n": [5000] * 6, "g": list("aaabbb")}
ZEROS = {"y": [3, 5, 2, 0, 0, 0], "n": [20] * 6, "g": list("aaabbb")}


def summary(values, weights):
    weights = weights / weights.sum()
    mean = weights @ values
    limits = np.interp([0.025, 0.5, 0.975], weights.cumsum() - weights / 2, values)
    return np.array([mean, np.sqrt(weights @ (values - mean) ** 2), *limits])


def assert_close(row, exact, within=0.03):
    assert row[COLUMNS].to_numpy() == pytest.approx(exact, abs=within * exact[1])


def study(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.gamma(2, size=36), "g": list("aabc") * 9, "id": np.arange(36) // 6})
    mean = expit(0.5 * data["x"] - (data["g"] == "b") + rng.normal(0, 0.5, 6)[data["id"]] - 1)
    data["n"], data["w"] = rng.integers(5, 40, 36), rng.integers(1, 4, 36)
    return data.assign(y=rng.binomial(data["n"], rng.beta(15 * mean, 15 * (1 - mean))))


def assert_same_rows(first, second, rows=slice(None)):
    ours, theirs = first.summary_linear_predictor[COLUMNS], second.summary_linear_predictor[COLUMNS]
    gaps = (ours.to_numpy() - theirs.to_numpy()[rows]) / ours[["sd"]].to_numpy()
    assert np.abs(gaps).max() < 0.03 and first.mlik == pytest.approx(second.mlik, abs=0.03)


@pytest.mark.parametrize(
    ("seed", "terms", "options"),
    [
        (1, "x * g", {"dispformula": "~ x"}),
        (2, "x + I(x^2) + g", {"family": "cmb"}),
        (3, "x + (x | id)", {"family": "binomial"}),
        (4, "ns(x, 3) + (1 | id)", {"family": "binomial", "ziformula": "~ 1"}),
    ],
)
def test_units_origins_weights_and_rows_to_predict_change_nothing(seed, terms, options):
    data = study(seed)

    def bayes(rows, **more):
        return outof.bayes(COUNTS + terms, rows, **options, **more)

    plain = bayes(data, weights="w")
    recoded = data.assign(x=2000 - data["x"] / 100, g=data["g"].replace("a", "z"))
    assert_same_rows(plain, bayes(recoded, weights="w"))
    to_predict = data.assign(x=5 * data["x"], y=np.nan, n=5000)
    assert_same_rows(plain, bayes(pd.concat([data, to_predict], ignore_index=True), weights="w"), slice(36))
    repeated = data.loc[data.index.repeat(data["w"])].reset_index(drop=True)
    assert_same_rows(plain, bayes(repeated), data["w"].cumsum().to_numpy() - 1)


def test_the_order_of_terms_changes_nothing():
    data = study(5).assign(site=np.arange(36) % 5)
    orders = "x + g + (1 | id) + (1 | site)", "(1 | site) + g + (1 | id) + x"
    assert_same_rows(*(outof.bayes(COUNTS + terms, data, "binomial") for terms in orders))


def test_a_longer_forecast_leaves_a_walk_alone():
    data = pd.DataFrame({"t": range(40), "n": 30, "y": [5, 8, 7, 12, 15, 13, 18, 14, 10, 9] + [np.nan] * 30})
    short, long = (outof.bayes(COUNTS + "rw1(t)", rows, "binomial") for rows in (data[:10], data))
    assert_close(long.summary_hyperpar.iloc[1], short.summary_hyperpar.iloc[1][COLUMNS].to_numpy())


@pytest.mark.parametrize("family", ["betabinomial", "cmb"])
def test_large_counts_get_the_interval_of_a_fit(family):
    posterior, fit = outof.bayes(COUNTS + "g", CELLS, family), outof.fit(COUNTS + "g", CELLS, family)
    limits = posterior.summary_fixed.loc["g[b]", ["0.025quant", "0.975quant"]]
    assert limits.tolist() == pytest.approx(fit.fixef().loc["g[b]", ["lower", "upper"]].tolist(), abs=0.03)
    assert not posterior.flags


def test_a_response_that_ends_at_the_lowest_doses_is_not_held_back():
    y = [1, 2, 4, 3, 9, 11, 19, 20, 20, 20, 20, 20]
    data = {"x": np.repeat([0, 1, 3, 10, 100, 1000], 2), "n": [20] * 12, "y": y}
    posterior = outof.bayes(COUNTS + "x", data)
    assert (
        posterior.summary_fixed.loc["x", "0.5quant"] == pytest.approx(0.66, abs=0.05) and not posterior.flags
    )


def test_the_levels_of_a_factor_have_one_prior_whatever_their_sizes():
    data = {"y": [3] * 40 + [0, 4], "n": [20] * 42, "g": ["a"] * 40 + ["b", "c"]}
    priors = outof.bayes(COUNTS + "g", data).priors
    assert priors["g[b]"] == priors["g[c]"] == str(Normal(0, 5 * 2**0.5))


def pc_density(rho):
    root, rate = np.sqrt(rho / (1 - rho)), -np.log(0.05) / (0.2 / 0.8) ** 0.5
    return rate * np.exp(-rate * root) / (2 * root * (1 - rho) ** 2)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (None, lambda rho: 19 / np.log(20) / (1 + 19 * rho)),
        (VarianceRatio(500), lambda rho: 499 / np.log(500) / (1 + 499 * rho)),
        (Beta(2, 30), stats.beta(2, 30).pdf),
        (PC(0.2, 0.05), pc_density),
        (StudentT(4, -3, 1), lambda rho: stats.t.pdf(logit(rho), 4, -3) / (rho * (1 - rho))),
    ],
)
def test_priors_of_rho_match_quadrature(prior, density):
    y, level, rho = [3, 9, 2, 11, 6, 5], np.linspace(-5, 4, 181)[:, None], expit(np.linspace(-24, 8, 641))
    shapes = expit(level) * (1 / rho - 1), expit(-level) * (1 / rho - 1)
    joint = sum(stats.betabinom.logpmf(count, 20, *shapes) for count in y) + stats.norm.logpdf(level, 0, 10)
    weights = np.exp(joint) * density(rho) * rho * (1 - rho)
    posterior = outof.bayes("y ~ 1", {"y": y}, trials=20, priors={"rho": prior} if prior else None)
    assert_close(posterior.summary_hyperpar.iloc[0], summary(rho, weights.sum(axis=0)))
    assert_close(posterior.summary_fixed.iloc[0], summary(level[:, 0], weights.sum(axis=1)))
    assert posterior.mlik == pytest.approx(np.log(weights.sum() * 0.05**2), abs=0.03)


@pytest.mark.parametrize(
    ("prior", "density"),
    [(HalfNormal(0.5), stats.halfnorm(0, 0.5).pdf), (HalfT(3, 2), lambda sd: 2 * stats.t.pdf(sd, 3, 0, 2))],
)
def test_priors_of_an_sd_match_quadrature(prior, density):
    y, sds, z = np.array([3, 9, 2, 14, 6, 5, 11, 8]), np.arange(0.005, 5, 0.01), np.linspace(-6, 6, 241)
    rows = stats.binom.pmf(y[:, None, None], 20, expit(-0.5 + np.outer(sds, z))) @ (stats.norm.pdf(z) * 0.05)
    priors = {"intercept": Fixed(-0.5), "g": prior}
    posterior = outof.bayes("y ~ (1 | g)", {"y": y, "g": range(8)}, trials=20, priors=priors)
    weights = rows.prod(axis=0) * density(sds)
    assert_close(posterior.summary_hyperpar.loc["SD for g"], summary(sds, weights))
    assert posterior.mlik == pytest.approx(np.log(weights.sum() * 0.01), abs=0.03)


@pytest.mark.parametrize("successes", [0, 30])
def test_a_t_prior_matches_quadrature(successes):
    level, stretched = np.linspace(-5, 2, 141)[:, None], np.linspace(-8, 4, 1201)
    effect = np.sinh(stretched)
    joint = stats.binom.logpmf(10, 60, expit(level)) + stats.binom.logpmf(
        successes, 60, expit(level + effect)
    )
    joint += stats.norm.logpdf(level, 0, 5) + stats.t.logpdf(effect, 4, 0, 2.5) + np.log(np.cosh(stretched))
    priors = {"intercept": Normal(0, 5), "g": StudentT(4, 0, 2.5)}
    posterior = outof.bayes(
        "y ~ g", {"y": [10, successes], "g": ["a", "b"]}, "binomial", trials=60, priors=priors
    )
    assert_close(posterior.summary_fixed.iloc[1], summary(effect, np.exp(joint).sum(axis=0)))
    assert posterior.mlik == pytest.approx(logsumexp(joint) + np.log(0.05 * 0.01), abs=0.03)


def test_draws_from_the_priors_follow_them():
    priors = {"intercept": Normal(-1, 0.5), "x": StudentT(5, 1, 2), "rho": Beta(2, 8), "id": HalfNormal(0.7)}
    posterior = outof.bayes(COUNTS + "x + (1 | id)", study(6), priors=priors)
    draws = posterior.sample(1500, seed=1, prior=True)
    laws = stats.norm(-1, 0.5), stats.t(5, 1, 2), stats.beta(2, 8), stats.halfnorm(0, 0.7)
    for name, law in zip([*draws.columns[:3], "SD for id"], laws, strict=True):
        assert stats.kstest(draws[name], law.cdf).pvalue > 0.001, name
    assert stats.kstest(draws["id[0]"] / draws["SD for id"], "norm").pvalue > 0.001


def test_prior_predictive_counts_ignore_the_data():
    priors = {"intercept": Normal(2, 0.1)}
    counts = outof.bayes(COUNTS + "1", ZEROS, "binomial", priors=priors).prior_predictive(400, seed=1)
    assert counts.shape == (6, 400) and counts.mean(axis=None) == pytest.approx(20 * expit(2), abs=0.2)
    with pytest.raises(OutofError, match=r"flat prior of \(Intercept\)"):
        outof.bayes(COUNTS + "1", ZEROS, priors={"intercept": Flat()}).prior_predictive()


DOSES = {"x": np.repeat(np.arange(5) / 1000, 2), "n": [30] * 10, "y": [2, 3, 6, 7, 14, 12, 22, 21, 27, 28]}
LITTERS = {"id": range(8), "n": [20] * 8, "y": [3, 9, 2, 14, 6, 5, 11, 8]}


@pytest.mark.parametrize(
    ("data", "model", "family", "words"),
    [
        (CELLS, {"fixed": ["g"]}, "betabinomial", r"logit rho lower than its prior, Normal\(0, sd 1.581\)"),
        (DOSES, {"fixed": ["x"]}, "binomial", r"x higher than its prior, Normal\(0, sd 31.62\)"),
        (
            LITTERS,
            {"random": [{"id": "id"}]},
            "binomial",
            "SD for id higher than its prior, precision ~ Gamma",
        ),
        (ZEROS, {"fixed": ["g"]}, "binomial", r"lower limit of g\[b\] comes from its prior"),
    ],
)
def test_a_prior_that_decides_is_named(data, model, family, words):
    with pytest.warns(outof.OutofWarning, match=f"prior_conflict.*{words}"):
        outof.inla({"response": "y", **model}, family, data, "n")


def test_the_defaults_are_not_flagged_on_ordinary_data():
    for seed in range(8):
        assert not outof.bayes(COUNTS + "x + g + (1 | id)", study(seed)).flags


def test_rho_is_plotted_on_a_scale_that_shows_a_conflict():
    axes = outof.inla({"response": "y", "fixed": ["g"]}, "betabinomial", CELLS, "n").plot().axes[0]
    low, high = axes.get_xlim()
    places = axes.transData.transform([(value, 0) for value in expit([-6, -3, 0])])[:, 0]
    assert low < 0.001 and high > 0.5 and places[1] == pytest.approx(places[[0, 2]].mean())


def test_separation_is_flagged_however_many_coefficients_it_takes():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=30), "b": rng.normal(size=30), "g": list("uvw") * 10})
    flag = outof.bayes("y ~ a + b", data.assign(y=1 * (data["a"] > data["b"]))).flags["prior_conflict"]
    assert "upper limit of a" in flag and "lower limit of b" in flag
    y = np.select([data["g"] == "u", data["g"] == "v"], [1, rng.integers(2, size=30)], 0)
    assert "lower limit of g[w]" in outof.bayes("y ~ g", data.assign(y=y)).flags["prior_conflict"]


@pytest.mark.parametrize(
    ("terms", "family", "priors"),
    [("(1 | id)", "binomial", {"id": HalfNormal(0.001)}), ("1", "betabinomial", {"rho": Normal(-14, 0.5)})],
)
def test_a_prior_that_hides_where_the_likelihood_rises_is_flagged(terms, family, priors):
    flag = outof.bayes(COUNTS + terms, LITTERS, family, priors=priors).flags["prior_conflict"]
    assert "higher than its prior" in flag


def test_a_steep_slope_that_the_data_bound_keeps_its_size():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.uniform(-1, 1, 200)})
    data["y"] = rng.binomial(1, expit(14 * data["x"]))
    profile = outof.fit("y ~ x", data).confint("profile").loc["x", ["lower", "upper"]]
    limits = outof.bayes("y ~ x", data).summary_fixed.loc["x", ["0.025quant", "0.975quant"]]
    assert limits.tolist() == pytest.approx(profile.tolist(), rel=0.08)


def test_an_empty_cell_allows_no_conclusion():
    data = {"y": [2, 18, 3, 17, 2], "n": [20] * 5, "a": list("uuvvw"), "b": list("pqpqp")}
    pairs = outof.bayes(COUNTS + "a * b", data, "binomial").emmeans("b").pairs()
    assert pairs["lower"].item() < 0 < pairs["upper"].item()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit", "log"])
@pytest.mark.parametrize("family", ["binomial", "betabinomial", "cmb"])
def test_an_improper_posterior_is_refused_under_every_link(link, family):
    def bayes(y):
        return outof.bayes("y ~ 1", {"y": y}, family, trials=10, link=link, priors={"intercept": Flat()})

    with pytest.raises(OutofError, match="improper: every count is zero"):
        bayes([0, 0, 0])
    if link == "cauchit":
        with pytest.raises(OutofError, match="improper: one count is too little"):
            bayes([0, 0, 4 if family == "betabinomial" else 1])
    assert np.isfinite(bayes([3, 2, 4]).mlik)
