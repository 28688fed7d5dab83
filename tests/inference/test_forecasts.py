"""Series at times that were not fitted."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from simulated import AS_GLMMTMB

import outof
from outof.formula import design_matrix
from outof.terms import random_term
from outof.terms.draws import EffectSampler

QUICK = settings(max_examples=15, deadline=None, derandomize=True)


def term_and_rows(structure, fitted, new):
    part, recipe = design_matrix(f"~ 0 + {structure}(t)", {"t": fitted})
    return random_term(part.random[0], "cond", "t"), recipe.parts({"t": new})["cond"].random[0]


def kriged(term, rows, theta):
    """(new times, fitted times): the weights on the fitted effects."""
    weights = np.zeros((len(rows.codes), term.width))
    np.add.at(weights, (np.arange(len(weights)), term.effects(rows)), term.loadings(rows, theta) / theta[0])
    return weights


def given_the_fitted(precision, is_new):
    """The weights and the covariance of a normal's new entries, given the others."""
    covariance = np.linalg.inv(precision[np.ix_(is_new, is_new)])
    return -covariance @ precision[np.ix_(is_new, ~is_new)], covariance


def lattice_precision(structure, term, theta, times):
    if structure == "ar1":
        sd, correlation = term.natural(theta)
        return np.linalg.inv(sd**2 * correlation ** np.abs(times[:, None] - times))
    differences = np.diff(np.eye(len(times)), term.order, axis=0)
    return differences.T @ differences * term.typical_variance / theta[0] ** 2


@pytest.mark.parametrize("structure", ["ar1", "rw1", "rw2"])
@given(st.integers(0, 4), st.integers(0, 4), st.integers(1, 5), st.floats(-0.95, 0.95))
@QUICK
def test_new_times_have_the_distribution_of_missing_ones(structure, before, gap, after, correlation):
    is_new = np.repeat([True, False, True, False, True], [before, 4, gap, 3, after])
    times = np.arange(len(is_new))
    term, rows = term_and_rows(structure, times[~is_new], times[is_new])
    theta = term.theta_for(np.array([0.7, correlation][: term.size]))
    weights, covariance = given_the_fitted(lattice_precision(structure, term, theta, times), is_new)
    assert kriged(term, rows, theta) == pytest.approx(weights, abs=1e-4)
    assert term.remaining_variances(rows, theta) == pytest.approx(covariance.diagonal(), rel=1e-4)
    draws = EffectSampler(term, rows, theta, ~rows.seen).draw(np.random.default_rng(0), 4000)
    sds = np.sqrt(covariance.diagonal())
    assert np.abs((draws.T @ draws / len(draws) - covariance) / np.outer(sds, sds)).max() < 0.1


@pytest.mark.parametrize("structure", ["ar1", "rw1", "rw2"])
def test_a_fitted_time_is_its_own_effect_and_the_series_is_continuous(structure):
    term, rows = term_and_rows(structure, [0, 1, 2.5, 3, 7], [2.5, 2.5 + 1e-6, 7 + 1e-6])
    theta = term.theta_for(np.array([0.7, 0.6][: term.size]))
    assert kriged(term, rows, theta) == pytest.approx(np.eye(5)[[2, 2, 4]], abs=1e-4)
    assert term.remaining_variances(rows, theta) == pytest.approx(0, abs=1e-4)


def panel(groups, length, seed=0):
    rng, times = np.random.default_rng(seed), np.arange(length)
    effects = rng.multivariate_normal(0.0 * times, 0.8 ** np.abs(times[:, None] - times), groups)
    columns = {"g": np.repeat(range(groups), length), "t": np.tile(times, groups), "n": 40}
    arm = np.arange(effects.size) % 2
    return pd.DataFrame(columns | {"arm": arm, "y": rng.binomial(40, expit(effects.ravel() + arm / 2))})


def series(time, data, **options):
    return outof.fit(f"cbind(y, n - y) ~ ar1({time} + 0 | g)", data, "binomial", **options or AS_GLMMTMB)


def test_forecasts_cover():
    data = panel(200, 10)
    fit, later = series("t", data[data["t"] < 7], nagq=1), data[data["t"] >= 7]
    counts = fit.predict(later, type="count", interval="prediction", level=0.8)
    assert 0.78 < later["y"].between(counts["lower"], counts["upper"]).mean() < 0.88
    far, unseen = fit.predict({"g": [0, -1], "t": [500, 7.5]}).to_numpy()
    assert far == pytest.approx(unseen, rel=1e-3)


@pytest.mark.parametrize(
    ("time", "spelt"),
    [
        ("t", lambda t: pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * t, "D")),
        ("t", lambda t: [f"week {at}" for at in t]),
        ("factor(t)", lambda t: 2000 + 5 * t),
        ("factor(t, levels = c('u', 'z', 'a', 'p', 'b', 'q', 'c'))", lambda t: np.array([*"uzapbqc"])[t]),
    ],
)
def test_a_new_time_is_written_as_the_fitted_ones(time, spelt):
    data, new = panel(20, 5), pd.DataFrame({"g": 3, "t": [6, 4, 5]})
    fit = series(time, data.assign(t=spelt(data["t"])))
    want = series("t", data).predict(new).to_numpy()
    assert fit.predict(new.assign(t=spelt(new["t"]))).to_numpy() == pytest.approx(want, rel=1e-4)


@pytest.mark.parametrize(
    ("time", "fitted", "new"),
    [
        ("factor(t)", [1, 2, 4, 8], 16),
        ("t", ["t1", "t2", "t3", "t4"], "later"),
        ("t", pd.date_range("2024-01-01", periods=4), 5),
    ],
)
def test_a_time_with_no_place_is_refused(time, fitted, new):
    data = panel(20, 4)
    with pytest.raises(outof.OutofError, match="no place in time for"):
        series(time, data.assign(t=pd.Index(fitted)[data["t"]])).predict({"g": [0], "t": [new]})


@pytest.fixture(scope="module", params=[(outof.fit, "ar1"), (outof.bayes, "rw2")], ids=["fit", "bayes"])
def single(request):
    verb, structure = request.param
    return verb(f"cbind(y, n - y) ~ arm + {structure}(t)", panel(1, 40), "binomial")


def test_means_follow_a_series_whose_time_is_named(single):
    times = [10, 20.5, 41, 41.01]
    means = single.emmeans("t", at={"t": times, "arm": 1})
    want = single.predict({"t": times, "arm": [1] * 4}, type="link")
    assert means.table()[want.columns].to_numpy() == pytest.approx(want.to_numpy(), rel=1e-3, abs=1e-3)
    steps, spread = means.contrast("consecutive"), want.columns[1]
    assert steps["estimate"].to_numpy() == pytest.approx(np.diff(want["estimate"]), abs=0.02)
    assert steps[spread].iloc[-1] < 0.15 * want[spread].iloc[-1]
    # The series cancels from a comparison at one time, also on the way through the proportions.
    plain = single.emmeans("arm").pairs()[spread].item()
    assert single.emmeans("arm | t", at={"t": 45}).pairs()[spread].item() == pytest.approx(plain, rel=0.01)
    averaged = single.emmeans("t", at={"t": times}, component="response").contrast("control")
    assert averaged[spread].gt(0).all() and len(single.emmeans("t").table()) == 40


def test_simulated_paths_start_from_the_fitted_series(single):
    new = pd.DataFrame({"t": [39.5, 41, 41.01, np.nan], "arm": 0, "n": 10**6})
    counts = single.simulate(400, new, seed=1, random="estimated").to_numpy()
    assert np.isnan(counts[-1]).all() and np.corrcoef(counts[1], counts[2])[0, 1] > 0.95
    assert np.median(counts[0]) / 10**6 == pytest.approx(single.predict(new)["estimate"].iloc[0], abs=0.03)


def test_a_series_is_drawn_along_its_time(single):
    for figure in (single.plot(x="t"), single.plot("ranef")):
        assert figure.axes[0].get_xlabel() == "t"
        assert np.ptp(figure.axes[0].lines[0].get_xdata()) == 39
